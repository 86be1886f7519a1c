"""`raygge compare`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from raygge.cli import tables
from raygge.cli.flags import DEFAULT_FLAGS, DryRun, Flags, Json, TimeBudget, TrialTimeout
from raygge.cli.progress import ProgressReporter
from raygge.cli.terminal import print_json


def compare(
    *,
    space: tuple[str, ...],
    trials: int | None = None,
    seeds: int = 3,
    objective: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    time_budget: TimeBudget = None,
    trial_timeout: TrialTimeout = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    flags: Flags = DEFAULT_FLAGS,
) -> None:
    """Tune each method on the same number of trials, then retrain each winner and test it.

    Running the same command again resumes it, and a larger --trials or --seeds extends it.

    Args:
        space: A name from `raygge list`, or a YAML file; repeatable. The baseline's is added.
        trials: How many trials each space gets. The default is the fewest that any asks for.
        seeds: Fresh seeds for the retraining.
        objective: The metric to optimise; repeatable. The default is dev/accuracy with a dev
            split, val/contrary where only test is shifted, and else val/accuracy.
    """
    options = flags.options()
    from raygge.experiments.steering import Steering

    steering = Steering.parse(time_budget, trial_timeout)
    from raygge.commands.launch import launch
    from raygge.experiments.compare import build

    with ProgressReporter() as progress:
        result = launch(
            lambda request: build(request, space, trials, seeds, objective, steering),
            options,
            progress,
            progress.say,
            dry_run=dry_run,
        )
    if as_json:
        print_json(result)
    elif dry_run:
        tables.print_plan(result)
    else:
        configs = [found["config"] for found in result["searches"].values() if found["config"]]
        tables.print_outcome(result, f"The winners' settings: {Path(configs[0]).parent}")
