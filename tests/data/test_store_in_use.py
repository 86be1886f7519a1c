"""A store that is replaced, damaged or out of reach while a `Dataset` has it open."""

import contextlib
import errno
import os
import shutil

import h5py
import numpy as np
import pytest
import torch

from raygge.data import staging, store
from raygge.data.builtin import generate
from raygge.data.dataset import Dataset
from raygge.data.loading import Loader
from raygge.data.staging import DataSource, stage
from raygge.data.views import WholeTrain, held_out
from raygge.errors import DatasetError, DatasetReplacedError
from tests.data.samples import import_data, write_json

SIZES = {"train": 60, "val": 20, "test": 20}
ROWS = np.arange(20)
READS = {
    "split": lambda dataset: dataset.split("test").tokens,
    "questions": lambda dataset: dataset.questions("test"),
    "hints": lambda dataset: dataset.split("test").hints,
    "nouns": lambda dataset: dataset.split("test").nouns,
    "image_ids": lambda dataset: dataset.image_ids,
    "features": lambda dataset: dataset.images.features[:],
    "view": lambda dataset: WholeTrain(dataset).split("train").tokens,
    "dev": lambda dataset: held_out(dataset, 0.5).split("dev").tokens,
}


def moved(source, target):
    shutil.copy(source, target.with_name("new")).replace(target)


def overwritten(source, target):
    """Write into the file, as `rsync --inplace --times` does, and leave its time as it was."""
    before = target.stat()
    with target.open("r+b") as file:
        file.write(source.read_bytes())
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))


each_way = pytest.mark.parametrize("replace", [moved, shutil.copyfile, overwritten])
each_node = pytest.mark.parametrize("node", ["head", "worker"])


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """Two stores of the same shape and different content."""
    folders = [tmp_path_factory.mktemp("store") for _ in range(2)]
    for seed, folder in enumerate(folders):
        generate(folder, SIZES, seed)
    return [Dataset(folder) for folder in folders]


