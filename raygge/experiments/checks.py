"""Refusals that several commands share."""

from collections.abc import Iterable, Sequence

from raygge.analysis.selection import support
from raygge.data.splits import Metric
from raygge.data.views import held_out
from raygge.errors import InputError
from raygge.experiments.experiment import first_trial
from raygge.experiments.request import Request
from raygge.methods import method_class
from raygge.search.objectives import choose_objectives, default_reason
from raygge.search.space import Space
from raygge.training.config import RunConfig, default_objective
from raygge.training.own_metrics import own_names


def check_counts(trials: int | None, seeds: int, fewest_seeds: int) -> None:
    if trials is not None and trials < 1:
        raise InputError(f"--trials must be 1 or more, not {trials}.")
    if seeds < fewest_seeds:
        raise InputError(f"--seeds must be {fewest_seeds} or more, not {seeds}.")


def check_same_test(configs: Iterable[RunConfig]) -> None:
    """Refuse rows of one table that would be tested on different questions."""
    if len({config.train.dev_from_test for config in configs}) > 1:
        raise InputError(
            "these runs differ in train.dev_from_test, so they would be tested on different "
            "questions. Give --dev-from-test, which applies to all."
        )


def added_metrics(configs: Iterable[RunConfig]) -> set[str]:
    return own_names(method_class(config.method.name) for config in configs)


def check_search(
    request: Request, spaces: Sequence[Space], given: Sequence[str], oracle: bool | None
) -> tuple[list[str], list[str]]:
    """Return the searches' objectives and what to say about them, and make `best_val` follow."""
    firsts = [first_trial(space) for space in spaces]
    check_same_test(firsts)
    dataset = held_out(request.dataset, firsts[0].train.dev_from_test)
    objectives = choose_objectives(given, dataset, oracle, added_metrics(firsts))
    on_dev = all(Metric.parse(name).split == "dev" for name in objectives)
    # Not even an oracle's epoch is chosen on test.
    is_oracle = Metric.parse(objectives[0]).is_test
    for space in spaces:
        space.select_epochs_by(default_objective(dataset) if is_oracle else objectives[0])
        request.check(first := first_trial(space))
        if first.train.include_val and not on_dev:
            raise InputError(
                "train.include_val leaves a search no validation questions. Tune without it, then "
                "pass best.yaml to `raygge ablate --reproduce` or `raygge train`."
            )
    reason = [] if given else [default_reason(dataset)]
    return objectives, [*reason, *support(dataset, objectives[0])]
