"""Every metric of a trained model, including the official VQA accuracy, which compares strings."""

import functools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from raygge.data.dataset import Dataset
from raygge.data.text import normalize_answer, normalize_punctuation
from raygge.training.evaluation import Predictions, score
from raygge.training.metrics import GroundingConfig, grounding_groups

Evaluator = Literal["2021", "legacy"]

_punctuation = functools.lru_cache(maxsize=1 << 18)(normalize_punctuation)


def official_score(prediction: str, answers: Sequence[str], evaluator: Evaluator) -> float:
    """The mean, leaving out each annotator in turn, of min(1, matches among the others / 3)."""
    prediction = _clean(prediction)
    if evaluator == "legacy":
        prediction = normalize_answer(prediction)
        if len(set(answers)) > 1:
            answers = [_punctuation(answer) for answer in answers]
    else:
        answers = [_clean(answer) for answer in answers]
        if len(set(answers)) > 1:
            prediction = normalize_answer(prediction)
            answers = [normalize_answer(answer) for answer in answers]
    matches = answers.count(prediction)
    return sum(min(1, (matches - (own == prediction)) / 3) for own in answers) / len(answers)


def _clean(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


def scorecard(
    dataset: Dataset,
    split: str,
    found: Predictions,
    grounding: GroundingConfig,
    evaluator: Evaluator,
    seen: np.ndarray | None = None,
) -> tuple[dict[str, float], dict[str, int]]:
    """Return metrics in percent, and the number of questions behind each group's.

    Names start `SPLIT/`. If `seen` marks any question as trained on, the others make a group.
    """
    arrays, questions = dataset.split(split), dataset.questions(split)
    groups = {"accuracy": np.ones(len(arrays), bool)}
    if seen is not None and seen.any():
        groups["unseen_accuracy"] = ~seen
    for number, name in enumerate(dataset.answer_types):
        groups.setdefault(name, arrays.answer_types == number)
    for number, name in enumerate(dataset.question_types):
        groups[f"question_type/{name}"] = arrays.question_types == number
    groups = {name: rows for name, rows in groups.items() if rows.any()}

    soft = arrays.labels.at(found.answers)
    forms = {"": soft}
    # Leaving one annotator out means nothing where there is only one.
    if all(question.has_annotators for question in questions):
        # These are the texts that `predict` writes for the official evaluator.
        texts = map(dataset.spelt_answers().__getitem__, found.answers)
        forms["official/"] = np.array(
            [official_score(t, q.answers, evaluator) for t, q in zip(texts, questions, strict=True)]
        )
    metrics = score(dataset, split, found, grounding)
    metrics[f"{split}/upper_bound"] = 100 * float(arrays.labels.at(arrays.labels.top()).mean())
    for prefix, values in forms.items():
        for name, rows in groups.items():
            metrics.setdefault(f"{split}/{prefix}{name}", 100 * float(values[rows].mean()))

    if found.attention is not None and (hints := dataset.hints(split)) is not None:
        groups |= grounding_groups(soft, hints, grounding)
        groups["cgd"] = groups["cgr"] | groups["cgw"]
    return metrics, {f"{split}/{name}": int(rows.sum()) for name, rows in groups.items()}
