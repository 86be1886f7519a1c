"""Looks at a parsed file, and describes it. Every guess about questions' files is made here."""

import contextlib
import functools
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from raygge.data.importing import tables
from raygge.data.importing.description import (
    ANSWERS,
    KNOWN,
    LAYOUTS,
    NESTING,
    OWN_KEY,
    Description,
    FieldFlags,
    Fields,
    Keys,
    Layout,
    Place,
    Record,
)
from raygge.data.importing.rows import could_be_a_list, from_text
from raygge.data.importing.tables import Parsed, json_records
from raygge.data.importing.values import (
    ABSENT,
    as_object,
    as_text,
    plain_name,
    role_of,
    root_among,
    value_at,
)
from raygge.errors import InputError, some
from raygge.options import ListMeaning

logger = logging.getLogger(__name__)

_SEPARATORS = ",\t;|"
_TITLE_LINES, _MOST_COLUMNS, _SAMPLE_SIZE = 30, 1000, 2000
_LIST_NAMES = ("questions", "annotations", "data")
_IMAGE_COLUMNS = ("image_bytes", "jpg", "png")


def detect(content: Parsed, flags: FieldFlags) -> Description:
    """Describe a file, as far as it can be described. `check` says whether that is enough."""
    found = _outline(content, flags)
    layout = found.layout if found.layout.name else _layout(found.keys, flags)
    given = {**layout.fields, **flags.fields}
    found = replace(found, layout=layout, fields=fields_among(found.keys, given), keep=flags.keep)
    if content.schema is not None:
        found = replace(found, image_column=_image_column(content.schema, found.fields))
    if found.fields.keys() & NESTING:
        inner = (key for _, record in _sample(content, found) for key in record)
        keys = tuple(dict.fromkeys([*found.keys, *inner]))
        found = replace(found, fields=fields_among(keys, given))
    if plain_name(found.fields.get("answer", [""])[0]) == "label" and "answer" not in given:
        found = replace(found, fields=_with_label(content, found))
    return found


def check(content: Parsed, description: Description, flags: FieldFlags) -> None:
    """Refuse a file that lacks a field, or in which most answers could be read in two ways."""
    file, fields = content.file, description.fields.keys()
    if content.json is None:
        columns = [plain_name(name) for name in description.keys]
        if repeated := [key for key in description.needed() if columns.count(plain_name(key)) > 1]:
            raise InputError(f"{file}: the column {repeated[0]!r} is repeated. Keep one.")
    is_annotations = "question" not in fields and "question_id" in fields and fields & ANSWERS
    is_questions = fields & {"question", *NESTING} and (description.has_image or "each" in fields)
    if description.keys and not (is_annotations or is_questions):
        raise incomplete(file, description)
    kind = "answers" if "answers" in fields else "answer"
    if kind not in fields or "answer" in {**description.layout.fields, **flags.fields}:
        return
    texts = []
    for place, record in _sample(content, description):
        value = description.values(record).get(kind)
        with contextlib.suppress(InputError):  # Reading reports a malformed list.
            text = from_text(value, kind) if isinstance(value, str) else None
            if isinstance(text, str):
                texts.append((place, text))
    if doubtful := [(place, text) for place, text in texts if could_be_a_list(text, kind)]:
        (place, text), key = doubtful[0], description.fields[kind][0]
        doubt = f"{file}, {place}: {text[:60]!r} under {key!r} could be one answer or several."
        if 2 * len(doubtful) > len(texts) and "turns" not in fields:
            raise InputError(
                f"{doubt} If it is one, pass --field answer={key}. Otherwise write the answers as "
                'a list, ["a", "b"].'
            )
        logger.info(f"{doubt} Each such text is read as one answer.")


def has_key(content: Parsed, description: Description, kind: str, name: str) -> bool:
    """Return whether the file has the key, or the path, that `--field` gives for a field."""
    is_used = plain_name(description.fields.get(kind, [""])[0]) == plain_name(name)
    values = (value_at(own, name) for _, own in _sample(content, description))
    return is_used and ("." not in name or any(value is not ABSENT for value in values))


def incomplete(file: object, description: Description) -> InputError:
    """Return the error that names every field that the file lacks."""
    fields = description.fields.keys()
    has = {"question": "question" in fields, "image": description.has_image}
    has["answer"] = bool(fields & ANSWERS)
    missing = [kind for kind, is_there in has.items() if not is_there]
    flags = " ".join(f"{kind}=NAME" for kind in missing)
    return InputError(
        f"{file}: found no {' and no '.join(missing)} under {shown_keys(description)}. Name the "
        f"right keys with --field {flags}."
    )


def shown_keys(*descriptions: Description) -> str:
    keys = dict.fromkeys(key for own in descriptions for key in own.keys if key != OWN_KEY)
    return some(map(repr, keys), 30) or "any key"


