"""Gives the records of a question file as dictionaries, whatever its format."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from raygge.data.importing.arrow_files import Inside, arrow_records, is_arrow
from raygge.data.importing.cells import as_object
from raygge.data.importing.csv_files import csv_records
from raygge.data.importing.fields import Fields, Record
from raygge.data.importing.json_files import is_json, json_records
from raygge.data.importing.names import as_text
from raygge.data.importing.streams import File, files_at, files_under
from raygge.errors import InputError

# The official zips also hold the same questions with choices, and test-dev, a part of test.
_REPEATS_IN_ZIPS = re.compile(r"MultipleChoice_|_test-dev")
# `datasets` leaves the results of `map` beside a dataset, under names that start with "cache-".
_SHARD = re.compile(r"(?!cache-).*\.(parquet|arrow)", re.IGNORECASE)
_DAQUAR_QUESTION = re.compile(r".*\b(image\d+)\s*\?$")


class Found(NamedTuple):
    place: str
    """The words that locate the record, such as "record 3" or "line 4"."""
    record: Record
    part: str = ""
    """The name of the split under which the file lists it."""
    is_typed: bool = True
    """Whether the format tells a number from a text."""
    image: Inside | None = None


def question_files(path: Path) -> list[File]:
    """Return the file itself, the useful files of a zip, or the tables in a folder."""
    if path.is_dir():
        shards = [File(found) for found in files_under(path) if _SHARD.fullmatch(found.name)]
        if not shards:
            raise InputError(f"{path} holds no .parquet or .arrow files. Name the files to read.")
        return shards
    files = files_at(path)
    useful = [
        file
        for file in files
        if not _REPEATS_IN_ZIPS.search(file.member or "")
        and not file.name.lower().startswith(("readme", "licen"))
    ]
    return useful or files


def read_records(file: File, fields: Fields) -> Iterator[Found]:
    """Yield a record for each question and for each annotation."""
    for found in _records(file, fields):
        if not isinstance(found.record, dict):
            raise InputError(
                f"{file}, {found.place}: expected an object with a question or its answers, "
                f"but found {found.record!r:.60}."
            )
        if "sentf" in found.record:
            yield from _lxmert_questions(found, file)
        else:
            yield found


def _records(file: File, fields: Fields) -> Iterator[Found]:
    if is_arrow(file):
        rows = enumerate(arrow_records(file, fields), start=1)
        return (Found(f"row {n}", record, image=image) for n, (record, image) in rows)
    if file.head(263)[257:] in (b"ustar\0", b"ustar "):
        raise InputError(f"{file} is a tar archive. Unpack it, and name the files to read.")
    if file.head(2) in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        raise InputError(f"{file} is a pickle. Save its questions as JSON or Parquet.")
    text = file.read_text()
    if not text or text.isspace():
        raise InputError(f"{file} is empty.")
    if text.startswith("version https://git-lfs"):
        raise InputError(
            f"{file} is only a Git LFS pointer. Fetch its content with `git lfs pull`."
        )
    if is_json(text):
        items = enumerate(json_records(text, file, fields), start=1)
        return (Found(f"record {n}", record, part) for n, (part, record) in items)
    first = re.split("[\r\n]", as_text(text[:1000]))[0].strip()
    if _DAQUAR_QUESTION.match(first) and "question" not in fields.given:
        return _daquar_questions(text, file)
    return (Found(f"line {n}", row, is_typed=False) for n, row in csv_records(text, file, fields))


def _daquar_questions(text: str, file: File) -> Iterator[Found]:
    """DAQUAR has a line for a question, which ends in its image's name, and one for its answer."""
    lines = ((n, line) for n, line in enumerate(map(as_text, text.splitlines()), start=1) if line)
    for number, line in lines:
        question, (_, answer) = _DAQUAR_QUESTION.match(line), next(lines, (0, ""))
        if not question or not answer or _DAQUAR_QUESTION.match(answer):
            raise InputError(
                f"{file}, line {number}: expected a question that ends as 'in the image7 ?', and "
                "its answer on the next line."
            )
        # The image's number would be a word by which a model could learn each image by heart.
        record = {"question": re.sub(r"\bimage\d+", "image", line), "image": question[1]}
        yield Found(f"line {number}", record | {"answer": answer}, is_typed=False)


def _lxmert_questions(found: Found, file: File) -> Iterator[Found]:
    """LXMERT's pretraining files list an image's sentences and their labels, by source."""
    rest = dict(found.record)
    sentences, labels = as_object(rest.pop("sentf")), as_object(rest.pop("labelf", None)) or {}
    try:
        # The sources that have no labels are captions.
        pairs = [
            (source, pair)
            for source, own in labels.items()
            for pair in zip(sentences.get(source) or (), own or (), strict=True)
        ]
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            f"{file}, {found.place}: 'labelf' should give, for each source, one label for each "
            "of its sentences in 'sentf'."
        ) from None
    for source, (text, label) in pairs:
        yield found._replace(record=rest | {"source": source, "sent": text, "label": label})
