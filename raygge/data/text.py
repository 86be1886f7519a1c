"""Tokens, normalised answers and question types, by the rules of the VQA literature."""

import functools
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib import resources
from typing import NamedTuple

from raygge.data.records import Question, Splits

_WORDS = json.loads(resources.files("raygge.data").joinpath("answer_words.json").read_text("utf-8"))
# The order matters: "isn't" must keep its apostrophe until the `n't` rule.
_TOKEN_RULES = (
    (",", ""),
    ("?", ""),
    ("'s", " 's"),
    ("-", " "),
    (".", ""),
    ('"', ""),
    ("n't", " not"),
    ("$", " dollar "),
)
_DIGIT_COMMA = re.compile(r"\d,\d")
_FULL_STOP = re.compile(r"\.(?!\d)")
_SIGN = re.compile(r"(?<!\S)([-+]|[<>]=? ?)\.?\d|\w[-+]+$")
_WORD = re.compile(r"[\w']+")
# Normalising drops each of these, though it tells one answer from another.
_MEANINGFUL = re.compile(
    r"""
      [=<>+@\\]                                    # x>1, 3+4
    | \d+\s*[-/;]\s*(?=\W?\d)                      # 1/2, 1-2
    | (?<!\w)-\s*(?=\W?\s*\d)                      # -$7, (-7)
    | (?<=\b[a-z])[-/](?=\w\b)                     # x-y, x/2
    | \d+,(?!(?:\d\d,)*\d{3}(?!\d))(?=\d)          # 1,5 but not 1,500
    | ^\W?\((?=[\W\d]*\d[\W\d]*$)                  # (5), a loss in accounts
    | \ba\b(?!\.?\w|\ +(?!(?:and|or|to)\b)\S)      # type A, A and B
    | (?:vitamin|hepatitis|influenza|group|type)(?=\ a\ )
    """,
    re.VERBOSE,
)
NO_TYPE = "none of the above"
_LONGEST_OPENING = 4
_LEAST_SHARE, _LEAST_COUNT = 0.005, 10


class Meaning(NamedTuple):
    """An answer's normalised form, and the marks it lost. Equal answers agree in both."""

    form: str
    marks: str = ""


def words_of(text: str) -> tuple[str, ...]:
    """Return the runs of letters and digits in lower case, with their vowel signs and accents."""
    if text.isascii():
        return tuple(_WORD.findall(text.lower()))
    return tuple("".join(map(_within_a_word, text.lower())).split())


@functools.cache
def _within_a_word(character: str) -> str:
    is_attached = unicodedata.category(character)[0] == "M" or character in "\u200c\u200d"
    return character if is_attached or _WORD.match(character) else " "


def tokenize(question: str) -> list[str]:
    text = question.lower()
    for old, new in _TOKEN_RULES:
        text = text.replace(old, new)
    return text.split()


def normalize_punctuation(answer: str) -> str:
    has_number = _DIGIT_COMMA.search(answer) is not None
    text = answer
    for mark in _WORDS["punctuation"]:
        if mark in answer:
            delete = has_number or f"{mark} " in answer or f" {mark}" in answer
            text = text.replace(mark, "" if delete else " ")
    return _FULL_STOP.sub("", text)


def normalize_words(answer: str) -> str:
    words = (_WORDS["number_words"].get(word, word) for word in answer.lower().split())
    return " ".join(
        _WORDS["contractions"].get(word, word) for word in words if word not in _WORDS["articles"]
    )


@functools.lru_cache(maxsize=1 << 18)
def normalize_answer(answer: str) -> str:
    """Return the form in which an answer enters the vocabulary. It may be empty."""
    return normalize_words(normalize_punctuation(answer))


def needs_its_marks(answer: str) -> bool:
    """Return whether normalising would drop a sign, as of "-5" or "B+", or leave nothing of "A"."""
    return bool(_SIGN.search(answer)) or not normalize_answer(answer)


@functools.lru_cache(maxsize=1 << 18)
def meaning_of(answer: str) -> Meaning:
    """Return the normalised answer, and whatever normalising drops that bears on its meaning."""
    if needs_its_marks(answer):
        return Meaning(lower_case(answer))
    marks = "".join(_MEANINGFUL.findall(lower_case(answer))).replace(" ", "")
    return Meaning(normalize_answer(answer), marks)


def lower_case(answer: str) -> str:
    """Return the form in which an answer that needs its marks enters a vocabulary."""
    return " ".join(answer.lower().split())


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
    # Longest first, each counting only the questions that the longer ones left.
    for length in range(_LONGEST_OPENING, 0, -1):
        shorter: Counter[tuple[str, ...]] = Counter()
        for words, count in untyped.items():
            if len(words) == length and count >= least:
                types[words] = " ".join(words)
            else:
                shorter[words[: length - 1]] += count
        untyped = shorter
    return types