def list_meaning(lists: Sequence[Sequence[str]]) -> ListMeaning | None:
    """Return what these lists of answers hold, or None if no question has several answers.

    Annotators are equally many for each question, and often agree. Alternatives seldom repeat.
    """
    several = [own for own in lists if len(own) > 1]
    if not (sample := several[:: max(1, len(several) // _SAMPLE_SIZE)]):
        return None
    agreeing = sum(len(set(own)) < len(own) for own in sample) / len(sample)
    ((length, count),) = Counter(map(len, several)).most_common(1)
    is_even = count >= 0.9 * len(lists)
    are_votes = agreeing >= 0.1 if is_even else agreeing >= 0.5 and length > 2
    return "votes" if are_votes else "alternatives"


def fields_among(keys: Keys, given: Mapping[str, str]) -> dict[str, Keys]:
    """Return the keys of each field: the one that is `given` first, and then the usual ones."""
    found: dict[str, Keys] = {}
    free = list(keys)
    for kind, name in given.items():
        if name and (root := root_among(keys, name)) is not None:
            alike = [key for key in keys if plain_name(key) == plain_name(name)]
            found[kind] = tuple(sorted(alike, key=lambda key: key != root)) or (name,)
            free = [key for key in free if plain_name(key) != plain_name(root)]
    for table in ("usual_keys", "spare_keys"):
        for kind, known in KNOWN[table].items():
            usual = [key for name in known for key in free if plain_name(key) == plain_name(name)]
            if kind == "question_id" and OWN_KEY in keys:
                usual.append(OWN_KEY)
            is_needless = table == "spare_keys" and found.keys() & ANSWERS
            if usual and given.get(kind) != "" and not is_needless:
                found[kind] = (*found.get(kind, ()), *usual)
    return found


def _layout(keys: Keys, flags: FieldFlags) -> Layout:
    present = set(map(plain_name, keys))
    has_question = "question" in fields_among(keys, flags.fields)
    for layout in LAYOUTS:
        is_needless = has_question and layout.fields.keys() & NESTING
        if layout.when and present >= set(map(plain_name, layout.when)) and not is_needless:
            return layout
    return Layout()


@functools.lru_cache(maxsize=256)
def fields_of(keys: Keys, flags: FieldFlags) -> Fields:
    """Return the fields of a record that has these keys, by its layout and the flags."""
    if len(keys) > _MOST_COLUMNS:
        return {}
    return fields_among(keys, {**_layout(keys, flags).fields, **flags.fields})


def _describes_questions(keys: Keys, flags: FieldFlags) -> bool:
    """Return whether these are the keys of a question or of an annotation."""
    found = fields_of(keys, flags).keys() - {"split"}
    return len(found) > 1 and bool(found & {"question", *ANSWERS, *NESTING})


def _sample(content: Parsed, description: Description) -> Iterator[tuple[str, Record]]:
    """Yield the first questions' records, each after the words that locate it."""
    for found in itertools.islice(tables.records(content, description), _SAMPLE_SIZE):
        with contextlib.suppress(InputError):  # Reading reports a flawed record.
            for record in tables.questions_within(found.record, description):
                yield tables.place_of(found, description), record


def _with_label(content: Parsed, description: Description) -> Fields:
    """Return the fields with `label` as an answer or as scores, unless it numbers classes."""
    labels = [description.values(own).get("answer") for _, own in _sample(content, description)]
    labels = [as_object(label) for label in labels if as_text(label)]
    fields = dict(description.fields)
    if any(isinstance(label, dict) for label in labels):
        fields["scores"] = fields.pop("answer")
    elif all(
        type(label) is int or (description.format == "CSV" and str(label).lstrip("-").isdecimal())
        for label in labels
    ):
        del fields["answer"]
    return fields


def _image_column(schema: Any, fields: Fields) -> str:
    """Return the column of images that the image field names, or else the only one."""
    import pyarrow as pa

    named = fields.get("image", [""])[0]

    def holds_images(column: Any) -> bool:
        if pa.types.is_struct(column.type):
            return column.type.get_field_index("bytes") >= 0
        is_binary = column.type in (pa.binary(), pa.large_binary())
        return is_binary and column.name in (named, *_IMAGE_COLUMNS)

    columns = [column.name for column in schema if holds_images(column)]
    if named in columns:
        return named
    return columns[0] if len(columns) == 1 else ""


def _outline(content: Parsed, flags: FieldFlags) -> Description:
    """Return the format, the place of the records, and their keys."""
    if content.schema is not None:
        return Description("Arrow", keys=(*content.schema.names, *tables.outer_columns(content)))
    if content.json is not None:
        places = list(_places(content.json, (), flags)) or [Place((), "one")]
        found = (record for place in places for record in json_records(content.json, place))
        forms = dict.fromkeys(tuple(record) for record in found if isinstance(record, dict))
        return Description("JSON", places, keys=tuple(dict.fromkeys(itertools.chain(*forms))))
    first = next(filter(None, map(as_text, content.lines)), "")
    for layout in LAYOUTS:
        is_wanted = layout.lines and "question" not in flags.fields
        if is_wanted and (match := re.match(layout.lines, first[:1000])):
            keys = ("question", "answer", *match.groupdict())
            return Description("lines", keys=keys, layout=layout)
    separator, skipped, header = _header(content, flags)
    return Description("CSV", separator=separator, skipped_lines=skipped, keys=header)


def _places(value: Any, path: tuple[str | int, ...], flags: FieldFlags) -> Iterator[Place]:
    """Yield where `value` holds records: itself, or under a header's or a split's key."""

    def is_record(item: Any) -> bool:
        return isinstance(item, dict) and _describes_questions(tuple(item), flags)

    if isinstance(value, list):
        # Files joined with `cat` give a list of lists, or of objects with headers.
        first = next(_places(value[0], (), flags), None) if value and not path else None
        if first is None or first.shape == "one":
            yield Place(path, "list")
        else:
            for number, item in enumerate(value):
                yield from list(_places(item, (number,), flags)) or [Place((number,), "one")]
    elif not isinstance(value, dict) or not value:
        return
    elif shape := _table_shape(value, flags):
        yield Place(path, shape)
    elif _is_one_record(value, flags):
        yield Place(path, "one")
    elif all(is_record(item) and not _table_shape(item, flags) for item in value.values()):
        yield Place(path, "keyed")
    else:
        for key, items in value.items():
            is_named = plain_name(key) in _LIST_NAMES
            if isinstance(items, list) and (is_named or any(map(is_record, items))):
                yield Place((*path, key), "list")
            elif isinstance(items, dict) and (is_named or role_of(key)):
                yield from _places(items, (*path, key), flags)


def _is_one_record(value: Record, flags: FieldFlags) -> bool:
    fields = fields_of(tuple(value), flags)
    found = Description("JSON", fields=fields).values(value)
    single = (found[kind] for kind in ("question_id", "answer") if kind in found)
    has_single = any(not isinstance(own, list | dict) for own in single)
    is_header = any(plain_name(k) in _LIST_NAMES and isinstance(v, list) for k, v in value.items())
    is_question = isinstance(found.get("question"), str) or bool(fields.keys() & NESTING)
    return is_question or (has_single and not is_header)


def _table_shape(value: Record, flags: FieldFlags) -> Any:
    """Return how `value` is a table, written column by column or as pandas' `split`, or None."""
    header, rows = value.get("columns"), value.get("data")
    if isinstance(header, list) and isinstance(rows, list):
        fit = all(isinstance(row, list) and len(row) == len(header) for row in rows)
        return "rows" if fit and rows else None
    if not all(isinstance(column, list | dict) and column for column in value.values()):
        return None
    if not _describes_questions(tuple(value), flags):
        return None
    indexes = [len(own) if isinstance(own, list) else own.keys() for own in value.values()]
    if any(index != indexes[0] for index in indexes):
        return None
    first = next(json_records(value, Place((), "columns")))
    return "columns" if _is_one_record(first, flags) else None


def _header(content: Parsed, flags: FieldFlags) -> tuple[str, int, Keys]:
    """Return the separator, the number of lines before the rows, and the columns' names."""
    file, lines = content.file, [line[: 1 << 16] for line in content.lines[:_TITLE_LINES]]
    tried = {
        own: [tuple(map(str.strip, next(tables.csv_cells([line], own), []))) for line in lines]
        for own in _SEPARATORS
    }
    separator = max(tried, key=lambda own: _regularity(tried[own]))
    width = _regularity(tried[separator])[-1]
    # A title fills one cell at most.
    filled = ((n, row) for n, row in enumerate(tried[separator]) if len(row) - row.count("") > 1)
    titles, first = next(filled, (0, ()))
    # pandas heads unnamed columns with numbers, and those are then names like any other.
    if flags.fields.get("question", "").isdecimal() and not "".join(first).isdecimal():
        numbers = tuple(str(number) for number in range(1, width + 1))
        for kind, name in flags.fields.items():
            if name.isdecimal() and name not in numbers:
                raise InputError(
                    f"--field {kind}={name}: the columns of {file} are numbered 1 to {width}."
                )
        usual = ((n, fields_among(row, {})) for n, row in enumerate(tried[separator], 1))
        headers = (n for n, fields in usual if "question" in fields and len(fields) > 1)
        return separator, next(headers, titles), numbers
    for number, rows in enumerate(zip(*tried.values(), strict=True), start=1):
        for own, header in zip(tried, rows, strict=True):
            if _describes_questions(header, flags):
                return own, number, header
    start = next((line.strip() for line in lines if line.strip()), "")
    columns = some((f"{n} {cell[:40]!r}" for n, cell in enumerate(first, 1)), 12)
    shown = f"the columns {columns}" if first else repr(start[:80])
    raise InputError(
        f"{file} is neither JSON nor a table with a header that names its questions and images. "
        f"It starts with {shown}. Name unusual columns with --field question=NAME image=NAME "
        "answer=NAME. If there is no header, give their numbers, from 1."
    )


def _regularity(rows: Sequence[Keys]) -> tuple[int, int, int]:
    """Return a rank for a separator's rows, which ends in their commonest number of cells.

    The most rows of one width rank first. After that, it is the separator that comes earliest.
    """
    widths = Counter(len(row) for row in rows if len(row) > 1)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 1))
    return count, -sum(len(row[0]) for row in rows if row), width
