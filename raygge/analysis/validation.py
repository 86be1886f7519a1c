"""Whether the split that a search sees can bear its objective. No test label is read for this."""

import numpy as np

from raygge.data.dataset import Dataset
from raygge.data.splits import Metric
from raygge.training.config import BLIND_OBJECTIVE, val_holds_out_groups
from raygge.training.metrics import USABLE_GROUP, commonest_answers, group_sizes, tail_questions

_FEWEST_FOR_DEV = 300  # questions: the standard error of an accuracy is then up to 3 points
_LEAST_DISSENT = 0.1
_CURE = (
    "Choose on shifted questions instead: add `--dev-from-test 0.05`, or import the data again "
    "with `--dev`."
)


def support(dataset: Dataset, objective: str) -> list[str]:
    """Return what the objective rests on, and a warning if that is too little."""
    if Metric.parse(objective).split == "dev":
        return _dev_support(dataset)
    if objective == "val/robust":
        return _robust_support(dataset)
    if objective == BLIND_OBJECTIVE:
        return _contrary_support(dataset)
    return []


def _robust_support(dataset: Dataset) -> list[str]:
    """Return how many question types count towards val/robust's tail, and a warning if few do."""
    sizes = group_sizes(dataset, "train")[:, :-1]
    usable = int(((sizes >= USABLE_GROUP).sum(1) >= 2).sum())
    types = int(sizes.any(1).sum())
    answerable = _answerable(dataset, "val")
    tail = int((tail_questions(dataset) & answerable).sum())
    lines = [
        f"{usable} of {types} question types have enough answers for val/robust (two with "
        f"{USABLE_GROUP} or more training questions). Its tail holds {tail:,} of the "
        f"{answerable.sum():,} validation questions that a model can answer."
    ]
    if not tail or 2 * usable < types:
        problem = "rests on few question types here" if tail else "has no tail to score here"
        lines.append(f"Warning: val/robust {problem}, so it may choose by chance. {_CURE}")
    return lines


def _contrary_support(dataset: Dataset) -> list[str]:
    """Return how many questions reward an unusual answer, and a warning if few do.

    VQA-CP moves whole (type, answer) groups, so only dissenting votes show the test's answer.
    """
    val = dataset.split("val")
    rows, answers, _ = val.labels.entries(np.arange(len(val)))
    others = np.unique(rows[answers != commonest_answers(dataset)[val.question_types[rows]]])
    answerable = int(_answerable(dataset, "val").sum())
    lines = [
        f"In {len(others):,} of the {answerable:,} validation questions that a model can answer, "
        "an answer other than the type's commonest earns credit. val/contrary rests on those."
    ]
    if val_holds_out_groups(dataset):
        return lines
    if (np.diff(val.labels.offsets) > 1).sum() < _LEAST_DISSENT * answerable:
        cause = "its questions have one answer each, with train's priors"
    elif len(others) < max(USABLE_GROUP, _LEAST_DISSENT * answerable):
        cause = "few of its questions reward an answer that is not their type's commonest"
    else:
        return lines
    lines.append(
        f"Warning: validation cannot see a shift in the priors here, because {cause}. The search "
        f"may pick a poor model. {_CURE}"
    )
    return lines


def _dev_support(dataset: Dataset) -> list[str]:
    count, images = int(_answerable(dataset, "dev").sum()), len(set(dataset.image_names("dev")))
    lines = [f"Dev holds {count:,} questions that a model can answer, about {images:,} images."]
    if count < _FEWEST_FOR_DEV:
        lines.append(
            "Warning: so few questions cannot tell close trials apart. Use a larger dev, of "
            f"{_FEWEST_FOR_DEV} questions or more."
        )
    return lines


def _answerable(dataset: Dataset, split: str) -> np.ndarray:
    """Return which questions have an answer in the vocabulary."""
    return np.diff(dataset.split(split).labels.offsets) > 0
