import dataclasses

import h5py
import numpy as np
import pytest

from raygge.data import store
from raygge.data.dataset import Dataset
from raygge.data.records import ImageStream
from raygge.data.vocabulary import Vocabulary
from raygge.errors import InputError
from tests.data.samples import question

SPLITS = {
    "train": [question(1, text="Is it a 猫\0?"), question(2, answer="dog")],
    "val": [],
    "test": [dataclasses.replace(question(3, image=1), answers=(), best_answer=None)],
}
VOCABULARY = Vocabulary(["what", "is", "it"], ["cat", "dog"])
FEATURES = np.arange(15, dtype=np.float32).reshape(5, 3)


def write(directory, features=FEATURES, splits=SPLITS, **options):
    images = ImageStream(["1", "2"], [2, 3], 3, False, [(features, None)])
    store.write_store(directory, splits, VOCABULARY, images=images, **options)
    return Dataset(directory)


def test_a_store_gives_back_what_was_written(tmp_path):
    dataset = write(
        tmp_path, hints={"2": np.array([0.5, 1])}, embeddings=np.eye(3), source={"a": 1}
    )
    assert {name: dataset.questions(name) for name in SPLITS} == SPLITS
    assert dataset.sizes == {"train": 2, "val": 0, "test": 1}
    assert (dataset.vocabulary, dataset.source) == (VOCABULARY, {"a": 1})
    assert np.array_equal(dataset.images.features, FEATURES)
    assert np.array_equal(dataset.embeddings, np.eye(3))
    assert dataset.split("train").hints.tolist() == [[0, 0, 0], [0.5, 1, 0]]
    assert (dataset.images.regions, dataset.images.ragged, dataset.images.boxes) == (3, True, None)


def test_features_are_mapped_in_place(tmp_path):
    features = write(tmp_path).images.features
    assert isinstance(features.base, np.memmap)
    assert features.flags.aligned
    assert not features.flags.writeable


def test_the_fingerprint_follows_the_content_and_not_the_source(tmp_path):
    first = write(tmp_path / "a").fingerprint
    assert write(tmp_path / "b", source={"other": True}).fingerprint == first
    assert write(tmp_path / "c", FEATURES + (FEATURES == 14)).fingerprint != first
    assert write(tmp_path / "d", splits=SPLITS | {"test": [question(2)]}).fingerprint != first


def test_changed_content_is_noticed(tmp_path):
    dataset = write(tmp_path)
    assert dataset.is_intact()
    with h5py.File(dataset.path, "r+") as file:
        file["images/features"][0, 0] = 7
    assert not dataset.is_intact()


def test_a_failed_write_keeps_the_earlier_store(tmp_path):
    before = write(tmp_path).fingerprint
    with pytest.raises(ValueError, match="promised 5 regions and gave 4"):
        write(tmp_path, FEATURES[:4])
    assert Dataset(tmp_path).fingerprint == before
    assert [path.name for path in tmp_path.iterdir()] == [store.FILE_NAME]


def test_a_missing_unsealed_newer_or_cut_store_is_refused(tmp_path):
    path = tmp_path / store.FILE_NAME
    with pytest.raises(InputError, match="there is no dataset"):
        Dataset(tmp_path)
    store.write_unsealed(path, SPLITS, VOCABULARY)
    with pytest.raises(InputError, match="no valid format version"):
        Dataset(tmp_path)
    with h5py.File(write(tmp_path).path, "r+") as file:
        file.attrs["format_version"] = store.FORMAT_VERSION + 1
    with pytest.raises(InputError, match="Upgrade raygge"):
        Dataset(tmp_path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        Dataset(tmp_path)
