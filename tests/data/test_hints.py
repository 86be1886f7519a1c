import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygge.data.importing.extras import read_hints
from raygge.data.importing.features import Entry
from raygge.errors import InputError
from tests.data.samples import damaged, import_data, pictures, question, write_json, write_tsv

QUESTIONS = [question(number, image=1) for number in range(4)]
WRITERS = {
    "pickle": lambda hints: pickle.dumps({k: np.array(v) for k, v in hints.items()}, 3),
    "old pickle": lambda hints: pickle.dumps(hints, 0),
    "json": lambda hints: json.dumps(hints).encode(),
    "utf-16": lambda hints: json.dumps(hints, indent=1).encode("utf-16"),
}


def read(*paths, questions=QUESTIONS):
    images = {"1": Entry(None, "1", paths[0], regions=3)}
    return read_hints(paths, questions, images)


def test_hints_reach_their_questions_in_any_split(tmp_path, questions, capsys):
    features = write_tsv(tmp_path / "f", pictures(range(1, 9), counts=(2, 3)))
    (tmp_path / "a").write_bytes(WRITERS["pickle"]({1002: [1.4, 0], 99: [1]}))
    paths = [tmp_path / "a", write_json(tmp_path / "b", {"8501": [0, 0.5, 1]})]
    dataset = import_data(
        tmp_path / "out", features=features, hints=paths, val_fraction=0, **questions
    )
    assert "a: 1 of 2 hints belong to a question" in capsys.readouterr().err
    for split, row, hint in (("train", 2, [1.4, 0, 0]), ("test", 9, [0, 0.5, 1])):
        assert np.flatnonzero(dataset.split(split).hints.any(1)).tolist() == [row]
        assert np.array_equal(dataset.split(split).hints[row], np.float32(hint))


@given(
    hints=st.dictionaries(
        st.integers(0, 3), st.lists(st.floats(0, 2, width=32), min_size=3, max_size=3), min_size=1
    ),
    form=st.sampled_from(list(WRITERS)),
)
def test_any_hints_survive_any_form(scratch, hints, form):
    (scratch / "hints").write_bytes(WRITERS[form](hints))
    assert {int(key): hint.tolist() for key, hint in read(scratch / "hints").items()} == hints


@pytest.mark.parametrize("form", WRITERS)
def test_damage_gives_hints_or_a_message(scratch, form):
    refused = 0
    for variant in damaged(WRITERS[form]({1: [0.5, 0.0, 1.0], 2: [1.0, 1.0, 0.0]})):
        (scratch / "hints").write_bytes(variant)
        try:
            assert all(hint.shape == (3,) for hint in read(scratch / "hints").values())
        except InputError:
            refused += 1
    assert refused


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        ({0: [1, 1], 1: [1, 1, 1], 2: [1] * 36}, r"questions 0 \(2 for 3\), 2 \(36 for 3\)"),
        ({0: [1, 1, float("nan")], 1: "high", 2: [[1, 1, 1]]}, "questions 0, 1, 2 are not lists"),
        ({77: [1, 1, 1]}, "none of the questions. Its ids are 77"),
        ([[1, 1, 1]], "should map question ids to hints"),
    ],
)
def test_bad_hints_are_reported(tmp_path, hints, message):
    with pytest.raises(InputError, match=message):
        read(write_json(tmp_path / "hints", hints))


def test_ambiguous_hints_are_reported(tmp_path):
    first = write_json(tmp_path / "a", {1: [1, 0, 0]})
    with pytest.raises(InputError, match="questions 1 already have a different hint"):
        read(first, write_json(tmp_path / "b", {1: [0, 1, 0]}))
    with pytest.raises(InputError, match="hints for 1 are ambiguous"):
        read(first, questions=[*QUESTIONS, question(1, text="Another?")])
