"""What an import may add to its questions: hints, word vectors and the marks of nouns."""

import contextlib
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from raygge.data.importing.features import Entry
from raygge.data.importing.input_files import files_at, read_values
from raygge.data.importing.values import id_text, match_ids
from raygge.data.records import Question
from raygge.data.text import tokenize
from raygge.data.vocabulary import positions
from raygge.errors import InputError, missing_extra, some
from raygge.progress import step

logger = logging.getLogger(__name__)


def read_hints(
    paths: Sequence[Path], questions: Sequence[Question], images: Mapping[str, Entry]
) -> dict[str, np.ndarray]:
    """Return the hints of these questions by id. Those of other questions are passed over."""
    regions = {question.id: images[question.image].regions for question in questions}
    hints: dict[str, np.ndarray] = {}
    for file in (file for path in paths for file in files_at(path)):
        with step(f"Reading {file.name}"):
            values = read_values(file)
            if not all(isinstance(value, dict) for value in values):
                raise InputError(f'{file} should map question ids to hints, as in {{"7": [0, 1]}}.')
            given = [(id_text(key), hint) for value in values for key, hint in value.items()]
            owners = match_ids(dict(given), regions, file)
            found = [(owners[key], _hint(hint)) for key, hint in given if key in owners]
        if bad := [key for key, hint in found if hint.ndim != 1 or not np.isfinite(hint).all()]:
            raise InputError(
                f"{file}: the hints of questions {some(bad)} are not lists of finite numbers. "
                "Correct or remove them."
            )
        if wrong := [f"{k} ({len(v)} for {regions[k]})" for k, v in found if len(v) != regions[k]]:
            raise InputError(
                f"{file}: hints need one number for each region, unlike those of questions "
                f"{some(wrong)}. Use the features on which the hints were computed."
            )
        if not found:
            raise InputError(
                f"{file} has a hint for none of the questions. Its ids are "
                f"{some(key for key, _ in given) or 'absent'}. Is it for another release?"
            )
        logger.info(f"{file.name}: {len(found):,} of {len(given):,} hints belong to a question.")
        if clashes := [k for k, v in found if not np.array_equal(hints.setdefault(k, v), v)]:
            raise InputError(
                f"{file}: questions {some(clashes)} already have a different hint. "
                "Pass hints of one kind."
            )
    uses = Counter(key for key, _, _ in {(q.id, q.image, q.text) for q in questions})
    if ambiguous := [key for key in hints if uses[key] > 1]:
        raise InputError(
            f"the hints for {some(ambiguous)} are ambiguous: train and test use these ids for "
            "different questions. Give each question an id of its own."
        )
    return hints


def _hint(hint: object) -> np.ndarray:
    # A pickle can nest one list in itself until it fills any memory.
    if isinstance(hint, list | tuple) and not set(map(type, hint)) <= {float, int, bool, str}:
        return np.array(np.nan)
    try:
        with np.errstate(over="ignore"):
            return np.asarray(hint, np.float32)
    except (ValueError, TypeError, OverflowError):
        return np.array(np.nan)


def read_glove(path: Path, words: Sequence[str]) -> np.ndarray:
    """Return one row for each word, which is zero if the file lacks the word.

    A word that the file has only with capitals gets the vector of that spelling.
    """
    files = files_at(path)
    # glove.6B.zip holds four sizes, and the papers use this one.
    file, *others = [file for file in files if "300d" in str(file.member)] or files
    if others:
        raise InputError(f"{path} holds several files. Name one: {some(files)}.")
    rows = positions(words)
    exact: dict[int, np.ndarray] = {}
    other_case: dict[int, np.ndarray] = {}
    size = 0
    with step("Reading word vectors", file.size()) as advance:
        for number, line in enumerate(file.lines(), start=1):
            advance(len(line))
            if not line.strip():
                continue
            size = size or _vector_size(line)
            word = line.split(None, 1)[0].decode(errors="surrogateescape")
            # Published files hold a few stray bytes, which match no word.
            row = rows.get(word.lower())
            if not size or row is None:
                continue
            fields = line.split()
            # glove.840B has tokens such as ". . ." and "at name@domain.com".
            if len(fields) > size + 1 and not _is_number(fields[1]):
                continue
            vector = _vector(fields[1:], size, f"{file}, line {number}")
            (exact if word in rows else other_case).setdefault(row, vector)
    if not size:
        raise InputError(f"{file} holds no word vectors: each line should be a word and numbers.")
    found = other_case | exact
    if not found:
        raise InputError(f"{file} has none of the questions' words. Is it for another language?")
    logger.info(f"{len(found):,} of {len(words):,} words have a vector. The rest start at zero.")
    vectors = np.zeros((len(words), size), np.float32)
    vectors[list(found)] = list(found.values())
    return vectors


def _vector_size(line: bytes) -> int:
    """Return how many numbers end the line, or 0 for a title or a `count size` line."""
    size = len(list(itertools.takewhile(_is_number, line.split()[:0:-1])))
    return size if size > 1 else 0


def _vector(fields: list[bytes], size: int, place: str) -> np.ndarray:
    if len(fields) != size:
        raise InputError(
            f"{place}: {len(fields)} numbers, but the first vector has {size}. "
            "Copy the file again if it was cut short."
        )
    with contextlib.suppress(ValueError):
        if np.isfinite(vector := np.array(fields, np.float32)).all():
            return vector
    raise InputError(f"{place}: the vector holds something other than finite numbers.")


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def noun_marker() -> Callable[[Sequence[Question], int], np.ndarray]:
    """Return a function that gives a mask (N, T) of the nouns among the padded tokens."""
    try:
        from textblob.en import parser
    except ImportError as error:
        raise missing_extra("--nouns", error, "nouns") from None

    def mark(questions: Sequence[Question], width: int) -> np.ndarray:
        mask = np.zeros((len(questions), width), bool)
        for row, question in enumerate(questions):
            # Tagging our own tokens gives exactly one tag for each.
            tags = parser.find_tags(tokenize(question.text))[:width]
            mask[row, width - len(tags) :] = [tag.startswith("NN") for _, tag in tags]
        return mask

    return mark
