"""Hints: for each question id, how relevant each region of its image is."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from raygge.data.importing.features import Located
from raygge.data.importing.mappings import read_values
from raygge.data.importing.names import id_text, match_ids
from raygge.data.importing.reporting import Reporter
from raygge.data.importing.streams import File, files_at
from raygge.data.records import Question
from raygge.errors import InputError, some


def read_hints(
    paths: Sequence[Path],
    questions: Sequence[Question],
    images: Mapping[str, Located],
    reporter: Reporter,
) -> dict[str, np.ndarray]:
    """The hints of these questions. Those of other questions are passed over."""
    regions = {question.id: images[question.image].entry.regions for question in questions}
    hints: dict[str, np.ndarray] = {}
    for file in (file for path in paths for file in files_at(path)):
        with reporter.step(f"Reading {file.name}"):
            given = _entries(file)
            owners = match_ids(dict(given), regions, file)
            found = _check(file, [(owners[k], hint) for k, hint in given if k in owners], regions)
        if not found:
            raise InputError(
                f"{file} has a hint for none of the questions. Its ids are "
                f"{some(key for key, _ in given) or 'absent'}. Is it for another release?"
            )
        reporter.note(f"{file.name}: {len(found):,} of {len(given):,} hints belong to a question.")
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


def _entries(file: File) -> list[tuple[str, object]]:
    values = read_values(file)
    if not all(isinstance(value, dict) for value in values):
        raise InputError(f'{file} should map question ids to hints, as in {{"17": [0, 0.5, 1]}}.')
    return [(id_text(key), hint) for value in values for key, hint in value.items()]


def _check(
    file: File, given: Sequence[tuple[str, object]], regions: Mapping[str, int]
) -> list[tuple[str, np.ndarray]]:
    found = [(key, _vector(hint)) for key, hint in given]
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
    return found


def _vector(hint: object) -> np.ndarray:
    # A pickle can nest one list in itself until it fills any memory.
    if isinstance(hint, list | tuple) and not set(map(type, hint)) <= {float, int, bool, str}:
        return np.array(np.nan)
    try:
        with np.errstate(over="ignore"):
            return np.asarray(hint, np.float32)
    except (ValueError, TypeError, OverflowError):
        return np.array(np.nan)
