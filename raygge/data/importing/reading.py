"""Reads the rows of one file, as its description says."""

import functools
import json
import logging
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from raygge.data.importing.answers import Answers, read_answers
from raygge.data.importing.description import ABSENT, NESTING, Description, Record, value_at
from raygge.data.importing.files import File
from raygge.data.importing.names import (
    as_keyword,
    as_object,
    as_text,
    id_text,
    image_key,
    image_name,
    parse_cell,
    role_of,
)
from raygge.data.importing.tables import Content, Found, Inside, place_of, questions_within, records
from raygge.data.records import Kept
from raygge.data.text import words_of
from raygge.errors import InputError

logger = logging.getLogger(__name__)

_ROUNDED_ID = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]+", re.IGNORECASE)
_SINGLE_VALUES = ("question", "question_id", "image_id", "question_type", "answer_type")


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
    """The name of the split under which JSON lists it."""
    split: str
    """The value of its split field."""
    file: File


@dataclass(frozen=True)
class ImageNames:
    """How the records wrote their images, by the one key that each image is given."""

    aliases: dict[str, str] = field(default_factory=dict)
    """The id of each image that records give both a file name and an id."""
    written: dict[str, str] = field(default_factory=dict)
    """The name that the records first gave each key, where it is another."""
    inside: dict[str, Inside] = field(default_factory=dict)
    """The images whose bytes are in the question files."""

    def add(self, name: str, number: str, inside: Inside | None) -> str:
        """Return the key of an image, which is empty if nothing names it."""
        written = name or number or (inside.name if inside else "")
        key = _key(written)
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
    content: Content, description: Description, images: ImageNames, drop_any: bool
) -> list[Row]:
    """Return the file's sound rows, and add their images to `images`."""
    file, rows, flaws = content.file, [], []
    is_nested, spellings = bool(description.fields.keys() & NESTING), dict[str, str]()
    for found in records(content, description, images=True):
        try:
            is_plain = not is_nested and type(found.record) is dict
            within = [found.record] if is_plain else questions_within(found.record, description)
            rows += [_row(own, found, description, file, images, spellings) for own in within]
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
    record: Record,
    found: Found,
    description: Description,
    file: File,
    images: ImageNames,
    spellings: dict[str, str],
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
    answers, text = read_answers(values), as_text(values.get("question"))
    if "blanks" in values:
        text = _filled(text, values["blanks"])
    is_annotation = "question" not in values and "question_id" in values
    if not text and not (is_annotation and answers.given):
        raise InputError("it has no answer." if is_annotation else "the question is empty.")
    name, number = image_file(values.get("image")), as_text(values.get("image_id"))
    _check_zeros(name or number, spellings)
    if not (image := images.add(name, number, found.image)) and text:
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
        _part(found.path),
        as_text(values.get("split")),
        file,
    )


def _filled(template: str, blanks: Any) -> str:
    """Return a question such as "Is the <Object> loud?" with the listed words in its blanks."""
    words = parse_cell(blanks) if isinstance(blanks, str) and blanks else blanks
    rest = iter(words if isinstance(words, list) else ())
    return re.sub(r"<\w+>", lambda blank: as_text(next(rest, blank[0])), template)


def image_file(value: Any) -> str:
    """An image of the Hugging Face hub is still an object once its table is saved as text."""
    if value is None:
        return ""
    if isinstance(value, str) and value.startswith(("['", '["')):
        value = parse_cell(value)
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value := as_object(value), dict) and value.keys() <= {"bytes", "path"}:
        if not value.get("path"):
            raise InputError("the image is bytes with no name. Import its Parquet or Arrow file.")
        value = value["path"]
    if isinstance(value, list | dict):
        raise InputError(f"the image should be one name, not {value!r:.60}.")
    return as_text(value)


def _check_zeros(written: str, spellings: dict[str, str]) -> None:
    """Within one file, 07 and 007 could be two images. Another file may pad its ids differently."""
    first = spellings.setdefault(_key(written), written)
    if first != written and image_name(first).lower() != image_name(written).lower():
        raise _AmbiguousError(
            f"the images {image_name(first)} and {image_name(written)} differ only in their zeros, "
            "so they could be one image or two. Write one alike each time, or rename one."
        )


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


def _kept(record: Record, names: Sequence[str]) -> Kept:
    kept = []
    for name in names:
        if isinstance(value := value_at(record, name), list | dict):
            value = json.dumps(value, ensure_ascii=False, default=str)
        if value is not ABSENT:
            kept.append((name, sys.intern(as_text(value))))
    return tuple(kept)


@functools.lru_cache(maxsize=1024)
def _part(path: tuple[str | int, ...]) -> str:
    return next((key for key in path[::-1] if isinstance(key, str) and role_of(key)), "")


@functools.lru_cache(maxsize=1024, typed=True)
def _question_type(value: object) -> str:
    return " ".join(as_keyword(value).lower().split())


@functools.lru_cache(maxsize=1024, typed=True)
def _answer_type(value: object) -> str:
    """It becomes part of a metric's name: "yes/no" gives "yes_no"."""
    return "_".join(words_of(as_keyword(value).replace("'", " "))).strip("_")
