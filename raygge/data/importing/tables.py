"""Parses JSON, CSV, Parquet and Arrow, and gives the records where a description says they are."""

import contextlib
import csv
import hashlib
import io
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from raygge.data.importing.description import OWN_KEY, Description, Place, Record
from raygge.data.importing.input_files import File, check_size, is_json, parse_json, too_large
from raygge.data.importing.values import (
    as_keyword,
    as_object,
    as_text,
    parse_cell,
    role_of,
    value_at,
)
from raygge.errors import InputError

_LONGEST_CELL = 1 << 26  # A cell may hold an image's bytes, and csv's own limit is 128 KB.
_BATCH_ROWS, _MEASURED_ROWS = 256, 16
_LEAST_ROW_BYTES = 64  # Parquet can pack any number of equal rows into a few bytes.
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_ASKS, _ANSWERS = ("human", "user"), ("gpt", "assistant")
_IMAGE_MARKER = re.compile(r"\s*<(image|video)>\s*")


class Parsed(NamedTuple):
    """A parsed file. It has one of `json`, `lines` and `schema`."""

    file: File
    json: Any = None
    lines: Sequence[str] = ()
    schema: Any = None


class Embedded(NamedTuple):
    """An image whose bytes are in a table."""

    file: File
    column: str
    row: int
    name: str
    """The file name that it was stored under, which may be empty or shared with other images."""
    digest: str


class Located(NamedTuple):
    """A record, and where in its file it was found."""

    number: int
    """Its line in a text, and otherwise its place among the records."""
    record: Any
    """A dictionary if it is sound. A row that does not fit its header is an `InputError`."""
    part: str = ""
    """The name of the split under which JSON lists it."""
    image: Embedded | None = None


def is_arrow(file: File) -> bool:
    return file.head(6).startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"))


def parse(file: File, *, whole_annotators: bool = False) -> Parsed:
    """Parse a file. An entry of VQA's annotators becomes its answer, unless it is wanted whole."""
    if is_arrow(file):
        with _opened(file) as (schema, _):
            return Parsed(file, schema=schema)
    if file.head(263)[257:] in (b"ustar\0", b"ustar "):
        raise InputError(f"{file} is a tar archive. Unpack it, and name the files to read.")
    if file.head(2) in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        raise InputError(f"{file} is a pickle. Save its questions as JSON or Parquet.")
    text = file.read_text().rstrip("\x1a")
    if not text or text.isspace():
        raise InputError(f"{file} is empty.")
    if text.startswith("version https://git-lfs"):
        raise InputError(f"{file} is only a Git LFS pointer. Fetch it with `git lfs pull`.")
    if not is_json(text):
        return Parsed(file, lines=io.StringIO(text, newline="").readlines())
    values = parse_json(text, file, None if whole_annotators else _only_the_answer)
    return Parsed(file, json=values[0] if len(values) == 1 else values)


def _only_the_answer(record: Record) -> Any:
    """Shrink an annotator's entry to its answer as it is parsed: VQA v2 has 6.6 million."""
    if "answer_confidence" in record and len(record) <= 4 and type(record.get("answer")) is str:
        return sys.intern(record["answer"])
    return record


def records(
    content: Parsed, description: Description, *, images: bool = False
) -> Iterator[Located]:
    """Yield the file's records. The bytes of `images` are read only on request."""
    if description.format == "JSON":
        numbers = itertools.count(1)
        for place in description.places:
            splits = (key for key in place.path[::-1] if isinstance(key, str) and role_of(key))
            part = next(splits, "")
            for record in json_records(content.json, place):
                yield Located(next(numbers), record, part)
    elif description.format == "CSV":
        yield from _csv_records(content, description)
    elif description.format == "lines":
        yield from _line_pairs(content, re.compile(description.layout.lines))
    else:
        yield from _arrow_records(content, description, description.image_column if images else "")


def place_of(found: Located, description: Description) -> str:
    unit = {"JSON": "record", "Arrow": "row"}.get(description.format, "line")
    return f"{unit} {found.number}"


def json_records(value: Any, place: Place) -> Iterator[Any]:
    for key in place.path:
        value = value[key]
    if place.shape == "keyed":
        return ({**item, OWN_KEY: key} for key, item in value.items())
    if place.shape == "rows":
        return (dict(zip(map(str, value["columns"]), row, strict=True)) for row in value["data"])
    if place.shape == "columns":
        first: Any = next(iter(value.values()), [])
        rows = range(len(first)) if isinstance(first, list) else first
        return ({name: column[row] for name, column in value.items()} for row in rows)
    return iter(value if place.shape == "list" else [value])


