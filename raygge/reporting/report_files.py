"""Writes a report's files into a folder, and knows which files there are raygge's."""

import dataclasses
import os
import re
import urllib.parse
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from raygge.analysis.findings import Findings
from raygge.errors import InputError, some
from raygge.files import atomic, read_text, write_text
from raygge.migrations.files import list_of_files
from raygge.reporting import html, latex, markdown, spreadsheet, tables
from raygge.reporting.document import Plot
from raygge.reporting.overview import overview
from raygge.reporting.tables import EVERYTHING, Choice
from raygge.results import layout

FILE_NAMES = {"md": "report.md", "csv": "report.csv", "latex": "report.tex", "html": "report.html"}

_LIST = ".raygge-report"
"""The file that lists what reports have written to a folder."""
_LINKED = {"LaTeX": FILE_NAMES["latex"], "CSV": FILE_NAMES["csv"]}


def write_report(
    folders: Sequence[Findings],
    directory: Path,
    formats: Collection[str],
    *,
    choice: Choice = EVERYTHING,
) -> dict[str, Path]:
    """Write the report, and return its files by their names within `directory`.

    CSV alone needs no plots. An earlier report's plot or table that this one lacks is deleted, and
    a file that no report wrote is neither deleted nor replaced.
    """
    owned = Ownership(directory)
    has_plots = set(formats) != {"csv"}
    sections = [overview(folders, choice)] if len(folders) > 1 else []
    parts: dict[str, bytes] = {}
    for number, found in enumerate(folders, start=1):
        prefix = f"{number}-" if len(folders) > 1 else ""
        plots = _plots(found, folders, prefix) if has_plots else []
        sections.append(dataclasses.replace(tables.section(found, choice), plots=plots))
        for plot in plots:
            parts |= {f"plots/{plot.name}.png": plot.png, f"plots/{plot.name}.pdf": plot.pdf}
    replaced = owned.inside("plots") if has_plots else set()
    if "latex" in formats:
        replaced |= owned.inside("tables")
        for stem, text in latex.table_files(sections).items():
            parts[f"tables/{stem}.tex"] = text.encode(errors="replace")
    present = {*owned.files, *(FILE_NAMES[name] for name in formats)}
    links = {kind: name for kind, name in _LINKED.items() if name in present} | _configs(directory)
    renderers: dict[str, Callable[[], str]] = {
        "md": lambda: markdown.render(sections, links),
        "csv": lambda: spreadsheet.render(folders),
        "latex": lambda: latex.render(sections),
        "html": lambda: html.render(sections, links),
    }
    texts = {FILE_NAMES[name]: renderers[name]().encode(errors="replace") for name in formats}
    contents = texts | parts
    owned.claim(contents)
    for name, content in contents.items():
        with atomic(directory / name) as partial:
            partial.write_bytes(content)
    owned.delete(replaced - parts.keys())
    return {name: directory / name for name in contents}


def _configs(directory: Path) -> dict[str, str]:
    """Return links to the winners' settings, for a report that lies in its results folder."""
    if directory.name != layout.REPORT:
        return {}
    folder = directory.parent
    files = [*folder.glob("best.yaml"), *sorted(folder.glob(f"{layout.BEST_CONFIGS}/*.yaml"))]
    names = (file.relative_to(folder).as_posix() for file in files)
    return {name: f"../{urllib.parse.quote(name)}" for name in names}


def _plots(found: Findings, folders: Sequence[Findings], prefix: str) -> list[Plot]:
    from raygge.reporting.figures import Palette  # loads matplotlib
    from raygge.reporting.plots import draw

    return draw(found, Palette(folders), prefix)


class Ownership:
    """The files in a folder that reports wrote, which are all that a report may replace."""

    def __init__(self, directory: Path) -> None:
        """Find what earlier reports left in `directory`."""
        self._directory, listing = directory, directory / _LIST
        self._is_listed = listing.exists()
        names = read_text(listing).splitlines() if self._is_listed else self._unlisted()
        self.files = {name for name in names if (directory / name).is_file()}

    def inside(self, folder: str) -> set[str]:
        """Return the files that lie in a folder of the report, and cannot lead out of it."""
        pattern = rf"{folder}/[\w-]+\.(png|pdf|tex)"
        return {name for name in self.files if re.fullmatch(pattern, name)}

    def claim(self, names: Collection[str]) -> None:
        """Record `names` as a report's, unless one is taken by a file of the user's."""
        directory = self._directory
        taken = [n for n in names if n not in self.files and os.path.lexists(directory / n)]
        if not self._is_listed and self.files - {FILE_NAMES["csv"]}:
            # Only the Markdown of format 1 names its plots, and it may have written none.
            taken = [name for name in taken if not name.startswith("plots/")]
        is_own = directory.name == layout.REPORT and layout.is_results_folder(directory.parent)
        if taken and not is_own:
            raise InputError(
                f"the report would replace {some(taken)} in {directory}, which raygge did not "
                "write. Move that away, or choose another --out."
            )
        self._record({*self.files, *names})

    def delete(self, names: Collection[str]) -> None:
        """Delete these files of an earlier report."""
        for name in names:
            (self._directory / name).unlink(missing_ok=True)
        if names:
            self._record(self.files - set(names))

    def delete_all(self) -> None:
        """Delete the whole report. A name in the list cannot reach outside its folder."""
        inside = self._directory.resolve()
        for file in (self._directory / name for name in (*self.files, _LIST)):
            if file.parent.resolve().is_relative_to(inside):
                file.unlink(missing_ok=True)

    def _record(self, names: set[str]) -> None:
        self.files = names
        write_text(self._directory / _LIST, "".join(f"{name}\n" for name in sorted(names)))

    def _unlisted(self) -> list[str]:
        paths = (self._directory / name for name in FILE_NAMES.values())
        return list_of_files({path.name: path.read_bytes() for path in paths if path.is_file()})
