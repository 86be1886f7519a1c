import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.records import SparseRows
from raygge.data.text import normalize_answer
from raygge.data.vocabulary import Vocabulary, collect_words, encode_text
from tests.data.samples import dense, import_data, question, write_json
from tests.support import assert_golden, golden_cases


@pytest.mark.golden
@golden_cases("tokenizer")
def test_tokens(case):
    texts, expected = case["inputs"]["questions"], case["outputs"]
    words = collect_words(question(n, text=text) for n, text in enumerate(texts[:-1]))
    vocabulary = Vocabulary(words, [], **case["switches"])
    assert words == expected["vocabulary"]
    assert vocabulary.pad_id == expected["pad_id"]
    assert encode_text(texts, vocabulary)[0].tolist() == expected["token_ids"]


@pytest.mark.golden
@golden_cases("answer_normalization")
def test_answer_normalization(case):
    assert list(map(normalize_answer, case["inputs"]["answers"])) == case["outputs"]["normalized"]


@pytest.mark.golden
@golden_cases("data_tables", lambda case: "b_d" in case["outputs"])
def test_answers_scores_and_prior_through_an_import(case, tmp_path):
    annotations, expected = case["inputs"]["annotations"], case["outputs"]
    repeats = [annotation["repeat"] for annotation in annotations]
    records = [
        {**annotations[kind], "question_id": row, "image_id": row, "question": "What?"}
        for row, kind in enumerate(np.repeat(range(len(annotations)), repeats))
    ]
    file = write_json(tmp_path / "train.json", records)
    assert case["switches"] == {"min_answer_count": 9, "normalize_annotator_answers": False}
    dataset = import_data(tmp_path / "out", train=file, test=file, val_fraction=0)

    assert dataset.vocabulary.answers == expected["vocabulary"]
    assert_golden(dense(dataset, "train"), np.repeat(expected["y"], repeats, axis=0))
    prior = DataInfo.of(Dataset(tmp_path / "out")).prior
    assert_golden(prior, [expected["b_d"][name] for name in dataset.question_types])


@given(st.lists(st.lists(st.sampled_from([0, 0, 0.3, 1]), min_size=4, max_size=4), min_size=1))
def test_sparse_rows_agree_with_the_dense_matrix(rows):
    matrix = np.array(rows, float)
    sparse = SparseRows.from_dicts({c: v for c, v in enumerate(row) if v} for row in rows)
    order = np.arange(len(rows))[::-1]

    positions, columns, values = sparse.entries(order)
    rebuilt = np.zeros_like(matrix)
    rebuilt[positions, columns] = values
    assert np.array_equal(rebuilt, matrix[order])
    assert np.array_equal(sparse.top(), np.where(matrix.any(1), matrix.argmax(1), -1))
    assert np.array_equal(sparse.at(order % 4), matrix[order[::-1], order % 4])
    sums = [matrix[order % 2 == group].sum(0) for group in (0, 1)]
    assert np.allclose(sparse.sum_by(order % 2, (2, 4)), sums)
