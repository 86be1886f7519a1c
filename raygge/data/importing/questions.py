"""Reads question records from files, and joins them to their annotations by id."""

import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raygge.data.importing.answers import AnswerColumn
from raygge.data.importing.fields import Fields, Record
from raygge.data.importing.names import as_keyword, as_text, id_text, match_ids
from raygge.data.importing.parts import Divider, role_of
from raygge.data.importing.question_images import QuestionImages
from raygge.data.importing.reporting import Reporter
from raygge.data.importing.streams import File
from raygge.data.importing.tables import Found, question_files, read_records
from raygge.data.records import Question, merged
from raygge.data.text import normalize_answer
from raygge.errors import InputError, some

_ROUNDED_ID = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]+", re.IGNORECASE)
_SINGLE_VALUES = ("question", "question_id", "image_id", "question_type", "answer_type")


@dataclass(frozen=True, slots=True)
class _Row(Question):
    """A question, an annotation, or both in one. What a record lacks is empty."""

    file: File
    has_text_id: bool


class QuestionReader:
    def __init__(self, fields: Fields, reporter: Reporter, shared: Collection[Path] = ()) -> None:
        """`shared` are the paths that stand for several splits."""
        self.images, self.divider = QuestionImages(), Divider(reporter)
        self.names_the_best = False
        """Whether any file gave best answers beside its annotators', as VQA's do."""
        self.has_text_ids = False
        """Whether the last questions to be read all had ids that are texts, and not numbers."""
        self._fields, self._reporter, self._shared = fields, reporter, shared
        self._unnumbered = 0

    def read(self, paths: Sequence[Path], role: str | None = None) -> list[Question]:
        """Return the questions of these files, in order. A missing question type is left empty.

        Of a file that holds several splits, only the one for `role` is read, if that is given.
        """
        questions: dict[str, _Row] = {}
        annotations: dict[str, _Row] = {}
        for path, file in [(own, file) for own in paths for file in self._files(own, role)]:
            repeated = []
            with self._reporter.step(f"Reading {file.name}"):
                for row in self._rows(path, file, role):
                    table = questions if row.text else annotations
                    if (first := table.setdefault(row.id, row)) is not row:
                        repeated.append(first)
            if repeated:
                other = "" if repeated[0].file is file else f" (first seen in {repeated[0].file})"
                raise InputError(
                    f"{file}: repeated question ids: {some(dict.fromkeys(r.id for r in repeated))}"
                    f"{other}. Give each question once, with an id of its own."
                )
        owners = match_ids(annotations, questions, some(paths))
        if orphans := [row for row in annotations.values() if row.id not in owners]:
            raise InputError(
                f"{orphans[0].file}: annotations with no question: {some(r.id for r in orphans)}. "
                "Pass the matching questions file with it, or name the key of the questions with "
                "--field question=NAME."
            )
        if not questions:
            raise InputError(f"there are no questions in {some(paths)}.")
        self.has_text_ids = all(row.has_text_id for row in questions.values())
        annotations = {owners[key]: row for key, row in annotations.items()}
        return [self._join(row, annotations.get(row.id)) for row in questions.values()]

    def _files(self, path: Path, role: str | None) -> list[File]:
        files = question_files(path)
        if not role or not (path.is_dir() or path in self._shared):
            return files
        names = [file.member or file.path.relative_to(path).as_posix() for file in files]
        return self.divider.take(path, files, names, role)

    def _rows(self, path: Path, file: File, role: str | None) -> Iterator[_Row]:
        records = list(read_records(file, self._fields))
        if role:
            records = self._part_of(path, records, role)
        answers = AnswerColumn(self._fields)
        self.images.start_file()
        for found in records:
            try:
                yield self._row(file, found, answers)
            except InputError as error:
                raise InputError(f"{file}, {found.place}: {error}") from None
        answers.check(file, self._reporter)
        self.names_the_best |= answers.names_the_best

    def _part_of(self, path: Path, records: list[Found], role: str) -> list[Found]:
        """A set that was split anew often keeps its old column, so that alone divides no file."""
        column = [as_text(self._fields.value(found.record, "split")) for found in records]
        by_column = path in self._shared or "split" in self._fields.given
        names = [f.part or own * by_column for f, own in zip(records, column, strict=True)]
        if not any(names) and len({role_of(name) for name in set(column)} - {None}) > 1:
            self._reporter.note(
                f"Warning: all of {path} goes to {role}, though it names the splits "
                f"{some(map(repr, sorted(set(column))))}. To follow them, pass --field split=split."
            )
        return self.divider.take(path, records, names, role)

    def _row(self, file: File, found: Found, column: AnswerColumn) -> _Row:
        record = found.record
        keys, values = self._fields.among(tuple(record)), self._fields.values(record)
        for field in _SINGLE_VALUES:
            if isinstance(value := values.get(field), list | dict):
                raise InputError(f"{keys[field]!r} should be one value, not {value!r:.60}.")
        answers = column.read(values, keys, found.place)
        text = as_text(values.get("question"))
        if "question" in keys and not text:
            raise InputError("the question is empty. Write it, or remove the record.")
        if not text and not (answers.given and "question_id" in keys):
            raise _missing("question", record)
        image = self.images.key(values, found.image)
        if text and not image:
            raise _missing("image", record)
        return _Row(
            self._id(values),
            image,
            text,
            _question_type(values.get("question_type")),
            _answer_type(values.get("answer_type")),
            answers.given,
            answers.best,
            file,
            found.is_typed and isinstance(values.get("question_id"), str),
            scores=answers.scores,
            kept=self._fields.kept(record),
        )

    def _id(self, values: Mapping[str, Any]) -> str:
        if "question_id" not in values:
            self._unnumbered += 1
            return str(self._unnumbered)
        key = id_text(values["question_id"])
        if not key:
            raise InputError("the question id is empty. Give each question an id.")
        if _ROUNDED_ID.fullmatch(key):
            raise InputError(f"a spreadsheet rounded the id {key}. Save the ids as text.")
        return key

    def _join(self, question: _Row, annotation: _Row | None) -> Question:
        labels = annotation or question
        if labels.image not in ("", question.image, self.images.aliases.get(question.image)):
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
            scores=labels.scores,
            kept=merged(question.kept, annotation.kept if annotation else ()),
        )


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
