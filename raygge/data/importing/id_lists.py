"""This module splits questions by a list of test ids, which is how VQA-CP is rebuilt from VQA."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from raygge.data.importing.arrow_files import arrow_records, is_arrow
from raygge.data.importing.fields import Fields
from raygge.data.importing.mappings import is_mapping, read_values
from raygge.data.importing.names import id_text, match_ids
from raygge.data.importing.splitting import Parts, partition
from raygge.data.importing.streams import File, files_at
from raygge.data.records import Question
from raygge.errors import InputError, some


def split_by_ids(questions: Sequence[Question], path: Path, fields: Fields) -> Parts:
    known = {question.id for question in questions}
    listed = dict.fromkeys(read_ids(path, known, fields))
    chosen = match_ids(listed, known, path)
    if absent := [key for key in listed if key not in chosen]:
        raise InputError(
            f"{len(absent):,} of the {len(listed):,} ids in {path} belong to no question: "
            f"{some(absent)}. Pass both the train and the val files of the release that the list "
            "was made for."
        )
    if not 0 < len(listed) < len(known):
        amount = "every question, which leaves none for train" if listed else "no question ids"
        raise InputError(f"{path} lists {amount}. Give the ids of the test questions.")
    test_ids = set(chosen.values())
    return partition(questions, lambda question: question.id in test_ids)


def read_ids(path: Path, known: set[str], fields: Fields) -> Iterator[str]:
    """Yield the ids that a file lists. The `known` ones tell ids from a title above them."""
    for file in files_at(path):
        yield from _ids(file, known, fields)


def _ids(file: File, known: set[str], fields: Fields) -> Iterator[str]:
    if is_arrow(file):
        values: list[Any] = [[record for record, _ in arrow_records(file, fields)]]
    elif is_mapping(file):
        values = read_values(file)
    else:
        yield from _text_ids(file.read_text(), known, fields)
        return
    for value in values:
        for item in _items(value, fields):
            if isinstance(item, dict):
                item = fields.values(item).get("question_id")
            if not isinstance(item, int | float | str | bytes):
                raise InputError(f"{file} should be a list of question ids, or be keyed by them.")
            try:
                yield id_text(item)
            except InputError as error:
                raise InputError(f"{file}: {error}") from None


def _items(value: Any, fields: Fields) -> list[Any]:
    """Return a list's items, the keys of a dictionary, or the one list under a header."""
    if isinstance(value, np.ndarray):
        return value.ravel().tolist()
    if not isinstance(value, dict):
        return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
    lists = [v for key, v in value.items() if isinstance(v, list) and not id_text(key).isdecimal()]
    if len(lists) == 1:
        return lists[0]
    return [value] if "question_id" in fields.among(tuple(map(str, value))) else list(value)


def _text_ids(text: str, known: set[str], fields: Fields) -> Iterator[str]:
    """Yield ids that stand one to a line, all on one line, or in the id column of a table."""
    text = re.sub(r"[\t;|]", ",", text.rstrip("\x1a"))
    try:
        rows = list(csv.reader(io.StringIO(text, newline=""), skipinitialspace=True))
    except csv.Error:
        rows = [[text]]
    column, started, numbered = None, False, all(map(str.isdecimal, known))
    for row in rows:
        cells = [id_text(cell) for cell in row]
        if column is not None:
            cells = cells[column : column + 1]
        elif not started and (name := fields.among(tuple(cells)).get("question_id")):
            column, started = cells.index(name), True
            continue
        words = [w for cell in cells for w in ([cell] if cell in known else cell.split()) if w]
        # Lines before the first that looks like ids are titles.
        looks_like_ids = all(map(str.isdecimal, words)) or (len(words) == 1 and not numbered)
        started = started or any(cell in known for cell in cells) or bool(words and looks_like_ids)
        if started:
            yield from map(id_text, words)