def csv_cells(lines: Sequence[str], separator: str, *, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _csv_records(content: Parsed, description: Description) -> Iterator[Located]:
    file, lines, separator = content.file, content.lines, description.separator
    header, start = description.keys, description.skipped_lines
    reader = csv_cells(lines[start:], separator)
    named = max(position for position, name in enumerate(header) if name) + 1
    try:
        for row in reader:
            cells, end = tuple(map(str.strip, row)), description.skipped_lines + reader.line_num
            if end > start + 1 and _swallows_rows(lines[start:end], separator, named):
                raise csv.Error("a cell opens a quote that swallows the next rows")
            if any(cells[named:]):
                others = "other rows have" if header[0] == "1" else "header names"
                fault = f"{len(cells)} cells, but the {others} {named}."
                cure = f"Put quotes around text that holds {separator!r}."
                yield Located(start + 1, InputError(f"{fault} {cure}"))
            elif any(cells) and cells != header:  # Files joined with `cat` repeat their header.
                yield Located(start + 1, dict(itertools.zip_longest(header, cells[: len(header)])))
            start = end
    except csv.Error as error:
        raise InputError(f"{file}, line {start + 1}: {error}. Is a quote left open?") from None


def _swallows_rows(lines: Sequence[str], separator: str, columns: int) -> bool:
    """Return whether a row of several lines is badly quoted, or each line could be a row."""
    try:
        list(csv_cells([line.rstrip(" \r\n") + "\n" for line in lines], separator, strict=True))
    except csv.Error:
        return True
    return all(line.count(separator) == columns - 1 for line in lines if line.strip())


def _line_pairs(content: Parsed, pattern: re.Pattern[str]) -> Iterator[Located]:
    lines = ((n, line) for n, line in enumerate(map(as_text, content.lines), start=1) if line)
    for number, line in lines:
        question, (_, answer) = pattern.match(line), next(lines, (0, ""))
        if not question or not answer or pattern.match(answer):
            fault = "expected a question that ends as the first does, and then its answer"
            raise InputError(f"{content.file}, line {number}: {fault}.")
        yield Located(number, {"question": line, "answer": answer, **question.groupdict()})


def outer_columns(content: Parsed) -> dict[str, Any]:
    """Return the columns that a table keeps outside its rows, each as a range or as one value.

    pandas keeps a consecutive index in the schema, and partition columns in folders' names.
    """
    found: dict[str, Any] = {}
    with contextlib.suppress(KeyError, TypeError, ValueError):
        for index in content.schema.pandas_metadata["index_columns"]:
            if isinstance(index, dict) and index["name"]:
                found[str(index["name"])] = range(index["start"], index["stop"], index["step"])
    folders = reversed(Path(str(content.file)).absolute().parent.parts)
    for folder in itertools.takewhile(lambda name: "=" in name, folders):
        name, _, value = map(unquote, folder.partition("="))
        found[name] = None if value == _NO_PARTITION else value
    return {name: value for name, value in found.items() if name not in content.schema.names}


def _arrow_records(content: Parsed, description: Description, column: str) -> Iterator[Located]:
    file, schema, needed = content.file, content.schema, description.needed()
    plain = [name for name in needed if name in schema.names and name != description.image_column]
    outer = {name: value for name, value in outer_columns(content).items() if name in needed}
    ranges = {name: value for name, value in outer.items() if isinstance(value, range)}
    total = _checked_rows(file, plain)
    if lost := [name for name, values in ranges.items() if len(values) != total]:
        raise InputError(f"{file} has lost its index {lost[0]!r}. Save it with index=True.")
    classes, number = _class_names(schema), 0
    floats = {name: re.search(r"\b(half)?float\b", str(schema.field(name).type)) for name in plain}
    narrow = {name: np.float16 if own[1] else np.float32 for name, own in floats.items() if own}
    with _opened(file) as (_, batches):
        for batch in batches([*plain, column] if column else plain, _BATCH_ROWS):
            rows = batch.select(plain).to_pylist(maps_as_pydicts="strict")
            images = batch[column].to_pylist() if column else [None] * len(rows)
            for record, image in zip(rows, images, strict=True):
                record |= outer | {name: values[number] for name, values in ranges.items()}
                for name in classes.keys() & record:
                    record[name] = _named(record[name], classes[name])
                for name, kind in narrow.items():
                    record[name] = _as_typed(record[name], kind)
                path = image.get("path") if isinstance(image, dict) else None
                inside = None
                if pixels := _bytes_of(image):
                    digest = hashlib.sha256(pixels).hexdigest()[:16]
                    inside = Embedded(file, column, number, path or "", digest)
                elif path:
                    record[column] = path
                number += 1
                yield Located(number, record, image=inside)


def _checked_rows(file: File, names: list[str]) -> int:
    """Return the number of rows. A table that is too large is refused before any of it is held."""
    rows = size = 0
    with _opened(file) as (schema, batches):
        # Every batch of a categorical column comes with all of its values.
        plain = [name for name in names if not hasattr(schema.field(name).type, "index_type")]
        for batch in batches(plain, _MEASURED_ROWS):
            rows += len(batch)
            size += max(batch.nbytes, _LEAST_ROW_BYTES * len(batch))
            check_size(file, size)
    return rows


def read_images(file: File, column: str, rows: Sequence[int]) -> Iterator[bytes]:
    """Yield the bytes of the images in these rows, which are in rising order."""
    with _opened(file) as (_, batches):
        cells = enumerate(cell for batch in batches([column], _BATCH_ROWS) for cell in batch[0])
        for row in rows:
            yield next((_bytes_of(cell.as_py()) for number, cell in cells if number == row), b"")


@contextlib.contextmanager
def _opened(file: File) -> Iterator[tuple[Any, Callable[[list[str], int], Iterator[Any]]]]:
    """Yield the schema, and a function that gives the named columns in batches of some rows."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def checked(batch: Any) -> Any:
        batch.validate(full=True)
        return batch

    with file.open() as stream:
        try:
            if file.head(4) == b"PAR1":
                table = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
                check_size(file, table.metadata.num_rows * _LEAST_ROW_BYTES)
                yield (
                    table.schema_arrow,
                    lambda names, rows: table.iter_batches(rows, None, names, use_threads=False),
                )
                return
            if file.head(6) == b"ARROW1":
                reader = pa.ipc.open_file(stream)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = reader = pa.ipc.open_stream(stream)
            yield reader.schema, lambda names, _: (checked(own.select(names)) for own in batches)
        except (MemoryError, pa.ArrowCapacityError):
            raise too_large(file) from None
        except (pa.ArrowException, OSError, KeyError, UnicodeDecodeError) as error:
            raise InputError(f"{file} is damaged or cut short ({error}). Copy it again.") from None


def _bytes_of(image: Any) -> bytes:
    return (image["bytes"] if isinstance(image, dict) else image) or b""


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Return the names of each `ClassLabel` column, whose cells the hub stores as numbers."""
    try:
        columns = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        kinds = {name: kind for name, kind in columns.items() if isinstance(kind, dict)}
        inner = {name: kind.get("feature", kind) for name, kind in kinds.items()}
        return {name: kind["names"] for name, kind in inner.items() if "names" in kind}
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}


