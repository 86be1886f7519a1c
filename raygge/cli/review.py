"""`raygge report`, `export` and `ui`, which show results."""

import json
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rich import box

from raygge.cli.terminal import Json, TextTable, console, print_json
from raygge.options import Repeatable
from raygge.reporting import document
from raygge.reporting.wording import one_line

if TYPE_CHECKING:
    from raygge.analysis.findings import Findings
    from raygge.reporting.tables import Choice

log = logging.getLogger(__name__)


def report(
    *directory: str,
    format: Literal["md", "latex", "csv", "html"] | None = None,
    out: Path | None = None,
    row: Repeatable = (),
    column: Repeatable = (),
    reference: str | None = None,
    label: Repeatable = (),
    as_json: Json = False,
) -> None:
    """Write tables and plots from finished or running work.

    Args:
        directory: Results folders, or one that holds several. Those in a storage are fetched first.
        format: Write only this format, and print it too. The default writes all four.
        out: The folder for the report. The default is DIRECTORY/report.
        row: A row or control for the tables, by name; repeatable, in order. The default is all.
        column: A metric for the main table, such as test/yes_no; repeatable, in order.
        reference: The row or control against which differences and significance marks are taken.
        label: ROW=TEXT gives a row its printed name; repeatable. TEXT may hold LaTeX's maths.
    """
    from raygge.commands import report as command
    from raygge.reporting.report_files import FILE_NAMES
    from raygge.reporting.tables import Choice

    choice = Choice(row, column, reference, label)
    findings, files = command.report(directory, format, out, choice)
    if as_json:
        print_json(command.summary(findings, files))
        return
    if format:
        sys.stdout.write(files[FILE_NAMES[format]].read_text(encoding="utf-8"))
    else:
        _print_sections(findings, choice)
    written = [files[name] for name in FILE_NAMES.values() if name in files]
    folders = dict.fromkeys(file.parent for name, file in files.items() if "/" in name)
    log.info("\nWrote" + "".join(f"\n  {path}" for path in (*written, *folders)))


def export(
    *directory: str,
    out: Path,
    row: Repeatable = (),
    column: Repeatable = (),
    reference: str | None = None,
    label: Repeatable = (),
    as_json: Json = False,
) -> None:
    """Write one archive with which a reviewer checks and repeats the tables.

    Args:
        directory: Results folders, as for `raygge report`.
        out: The archive, such as results.zip.
        row: As for `raygge report`.
        column: As for `raygge report`.
        reference: As for `raygge report`.
        label: As for `raygge report`.
    """
    from raygge.commands import export as command
    from raygge.reporting.tables import Choice

    result = command.export(directory, out, Choice(row, column, reference, label))
    if as_json:
        print_json(result)
    else:
        print(f"Wrote {result['archive']}, with {len(result['files'])} files.")


def _print_sections(findings: Sequence["Findings"], choice: "Choice") -> None:
    """Print each folder, and then the overview, since a terminal is read from its end."""
    from raygge.reporting.overview import overview

    def print_title(title: str) -> None:
        console().print(f"\n{one_line(title)}", style="bold underline")

    for found in findings:
        print_title(found.name)
        print_findings(found, choice)
    if len(findings) > 1:
        part = overview(findings, choice)
        print_title(part.title)
        _print_section(part)
        console().print("".join(f"\n- {one_line(note)}" for note in part.notes))


def print_findings(found: "Findings", choice: "Choice | None" = None) -> None:
    """Print the verdict, the main tables or else the trials, and the rule that chose the winner."""
    from raygge.reporting import tables, trial_tables

    section = tables.section(found, choice or tables.EVERYTHING)
    _print_section(section, () if found.results else list(trial_tables.leaders(found)))
    if found.searches:
        console().print(one_line(found.selection), style="dim")


def _print_section(section: document.Section, first: Sequence[document.Table] = ()) -> None:
    console().print("".join(f"\n- {one_line(point)}" for point in section.verdict))
    for table in [*first, *section.tables]:
        _print_cells(table)


def _print_cells(cells: document.Table) -> None:
    header = cells.flat_header
    table = TextTable(header[: cells.text_columns], header[cells.text_columns :])
    table.box = box.HORIZONTALS
    for count, line in enumerate(cells.lines, start=1):
        table.add_line(*line)
        if count == cells.rule:
            table.add_section()
    table.show(cells.title)
    if cells.caption:
        console().print(one_line(cells.caption), style="dim")


def ui(
    directory: Path | None = None,
    /,
    *,
    out: Path = Path("runs"),
    storage: str | None = None,
    tracking_uri: str | None = None,
    port: int | None = None,
    as_json: Json = False,
) -> None:
    """Serve the MLflow UI on this machine's loopback address, until Ctrl-C.

    Only someone with the printed link gets in.

    Args:
        directory: The results folder to open, such as runs/NAME. The default is the newest.
        out: The folder that holds the results folders and mlflow.db.
        storage: A bucket or folder from which to fetch results into OUT first.
        tracking_uri: Another MLflow database. MLFLOW_TRACKING_URI sets it too.
        port: The default is 5000, or the next free one.
    """
    from raygge.commands.ui import ui

    def announce(found: dict[str, Any]) -> None:
        print(json.dumps(found) if as_json else f"Open {found['url']}", flush=True)

    ui(directory, out, storage, tracking_uri, port, announce)
