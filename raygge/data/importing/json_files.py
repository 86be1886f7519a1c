"""Parses JSON and JSON Lines, and finds the records within them."""

import itertools
import json
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from raygge.data.importing.fields import Fields, Record, plain_name
from raygge.data.importing.parts import role_of
from raygge.errors import InputError, some

_JSON_START = re.compile(r'\s*(\{\s*["}\']|\[\s*([\[\]{"\d]|$))')
_SPACE = re.compile(r"[\s\ufeff\x1a]*")
_LIST_NAMES = ("questions", "annotations", "data")


def json_records(text: str, source: object, fields: Fields) -> list[tuple[str, Any]]:
    """Return each record, after the name of the split under which it stands, if it has one."""
    values = parse_json(text, source, None if fields.reaches_into("answers") else _shrink)
    return [found for value in values for found in _unwrap(value, fields, "")]


def is_json(text: str) -> bool:
    return _JSON_START.match(text) is not None


def parse_json(text: str, source: object, build: Callable[[Any], Any] | None = None) -> list[Any]:
    """Return the one value of JSON, or the many of JSON Lines. A repeated key is an error."""

    def make_object(pairs: list[tuple[str, Any]]) -> Any:
        record = dict(pairs)
        if len(record) < len(pairs):
            keys = sorted(key for key, _ in pairs)
            repeated = dict.fromkeys(repr(a) for a, b in itertools.pairwise(keys) if a == b)
            raise InputError(
                f"{source}: the key {some(repeated)} is repeated in the object that starts with "
                f"{pairs[0][0]!r}: {pairs[0][1]!r:.60}. Keep one."
            )
        return build(record) if build else record

    decoder = json.JSONDecoder(object_pairs_hook=make_object, strict=False)
    values, position = [], 0
    try:
        while (position := _skip_space(text, position)) < len(text):
            value, position = decoder.raw_decode(text, position)
            values.append(value)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{source}, line {error.lineno}, column {error.colno}: this is not JSON ({error.msg}). "
            "Correct it, or copy the file again if it was cut short."
        ) from None
    except RecursionError:
        raise InputError(f"{source} is nested too deeply to be a list of records.") from None
    except MemoryError:
        raise InputError(f"{source} does not fit in memory. Split it into parts.") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{source}: this is not usable JSON ({error}).") from None
    return values


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _shrink(record: Record) -> Any:
    """An annotator's entry becomes its answer as it is parsed: VQA v2 has 6.6 million of them."""
    if len(record) <= 4 and "answer_confidence" in record:
        answer = record.get("answer")
        if isinstance(answer, str):
            return sys.intern(answer)
    return record


def _unwrap(value: Any, fields: Fields, part: str) -> Iterator[tuple[str, Any]]:
    """Yield the items of a list, of lists under a header, or of an object keyed by question id."""

    def is_record(item: Any) -> bool:
        return isinstance(item, dict) and fields.describes_questions(tuple(item))

    if isinstance(value, list):
        yield from ((part, item) for item in value)
    elif not isinstance(value, dict) or _is_one_record(value, fields):
        yield part, value
    elif rows := _rows_of_columns(value, fields):
        yield from ((part, row) for row in rows)
    elif value and all(is_record(v) and not _rows_of_columns(v, fields) for v in value.values()):
        for key, item in value.items():
            has_id = "question_id" in fields.among(tuple(item))
            yield part, item if has_id else {"question_id": key, **item}
    else:
        inner = {
            key: items
            for key, items in value.items()
            if (isinstance(items, list) and plain_name(key) in _LIST_NAMES)
            or (isinstance(items, list) and any(map(is_record, items)))
            or (isinstance(items, dict) and _holds_records(key, items, fields))
        }
        for key, items in inner.items():
            yield from _unwrap(items, fields, key if role_of(key) else part)
        if not inner:
            yield part, value


def _holds_records(key: str, value: Record, fields: Fields) -> bool:
    if not (role_of(key) or plain_name(key) in _LIST_NAMES):
        return False
    _, first = next(_unwrap(value, fields, ""), ("", None))
    return isinstance(first, dict) and fields.describes_questions(tuple(first))


def _is_one_record(value: Record, fields: Fields) -> bool:
    found = fields.values(value)
    single = (found[name] for name in ("question_id", "answer") if name in found)
    return isinstance(found.get("question"), str) or any(
        not isinstance(own, list | dict) for own in single
    )


def _rows_of_columns(value: Record, fields: Fields) -> list[Record]:
    """Return the rows of a table that is written column by column, or as pandas' `split`."""
    names, rows = value.get("columns"), value.get("data")
    if isinstance(names, list) and isinstance(rows, list):
        if all(isinstance(row, list) and len(row) == len(names) for row in rows):
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    elif all(isinstance(column, list | dict) for column in value.values()):
        if not fields.describes_questions(tuple(value)):
            return []
        columns = [dict(enumerate(c)) if isinstance(c, list) else c for c in value.values()]
        if all(column.keys() == columns[0].keys() for column in columns):
            rows = [dict(zip(value, [c[n] for c in columns], strict=True)) for n in columns[0]]
            if rows and _is_one_record(rows[0], fields):
                return rows
    return []
