"""Writes a report's files into a folder."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from raygge.analysis.findings import Findings
from raygge.files import atomic
from raygge.reporting import html, latex, markdown, spreadsheet, tables
from raygge.reporting.choice import EVERYTHING, Choice
from raygge.reporting.document import Plot
from raygge.reporting.overview import overview
from raygge.reporting.ownership import FILE_NAMES, Ownership
from raygge.reporting.palette import Palette

__all__ = ["FILE_NAMES", "write_report"]

_LINKED = {"LaTeX": FILE_NAMES["latex"], "CSV": FILE_NAMES["csv"]}


def write_report(
    folders: Sequence[Findings],
    directory: Path,
    formats: Collection[str],
    warn: Callable[[str], None],
    *,
    pdf: bool,
    choice: Choice = EVERYTHING,
) -> dict[str, Path]:
    """Write the report, and return its files by their names within `directory`.

    CSV alone needs no plots. Without `pdf`, PDFs are drawn only if an earlier report has them, so
    that they still match the pictures beside them. An earlier report's plot that this one lacks is
    deleted, and a file that no report wrote is neither deleted nor replaced.
    """
    owned, palette = Ownership(directory), Palette(folders)
    has_plots = set(formats) != {"csv"}
    pdf = pdf or any(name.endswith(".pdf") for name in owned.plots)
    sections = [overview(folders, choice)] if len(folders) > 1 else []
    pictures: dict[str, bytes] = {}
    for number, found in enumerate(folders, start=1):
        prefix = f"{number}-" if len(folders) > 1 else ""
        plots = _plots(found, palette, prefix, warn, pdf) if has_plots else []
        sections.append(dataclasses.replace(tables.section(found, choice), plots=plots))
        for plot in plots:
            pictures[f"plots/{plot.name}.png"] = plot.png
            pictures |= {f"plots/{plot.name}.pdf": plot.pdf} if plot.pdf else {}
    present = {*owned.files, *(FILE_NAMES[name] for name in formats)}
    links = {kind: name for kind, name in _LINKED.items() if name in present}
    renderers: dict[str, Callable[[], str]] = {
        "md": lambda: markdown.render(sections, links),
        "csv": lambda: spreadsheet.render(folders),
        "latex": lambda: latex.render(sections),
        "html": lambda: html.render(sections, links),
    }
    texts = {FILE_NAMES[name]: renderers[name]().encode(errors="replace") for name in formats}
    contents = texts | pictures
    owned.claim(contents)
    for name, content in contents.items():
        with atomic(directory / name) as partial:
            partial.write_bytes(content)
    if has_plots:
        owned.delete(owned.plots - pictures.keys())
    return {name: directory / name for name in contents}


def _plots(
    found: Findings, palette: Palette, prefix: str, warn: Callable[[str], None], pdf: bool
) -> list[Plot]:
    from raygge.reporting.plots import draw  # loads matplotlib

    return draw(found, palette, prefix, warn, pdf=pdf)
