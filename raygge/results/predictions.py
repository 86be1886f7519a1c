"""The file in which a tested run keeps its answer to each test question.

It is a Parquet table with a row group for each test set, whose lines are in the dataset's order.
docs/formats.md describes the columns.
"""

import hashlib
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from raygge.errors import DamagedFileError
from raygge.files import check_format

FORMAT_VERSION = 1
_HEADER = b"raygge"


@dataclass(frozen=True)
class AnsweredSet:
    """One test set, on its way into the file."""

    digest: str
    """Identifies the questions, their answers and their order."""
    columns: Mapping[str, np.ndarray]


def column_name(name: str, control: str | None) -> str:
    """Return where the `answer` or `score` of the run, or else of a control's method, stands."""
    return f"{control}.{name}" if control else name


def curve_point(strength: float) -> str:
    """Return the control whose scores are those at one strength of the prior curve."""
    return f"curve_{strength:g}"


def checksum(content: bytes) -> str:
    """Return what a run's record says of its file, so that no other file can pass for it."""
    return hashlib.sha256(content).hexdigest()[:16]


def encode(sets: Mapping[str, AnsweredSet]) -> bytes:
    """Return the file's content. Each test set has the same columns, and one question or more."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = [
        pa.table({"split": np.full(len(found.columns["score"]), split, object), **found.columns})
        for split, found in sets.items()
    ]
    digests = {split: found.digest for split, found in sets.items()}
    header = json.dumps({"format_version": FORMAT_VERSION, "splits": digests})
    schema = tables[0].schema.with_metadata({_HEADER: header})
    # These two hardly repeat, so a dictionary of their values would only add to them.
    encodings = {"image": "DELTA_BINARY_PACKED", "confidence": "BYTE_STREAM_SPLIT"}
    with pq.ParquetWriter(
        stream := io.BytesIO(),
        schema,
        compression="zstd",
        use_dictionary=[name for name in schema.names if name not in encodings],
        column_encoding=encodings,
        write_statistics=False,
    ) as writer:
        for table in tables:
            writer.write_table(table, row_group_size=len(table))
    return stream.getvalue()


class StoredPredictions:
    """A file's content. Each column is unpacked when it is asked for."""

    def __init__(self, content: bytes, source: object) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            self._file = pq.ParquetFile(pa.BufferReader(content))
            header: dict[str, Any] = dict(json.loads(self._file.metadata.metadata[_HEADER]))
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            raise DamagedFileError(f"{source} is damaged.") from None
        check_format(source, header.get("format_version"), FORMAT_VERSION)
        self.content = content
        self.digests: dict[str, str] = header.get("splits", {})
        """The digest of each test set's questions, by the name of its split."""
        self.columns: list[str] = self._file.schema_arrow.names

    def column(self, split: str, name: str) -> np.ndarray:
        group = self._file.read_row_group([*self.digests].index(split), [name], use_threads=False)
        return np.asarray(group[name])
