"""What a search may optimise. This is the one guard between a search and the test splits."""

from collections.abc import Collection, Sequence

from raygge.data.dataset import Dataset
from raygge.data.splits import Metric
from raygge.errors import InputError, unknown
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


def check_metrics(
    role: str,
    names: Sequence[str],
    dataset: Dataset,
    own: Collection[str],
    oracle: bool | None = None,
) -> None:
    """Refuse metrics that runs will lack, and those on test unless an oracle asks for them.

    Args:
        role: What the metrics are for, such as "objective".
        own: The metrics that the methods add.
        oracle: Whether `--oracle` was given, or None where not even that allows a test metric.
    """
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
        known = [other for split in splits for other in metric_names(dataset, split)]
        known += [other for other in own if Metric.parse(other).split in splits]
        if name not in known:
            raise unknown(role, name, known)