def _named(value: Any, names: list[str]) -> Any:
    """Return the name of a class. The hub writes -1 where there is no label."""
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    if type(value) is not int:
        return value
    return names[value] if 0 <= value < len(names) else None


def _as_typed(value: Any, kind: Any) -> Any:
    """Return narrow floats with the digits that were typed: 2.1, and not 2.0999999046325684."""
    if isinstance(value, list):
        return [_as_typed(item, kind) for item in value]
    if isinstance(value, dict):
        return {key: _as_typed(item, kind) for key, item in value.items()}
    is_narrow = isinstance(value, float) and abs(value) <= np.finfo(kind).max.item()
    return float(str(kind(value))) if is_narrow and float(kind(value)) == value else value


def questions_within(record: Any, description: Description) -> list[Record]:
    """Return a record for each question that `record` holds, with the keys that they share."""
    if isinstance(record, InputError):
        raise record
    if not isinstance(record, dict):
        raise InputError(f"expected an object with a question or its answers, not {record!r:.60}.")
    values = description.values(record)
    try:
        if "each" in values:
            inner = _objects(values["each"])
        elif "turns" in values:
            inner = _exchanges(_objects(values["turns"]))
        elif "texts_by_source" in values:
            texts, labels = as_object(values["texts_by_source"]), values.get("labels_by_source")
            inner = [
                {"source": source, "sent": text, "label": label}
                for source, own in (as_object(labels) or {}).items()  # Captions have no labels.
                for text, label in zip(texts.get(source) or (), own or (), strict=True)
            ]
        else:
            return [record]
        return [record | own for own in inner]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        fields = description.summary()["fields"]
        raise InputError(f"its questions are not laid out as in {fields} ({error}).") from None


def _objects(value: Any) -> list[Record]:
    """Return a list of objects, which the Hugging Face hub may have made an object of lists."""
    value = parse_cell(value) if isinstance(value, str) else value
    return list(json_records(value, Place((), "columns" if isinstance(value, dict) else "list")))


def _exchanges(turns: list[Record]) -> list[Record]:
    """Return each question of a conversation, with the reply that follows it."""
    found: list[Record] = []
    for turn in turns:
        role = as_keyword(turn.get("from") or turn.get("role")).lower()
        text = turn.get("value", turn.get("content"))
        if isinstance(text, list):
            parts = (value_at(part, "text") for part in text)
            text = " ".join(part for part in parts if isinstance(part, str))
        if role in _ASKS:
            found.append({"question": _IMAGE_MARKER.sub(" ", as_text(text))})
        elif role in _ANSWERS and found:
            found[-1].setdefault("answer", text)
        elif role != "system":
            raise ValueError(f"a turn from {role!r} neither asks nor replies")
    return found or [{}]
