"""Gathers each split's rows from the files, and joins questions to their annotations by id."""

import itertools
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from raygge.data.importing.description import KNOWN, Description, FieldFlags
from raygge.data.importing.detect import (
    check,
    detect,
    has_key,
    incomplete,
    list_meaning,
    shown_keys,
)
from raygge.data.importing.input_files import File, files_at, files_under
from raygge.data.importing.rows import ImageNames, Row, leave_out, read_rows
from raygge.data.importing.splitting import split_by_ids
from raygge.data.importing.tables import parse
from raygge.data.importing.values import match_ids, role_of
from raygge.data.records import Question, merged
from raygge.data.text import normalize_answer
from raygge.errors import InputError, some
from raygge.options import ImportOptions, ListMeaning
from raygge.progress import step

logger = logging.getLogger(__name__)

T = TypeVar("T")

# `datasets` leaves the results of `map` beside a dataset, under names that start with "cache-".
_SHARD = re.compile(r"(?!cache-).*\.(parquet|arrow)", re.IGNORECASE)
_OTHER_PARTITION = re.compile(r"(?<![^/])(?![^/=]*(?i:split|set))[^/=]*=[^/]*/")
# Each flag takes the first of these parts that there is.
_CHOICES = {
    "train": ("train",),
    "val": ("val", "dev"),
    "dev": ("dev", "val"),
    "test": ("test", "val", "dev"),
}
_MEANINGS = {
    "votes": "annotators' votes. If any one of them is right, pass --answers alternatives",
    "alternatives": "alternatives, of which each is right. If they are votes, pass --answers votes",
}


@dataclass(frozen=True)
class ReadSplits:
    """The questions of all files, by split. A missing question type is still empty."""

    splits: dict[str, list[Question]]
    """By the split's name, which is `test/NAME` for a further test set."""
    text_ids: dict[str, bool]
    """Whether all ids of a split were texts, and not numbers."""
    images: ImageNames
    names_the_best: bool
    """Whether records give a best answer beside their annotators', as VQA's do."""
    description: dict[str, Any]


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
        if not re.search(KNOWN["skipped_in_zips"], file.member or "")
        and not file.name.lower().startswith(("readme", "licen"))
    ]
    return useful or files


def read_questions(
    options: ImportOptions, test_sets: Mapping[str, list[Path]], usual: ListMeaning | None = None
) -> ReadSplits:
    """Read every split. `usual` is what lists mean in the dataset that gets the test sets."""
    files = _QuestionFiles(options)
    rows = files.main_rows() if options.train else {}
    for name, paths in test_sets.items():
        rows[f"test/{name}"] = [row for path in paths for row in files.take(path, "test")[0]]
    text_ids = {name: all(r.has_text_id for r in own if r.text) for name, own in rows.items()}
    splits = {name: files.joined(own) for name, own in rows.items()}
    files.check_flags()
    if options.test_ids:
        pooled, path = splits["train"], options.test_ids
        splits["train"], splits["test"] = split_by_ids(pooled, [path], options, "question")
        if not splits["train"]:
            raise InputError(f"{path} lists every question, which leaves none for train.")
        text_ids["test"] = text_ids["train"]
    descriptions = files.descriptions.values()
    keys = shown_keys(*descriptions)
    for name, own in splits.items():
        if name == "test" and not any(question.answers for question in own):
            logger.warning(f"Test has no answers under {keys}: it can be predicted, not scored.")
        elif "/" not in name:
            cure = f"Pass their annotations too, or name one of {keys} with --field answer=NAME."
            splits[name] = labelled(own, name, cure, options)
    lists = [q.answers for own in splits.values() for q in own if q.answers and not q.scores]
    if meaning := list_meaning(lists):
        known = next(filter(None, (own.layout.answers for own in descriptions)), None)
        meaning = options.answers or known or usual or meaning
        logger.info(f"Lists of answers are read as {_MEANINGS[meaning]}.")
    if meaning == "alternatives":
        splits = {name: [*map(_with_alternatives, own)] for name, own in splits.items()}
    names_the_best = any(row.answers.names_the_best for own in rows.values() for row in own)
    order = sorted(splits, key=lambda name: name not in ("train", "test"))
    splits = {name: _with_distinct_ids(splits[name], name) for name in order}
    described = [{"file": f.name, **own.summary()} for f, own in files.descriptions.items()]
    description = {"files": described, "answers": meaning}
    return ReadSplits(
        splits, text_ids, files.images, names_the_best and meaning == "votes", description
    )


