"""`raygge ablate`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from raygge.cli import tables
from raygge.cli.flags import DEFAULT_FLAGS, DryRun, Flags, Json
from raygge.cli.progress import ProgressReporter
from raygge.cli.terminal import print_json


def ablate(
    *,
    study: str,
    seeds: int = 3,
    config: Path | None = None,
    reproduce: bool = False,
    skip: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    dry_run: DryRun = False,
    as_json: Json = False,
    flags: Flags = DEFAULT_FLAGS,
) -> None:
    """Train each row of a study on the same seeds, and compare the rows with the first.

    Running the same command again resumes it. A new row or seed trains only what is missing.

    Args:
        study: A name from `raygge list`, or a YAML file.
        seeds: How many seeds each row gets.
        config: Settings for the rows to start from, such as a sweep's best.yaml.
        reproduce: Train on all of train, as the papers do. There are then no val scores.
        skip: The name of a row to leave out; repeatable.
    """
    options = flags.options()
    from raygge.commands.launch import launch
    from raygge.experiments.ablate import build

    with ProgressReporter() as progress:
        result = launch(
            lambda request: build(request, study, seeds, config, reproduce, skip),
            options,
            progress,
            progress.say,
            dry_run=dry_run,
        )
    (print_json if as_json else tables.print_plan if dry_run else tables.print_outcome)(result)
