"""Question types for records that have none: the longest known opening, as in VQA."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from raygge.data.records import Question

NO_TYPE = "none of the above"
_LONGEST_OPENING = 4
_LEAST_SHARE, _LEAST_COUNT = 0.005, 10
_WORD = re.compile(r"[\w']+")


def fill_question_types(splits: Mapping[str, Sequence[Question]]) -> dict[str, list[Question]]:
    """Use the types that train names, or else its common openings."""
    named = {question.question_type for question in splits["train"]} - {""}
    types = {_words(name): name for name in sorted(named)} or _common_openings(splits["train"])

    def typed(question: Question) -> Question:
        return dataclasses.replace(question, question_type=_type_of(question.text, types))

    return {
        name: [question if question.question_type else typed(question) for question in questions]
        for name, questions in splits.items()
    }


def type_among(text: str, names: Iterable[str]) -> str:
    """Return the type that an import would give this question, if train had these types."""
    return _type_of(text, {_words(name): name for name in sorted(names)})


def _type_of(text: str, types: Mapping[tuple[str, ...], str]) -> str:
    words = _words(text)
    openings = (words[:length] for length in range(len(words), 0, -1))
    return next((types[opening] for opening in openings if opening in types), NO_TYPE)


def _common_openings(train: Sequence[Question]) -> dict[tuple[str, ...], str]:
    least = max(_LEAST_COUNT, _LEAST_SHARE * len(train))
    untyped = Counter(_words(question.text)[:_LONGEST_OPENING] for question in train)
    types = {}
    # Longest first, each counting only the questions that no longer opening has taken.
    for length in range(_LONGEST_OPENING, 0, -1):
        shorter: Counter[tuple[str, ...]] = Counter()
        for words, count in untyped.items():
            if len(words) == length and count >= least:
                types[words] = " ".join(words)
            else:
                shorter[words[: length - 1]] += count
        untyped = shorter
    return types


def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.lower()))
