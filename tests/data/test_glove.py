import gzip
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygge.data.importing.extras import read_glove
from raygge.errors import InputError
from tests.data.samples import import_data


def read(path, words):
    return read_glove(path, words).tolist()


@given(
    vectors=st.dictionaries(
        st.sampled_from(["the", '"', ",", "nan", "null", "2", "0.5", "café", "猫", "#"]),
        st.lists(st.floats(-4, 4, width=32), min_size=3, max_size=3),
        min_size=1,
    ),
    title=st.sampled_from(["", "400000 3\n", "Word vectors\n\n"]),
    separator=st.sampled_from([" ", "\t", "  "]),
    end=st.sampled_from(["\n", " \r\n", "\n\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    pack=st.sampled_from([bytes, gzip.compress]),
)
def test_any_vectors_survive_any_form(scratch, vectors, title, separator, end, encoding, pack):
    lines = [separator.join([word, *map(repr, vector)]) + end for word, vector in vectors.items()]
    text = title.replace("\n", end) + "".join(lines)
    (scratch / "glove").write_bytes(pack(text.encode(encoding)))
    assert read(scratch / "glove", [*vectors, "absent"]) == [*vectors.values(), [0, 0, 0]]


def test_cased_files_and_tokens_with_spaces(tmp_path):
    (tmp_path / "g").write_text("At 1 1\nat name@domain.com 2 2\nat 3 3\nParis 4 4\n. . . 5 5\n")
    assert read(tmp_path / "g", ["at", "paris", "."]) == [[3, 3], [4, 4], [0, 0]]


def test_the_official_zip_gives_its_300_wide_vectors_in_vocabulary_order(tmp_path, questions):
    path = tmp_path / "glove.6B.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for size in (50, 300):
            archive.writestr(f"glove.6B.{size}d.txt", "dog" + " 0.5" * size)
    dataset = import_data(tmp_path / "out", glove=path, **questions)
    expected = np.zeros((len(dataset.vocabulary.words), 300))
    expected[dataset.vocabulary.words.index("dog")] = 0.5
    assert np.array_equal(dataset.embeddings, expected)
    assert read(path / "glove.6B.50d.txt", ["dog"]) == [[0.5] * 50]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1 2 3\ndog 1 2\n", "line 2: 2 numbers, but the first vector has 3"),
        ("a 1 2 3\ndog 1 nan 3\n", "line 2: the vector holds something other"),
        ("a 1 2 3\ndog 1 x 3\n", "line 2: the vector holds something other"),
        ("a 1 2 3\n", "none of the questions' words"),
        ("only words here\n", "holds no word vectors"),
    ],
)
def test_bad_vectors_are_reported(tmp_path, text, message):
    (tmp_path / "g").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "g", ["dog"])
