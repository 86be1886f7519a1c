"""What a search may optimise. This is the one guard between a search and the test splits."""

from collections.abc import Collection, Sequence

from raygge.data.dataset import Dataset
from raygge.data.splits import Metric
from raygge.errors import InputError, unknown
from raygge.results.ranking import Requirement
from raygge.training.config import default_objective, val_holds_out_groups
from raygge.training.metrics import metric_names

_CURES = {
    "val": "Import it again with a --val-fraction above 0.",
    "dev": "Add --dev-from-test 0.05, or import it again with --dev.",
}


def default_reason(dataset: Dataset) -> str:
    """Say why a search on `dataset` has the default objective that it has."""
    if "dev" in dataset.sizes:
        reason = "there is a dev split"
    elif val_holds_out_groups(dataset):
        reason = "val holds out whole groups of answers"
    elif dataset.is_shifted:
        reason = "test's priors differ from train's (`data import --shift no` says otherwise)"
    else:
        reason = "test has train's priors (`data import --shift yes` says otherwise)"
    return f"The objective is {default_objective(dataset)}, because {reason}."


def choose_objectives(
    given: Sequence[str],
    dataset: Dataset,
    oracle: bool | None,
    own: Collection[str] = (),
) -> list[str]:
    """Check the objectives. `oracle` is None for a command that never allows a test objective.

    `own` names the metrics that the searched methods add.
    """
    objectives = list(dict.fromkeys(given)) or [default_objective(dataset)]
    _check(objectives, dataset, oracle, "objective", own)
    return objectives


def check_requirements(
    requirements: Sequence[Requirement], dataset: Dataset, own: Collection[str] = ()
) -> None:
    """Refuse a requirement on a metric that trials lack. Not even an oracle's may be on test."""
    _check([requirement.metric for requirement in requirements], dataset, None, "requirement", own)


def check_selection_metric(name: str, dataset: Dataset, own: Collection[str] = ()) -> None:
    _check([name], dataset, None, "train.selection_metric", own)


def _check(
    names: Sequence[str], dataset: Dataset, oracle: bool | None, role: str, own: Collection[str]
) -> None:
    for name in names:
        metric = Metric.parse(name)
        if metric.is_test and not oracle:
            openly = "" if oracle is None else ", or add --oracle to do it openly"
            raise InputError(
                f"the {role} {name} would choose settings on the test split, so its test scores "
                f"could not be defended. Use a val/ {role} or --dev-from-test{openly}."
            )
        if metric.split in _CURES and not dataset.sizes.get(metric.split):
            raise InputError(
                f"the {role} {name} needs a {metric.split} split, and this dataset's is empty. "
                f"{_CURES[metric.split]}"
            )
        allowed = [split for split, size in dataset.sizes.items() if size and split != "train"]
        # A misspelt name is compared with those of validation, so that test is not even read.
        splits = [s for s in allowed if s == metric.split] or [s for s in allowed if s in _CURES]
        known = [n for split in splits for n in metric_names(dataset, split)]
        if name not in (known := known + [n for n in own if Metric.parse(n).split in splits]):
            raise unknown(role, name, known)
