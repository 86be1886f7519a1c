"""Reads the rows of one file as its description says, with their answers in any form."""

import contextlib
import functools
import json
import logging
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from raygge.data.importing.description import NESTING, Description, Record
from raygge.data.importing.input_files import File
from raygge.data.importing.tables import (
    Embedded,
    Located,
    Parsed,
    place_of,
    questions_within,
    records,
)
from raygge.data.importing.values import (
    ABSENT,
    as_keyword,
    as_object,
    as_text,
    id_text,
    image_key,
    image_name,
    parse_cell,
    plain_name,
    value_at,
)
from raygge.data.records import Kept
from raygge.data.text import words_of
from raygge.errors import InputError

logger = logging.getLogger(__name__)

_ROUNDED_ID = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]+", re.IGNORECASE)
_SINGLE_VALUES = ("question", "question_id", "image_id", "question_type", "answer_type")
_LIST_OF_TEXTS = re.compile(r"""[\[(]\s*(\{\s*|np\.str_\(|[ub])?(['"]).+?\2\s*[\]),:'"]""", re.S)
_BRACKETED = re.compile(r"[\[{][^\]}]*[\]}]")
_SEPARATOR = re.compile(r"[;|#\t\n]|,(?!\d{3}\b)")


class Answers(NamedTuple):
    given: tuple[str, ...] = ()
    best: str | None = None
    scores: tuple[float, ...] = ()
    names_the_best: bool = False
    """Whether the record gave its best answer beside its annotators', as VQA's do."""


def _answers(values: Mapping[str, Any]) -> Answers:
    """Return a record's answers, whether it gives one, a list, or soft scores."""
    one, many = values.get("answer"), values.get("answers")
    if "scores" in values and as_text(values["scores"]):
        return _scored(as_object(values["scores"]))
    if one is None and many is None:
        return Answers()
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
    """Return whether a text may be a list. Under `answer` it needs bars, brackets or repeats."""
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


def _under(item: dict[Any, Any], *keys: str) -> Any:
    if keys[0] in item:
        return item[keys[0]]
    return next((value for key, value in item.items() if plain_name(key) in keys), None)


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


class _AmbiguousError(InputError):
    """A fault that casts doubt on other records too, so that leaving one out is no cure."""


class Row(NamedTuple):
    """A question, an annotation, or both in one. What a record lacks is empty."""

    id: str
    image: str
    text: str
    question_type: str
    answer_type: str
    answers: Answers
    kept: Kept
    has_text_id: bool
    part: str
    split: str
    """The value of its split field, whereas `part` is that of `tables.Located`."""
    file: File


@dataclass(frozen=True)
class ImageNames:
    """How the records wrote their images, by the one key that each image is given."""

    aliases: dict[str, str] = field(default_factory=dict)
    """The id of each image that records give both a file name and an id."""
    written: dict[str, str] = field(default_factory=dict)
    """The name that the records first gave each key, where it is another."""
    inside: dict[str, Embedded] = field(default_factory=dict)
    """The images whose bytes are in the question files."""
    in_this_file: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, number: str, inside: Embedded | None) -> str:
        """Return the key of an image, which is empty if nothing names it."""
        written = name or number or (inside.name if inside else "")
        key = _key(written)
        first = self.in_this_file.setdefault(key, written)
        if first != written and len({image_name(n).lower() for n in (first, written)}) > 1:
            raise _AmbiguousError(
                f"the images {first} and {written} differ only in their zeros, so they could be "
                "one image or two. Write one alike each time, or give two different names."
            )
        if name and number:
            self.aliases[key] = _key(number)
        if inside:
            # Tables often give their images no name, or give different ones the same.
            if not key or self.inside.setdefault(key, inside).digest != inside.digest:
                key = f"image-{inside.digest}"
            self.inside.setdefault(key, inside)
        if written and written != key:
            self.written.setdefault(key, written)
        return key


def read_rows(
    content: Parsed, description: Description, images: ImageNames, drop_any: bool
) -> list[Row]:
    """Return the file's sound rows, and add their images to `images`."""
    file, rows, flaws = content.file, [], []
    is_nested = bool(description.fields.keys() & NESTING)
    images = replace(images, in_this_file={})  # Another file may pad the same ids differently.
    for found in records(content, description, images=True):
        try:
            is_plain = not is_nested and type(found.record) is dict
            within = [found.record] if is_plain else questions_within(found.record, description)
            rows += [_row(own, found, description, file, images) for own in within]
        except InputError as error:
            flaws.append(f"{place_of(found, description)}: {error}")
            if isinstance(error, _AmbiguousError):
                raise InputError(f"{file}, {flaws[-1]}") from None
    if flaws:
        total = len(rows) + len(flaws)
        counted = f"{len(flaws):,} of its {total:,} records cannot be read."
        leave_out(len(flaws), total, f"{file}, {flaws[0]} {counted}", drop_any)
    return rows


