"""Question types for questions that have none: the longest known opening, as in VQA."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from raygge.data.records import Question, Splits
from raygge.data.text import words_of

NO_TYPE = "none of the above"
_LONGEST_OPENING = 4
_LEAST_SHARE, _LEAST_COUNT = 0.005, 10


def with_question_types(splits: Splits) -> Splits:
    """Give each untyped question the longest of train's types or common openings that it has."""
    named = {question.question_type for question in splits["train"]} - {""}
    types = {words_of(name): name for name in sorted(named)} or _common_openings(splits["train"])

    def typed(question: Question) -> Question:
        return replace(question, question_type=_type_of(question.text, types))

    return {
        name: [question if question.question_type else typed(question) for question in questions]
        for name, questions in splits.items()
    }


def type_among(text: str, names: Iterable[str]) -> str:
    """Return the type that an import would give this question, if train had these types."""
    return _type_of(text, {words_of(name): name for name in sorted(names)})


def _type_of(text: str, types: Mapping[tuple[str, ...], str]) -> str:
    words = words_of(text)
    openings = (words[:length] for length in range(len(words), 0, -1))
    return next((types[opening] for opening in openings if opening in types), NO_TYPE)


def _common_openings(train: Sequence[Question]) -> dict[tuple[str, ...], str]:
    least = max(_LEAST_COUNT, _LEAST_SHARE * len(train))
    untyped = Counter(words_of(question.text)[:_LONGEST_OPENING] for question in train)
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
