"""The official VQA accuracy, which compares strings, in both versions of its evaluator."""

import functools
from collections.abc import Sequence
from typing import Literal

from raygge.data.encoding import normalize_answer, normalize_punctuation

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