def leave_out(count: int, total: int, fault: str, drop_any: bool, cure: str = "") -> None:
    """Warn that a few flawed records are left out. Many suggest a wrong description or file."""
    if count == total or (10 * count > total and not drop_any):
        drop = "To leave so many out, pass --drop-missing." if count < total else ""
        raise InputError(" ".join(filter(None, [fault, cure, drop])))
    logger.warning(f"{fault} Left out {count:,} of {total:,}.")


def _row(
    record: Record, found: Located, description: Description, file: File, images: ImageNames
) -> Row:
    values = description.values(record)
    for kind in _SINGLE_VALUES:
        if isinstance(value := values.get(kind), list | dict):
            key = description.fields[kind][0]
            raise InputError(f"{key!r} should be one value, not {value!r:.60}.")
    for kind, patterns in description.layout.replace.items():
        for pattern, replacement in patterns.items():
            if kind in values:
                values[kind] = re.sub(pattern, replacement, as_text(values[kind]))
    answers, text = _answers(values), as_text(values.get("question"))
    if "blanks" in values:
        text = _filled(text, values["blanks"])
    is_annotation = "question" not in values and "question_id" in values
    if not text and not (is_annotation and answers.given):
        raise InputError("it has no answer." if is_annotation else "the question is empty.")
    name, number = image_file(values.get("image")), as_text(values.get("image_id"))
    image = images.add(name, number, found.image)
    if text and not image:
        raise InputError("it names no image.")
    return Row(
        _id(values),
        image,
        text,
        _question_type(values.get("question_type")),
        _answer_type(values.get("answer_type")),
        answers,
        _kept(record, description.keep) if description.keep else (),
        description.format != "CSV" and isinstance(values.get("question_id"), str),
        found.part,
        as_text(values.get("split")),
        file,
    )


def _filled(template: str, blanks: Any) -> str:
    """Return a question such as "Is the <Object> loud?" with the listed words in its blanks."""
    words = parse_cell(blanks) if isinstance(blanks, str) and blanks else blanks
    rest = iter(words if isinstance(words, list) else ())
    return re.sub(r"<\w+>", lambda blank: as_text(next(rest, blank[0])), template)


def image_file(value: Any) -> str:
    """Return the image's file name, which may be inside a list or an object of the hub's."""
    if value is None:
        return ""
    if isinstance(value, str) and value.startswith(("['", '["')):
        value = parse_cell(value)
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    value = as_object(value)
    if isinstance(value, dict) and value.keys() <= {"bytes", "path"}:
        if not value.get("path"):
            raise InputError("the image is bytes with no name. Import its Parquet or Arrow file.")
        value = value["path"]
    if isinstance(value, list | dict):
        raise InputError(f"the image should be one name, not {value!r:.60}.")
    return as_text(value)


@functools.lru_cache(maxsize=1 << 18)
def _key(written: str) -> str:
    return sys.intern(image_key(written))


def _id(values: Mapping[str, Any]) -> str:
    if "question_id" not in values:
        return ""
    if not (key := id_text(values["question_id"])):
        raise InputError("the question id is empty.")
    if _ROUNDED_ID.fullmatch(key):
        raise _AmbiguousError(f"a spreadsheet rounded the id {key}. Save the ids as text.")
    return key


def _kept(record: Record, keep: Sequence[str]) -> Kept:
    kept = []
    for name in keep:
        value = value_at(record, name)
        if isinstance(value, list | dict):
            value = json.dumps(value, ensure_ascii=False, default=str)
        if value is not ABSENT:
            kept.append((name, sys.intern(as_text(value))))
    return tuple(kept)


@functools.lru_cache(maxsize=1024, typed=True)
def _question_type(value: object) -> str:
    return " ".join(as_keyword(value).lower().split())


@functools.lru_cache(maxsize=1024, typed=True)
def _answer_type(value: object) -> str:
    """Return the type as it appears in a metric's name, so "yes/no" gives "yes_no"."""
    return "_".join(words_of(as_keyword(value).replace("'", " "))).strip("_")
