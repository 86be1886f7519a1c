"""The commands that train: `train`, `tune`, `compare`, `ablate` and `resume`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from raygge.cli import tables
from raygge.cli.progress import ProgressReporter
from raygge.cli.terminal import Json, console, print_json
from raygge.data.splits import Metric, in_order
from raygge.options import AblateOptions, CompareOptions, ResumeOptions, TrainOptions, TuneOptions

if TYPE_CHECKING:
    from raygge.commands.launch import NewWork

Arguments = Annotated[Sequence[str], Parameter(parse=False)]
"""The whole command as it was typed, which the results folder records."""

_NOTHING_MORE = ResumeOptions()
_NO_OPTIONS = TrainOptions()


def train(*, options: TrainOptions = _NO_OPTIONS, as_json: Json = False, typed: Arguments) -> None:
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
    directory: str, /, *, options: ResumeOptions = _NOTHING_MORE, as_json: Json = False
) -> None:
    """Go on with the work in a results folder, or extend it. It needs no other argument.

    Args:
        directory: A results folder, such as runs/NAME or s3://BUCKET/raygge/NAME.
    """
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
        tables.print_plan(result)
    elif result.get("detached"):
        folder = shlex.quote(result["directory"])
        console().print(
            f"The work goes on without this terminal. To follow it, or to stop it:\n"
            f"  raygge logs {folder} --follow\n  raygge stop {folder}"
        )
    elif "metrics" in result:
        _print_single_run(result)
    elif "trials" in result:
        tables.print_outcome(
            result,
            f"The winner's settings: {result['config']}",
            f"The winner's weights:  {result['checkpoint'] or 'not found'}",
        )
    elif "searches" in result:
        configs = [found["config"] for found in result["searches"].values() if found["config"]]
        tables.print_outcome(result, f"The winners' settings: {Path(configs[0]).parent}")
    else:
        tables.print_outcome(result)


def _print_single_run(result: dict[str, Any]) -> None:
    scores = {Metric.parse(name): value for name, value in result["metrics"].items()}
    splits = in_order({metric.split for metric in scores} - {"train"})
    table = tables.new_table([""], splits)
    for name in dict.fromkeys(metric.name for metric in scores if metric.split in splits):
        table.add_row(name, *(tables.number(scores.get(Metric(s, name))) for s in splits))
    tables.print_table(
        "ORACLE: scores, in percent" if result["oracle"] else "Scores, in percent", table
    )
    lines = [*result["notes"], result["selection"], f"The model: {result['checkpoint']}"]
    console().print("\n".join(["", *lines]))
    tables.print_review_command(result)