class _QuestionFiles:
    """The files of one import. Each is read once, however many splits it serves."""

    def __init__(self, options: ImportOptions) -> None:
        self.flags = FieldFlags.parse(options.field, options.keep)
        self.images = ImageNames()
        self.descriptions: dict[File, Description] = {}
        self._rows: dict[File, list[Row]] = {}
        self._found_fields: set[str] = set()  # those for which a file has the key of `--field`
        self._options, self._numbers = options, itertools.count(1)
        given = (options.train, options.val, options.dev, options.test or options.train)
        uses = Counter(path for paths in given for path in set(paths))
        self._shared = {path for path, count in uses.items() if count > 1}

    def main_rows(self) -> dict[str, list[Row]]:
        """Return the rows of train and test, then of any val and dev. --test-ids pools the two."""
        options, offered = self._options, defaultdict[Path, set[str]](set)

        def rows(paths: Sequence[Path], role: str | None) -> list[Row]:
            found = []
            for path in paths:
                own, offered[path] = self.take(path, role)
                found += own
            return found

        if options.test_ids:
            found = {"train": rows([*options.train, *options.test], None)}
        else:
            found = {"train": rows(options.train, "train")}
            test = options.test or [path for path in options.train if "test" in offered[path]]
            if not test:
                raise InputError("name the test questions with --test, or list them in --test-ids.")
            found["test"] = rows(test, "test")
        # A path that gives both train and test gives val too, unless --dev has taken that part.
        whole = [p for p in options.train if p in (options.test or [p]) and p not in options.dev]
        val = options.val or [path for path in whole if offered[path] >= {"val", "test"}]
        if val:
            found["val"] = rows(val, "val")
        if options.dev:
            found["dev"] = rows(options.dev, "dev")
        return found

    def take(self, path: Path, role: str | None) -> tuple[list[Row], set[str]]:
        """Return the rows for `role`, or all rows, and the splits of a path that holds several."""
        files, offered, rows = question_files(path), set[str](), []
        if role and (path.is_dir() or path in self._shared):
            names = [file.member or file.path.relative_to(path).as_posix() for file in files]
            names = [_OTHER_PARTITION.sub("", name) for name in names]
            files, offered = _part(path, files, names, role)
        for file in files:
            own = self._rows_of(file)
            if role:
                own, more = _part(path, own, self._part_names(path, own, role), role)
                offered |= more
            rows += own
        return rows, offered

    def _part_names(self, path: Path, rows: Sequence[Row], role: str) -> list[str]:
        """Return the name of the split that each row says it is in.

        A set that was split anew often keeps its old column, so that alone divides no file.
        """
        if path in self._shared or "split" in self.flags.fields:
            return [row.part or row.split for row in rows]
        column = sorted({row.split for row in rows if not row.part})
        roles = set(map(role_of, column)) - {None}
        if len(roles) > 1 and ("train" if role == "test" else "test") in roles:
            raise InputError(
                f"all of {path} would go to {role}, though its split column names "
                f"{some(map(repr, column))}. Pass --field split=split to follow the column, or "
                "--field split= to ignore it."
            )
        return [row.part for row in rows]

    def _rows_of(self, file: File) -> list[Row]:
        if file not in self._rows:
            flags = self.flags
            names = (*flags.fields.values(), *flags.keep)
            is_inside = any(name.lower().startswith("answers.") for name in names)
            with step(f"Reading {file.name}"):
                content = parse(file, whole_annotators=is_inside)
                description = detect(content, flags)
                check(content, description, flags)
                rows = read_rows(content, description, self.images, self._options.drop_missing)
            if description not in self.descriptions.values():
                parts = (f"{name}: {value!r}" for name, value in description.summary().items())
                logger.info(f"Read {file.name} with {', '.join(parts)}.")
            for kind, name in flags.fields.items():
                if has_key(content, description, kind, name):
                    self._found_fields.add(kind)
            self.descriptions[file], self._rows[file] = description, rows
        return self._rows[file]

    def check_flags(self) -> None:
        """Refuse a name that no record has, which is likely to be mistyped."""
        found = self._found_fields
        if self._options.test_ids or self._options.test_set:
            found.add("question_id")  # It may name a column of a list of ids.
        unused = [name for kind, name in self.flags.fields.items() if name and kind not in found]
        for name in self.flags.keep:
            if not any(name in dict(row.kept) for rows in self._rows.values() for row in rows):
                unused.append(name)
        if unused and self.descriptions:
            keys = shown_keys(*self.descriptions.values())
            raise InputError(f"no file has a key or column {some(map(repr, unused))}, only {keys}.")

    def joined(self, rows: Sequence[Row]) -> list[Question]:
        """Return the questions in order, each with its annotation. Those with no id get numbers."""
        asked = [r if r.id else r._replace(id=str(next(self._numbers))) for r in rows if r.text]
        if not rows:
            raise InputError(f"there are no questions in {some(self._rows)}.")
        if not asked:
            lacking = incomplete(rows[0].file, self.descriptions[rows[0].file])
            raise InputError(f"{lacking} If it holds annotations, pass their questions with it.")
        annotations = defaultdict(list)
        for row in rows:
            if not row.text:
                annotations[row.id].append(row)
        uses = Counter(row.id for row in asked)
        owners = match_ids(annotations, uses, asked[0].file)
        if orphans := [key for key in annotations if key not in owners]:
            file = annotations[orphans[0]][0].file
            fault = f"{file}: annotations with no question: {some(orphans)}."
            leave_out(len(orphans), len(rows), fault, self._options.drop_missing)
        labels = {owner: annotations[key] for key, owner in owners.items()}
        repeated = {(r.id, r.image, r.text) for r in asked if uses[r.id] > 1 and r.id in labels}
        if unclear := [key for key, n in Counter(own[0] for own in repeated).items() if n > 1]:
            raise InputError(
                f"{asked[0].file}: different questions have the ids {some(sorted(unclear))}, so "
                "their annotations could be either's. Give each question an id of its own."
            )
        aliases = self.images.aliases
        return [_join(row, own, aliases) for row in asked for own in labels.get(row.id, [row])]