@pytest.fixture
def dataset(stores, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYGGE_CACHE", str(tmp_path / "cache"))
    staging._opened.cache_clear()
    return Dataset(shutil.copytree(stores[0].path.parent, tmp_path / "data"))


@contextlib.contextmanager
def folder_gone(dataset):
    away = dataset.path.parent.rename(dataset.path.parent.with_name("away"))
    yield "No such file"
    away.rename(dataset.path.parent)


@contextlib.contextmanager
def reads_fail(dataset):
    def fail(*_, **__):
        # This is how h5py reports a failed read of a group's header.
        raise KeyError(f"Unable to open object (file read failed: errno = {errno.EIO})")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(h5py.Group, "__getitem__", fail)
        yield os.strerror(errno.EIO)


@each_way
@pytest.mark.parametrize("read", READS)
def test_no_part_of_another_store_is_read(dataset, stores, replace, read):
    replace(stores[1].path, dataset.path)
    with pytest.raises(DatasetReplacedError, match=r"was replaced while .* Put the earlier"):
        READS[read](dataset)


@each_way
def test_mapped_features_never_show_another_store(dataset, stores, replace):
    loader, features = Loader(dataset, "test", torch.device("cpu")), dataset.images.features
    loader.batch(ROWS)
    held = features[:6]
    replace(stores[1].path, dataset.path)
    assert np.array_equal(held, stores[0].images.features[:6])
    for read in (lambda: loader.batch(ROWS), lambda: features[:6], lambda: np.asarray(features)):
        with pytest.raises(DatasetReplacedError):
            read()


def test_a_store_that_is_replaced_during_a_read_is_noticed(dataset, stores):
    class Row:
        def __index__(self):
            overwritten(stores[1].path, dataset.path)
            return 0

    with pytest.raises(DatasetReplacedError):
        dataset.images.features[Row()]


def test_new_features_under_the_old_header_are_never_read(dataset):
    source, features = DataSource.of(dataset, "head"), dataset.images.features
    with h5py.File(dataset.path, "r+") as file:
        file["images/features"][0] = 7
    for read in (lambda: features[0], lambda: stage(source, "head")):
        with pytest.raises(DatasetError, match="damaged"):
            read()


@pytest.mark.parametrize("change", [lambda _, path: os.utime(path), moved, shutil.copyfile])
def test_a_touch_or_the_same_data_again_does_no_harm(dataset, stores, change):
    source = DataSource.of(dataset, "head")
    staged, loader = stage(source, "head"), Loader(dataset, "test", torch.device("cpu"))
    before = loader.batch(ROWS).inputs.features.clone()
    change(stores[0].path, dataset.path)
    assert torch.equal(loader.batch(ROWS).inputs.features, before)
    assert dataset.questions("val") == stores[0].questions("val")
    assert stage(source, "head") is staged
    assert stage(source, "worker").fingerprint == dataset.fingerprint


@each_way
@pytest.mark.parametrize(("node", "reused"), [("head", True), ("head", False), ("worker", False)])
def test_a_worker_refuses_a_replaced_store(dataset, stores, replace, node, reused):
    source = DataSource.of(dataset, "head")
    if reused:
        stage(source, node)
    replace(stores[1].path, dataset.path)
    with pytest.raises(DatasetReplacedError, match="was replaced while"):
        stage(source, node)


@each_node
def test_a_replaced_test_set_is_refused(dataset, tmp_path, node):
    def with_set(questions):
        ids = write_json(tmp_path / "ids.json", [question.id for question in questions])
        return import_data(dataset.path.parent, test_set=f"part={ids}", overwrite=True)

    first = with_set(dataset.questions("test")[:5])
    with_set(dataset.questions("test")[5:10])
    for read in (
        lambda: first.split("test/part"),
        lambda: stage(DataSource.of(first, "head"), node),
    ):
        with pytest.raises(DatasetReplacedError, match="test_sets/part"):
            read()


def test_a_cached_test_set_counts_for_each_dataset_that_has_it(dataset, tmp_path):
    ids = write_json(tmp_path / "ids.json", [dataset.questions("test")[0].id])
    twin = shutil.copytree(dataset.path.parent, tmp_path / "twin")
    with h5py.File(twin / "dataset.h5", "r+") as file:
        file["images/features"][0] = 7
    store.seal(twin / "dataset.h5", {})
    for folder in (dataset.path.parent, twin):
        source = DataSource.of(import_data(folder, test_set=f"part={ids}"), "head")
        assert "test/part" in stage(source, "worker").sizes


@pytest.mark.parametrize("outage", [folder_gone, reads_fail])
@pytest.mark.parametrize("read", READS)
def test_a_disk_that_is_away_is_named_and_the_read_works_later(dataset, stores, outage, read):
    with outage(dataset) as cause, pytest.raises(DatasetError, match=cause) as raised:
        READS[read](dataset)
    assert raised.type is DatasetError
    assert "disk" in str(raised.value).replace(str(dataset.path), "")
    assert "damaged" not in str(raised.value)
    assert np.array_equal(READS[read](dataset), READS[read](stores[0]))


@each_node
@pytest.mark.parametrize("outage", [folder_gone, reads_fail])
def test_staging_works_once_the_disk_is_back(dataset, outage, node):
    source = DataSource.of(dataset, "head")
    with outage(dataset), pytest.raises(DatasetError, match="its disk") as raised:
        stage(source, node)
    assert not isinstance(raised.value, DatasetReplacedError)
    assert "damaged" not in str(raised.value)
    assert stage(source, node).is_intact()


def test_a_cut_store_is_called_damaged_and_its_map_is_not_touched(dataset):
    features = dataset.images.features
    os.truncate(dataset.path, 1000)
    for read in (
        lambda: dataset.split("test"),
        lambda: features[-1],
        lambda: Dataset(dataset.path),
    ):
        with pytest.raises(DatasetError, match="is damaged or is not a raygge dataset"):
            read()


@pytest.mark.parametrize("reused", [True, False])
def test_a_workers_copy_that_was_lost_is_fetched_again(dataset, reused):
    source = DataSource.of(dataset, "head")
    copy = stage(source, "worker").path
    if reused:
        shutil.rmtree(copy.parent)
    else:
        os.truncate(copy, 1000)
        staging._opened.cache_clear()
    assert stage(source, "worker").is_intact()


def test_a_callers_mistake_is_not_blamed_on_the_store(dataset, monkeypatch):
    with pytest.raises(KeyError, match="tset"):
        dataset.split("tset")
    with pytest.raises(IndexError):
        dataset.images.features[10**6]
    monkeypatch.setattr("raygge.data.dataset.SparseRows", lambda **_: {}["a bug"])
    with pytest.raises(KeyError, match="a bug"):
        dataset.split("test")
