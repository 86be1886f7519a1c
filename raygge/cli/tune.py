"""`raygge tune`."""

from typing import Annotated

from cyclopts import Parameter

from raygge.cli import tables
from raygge.cli.flags import DEFAULT_FLAGS, DryRun, Flags, Json, TimeBudget, TrialTimeout
from raygge.cli.progress import ProgressReporter
from raygge.cli.terminal import print_json


def tune(
    *,
    space: str,
    trials: int | None = None,
    seeds: int = 3,
    objective: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    oracle: bool = False,
    require: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    finalists: int = 0,
    earlier: Annotated[tuple[str, ...], Parameter(name="--from", show_default=False)] = (),
    time_budget: TimeBudget = None,
    trial_timeout: TrialTimeout = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    flags: Flags = DEFAULT_FLAGS,
) -> None:
    """Search a space, then test the winner, the defaults and the baseline on fresh seeds.

    Running the same command again resumes it, and a larger --trials extends it.

    Args:
        space: A name from `raygge list`, or a YAML file.
        trials: How many trials in all. The default is the space's own.
        seeds: Fresh seeds for the retraining; 0 skips it.
        objective: The metric to optimise. Two give a Pareto front. The default is dev/accuracy
            with a dev split, val/contrary where only test is shifted, and else val/accuracy.
        oracle: Allow a test/ objective. Every output then says so.
        require: A bound that the winner must keep, such as "val/accuracy>=45"; repeatable.
        finalists: Train this many of the best trials on two more seeds, and pick on their means.
        earlier: A results folder whose trials count as done where they fit this space; repeatable.
    """
    options = flags.options()
    from raygge.experiments.steering import Steering

    steering = Steering.parse(time_budget, trial_timeout, finalists, require, earlier)
    from raygge.commands.launch import launch
    from raygge.experiments.tune import build

    with ProgressReporter() as progress:
        result = launch(
            lambda request: build(request, space, trials, seeds, objective, oracle, steering),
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
        tables.print_outcome(
            result,
            f"The winner's settings: {result['config']}",
            f"The winner's weights:  {result['checkpoint'] or 'not found'}",
        )
