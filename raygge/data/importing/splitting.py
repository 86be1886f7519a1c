"""Divides questions. The result depends on ids and the seed, never on the order of records."""

import csv
import io
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from raygge.data.importing.description import FieldFlags
from raygge.data.importing.detect import detect, fields_of
from raygge.data.importing.input_files import File, files_at, is_json_or_pickle, read_values
from raygge.data.importing.tables import is_arrow, parse, records
from raygge.data.importing.values import id_text, match_ids
from raygge.data.records import Question, Splits
from raygge.data.splits import shuffled
from raygge.data.text import normalize_answer, tokenize
from raygge.errors import InputError, some
from raygge.options import ImportOptions

logger = logging.getLogger(__name__)

Parts = tuple[list[Question], list[Question]]

_SAMPLE_SIZE = 2000


def with_validation(splits: Splits, options: ImportOptions) -> Splits:
    """Carve val from train if there is none. They share no image, or no group.

    No question that test has too becomes val, and images with such a question are taken last.
    """
    train, fraction = splits["train"], options.val_fraction
    if "val" in splits or fraction == 0:
        return {"val": [], **splits}
    tested = set() if options.allow_overlap else set(_repeats(train, splits["test"]))
    if options.val_by == "groups":
        train, val = split_by_groups(train, fraction, options.seed, "validation")
        val, left_out = _partition(val, lambda question: question in tested)
        if left_out:
            logger.info(f"Left out {len(left_out):,} questions of val's groups that test has too.")
        return splits | {"train": train, "val": val}
    images = shuffled({question.image for question in train}, options.seed)
    if len(images) < 2:
        raise InputError(
            "validation is carved from train by image, and train has only one image. "
            "Add questions on another, or pass --val-fraction 0."
        )
    tested_images = {question.image for question in tested}
    images.sort(key=lambda image: image in tested_images)
    chosen = set(images[: min(max(round(fraction * len(images)), 1), len(images) - 1)])
    train, val = _partition(train, lambda own: own.image in chosen and own not in tested)
    return splits | {"train": train, "val": val}


def split_by_groups(questions: Sequence[Question], fraction: float, seed: int, name: str) -> Parts:
    """Hold out whole (question type, answer) groups, about `fraction` of the questions.

    A group leaves only while its type and its answer both stay behind in other groups, so what is
    held out can be learned, but not from the prior of its type.
    """
    sizes = Counter(map(_group, questions))
    answers_of: dict[str, list[str]] = defaultdict(list)
    for kind, answer in sizes:
        answers_of[kind].append(answer)
    types_left = Counter(answer for _, answer in sizes)
    held_out = set()
    # One type's surplus is taken from the next, since a type of two large groups cannot be exact.
    owed = 0.0
    for kind in shuffled(answers_of, seed):
        answers = shuffled(answers_of[kind], f"{seed} {kind}")
        owed += fraction * sum(sizes[kind, answer] for answer in answers)
        staying = len(answers)
        for answer in answers:
            if staying > 1 and types_left[answer] > 1 and sizes[kind, answer] < 2 * owed:
                held_out.add((kind, answer))
                owed -= sizes[kind, answer]
                types_left[answer] -= 1
                staying -= 1
    if not held_out:
        raise InputError(
            f"no (question type, answer) group can be held out for {name}: it must be at most "
            "twice the fraction asked for, and its answer must occur under another question type. "
            "Raise the fraction, or use data with more question types."
        )
    parts = _partition(questions, lambda question: _group(question) in held_out)
    share = len(parts[1]) / len(questions)
    if abs(share - fraction) > 0.2 * fraction:
        logger.warning(
            f"{share:.0%} of the questions are held out for {name}, not {fraction:.0%}: groups "
            "move whole, and only if their answer stays in train under another question type."
        )
    return parts


def kept_apart(splits: Splits, allow_overlap: bool) -> Splits:
    """Refuse a split that mostly repeats another. A given val loses the questions of test."""
    splits = dict(splits)
    if not allow_overlap and splits["test"][0].answers:
        check_unseen(splits["test"], splits["train"], "test")
    for own, other in (("val", "train"), ("val", "test"), ("dev", "train")):
        if repeats := _repeats(splits.get(own, []), splits[other]):
            text = f"{len(repeats):,} of the {len(splits[own]):,} --{own} questions are in {other}"
            text += f" too: {some(question.id for question in repeats)}."
            if 2 * len(repeats) > len(splits[own]):
                raise InputError(f"{text} To choose on a part of test, tune with --dev-from-test.")
            if other == "test" and not allow_overlap:
                splits[own], _ = _partition(splits[own], set(repeats).__contains__)
                text += " They are left out of val."
            logger.warning(text)
    images = {question.image for question in splits.get("dev", [])}
    shared = sum(question.image in images for question in splits["test"])
    if shared == len(splits["test"]):
        raise InputError(
            "every test question is about an image of --dev, and those images leave the test "
            "figures. To choose on a part of test, tune with --dev-from-test."
        )
    if shared:
        logger.info(f"{shared:,} test questions are about dev's images, and are not scored.")
    return splits


