"""Reads a record's answers: one, a list, or soft scores."""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from raygge.data.importing.description import plain_name
from raygge.data.importing.names import as_object, as_text, parse_cell
from raygge.errors import InputError

_LIST_OF_TEXTS = re.compile(r"""[\[(]\s*(\{\s*|np\.str_\(|[ub])?(['"]).+?\2\s*[\]),:'"]""", re.S)
_BRACKETED = re.compile(r"[\[{][^\]}]*[\]}]")
_SEPARATOR = re.compile(r"[;|#\t\n]|,(?!\d{3}\b)")


class Answers(NamedTuple):
    given: tuple[str, ...] = ()
    best: str | None = None
    scores: tuple[float, ...] = ()
    names_the_best: bool = False
    """Whether the record gave its best answer beside its annotators', as VQA's do."""


def read_answers(values: Mapping[str, Any]) -> Answers:
    one, many = values.get("answer"), values.get("answers")
    if "scores" in values and as_text(scores := as_object(values["scores"])):
        return _scored(scores)
    if isinstance(many, str):
        many = from_text(many, "answers")
    if many is None and isinstance(one, str):
        one = from_text(one, "answer")
    if many is None and isinstance(one, list | tuple | dict):
        one, many = None, one
    if isinstance(one, list | dict):
        raise InputError(f"the answer should be one value, not {one!r:.60}.")
    if isinstance(many, dict):
        # The Hugging Face hub turns a list of objects into an object of lists.
        inner = _under(many, "answer", "text")
        if not isinstance(inner, list | str):
            return _scored(many)
        many = inner
    best, given = _known_answer(as_text(one)), _listed(many)
    if weights := _beside(given, values.get("answer_scores")):
        return _scored(dict(zip(given, weights, strict=True)))
    if not given:
        return Answers((best,), best) if best else Answers()
    if best:
        return Answers(given, best, names_the_best=len(given) > 1)
    return Answers(given, Counter(given).most_common(1)[0][0])


def from_text(cell: str, field: str) -> Any:
    """Return the list or the object that a text spells, or else the text, or None if empty."""
    text, is_plural = as_text(cell), field == "answers"
    if (is_plural and text.startswith("[")) or _LIST_OF_TEXTS.match(text):
        return parse_cell(text)
    if isinstance(found := as_object(text), dict) and (found or is_plural):
        return found
    if is_plural and "|" in text:
        return [part for part in text.split("|") if part.strip()]
    return text or None


def could_be_a_list(text: str, field: str) -> bool:
    """Under `answer`, only bars, brackets or annotators who agree suggest a list."""
    parts = [part for part in map(str.strip, _SEPARATOR.split(text)) if part]
    is_suggestive = field == "answers" or "|" in text or len(set(parts)) < len(parts)
    return (len(parts) > 1 and is_suggestive) or bool(_BRACKETED.fullmatch(text))


def _beside(answers: tuple[str, ...], scores: Any) -> list[Any]:
    """Return `scores` if they list one number for each of the answers, which are all distinct."""
    if isinstance(scores, str) and scores.lstrip().startswith("["):
        # NumPy prints numbers with no commas between them.
        scores = re.findall(r"[^\s,\[\]]+", scores)
    is_parallel = isinstance(scores, list | tuple) and len(scores) == len(answers)
    return [*scores] if is_parallel and len(set(answers)) == len(answers) else []


def _listed(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        value = [as_text(value)]
    given = tuple([_known_answer(a) if type(a) is str else _other_answer(a) for a in value])
    # Exports fill the answers of an unlabelled split with empty texts.
    return given if any(given) else ()


@functools.lru_cache(maxsize=1 << 18)
def _known_answer(answer: str) -> str:
    """Return the answer's text, as one object for all who gave it."""
    return as_text(answer)


def _other_answer(item: Any) -> str:
    answer = _under(item, "answer") if isinstance(item, dict) else item
    if answer is None or answer is ... or isinstance(answer, list | tuple | set | dict):
        raise InputError(f"each of the answers should be text, not {item!r:.60}.")
    return _known_answer(as_text(answer))


def _under(item: dict[Any, Any], *names: str) -> Any:
    if names[0] in item:
        return item[names[0]]
    return next((value for key, value in item.items() if plain_name(key) in names), None)


def _scored(scores: Any) -> Answers:
    pairs = None
    with contextlib.suppress(AttributeError, TypeError, ValueError, OverflowError):
        # Parquet gives each row the answers of all rows, with null for those that it lacks.
        pairs = [(answer, float(score)) for answer, score in scores.items() if score is not None]
    if pairs is None or not all(0 <= score <= 1 for _, score in pairs):
        raise InputError(
            f"{scores!r:.60} is neither a list of answers nor their scores from 0 to 1, as in "
            '{"tin": 1, "metal": 0.6}. If the answers are inside it, name them with '
            "--field answers=OUTER.INNER."
        )
    # LXMERT leaves an object empty if no answer is in its vocabulary. Any answer then scores 0.
    ranked = sorted((-score, _known_answer(as_text(a))) for a, score in pairs if score)
    if not ranked:
        return Answers(("",), None, (0.0,))
    return Answers(tuple(a for _, a in ranked), ranked[0][1], tuple(-s for s, _ in ranked))
