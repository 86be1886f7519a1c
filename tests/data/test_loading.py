import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raygge.data.loading import Loader, epoch_batches, one_ahead
from tests.data.samples import dense, import_data, pictures, write_tsv

CPU = torch.device("cpu")


def test_a_batch_holds_the_rows_asked_for(tiny):
    rows, split = np.array([5, 0, 5, 599]), tiny.split("train")
    batch = Loader(tiny, "train", CPU, torch.float64).batch(rows)
    assert np.array_equal(batch.labels, dense(tiny, "train")[rows])
    assert np.array_equal(batch.inputs.tokens, split.tokens[rows])
    features = tiny.images.features.reshape(-1, 6, 32)
    assert np.array_equal(batch.inputs.features, features[split.images[rows]])
    assert np.array_equal(batch.hints, tiny.split("train").hints[rows])
    assert np.array_equal(batch.nouns, tiny.split("train").nouns[rows])
    assert batch.inputs.region_mask is None
    for position, row in enumerate(rows):
        record = tiny.questions("train")[row]
        assert batch.lengths[position] == len(record.text.split())
        assert batch.prefix_lengths[position] == len(record.question_type.split())
        assert tiny.question_types[batch.question_types[position]] == record.question_type


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_absent_regions_are_zero_and_masked(tmp_path, questions, dtype):
    made = pictures(range(1, 9), counts=(2, 7, 4))
    features = write_tsv(tmp_path / "features.tsv", made)
    dataset = import_data(tmp_path / "out", features=features, dtype=dtype, **questions)
    inputs = Loader(dataset, "test", CPU).inputs(np.arange(12))
    assert inputs.features.shape == (12, 7, 12)
    assert inputs.features.dtype == torch.float32
    for row, record in enumerate(dataset.questions("test")):
        picture = made[int(record.image) - 1]
        count = len(picture.features)
        assert inputs.region_mask[row].tolist() == [True] * count + [False] * (7 - count)
        assert np.array_equal(inputs.features[row, :count], picture.features.astype(dtype))
        assert np.array_equal(inputs.boxes[row, :count], picture.fractions)
        assert not inputs.features[row, count:].any()
        assert not inputs.boxes[row, count:].any()


def test_a_text_only_set_has_no_regions(tmp_path, questions):
    batch = Loader(import_data(tmp_path, **questions), "train", CPU).batch(np.arange(3))
    assert batch.inputs.features.shape == (3, 0, 0)
    assert batch.labels.sum(1).tolist() == [1, 1, 1]


@given(st.integers(1, 300), st.integers(1, 64), st.integers(0, 3))
def test_an_epoch_visits_every_question_once(size, batch_size, epoch):
    batches = epoch_batches(size, batch_size, 0, epoch)
    assert sorted(np.concatenate(batches)) == list(range(size))
    assert all(len(batch) == batch_size for batch in batches[:-1])
    assert min(size, batch_size, 8) <= len(batches[-1]) < batch_size + 8


def test_the_order_depends_on_the_seed_and_the_epoch_alone():
    def order(batch_size, seed, epoch):
        return np.concatenate(epoch_batches(100, batch_size, seed, epoch)).tolist()

    assert order(10, 1, 2) == order(32, 1, 2)
    assert order(10, 1, 3) != order(10, 1, 2) != order(10, 2, 2)


@given(st.lists(st.integers(0, 20), min_size=1, max_size=200), st.integers(0, 3))
def test_by_image_visits_every_question_once_and_each_image_in_one_stretch(images, epoch):
    images = np.array(images)
    order = np.concatenate(epoch_batches(len(images), 16, 0, epoch, images))
    assert sorted(order) == list(range(len(images)))
    assert np.count_nonzero(np.diff(images[order])) == len(set(images)) - 1


def test_memory_is_used_again_only_when_nothing_refers_to_it(tiny):
    loader, rows = Loader(tiny, "train", CPU), np.arange(8)
    view = loader.inputs(rows).features[2:]
    weight = torch.ones((), requires_grad=True)
    loss = (weight * loader.inputs(rows + 8).features).sum()
    expected, total = view.clone(), loss.item()

    addresses = {loader.inputs(rows + 16 + n).features.data_ptr() for n in range(3)}

    assert len(addresses) == 1
    assert torch.equal(view, expected)
    assert torch.autograd.grad(loss, weight)[0].item() == pytest.approx(total)


def test_one_ahead_keeps_the_order_runs_ahead_and_passes_errors_on():
    began = threading.Event()

    def invert(number):
        if number == 2:
            began.set()
        return 1 / number

    results = one_ahead(invert, [1, 2, 0])
    assert next(results) == 1
    assert began.wait(60)
    assert next(results) == 0.5
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert list(one_ahead(invert, [])) == []
