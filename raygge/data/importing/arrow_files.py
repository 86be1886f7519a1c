"""Reads Parquet and Arrow files, as pandas and the Hugging Face hub write them."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from raygge.data.importing.fields import Fields, Record
from raygge.data.importing.streams import File, check_size
from raygge.errors import InputError

_BATCH_ROWS = 256
_LEAST_ROW_BYTES = 64  # Parquet can pack any number of equal rows into a few bytes

Batches = Callable[[list[str]], Iterator[Any]]


class Inside(NamedTuple):
    """An image whose bytes are in a table."""

    file: File
    column: str
    row: int
    name: str
    """The file name that it was stored under, which may be empty or shared with other images."""
    digest: str


def is_arrow(file: File) -> bool:
    return file.head(6).startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"))


def arrow_records(file: File, fields: Fields) -> Iterator[tuple[Record, Inside | None]]:
    """Yield each row and its image. Columns that nothing asks for stay unread, and are null."""
    with _opened(file) as (schema, batches):
        names = tuple(schema.names)
        if repeated := [name for name in fields.needed(names) if names.count(name) > 1]:
            raise InputError(f"{file}: the column {repeated[0]!r} is repeated. Keep one.")
        column = _image_column(schema, fields)
        plain = [name for name in fields.needed(names) if name != column]
        classes, size, number = _class_names(schema), 0, 0
        for batch in batches([*plain, column] if column else plain):
            rows = batch.select(plain)
            check_size(file, size := size + max(rows.nbytes, _LEAST_ROW_BYTES * len(batch)))
            images = batch[column].to_pylist() if column else [None] * len(batch)
            for row, image in zip(rows.to_pylist(maps_as_pydicts="strict"), images, strict=True):
                record, inside = dict.fromkeys(names) | row, None
                for name in classes.keys() & row:
                    record[name] = _named(row[name], classes[name])
                if column and image:
                    content, path = _content(image), isinstance(image, dict) and image.get("path")
                    if content:
                        digest = hashlib.sha256(content).hexdigest()[:16]
                        inside = Inside(file, column, number, path or "", digest)
                    else:
                        record[column] = path or None
                yield record, inside
                number += 1


def read_images(file: File, column: str, rows: Sequence[int]) -> Iterator[bytes]:
    """Yield the bytes of the images in these rows, which are in rising order."""
    with _opened(file) as (_, batches):
        cells = enumerate(cell for batch in batches([column]) for cell in batch[column])
        for row in rows:
            yield next((_content(cell.as_py()) for number, cell in cells if number == row), b"")


@contextlib.contextmanager
def _opened(file: File) -> Iterator[tuple[Any, Batches]]:
    """Yield the schema, and a function that gives batches of the named columns."""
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
                    lambda names: table.iter_batches(_BATCH_ROWS, None, names, use_threads=False),
                )
                return
            if file.head(6) == b"ARROW1":
                reader = pa.ipc.open_file(stream)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = reader = pa.ipc.open_stream(stream)
            yield reader.schema, lambda names: (checked(batch.select(names)) for batch in batches)
        except (pa.ArrowException, OSError, KeyError, UnicodeDecodeError) as error:
            raise InputError(f"{file} is damaged or cut short ({error}). Copy it again.") from None


def _image_column(schema: Any, fields: Fields) -> str | None:
    """Return the column of images that the image field names, or else the only one."""
    import pyarrow as pa

    named = fields.among(tuple(schema.names)).get("image", "")

    def holds_images(column: Any) -> bool:
        if pa.types.is_struct(column.type):
            return column.type.get_field_index("bytes") >= 0
        is_binary = column.type in (pa.binary(), pa.large_binary())
        return is_binary and (column.name == named or column.name in ("image_bytes", "jpg", "png"))

    columns = [column.name for column in schema if holds_images(column)]
    return named if named in columns else columns[0] if len(columns) == 1 else None


def _content(image: Any) -> bytes:
    return (image["bytes"] if isinstance(image, dict) else image) or b""


def _class_names(schema: Any) -> dict[str, list[str]]:
    """The hub stores a `ClassLabel` column as numbers, and their names in the schema."""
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
