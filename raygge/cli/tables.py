"""Results, laid out for a terminal."""

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Table

from raygge.cli.terminal import console
from raygge.reporting import document
from raygge.reporting.wording import duration, one_line, setting
from raygge.results import layout

if TYPE_CHECKING:
    from raygge.analysis.findings import Findings
    from raygge.reporting.tables import Choice


def new_table(labels: Sequence[str], numbers: Sequence[str] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, caption_justify="left")
    for header in labels:
        table.add_column(header, overflow="fold")
    for header in numbers:
        table.add_column(header, justify="right", overflow="fold")
    return table


def number(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def spread(mean: float, sd: float | None, *, signed: bool = False) -> str:
    return format(mean, "+.2f" if signed else ".2f") + ("" if sd is None else f" ± {sd:.2f}")


def print_table(title: str, table: Table) -> None:
    out = console()
    out.print(f"\n{title}", style="bold")
    out.print(table, soft_wrap=False)


def print_settings(title: str, settings: dict[str, Any]) -> None:
    table = new_table(["setting", "value"])
    for path, value in settings.items():
        table.add_row(path, setting(value))
    print_table(title, table)


def print_findings(found: "Findings", choice: "Choice | None" = None) -> None:
    """Print the verdict, the main tables or else the trials, and the rule that chose the winner."""
    from raygge.reporting import tables

    section = tables.section(found, choice or tables.EVERYTHING)
    print_section(section, () if found.results else tables.trial_tables(found))
    if found.searches:
        console().print(one_line(found.selection), style="dim")


def print_section(section: document.Section, first: Sequence[document.Table] = ()) -> None:
    console().print("".join(f"\n- {one_line(point)}" for point in section.verdict))
    for table in [*first, *section.tables]:
        _print_cells(table)


def _print_cells(cells: document.Table) -> None:
    header = [*map(one_line, cells.flat_header)]
    table = new_table(header[: cells.labels], header[cells.labels :])
    table.box = box.HORIZONTALS
    for group in cells.groups:
        for row in group:
            table.add_row(*map(one_line, row))
        table.add_section()
    print_table(one_line(cells.title), table)
    if cells.caption:
        console().print(one_line(cells.caption), style="dim")


def print_plan(plan: dict[str, Any]) -> None:
    estimate, resources = plan["estimate"], plan["resources"]
    print_settings("Settings of the first run", plan["settings"])
    if "space" in plan:
        print_settings(
            f"Searched for the best {' and '.join(plan['objectives'])}", plan["space"]["params"]
        )
        if grid := plan["space"].get("inference"):
            print_settings("Tried on each trained model", grid)
    resumes = " (it exists, and would be resumed)" if plan["resumes"] else ""
    if "rows" in plan:
        console().print(f"\nRows: {'; '.join(map(one_line, plan['rows']))}")
    console().print(
        f"\nResults   {plan['directory']}{resumes}"
        f"\nMLflow    {plan['tracking_uri']}"
        f"\nRuns      up to {plan['runs']}, {resources['concurrency']} at once; each has "
        f"{resources['workers']} x ({resources['cpus']:g} CPU, {resources['gpus']:g} GPU)"
        f"{_cost(estimate, resources['workers'])}"
        f"\nDisk      up to {estimate['disk_bytes'] / 1e6:,.0f} MB of checkpoints"
        "\n\nThis was a dry run: nothing was started."
    )


def _cost(estimate: dict[str, Any], workers: int) -> str:
    basis = f"from a few steps on {estimate['measured_on']}"
    if card := estimate["counted_for"]:
        basis = f"by arithmetic for {card} cards, since none was at hand to time"
    text = f"\nTime      about {duration(estimate['seconds'])}, estimated {basis}"
    text += ", without start-up or pruning"
    if workers > 1:
        text += ", and with no gain from several workers"
    if hours := estimate["gpu_hours"]:
        text += f"\nCost      about {hours:,.1f} GPU hours"
    if usd := estimate["usd"]:
        text += f", or ${usd:,.2f} for the workers at AWS's on-demand list price"
    return text


def print_outcome(result: dict[str, Any], *lines: str) -> None:
    """Print the tables of a command that has just ended, then `lines`, then where to read on."""
    from raygge.analysis.findings import read_findings
    from raygge.reporting.report_files import FILE_NAMES
    from raygge.results.folder import ResultsFolder

    folder = ResultsFolder(Path(result["directory"]))
    print_findings(read_findings(folder))
    page = folder.report / FILE_NAMES["html"]
    if page.exists():
        lines += (f"Notes, plots and more tables: {page}",)
    console().print("\n".join(["", *lines]))
    print_review_command(result)


def print_review_command(result: dict[str, Any]) -> None:
    from raygge.results.folder import ResultsFolder
    from raygge.tracking.address import TrackerAddress, link
    from raygge.tracking.views import first_view, runs_page

    address, path = TrackerAddress(result["tracking_uri"]), Path(result["directory"])
    if address.is_server:
        experiment = result["experiment_id"]
        view = first_view(ResultsFolder(path).experiment()) if experiment else None
        command = link(address.uri, runs_page(experiment or "0", view))
    elif address.file != path.parent / layout.MLFLOW_STORE:
        command = shlex.join(["raygge", "ui", str(path), "--tracking-uri", address.uri])
    else:
        command = shlex.join(["raygge", "ui", str(path)])
    console().print(f"\nReview it in MLflow:\n  {_runnable(command)}")


def _runnable(command: str) -> str:
    """`make sweep` leaves the environment inactive, and then `raygge` is not on the PATH."""
    if command.startswith("raygge ") and not shutil.which("raygge"):
        return f"{shlex.quote(sys.executable)} -m {command}"
    return command
