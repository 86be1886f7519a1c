"""The rule that chose a model, and whether its split can bear it. No test label is read here."""

from collections.abc import Sequence

import numpy as np

from raygge.config import Settings
from raygge.data.dataset import Dataset
from raygge.data.splits import Metric
from raygge.results.ranking import REPEATS, Rule
from raygge.results.run import sign
from raygge.training.config import BLIND_OBJECTIVE, val_holds_out_groups
from raygge.training.metrics import USABLE_GROUP, commonest_answers, group_sizes, tail_questions

_SOURCES = {
    "val": "Val is held out from train, so no test label took part in the choice.",
    "dev": "Dev has shifted priors, and its images are left out of every test figure.",
    "test": "That is an oracle's choice, so the test scores are not held out.",
}


def selection_rule(objectives: Sequence[str], settings: Settings, rule: Rule | None = None) -> str:
    """Describe how a command with these `objectives`, if any, picks among runs like `settings`."""
    by_epoch = settings.get("train.checkpoint_selection") == "best_val"
    epoch = f"epoch with the highest {settings['train.selection_metric']}" if by_epoch else None
    if objectives:
        best = "highest" if sign(objectives[0]) > 0 else "lowest"
        bounds = " and ".join(map(str, rule.requirements if rule else ()))
        among = f", among those with {bounds}" * bool(bounds)
        parts = [f"The winner is the trial with the {best} {objectives[0]}{among}."]
        if rule and rule.finalists > 1:
            among += "," * bool(among)
            parts = [
                f"The {rule.finalists} trials with the {best} {objectives[0]}{among} train on "
                f"{REPEATS} more seeds, which the table does not use, and the best mean wins."
            ]
        parts += [f"Each run keeps its {epoch}."] * by_epoch
    else:
        parts = [f"No search ran here, and each run keeps its {epoch or 'last epoch'}."]
    judged = [*objectives[:1], *([settings["train.selection_metric"]] if by_epoch else ())]
    roles = {Metric.parse(name).split.partition("/")[0] for name in judged}
    if share := settings.get("train.dev_from_test"):
        roles.discard("dev")
        parts.append(
            f"Dev is {100 * share:g}% of the test images, which are left out of every test figure."
        )
    if len(roles) > 1 or (share and len(set(judged)) > 1):
        roles.discard("val")
    return " ".join([*parts, *(text for role, text in _SOURCES.items() if role in roles)])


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
        return robust_support(dataset)
    return _contrary_support(dataset) if objective == BLIND_OBJECTIVE else []


def robust_support(dataset: Dataset) -> list[str]:
    """How many question types count towards the tail of val/robust, and a warning if few do."""
    sizes = group_sizes(dataset, "train")[:, :-1]
    usable, types = int(((sizes >= USABLE_GROUP).sum(1) >= 2).sum()), int(sizes.any(1).sum())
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
    """VQA-CP moves whole (type, answer) groups, so only dissenting votes show the test's answer."""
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
    return [
        *lines,
        f"Warning: validation cannot see a shift in the priors here, because {cause}. The search "
        f"may pick a poor model. {_CURE}",
    ]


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
    """Which questions have an answer in the vocabulary."""
    return np.diff(dataset.split(split).labels.offsets) > 0
