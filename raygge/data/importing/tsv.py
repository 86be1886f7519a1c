"""Bottom-up features as text: the original six columns, or LXMERT's ten."""

import binascii
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from raygge.data.importing.boxes import as_fractions
from raygge.data.importing.names import image_name
from raygge.data.importing.reporting import Reporter
from raygge.data.importing.sources import Entry, Regions, Source
from raygge.data.importing.streams import File
from raygge.errors import InputError

_SEPARATORS = (b"\t", b",", b";", b"|")  # base64 has none of them
_TITLE_LINES = 30


class _Row(NamedTuple):
    width: float
    height: float
    regions: int
    feature_size: int
    boxes: bytes
    features: bytes
    class_numbers: bytes
    """LXMERT's rows give each region's line in Visual Genome's list of objects."""


class TsvSource(Source):
    def __init__(self, file: File) -> None:
        self.class_names: Sequence[str] = ()
        self._file = file
        self.recipe = file.member or ""
        self._separator, self._first_line = _first_row(file)

    def scan(self, is_wanted: Callable[[str], bool], reporter: Reporter) -> Iterator[Entry]:
        path = self._file.path
        with (
            reporter.step(f"Scanning {self._file.name}", self._file.size()) as advance,
            self._file.lines() as lines,
        ):
            for number, line in enumerate(lines, start=1):
                advance(len(line))
                if number < self._first_line:
                    continue
                key = image_name(_bare(line[:1024].partition(self._separator)[0]))
                if not is_wanted(key):
                    continue
                try:
                    row = _parse(line, self._separator)
                    size, classes = row.feature_size, self._classes(row)
                    yield Entry(key, path, number, row.regions, size, True, classes=classes)
                except ValueError as error:
                    yield Entry(key, path, number, damage=f"line {number}: {error}")

    def read(self, entries: Sequence[Entry]) -> Iterator[Regions | str]:
        with self._file.lines() as lines:
            numbered = enumerate(lines, start=1)
            for entry in entries:
                line = next((line for number, line in numbered if number == entry.position), b"")
                try:
                    row = _parse(line, self._separator)
                    boxes = _decode(row.boxes).reshape(entry.regions, 4)
                    features = _decode(row.features).reshape(entry.regions, entry.feature_size)
                    yield Regions(features, as_fractions(boxes, (row.width, row.height)))
                except ValueError as error:
                    yield f"line {entry.position}: {error}"

    def _classes(self, row: _Row) -> tuple[str, ...]:
        if not (self.class_names and row.class_numbers):
            return ()
        numbers = _decode(row.class_numbers, "<i8").tolist()
        if len(numbers) != row.regions or not all(0 <= n < len(self.class_names) for n in numbers):
            raise ValueError(f"its classes are not among the {len(self.class_names):,} names given")
        return tuple([self.class_names[number] for number in numbers])


def _first_row(file: File) -> tuple[bytes, int]:
    """The separator, and the number of the first line that is not a title or a header."""
    with file.lines() as lines:
        for number, line in zip(range(1, _TITLE_LINES + 1), lines, strict=False):
            for separator in _SEPARATORS:
                cells = line.split(separator, 4)
                if len(cells) == 5 and all(
                    _bare(c).replace(b".", b"").isdigit() for c in cells[1:3]
                ):
                    return separator, number
    raise InputError(
        f"{file} holds no features that raygge knows: expected bottom-up TSV rows, HDF5, or a "
        "folder of .pth, .npz or .npy files."
    )


def _parse(line: bytes, separator: bytes) -> _Row:
    cells = line.split(separator, 10)
    while cells and not cells[-1].strip(separator + b" \r\n"):
        cells.pop()
    if len(cells) == 6:
        width, height = cells[1:3]
    elif len(cells) == 10:
        height, width = cells[1:3]
    else:
        raise ValueError(f"the row is truncated or malformed, with {len(cells)} columns")
    count, boxes, features = map(_bare, cells[-3:])
    try:
        regions, size = int(float(count)), (float(_bare(width)), float(_bare(height)))
    except (ValueError, OverflowError):
        raise ValueError("its size or number of boxes is not a number") from None
    if regions < 1 or _decoded_size(boxes) != 16 * regions:
        raise ValueError(f"its boxes are not those of {regions} regions")
    feature_size, extra = divmod(_decoded_size(features), 4 * regions)
    if extra or len(features) % 4 or not feature_size:
        raise ValueError("the row is truncated")
    return _Row(*size, regions, feature_size, boxes, features, _bare(cells[3]) * (len(cells) == 10))


def _bare(cell: bytes) -> bytes:
    """Without spaces, quotes, or the b'...' that Python 3 writes around bytes."""
    cell = cell.strip(b' "\r\n')
    return cell[2:].rstrip(b"'") if cell.startswith(b"b'") else cell


def _decoded_size(text: bytes) -> int:
    return len(text) // 4 * 3 - text[-2:].count(b"=")


def _decode(text: bytes, dtype: str = "<f4") -> np.ndarray:
    try:
        return np.frombuffer(binascii.a2b_base64(text, strict_mode=True), dtype)
    except binascii.Error:
        raise ValueError("the row is not valid base64") from None
