"""Writes a report's files into a folder."""

import dataclasses
import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from raygge.analysis.findings import Findings
from raygge.errors import InputError, some
from raygge.files import atomic, read_text, write_text
from raygge.reporting import html, latex, markdown, spreadsheet, tables
from raygge.reporting.document import Plot
from raygge.results import layout

FILE_NAMES = {"md": "report.md", "csv": "report.csv", "latex": "report.tex", "html": "report.html"}

_LIST = ".raygge-report"
"""The file that lists what reports have written to a folder of the user's choice."""
# The first release kept no such list, so its documents are known by what they say.
_FIRST_RELEASE = re.compile(
    rb"raygge \w+, on the data with fingerprint |\Aname,method,role,folder,fingerprint,"
)


def write_report(
    folders: Sequence[Findings],
    directory: Path,
    formats: Collection[str],
    warn: Callable[[str], None],
    *,
    pdf: bool,
) -> dict[str, Path]:
    """Write the report, and return its files by their names within `directory`.

    CSV alone needs no plots. Without `pdf`, only the PDFs of an earlier report are drawn again, so
    that they still match the pictures beside them. Nothing is deleted, and a file that no report
    wrote is not replaced.
    """
    has_pdfs = any(directory.glob("plots/*.pdf"))
    sections = [tables.overview(folders)] if len(folders) > 1 else []
    contents: dict[str, bytes] = {}
    for number, found in enumerate(folders, start=1):
        prefix = f"{number}-" if len(folders) > 1 else ""
        plots = _plots(found, prefix, warn, pdf or has_pdfs) if set(formats) != {"csv"} else []
        sections.append(dataclasses.replace(tables.section(found), plots=plots))
        for plot in plots:
            contents[f"plots/{plot.name}.png"] = plot.png
            if plot.pdf and (pdf or (directory / f"plots/{plot.name}.pdf").exists()):
                contents[f"plots/{plot.name}.pdf"] = plot.pdf
    renderers = {"md": markdown.render, "latex": latex.render, "html": html.render}
    texts = {
        FILE_NAMES[name]: spreadsheet.render(folders)
        if name == "csv"
        else renderers[name](sections)
        for name in formats
    }
    contents = {name: text.encode(errors="replace") for name, text in texts.items()} | contents
    _claim(directory, contents)
    for name, content in contents.items():
        with atomic(directory / name) as partial:
            partial.write_bytes(content)
    return {name: directory / name for name in contents}


def _claim(directory: Path, names: Collection[str]) -> None:
    """Record `names` as a report's, unless one is taken by a file of the user's."""
    if directory.name == layout.REPORT and (directory.parent / layout.MANIFEST).is_file():
        return  # a results folder's own report
    listing = directory / _LIST
    ours = set(read_text(listing).splitlines()) if listing.exists() else _unlisted(directory)
    if taken := [name for name in names if name not in ours and os.path.lexists(directory / name)]:
        raise InputError(
            f"the report would replace {some(taken)} in {directory}, which raygge did not write. "
            "Move that away, or choose another --out."
        )
    write_text(listing, "".join(f"{name}\n" for name in sorted({*ours, *names})))


def _unlisted(directory: Path) -> set[str]:
    """Return the files of a report that the first release wrote, if `directory` holds one."""
    documents = {
        name
        for name in FILE_NAMES.values()
        if (directory / name).is_file() and _FIRST_RELEASE.search((directory / name).read_bytes())
    }
    plots = {f"plots/{path.name}" for path in directory.glob("plots/*")}
    return documents | plots if documents - {FILE_NAMES["csv"]} else documents


def _plots(found: Findings, prefix: str, warn: Callable[[str], None], pdf: bool) -> list[Plot]:
    from raygge.reporting.plots import draw  # loads matplotlib

    return draw(found, prefix, warn, pdf=pdf)
