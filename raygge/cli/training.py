"""The commands that train: `train`, `tune`, `compare`, `ablate` and `resume`."""

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from raygge.cli.progress import ProgressReporter
from raygge.cli.review import print_findings
from raygge.cli.terminal import Directory, Json, TextTable, console, number, print_json
from raygge.data.splits import Metric, in_order
from raygge.options import AblateOptions, CompareOptions, ResumeOptions, TrainOptions, TuneOptions
from raygge.reporting.wording import duration, one_line, setting
from raygge.results import layout

if TYPE_CHECKING:
    from raygge.commands.launch import NewWork

Arguments = Annotated[Sequence[str], Parameter(parse=False)]
"""The whole command as it was typed, which the results folder records."""

_TRAIN_DEFAULTS = TrainOptions()
_RESUME_DEFAULTS = ResumeOptions()


def train(
    *, options: TrainOptions = _TRAIN_DEFAULTS, as_json: Json = False, typed: Arguments
) -> None:
    """Train one model and test it. With one worker and no cluster it runs in this process."""
    _launch(options, typed, as_json)


def tune(*, options: TuneOptions, as_json: Json = False, typed: Arguments) -> None:
    """Search a space, then test the winner, the defaults and the baseline on fresh seeds.

    Running the same command again resumes it, and a larger --trials extends it.
    """
    _launch(options, typed, as_json)


def compare(*, options: CompareOptions, as_json: Json = False, typed: Arguments) -> None:
    """Tune each method on the same number of trials, then retrain each winner and test it.

    Running the same command again resumes it, and a larger --trials or --seeds extends it.
    """
    _launch(options, typed, as_json)


def ablate(*, options: AblateOptions, as_json: Json = False, typed: Arguments) -> None:
    """Train each row of a study on the same seeds, and compare the rows with the first.

    Running the same command again resumes it. A new row or seed trains only what is missing.
    """
    _launch(options, typed, as_json)


def resume(
    directory: Directory, /, *, options: ResumeOptions = _RESUME_DEFAULTS, as_json: Json = False
) -> None:
    """Go on with the work in a results folder, or extend it. It needs no other argument."""
    from raygge.commands import launch

    with ProgressReporter() as progress:
        result = launch.resume(directory, options, progress)
    _show(result, as_json)


def _launch(options: "NewWork", typed: Sequence[str], as_json: bool) -> None:
    from raygge.commands.launch import launch

    with ProgressReporter() as progress:
        result = launch(options, typed, progress)
    _show(result, as_json)


def _show(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
    elif result.get("dry_run"):
        _print_plan(result)
    elif result.get("detached"):
        folder = shlex.quote(result["directory"])
        console().print(
            f"The work goes on without this terminal. To follow it, or to stop it:\n"
            f"  raygge logs {folder} --follow\n  raygge stop {folder}"
        )
    elif "metrics" in result:
        _print_single_run(result)
    elif "trials" in result:
        _print_outcome(
            result,
            f"The winner's settings: {result['config']}",
            f"The winner's weights:  {result['checkpoint'] or 'not found'}",
        )
    elif "searches" in result:
        configs = [found["config"] for found in result["searches"].values() if found["config"]]
        _print_outcome(result, f"The winners' settings: {Path(configs[0]).parent}")
    else:
        _print_outcome(result)


def _print_single_run(result: dict[str, Any]) -> None:
    scores = {Metric.parse(name): value for name, value in result["metrics"].items()}
    splits = in_order({metric.split for metric in scores} - {"train"})
    table = TextTable([""], splits)
    for name in dict.fromkeys(metric.name for metric in scores if metric.split in splits):
        table.add_line(name, *(number(scores.get(Metric(split, name))) for split in splits))
    table.show("ORACLE: scores, in percent" if result["oracle"] else "Scores, in percent")
    lines = [*result["notes"], result["selection"], f"The model: {result['checkpoint']}"]
    console().print("\n".join(["", *lines]))
    _print_review_command(result)


def _print_plan(plan: dict[str, Any]) -> None:
    estimate, resources = plan["estimate"], plan["resources"]
    _print_settings("Settings of the first run", plan["settings"])
    if "space" in plan:
        _print_settings(
            f"Searched for the best {' and '.join(plan['objectives'])}", plan["space"]["params"]
        )
        if grid := plan["space"].get("inference"):
            _print_settings("Tried on each trained model", grid)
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


def _print_outcome(result: dict[str, Any], *lines: str) -> None:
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
    _print_review_command(result)


def _print_review_command(result: dict[str, Any]) -> None:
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
    """Return the command in a form that also runs if `raygge` is not on the PATH.

    That is so after `make sweep`, which leaves the environment inactive.
    """
    if command.startswith("raygge ") and not shutil.which("raygge"):
        return f"{shlex.quote(sys.executable)} -m {command}"
    return command


def _print_settings(title: str, settings: dict[str, Any]) -> None:
    table = TextTable(["setting", "value"])
    for path, value in settings.items():
        table.add_line(path, setting(value))
    table.show(title)
