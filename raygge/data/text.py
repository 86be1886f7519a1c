"""Question tokens and answer normalisation, as the VQA literature computes them."""

import functools
import json
import re
from importlib import resources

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
    """The form in which answers enter the vocabulary. It may be empty."""
    return normalize_words(normalize_punctuation(answer))


def needs_its_marks(answer: str) -> bool:
    """Return whether normalising would drop a sign, as of "-5" or "B+", or leave nothing of "A"."""
    return bool(_SIGN.search(answer)) or not normalize_answer(answer)


def lower_case(answer: str) -> str:
    """Return the form in which an answer that needs its marks enters a vocabulary."""
    return " ".join(answer.lower().split())