def check_unseen(test: Sequence[Question], train: Sequence[Question], name: str) -> None:
    sample = test[:: max(1, len(test) // _SAMPLE_SIZE)]
    repeats = _repeats(sample, train)
    share = len(repeats) / len(sample)
    if share > 0.5:
        raise InputError(
            f"{share:.0%} of the {name} questions are in train too, with the same image and words: "
            f"{some(question.id for question in repeats)}. Their scores would measure memory. Give "
            "other questions, or pass --allow-overlap if that is what you want."
        )


def _repeats(own: Sequence[Question], others: Sequence[Question]) -> list[Question]:
    """Return those of `own` that have the image and the words of one of `others`."""
    images = {question.image for question in own} & {question.image for question in others}
    theirs = {(q.image, " ".join(tokenize(q.text))) for q in others if q.image in images}
    return [q for q in own if q.image in images and (q.image, " ".join(tokenize(q.text))) in theirs]


def _partition(questions: Sequence[Question], is_held_out: Callable[[Question], bool]) -> Parts:
    parts: Parts = ([], [])
    for question in questions:
        parts[is_held_out(question)].append(question)
    return parts


def _group(question: Question) -> tuple[str, str]:
    return question.question_type, normalize_answer(question.best_answer or "")


def split_by_ids(
    questions: Sequence[Question], paths: Sequence[Path], options: ImportOptions, kind: str
) -> Parts:
    """Hold out the questions whose ids are listed, which is how VQA-CP is rebuilt from VQA."""
    known, flags = {question.id for question in questions}, FieldFlags.parse(options.field)
    files = (file for path in paths for file in files_at(path))
    listed = dict.fromkeys(key for file in files for key in read_ids(file, known, flags))
    if not listed:
        raise InputError(f"{some(paths)} lists no question ids, and holds no questions.")
    chosen = match_ids(listed, known, some(paths))
    if absent := [key for key in listed if key not in chosen]:
        fault = f"{len(absent):,} of the {len(listed):,} ids in {some(paths)} belong to no {kind}"
        if not (options.drop_missing and chosen):
            raise InputError(
                f"{fault}: {some(absent)}. Pass all files of the release that the list was made "
                "for, or pass over these ids with --drop-missing."
            )
        logger.warning(f"{fault}, and are passed over.")
    wanted = set(chosen.values())
    return _partition(questions, lambda question: question.id in wanted)


def read_ids(file: File, known: set[str], flags: FieldFlags) -> list[str]:
    """Return the ids that a file lists. The `known` ones tell ids from a title above them."""
    if is_arrow(file):
        content = parse(file)
        items = [found.record for found in records(content, detect(content, flags))]
    elif is_json_or_pickle(file):
        items = [item for value in read_values(file) for item in _items(value, flags)]
    else:
        return list(_text_ids(file.read_text(), known, flags))
    ids = [own.get(_id_key(own, flags)) if isinstance(own, dict) else own for own in items]
    if not all(isinstance(key, int | float | str | bytes) for key in ids):
        raise InputError(f"{file} should be a list of question ids, or be keyed by them.")
    try:
        return [id_text(key) for key in ids]
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _id_key(keys: Iterable[object], flags: FieldFlags) -> str:
    return fields_of(tuple(map(str, keys)), flags).get("question_id", [""])[0]


def _items(value: Any, flags: FieldFlags) -> list[Any]:
    """Return a list's items, the keys of a dictionary, or the one list under a header."""
    if isinstance(value, np.ndarray):
        return value.ravel().tolist()
    if not isinstance(value, dict):
        return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
    lists = [v for key, v in value.items() if isinstance(v, list) and not id_text(key).isdecimal()]
    if len(lists) == 1:
        return lists[0]
    return [value] if _id_key(value, flags) else list(value)


def _text_ids(text: str, known: set[str], flags: FieldFlags) -> Iterator[str]:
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
        elif not started and (name := _id_key(cells, flags)):
            column, started = cells.index(name), True
            continue
        words = [w for cell in cells for w in ([cell] if cell in known else cell.split()) if w]
        # Lines before the first that looks like ids are titles.
        looks_like_ids = all(map(str.isdecimal, words)) or (len(words) == 1 and not numbered)
        started = started or any(cell in known for cell in cells) or bool(words and looks_like_ids)
        if started:
            yield from map(id_text, words)
