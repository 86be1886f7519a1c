"""Reads the rows of a delimited table, whose columns are named by a header or by position."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from raygge.data.importing.fields import Fields, Record, plain_name
from raygge.errors import InputError, some

_SEPARATORS = ",\t;|"
_TITLE_LINES = 30
_LONGEST_CELL = 1 << 26

Cells = tuple[str, ...]


def csv_records(text: str, file: object, fields: Fields) -> Iterator[tuple[int, Record]]:
    """Yield each row after the number of the line on which it starts."""
    # A cell may hold an image's bytes, and the module's own limit is 128 KB.
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    lines = io.StringIO(text.rstrip("\x1a"), newline="").readlines()
    separator, skipped, header = _find_header(lines, file, fields)
    names = [plain_name(name) for name in header]
    for key in fields.needed(header):
        if names.count(plain_name(key)) > 1:
            raise InputError(f"{file}, line {skipped}: the column {key!r} is repeated. Keep one.")
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True)
    named = max(position for position, name in enumerate(header) if name) + 1
    start = skipped
    try:
        for row in reader:
            cells, end = tuple(cell.strip() for cell in row), skipped + reader.line_num
            if end > start + 1 and _swallows_rows(lines[start:end], separator, named):
                raise InputError(
                    f"{file}, line {start + 1}: a cell opens a quote that swallows the next rows. "
                    "Close it."
                )
            if any(cells[named:]):
                raise InputError(
                    f"{file}, line {start + 1}: {len(cells)} cells, but the "
                    f"{'other rows have' if header[0] == '1' else 'header names'} {named}. "
                    f"Put quotes around text that holds {separator!r}."
                )
            # Files joined with `cat` repeat their header.
            if any(cells) and cells != header:
                yield start + 1, dict(itertools.zip_longest(header, cells[: len(header)]))
            start = end
    except csv.Error as error:
        raise InputError(f"{file}, line {start + 1}: {error}. Is a quote left open?") from None


def _swallows_rows(lines: Sequence[str], separator: str, columns: int) -> bool:
    """Return whether a row of several lines is badly quoted, or each line could be a row."""
    try:
        tidy = (line.rstrip(" \r\n") + "\n" for line in lines)
        list(csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    return all(line.count(separator) == columns - 1 for line in lines if line.strip())


def _find_header(lines: Sequence[str], file: object, fields: Fields) -> tuple[str, int, Cells]:
    """Return the separator, the number of lines before the rows, and the columns' names."""
    tables = {s: [_cells(line, s) for line in lines[:_TITLE_LINES]] for s in _SEPARATORS}
    separator = max(tables, key=lambda s: _regularity(tables[s]))
    width = _regularity(tables[separator])[-1]
    # A title fills one cell at most.
    filled = ((n, row) for n, row in enumerate(tables[separator]) if len(row) - row.count("") > 1)
    titles, first = next(filled, (0, ()))
    # pandas heads unnamed columns with numbers, and those are then names like any other.
    if fields.given.get("question", "").isdecimal() and not "".join(first).isdecimal():
        numbers = tuple(str(number) for number in range(1, width + 1))
        for field, name in fields.given.items():
            if name.isdecimal() and name not in numbers:
                raise InputError(
                    f"--field {field}={name}: the columns of {file} are numbered 1 to {width}."
                )
        headers = (n for n, row in enumerate(tables[separator], 1) if _is_usual_header(row))
        return separator, next(headers, titles), numbers
    for number, rows in enumerate(zip(*tables.values(), strict=True), start=1):
        for own, header in zip(tables, rows, strict=True):
            if fields.describes_questions(header):
                return own, number, header
    start = next((line.strip() for line in lines if line.strip()), "")
    columns = some((f"{n} {cell[:40]!r}" for n, cell in enumerate(first, 1)), 12)
    shown = f"the columns {columns}" if first and not titles else repr(start[:80])
    raise InputError(
        f"{file} is neither JSON nor a table with a header that names its questions and images. "
        f"It starts with {shown}. Name unusual columns with --field question=NAME image=NAME "
        "answer=NAME. If there is no header, give their numbers, from 1."
    )


def _cells(line: str, separator: str) -> Cells:
    row = next(csv.reader([line[: 1 << 16]], delimiter=separator, skipinitialspace=True), [])
    return tuple(cell.strip() for cell in row)


def _regularity(rows: Sequence[Cells]) -> tuple[int, int, int]:
    """Return a rank for a separator's rows, which ends in their commonest number of cells.

    The most rows of one width rank first. After that, it is the separator that comes earliest.
    """
    widths = Counter(len(row) for row in rows if len(row) > 1)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 1))
    return count, -sum(len(row[0]) for row in rows if row), width


def _is_usual_header(row: Cells) -> bool:
    return "question" in (usual := Fields()).among(row) and usual.describes_questions(row)
