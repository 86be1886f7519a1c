"""This module reads GloVe's text format, and word2vec's, which adds a `count size` line."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from raygge.data.importing.reporting import Reporter
from raygge.data.importing.streams import File, files_at
from raygge.errors import InputError, some
from raygge.files import open_text


def read_glove(path: Path, words: Sequence[str], reporter: Reporter) -> np.ndarray:
    """Return one row for each word, which is zero if the file lacks the word.

    A word that the file has only with capitals gets the vector of that spelling.
    """
    file = _choose(path)
    rows = {word.encode(errors="surrogatepass"): row for row, word in enumerate(words)}
    exact: dict[int, np.ndarray] = {}
    other_case: dict[int, np.ndarray] = {}
    size = 0
    with reporter.step("Reading word vectors", file.size()) as advance, file.lines() as lines:
        for number, line in enumerate(lines, start=1):
            advance(len(line))
            if not line.strip():
                continue
            size = size or _vector_size(line)
            word = line.split(None, 1)[0]
            row = rows.get(word.lower() if word.isascii() else _lower(word))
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
    reporter.note(f"{len(found):,} of {len(words):,} words have a vector. The rest start at zero.")
    vectors = np.zeros((len(words), size), np.float32)
    vectors[list(found)] = list(found.values())
    return vectors


def _choose(path: Path) -> File:
    files = files_at(path)
    if len(files) > 1:
        # glove.6B.zip holds four sizes, and the papers use this one.
        usual = [file for file in files if "300d" in str(file.member)]
        if len(usual) != 1:
            raise InputError(f"{path} holds several files. Name one: {some(files)}.")
        return usual[0]
    return files[0]


def _vector_size(line: bytes) -> int:
    """Return how many numbers end the line, or 0 for a title or a `count size` line."""
    fields = line.split()[1:]
    size = next((n for n, field in enumerate(reversed(fields)) if not _is_number(field)), None)
    size = len(fields) if size is None else size
    return size if size > 1 else 0


def _vector(fields: list[bytes], size: int, place: str) -> np.ndarray:
    if len(fields) != size:
        raise InputError(
            f"{place}: {len(fields)} numbers, but the first vector has {size}. "
            "Copy the file again if it was cut short."
        )
    try:
        vector = np.array(fields, np.float32)
    except ValueError:
        vector = np.array([np.nan])
    if not np.isfinite(vector).all():
        raise InputError(f"{place}: the vector holds something other than finite numbers.")
    return vector


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _lower(word: bytes) -> bytes:
    """Return the word in lower case. Published files hold a few stray bytes, which are kept."""
    text = open_text(io.BytesIO(word), "utf-8", "surrogateescape").read()
    return text.lower().encode(errors="surrogateescape")
