"""A stored dataset of format version 3, which adds soft scores, still opens whole."""

from pathlib import Path

import h5py

from raygge.data.dataset import Dataset
from raygge.data.result_files import result_entries
from raygge.data.views import Reencoded
from tests.data.samples import labels_of

FILE = Path(__file__).with_name("stored") / "dataset-3.h5"


def test_it_has_its_scores_class_names_and_spellings():
    with h5py.File(FILE, "r", locking=False) as file:
        assert file.attrs["format_version"] == 3
    dataset, scores = Dataset(FILE), [{"tin can": 1, "metal": 0.6}, {"wood": 0.3}]
    assert (dataset.is_intact(), dataset.fingerprint) == (True, "6e9df7668ae25f56")
    assert labels_of(dataset) == labels_of(Reencoded(dataset, dataset.vocabulary)) == scores
    assert dataset.region_classes().tolist() == ["cup"] * 4
    first, _ = result_entries(dataset, "test", dataset.spelt_answers()[:2], "vizwiz")
    assert first == {"image": "COCO_val2014_000000000003", "answer": "tin_can"}
