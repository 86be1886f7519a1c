"""Reads a record's answers: one, one for each annotator, or soft scores."""

import contextlib
import functools
import re
import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from raygge.data.importing.cells import as_object, parse_cell
from raygge.data.importing.fields import Fields, plain_name
from raygge.data.importing.names import as_text
from raygge.data.importing.reporting import Reporter
from raygge.errors import InputError

_LIST_OF_TEXTS = re.compile(r"""[\[(]\s*(\{\s*|np\.str_\(|[ub])?(['"]).+?\2\s*[\]),:'"]""", re.S)
_BRACKETED = re.compile(r"[\[{][^\]}]*[\]}]")
_SEPARATOR = re.compile(r"[;|#\t\n]|,(?!\d{3}\b)")


class Answers(NamedTuple):
    given: tuple[str, ...] = ()
    best: str | None = None
    scores: tuple[float, ...] = ()


class AnswerColumn:
    """Reads the answers of one file.

    A text with commas may be a sentence or a list. It is read as one answer, and `check` then
    judges by the whole file whether that can be right.
    """

    def __init__(self, fields: Fields) -> None:
        self.names_the_best = False
        """Whether a record gave its best answer beside its annotators', as VQA's do."""
        self._fields = fields
        self._texts = self._doubtful = 0
        self._example: tuple[str, str, str] | None = None

    def read(self, values: Mapping[str, Any], keys: Mapping[str, str], place: str) -> Answers:
        one, many = values.get("answer"), values.get("answers")
        if isinstance(many, str):
            many = self._from_text(as_text(many), keys["answers"], place, is_plural=True)
        if many is None and isinstance(one, str):
            one = self._from_text(as_text(one), keys["answer"], place, is_plural=False)
        if many is None and isinstance(one, list | tuple | dict):
            one, many = None, one
        if isinstance(one, list | dict):
            raise InputError(f"{keys['answer']!r} should be one value, not {one!r:.60}.")
        # Many files have a `label` that is something else, such as a class's number.
        scores = as_object(values.get("scores"))
        if isinstance(scores, dict) or ("scores" in self._fields.given and as_text(scores)):
            return _scored(scores)
        if isinstance(many, dict):
            # The Hugging Face hub turns a list of objects into an object of lists.
            inner = _under(many, "answer", "text")
            if not isinstance(inner, list | str):
                return _scored(many)
            many = inner
        best, given = sys.intern(as_text(one)), _annotators(many)
        if weights := _beside(given, values.get("answer_scores")):
            return _scored(dict(zip(given, weights, strict=True)))
        if not given:
            return Answers((best,), best) if best else Answers()
        self.names_the_best |= bool(best) and len(given) > 1
        return Answers(given, best or Counter(given).most_common(1)[0][0])

    def check(self, file: object, reporter: Reporter) -> None:
        """Refuse a file in which most answers could be lists, and mention a few such answers."""
        if not self._example:
            return
        place, key, text = self._example
        if 2 * self._doubtful > self._texts and "answer" not in self._fields.given:
            raise InputError(
                f"{file}, {place}: {text[:60]!r} under {key!r} could be one answer or several. If "
                f"it is one, pass --field answer={key}. Otherwise write the answers as a list, "
                '["a", "b"].'
            )
        reporter.note(
            f"{file}: {self._doubtful:,} of the texts under {key!r}, such as {text[:60]!r}, could "
            "be lists. Each is read as one answer."
        )

    def _from_text(self, text: str, key: str, place: str, *, is_plural: bool) -> Any:
        if (is_plural and text.startswith("[")) or _LIST_OF_TEXTS.match(text):
            return parse_cell(text)
        if isinstance(found := as_object(text), dict) and (found or is_plural):
            return found
        if is_plural and "|" in text:
            return [part for part in text.split("|") if part.strip()]
        self._texts += bool(text)
        parts = [part for part in map(str.strip, _SEPARATOR.split(text)) if part]
        # Under a name such as `answer`, only bars or annotators who agree suggest a list.
        is_joined = len(parts) > 1 and (is_plural or "|" in text or len(set(parts)) < len(parts))
        if is_joined or _BRACKETED.fullmatch(text):
            self._doubtful += 1
            self._example = self._example or (place, key, text)
        return text or None


def _beside(answers: tuple[str, ...], scores: Any) -> list[Any]:
    """Return `scores` if they list one number for each of the answers, which are all distinct."""
    if isinstance(scores, str) and scores.lstrip().startswith("["):
        # NumPy prints numbers with no commas between them.
        scores = re.findall(r"[^\s,\[\]]+", scores)
    is_parallel = isinstance(scores, list | tuple) and len(scores) == len(answers)
    return [*scores] if is_parallel and len(set(answers)) == len(answers) else []


def _annotators(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        value = [as_text(value)]
    given = tuple([_known_answer(a) if type(a) is str else _other_answer(a) for a in value])
    # Exports fill the answers of an unlabelled split with empty texts.
    return given if any(given) else ()


@functools.lru_cache(maxsize=1 << 18)
def _known_answer(answer: str) -> str:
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