def _part(path: Path, items: list[T], names: Sequence[str], role: str) -> tuple[list[T], set[str]]:
    """Return the items whose names belong to `role`, and the roles that the names tell apart."""
    roles = {name: role_of(name) for name in dict.fromkeys(names)}
    present = {own for own in roles.values() if own}
    if len(present) < 2:
        return items, set()
    chosen = next((own for own in _CHOICES[role] if own in present), None)
    if chosen is None:
        raise InputError(f"{path} has no part for --{role}, only {some(map(repr, roles))}.")
    taken = some(repr(name) for name, own in roles.items() if own == chosen)
    left = some(repr(name) for name, own in roles.items() if own != chosen)
    logger.info(f"{path}: {role} takes {taken}, not {left}.")
    return [item for item, name in zip(items, names, strict=True) if roles[name] == chosen], present


def _join(question: Row, labels: Row, aliases: Mapping[str, str]) -> Question:
    if labels.image not in ("", question.image, aliases.get(question.image)):
        raise InputError(
            f"question {question.id} is about image {question.image} in {question.file}, but "
            f"about image {labels.image} in {labels.file}. Use files of the same release."
        )
    answers = labels.answers
    return Question(
        id=question.id,
        image=question.image,
        text=question.text,
        question_type=labels.question_type or question.question_type,
        answer_type=labels.answer_type or question.answer_type or _answer_type(answers.best),
        answers=answers.given,
        best_answer=answers.best,
        scores=answers.scores,
        kept=merged(question.kept, labels.kept),
    )


def _answer_type(answer: str | None) -> str:
    plain = normalize_answer(answer or "")
    if plain in ("yes", "no"):
        return "yes_no"
    return "number" if plain.isdecimal() else "other"


def labelled(
    questions: list[Question], split: str, cure: str, options: ImportOptions
) -> list[Question]:
    """Return the questions that have answers, which must be nearly all."""
    if ids := [question.id for question in questions if not question.answers]:
        fault = f"{len(ids):,} of {len(questions):,} {split} questions have no answer: {some(ids)}."
        leave_out(len(ids), len(questions), fault, options.drop_missing, cure)
    return [question for question in questions if question.answers]


def _with_alternatives(question: Question) -> Question:
    if not question.has_annotators:
        return question
    answers = tuple(filter(None, question.answers))
    best = question.best_answer or answers[0]
    if best not in answers:
        answers = (best, *answers)
    return replace(question, answers=answers, best_answer=best, scores=(1.0,) * len(answers))


def _with_distinct_ids(questions: list[Question], split: str) -> list[Question]:
    """Leave out exact copies, and number other repeats of an id as ID-2, ID-3 and so on."""
    taken = {question.id for question in questions}
    if len(taken) == len(questions):
        return questions
    distinct, uses = [], Counter[str]()
    for question in dict.fromkeys(questions):
        key = question.id
        uses[key] += 1
        while uses[key] > 1 and f"{key}-{uses[key]}" in taken:
            uses[key] += 1
        distinct.append(replace(question, id=f"{key}-{uses[key]}") if uses[key] > 1 else question)
    if copies := len(questions) - len(distinct):
        logger.warning(f"Left out {copies:,} exact copies of {split} questions.")
    if repeated := [key for key, count in uses.items() if count > 1]:
        logger.info(
            f"{split} repeats the question ids {some(repeated)}. Each question is kept, and the "
            f"later ones get ids such as {repeated[0]}-2."
        )
    return distinct
