"""Question records from files, joined to their annotations by id."""

import ast
import functools
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raygge.data.importing.fields import Fields
from raygge.data.importing.kept_fields import KeptFields, merged
from raygge.data.importing.names import as_keyword, as_text, id_key, image_key
from raygge.data.importing.reporting import Reporter
from raygge.data.importing.streams import File, files_at
from raygge.data.importing.tables import Record, parse_json, read_records
from raygge.data.records import Question
from raygge.data.text import normalize_answer
from raygge.errors import InputError, some

_ROUNDED_ID = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]+", re.IGNORECASE)
# The official zips also hold the same questions with choices, and test-dev, a part of test.
_REPEATS_IN_ZIPS = re.compile(r"MultipleChoice_|_test-dev")


@dataclass(frozen=True, slots=True)
class _Row(Question):
    """A question, an annotation, or both in one. What a record lacks is empty."""

    file: File


class QuestionReader:
    def __init__(self, fields: Fields, reporter: Reporter, keep: Sequence[str] = ()) -> None:
        self.image_aliases: dict[str, str] = {}
        """The id of each image that records give both a file name and an id."""
        self.kept = KeptFields(keep)
        self._fields, self._reporter = fields, reporter
        self._unnumbered = 0

    def read(self, paths: Sequence[Path]) -> list[Question]:
        """The questions of these files, in order. A missing question type is left empty."""
        questions: dict[str, _Row] = {}
        annotations: dict[str, _Row] = {}
        for file in _question_files(paths):
            repeated = []
            with self._reporter.step(f"Reading {file.name}"):
                for row in self._rows(file):
                    table = questions if row.text else annotations
                    if (first := table.setdefault(row.id, row)) is not row:
                        repeated.append(first)
            if repeated:
                other = "" if repeated[0].file is file else f" (first seen in {repeated[0].file})"
                raise InputError(
                    f"{file}: repeated question ids: {some(dict.fromkeys(r.id for r in repeated))}"
                    f"{other}. Give each question once, with an id of its own."
                )
        if orphans := [row for row in annotations.values() if row.id not in questions]:
            raise InputError(
                f"{orphans[0].file}: annotations with no question: {some(r.id for r in orphans)}. "
                "Pass the matching questions file with it, or name the key of the questions with "
                "--field question=NAME."
            )
        if not questions:
            raise InputError(f"there are no questions in {some(paths)}.")
        return [self._join(row, annotations.get(row.id)) for row in questions.values()]

    def _rows(self, file: File) -> Iterator[_Row]:
        for place, record in read_records(file, self._fields):
            try:
                yield self._row(file, record)
            except InputError as error:
                raise InputError(f"{file}, {place}: {error}") from None

    def _row(self, file: File, record: Record) -> _Row:
        keys = self._fields.among(tuple(record))
        values = {field: record[key] for field, key in keys.items()}
        if isinstance(values.get("answer"), list) and "answers" not in values:
            values["answers"] = values.pop("answer")
        answers = _answer_list(values.pop("answers", None))
        for field, value in values.items():
            if isinstance(value, list | dict):
                raise InputError(f"{keys[field]!r} should be one value, not {value!r:.60}.")

        best = sys.intern(as_text(values.get("answer")))
        answers = answers or ((best,) if best else ())
        text = as_text(values.get("question"))
        if "question" in keys and not text:
            raise InputError("the question is empty. Write it, or remove the record.")
        if not text and not (answers and "question_id" in keys):
            raise _missing("question", record)
        image = self._image(values)
        if text and not image:
            raise _missing("image", record)
        return _Row(
            self._id(values),
            image,
            text,
            _question_type(values.get("question_type")),
            _answer_type(values.get("answer_type")),
            answers,
            best or (Counter(answers).most_common(1)[0][0] if answers else None),
            file,
            kept=self.kept.of(record),
        )

    def _id(self, values: Mapping[str, Any]) -> str:
        if "question_id" not in values:
            self._unnumbered += 1
            return str(self._unnumbered)
        key = id_key(values["question_id"])
        if not key:
            raise InputError("the question id is empty. Give each question an id.")
        if _ROUNDED_ID.fullmatch(key):
            raise InputError(f"a spreadsheet rounded the id {key}. Save the ids as text.")
        return key

    def _image(self, values: Mapping[str, Any]) -> str:
        name = image_key(values["image"]) if "image" in values else ""
        number = image_key(values["image_id"]) if "image_id" in values else ""
        if name and number:
            self.image_aliases[name] = number
        return sys.intern(name or number)

    def _join(self, question: _Row, annotation: _Row | None) -> Question:
        labels = annotation or question
        if labels.image not in ("", question.image, self.image_aliases.get(question.image)):
            raise InputError(
                f"question {question.id} is about image {question.image} in {question.file}, but "
                f"about image {labels.image} in {labels.file}. Use files of the same release."
            )
        return Question(
            id=question.id,
            image=question.image,
            text=question.text,
            question_type=labels.question_type or question.question_type,
            answer_type=labels.answer_type or question.answer_type or _type_of(labels.best_answer),
            answers=labels.answers,
            best_answer=labels.best_answer,
            kept=merged(question.kept, annotation.kept if annotation else ()),
        )


def _question_files(paths: Sequence[Path]) -> Iterator[File]:
    for path in paths:
        files = files_at(path)
        useful = [
            file
            for file in files
            if not _REPEATS_IN_ZIPS.search(file.member or "")
            and not file.name.lower().startswith(("readme", "licen"))
        ]
        yield from useful or files


def _answer_list(value: Any) -> tuple[str, ...]:
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = _list_in_cell(value.strip())
    if not isinstance(value, list):
        if isinstance(value, dict) or re.search(r"[,;|].*[,;|]", as_text(value)):
            raise InputError(f'write the answers as a list, ["a", "b"], not {value!r:.60}.')
        value = [value] if as_text(value) else []
    return tuple([_known_answer(a) if type(a) is str else _other_answer(a) for a in value])


def _list_in_cell(cell: str) -> Any:
    """A list as JSON or pandas writes it into a table."""
    try:
        return parse_json(cell, "answers")[0]
    except InputError:
        try:
            return ast.literal_eval(cell)
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            raise InputError(f"the list of answers {cell[:60]!r} is malformed.") from None


@functools.lru_cache(maxsize=1 << 18)
def _known_answer(answer: str) -> str:
    return as_text(answer)


def _other_answer(item: Any) -> str:
    if isinstance(item, dict):
        item = next((v for key, v in item.items() if str(key).strip().lower() == "answer"), item)
    if item is None or isinstance(item, list | dict):
        raise InputError(f"each of the answers should be text, not {item!r:.60}.")
    return _known_answer(as_text(item))


@functools.lru_cache(maxsize=1024, typed=True)
def _question_type(value: object) -> str:
    return " ".join(as_keyword(value).lower().split())


@functools.lru_cache(maxsize=1024, typed=True)
def _answer_type(value: object) -> str:
    """It becomes part of a metric's name: "yes/no" gives "yes_no"."""
    return re.sub(r"\W+", "_", as_keyword(value).lower()).strip("_")


def _type_of(answer: str | None) -> str:
    plain = normalize_answer(answer or "")
    return "yes_no" if plain in ("yes", "no") else "number" if plain.isdecimal() else "other"


def _missing(field: str, record: Record) -> InputError:
    return InputError(
        f"found no {field} under {some(map(repr, record), 12) or 'any key'}. Fill it in, or name "
        f"its key with --field {field}=NAME."
    )
