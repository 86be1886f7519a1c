"""A dataset on its way from and to a real S3-compatible server, through a relay that can fail."""

import contextlib
import functools
import json
import os
import shutil

import numpy as np
import pytest

from benchmarks.relay import relayed
from benchmarks.samples import paper_sized
from raygge.data import staging, transfers
from raygge.data.dataset import Dataset
from raygge.data.staging import DataSource, fetched, open_data, preview_data, share_store, stage
from raygge.errors import DatasetError, DatasetReplacedError
from raygge.progress import shown_by
from raygge.storage import Location
from tests.commands import raygge_here
from tests.data.samples import import_data, pictures, single_answer_records, write_json, write_tsv

pytestmark = pytest.mark.slow

MB = 1 << 20


class Link:
    """Counts the bytes of both directions, and does `strike` for each piece beyond `allowed`."""

    def __init__(self):
        self.passed, self.allowed, self.strike = 0, float("inf"), None

    def watch(self, piece, from_server):
        if self.passed > self.allowed:
            self.strike()
        self.passed += len(piece)

    def after(self, allowed, strike):
        self.passed, self.allowed, self.strike = 0, allowed, strike

    def mend(self):
        self.after(float("inf"), None)


def cut():
    raise ConnectionResetError


def midway(action):
    """Do something once, when the first block has been moved."""
    once = functools.cache(action)
    return shown_by(lambda title, total: contextlib.nullcontext(lambda amount: once()))


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """Two stores of 12 MB."""
    return [paper_sized(tmp_path_factory.mktemp("store"), images) for images in (40, 41)]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYGGE_CACHE", str(tmp_path / "cache"))
    for name, value in {"BLOCK_BYTES": MB // 2, "STREAMS": 2, "_PAUSES": ()}.items():
        monkeypatch.setattr(transfers, name, value)
    monkeypatch.setattr(staging, "_SAMPLE_ROWS", 64)
    staging._opened.cache_clear()
    return tmp_path / "cache"


@pytest.fixture
def direct(bucket, stores, tmp_path):
    """The first store's place in the bucket, with no relay."""
    (file := Location(bucket) / tmp_path.name / "dataset.h5").upload(stores[0].path)
    return file


@pytest.fixture
def link(bucket, direct, tmp_path):
    link = Link()
    with relayed(bucket, link.watch) as uri:
        link.folder = Location(uri) / tmp_path.name
        yield link


def test_doctor_and_a_dry_run_leave_the_features_in_the_bucket(link, stores, tmp_path, cache):
    flags = ["--data", link.folder, "--preset", "small", "--out", tmp_path / "runs", "--json"]
    dry_run = ["train", "--method", "baseline", "--dry-run"]
    for command in (["doctor"], dry_run):
        link.mend()
        assert stores[0].fingerprint in raygge_here(*command, *flags).stdout
        assert link.passed < stores[0].path.stat().st_size / 3
    assert not list(cache.glob("datasets/**/*.h5"))


def test_training_and_scoring_show_their_fetch_and_use_the_true_features(
    tiny, bucket, tmp_path, cache
):
    ((folder := Location(bucket) / "tiny") / "dataset.h5").upload(tiny.path)
    flags = ["--preset", "small", "--method", "baseline", "--set", "train.epochs=1", "--json"]
    local, remote = (
        raygge_here("train", "--data", data, "--out", tmp_path / out, *flags)
        for data, out in ((tiny.path.parent, "local"), (folder, "remote"))
    )
    result = json.loads(remote.stdout)
    assert result["metrics"] == json.loads(local.stdout)["metrics"]
    assert remote.stderr.count("Fetching the dataset") == 1
    shutil.rmtree(cache / "datasets")
    scored = raygge_here("evaluate", result["checkpoint"], "--data", folder)
    assert "Fetching the dataset" in scored.stderr


def test_a_preview_has_the_true_questions_and_shapes(link, stores):
    preview, whole = preview_data(str(link.folder)), stores[0]
    assert preview.questions("train") == whole.questions("train")
    assert preview.images.features.shape == whole.images.features.shape
    assert np.array_equal(preview.images.features[:5], whole.images.features[:5])


def test_a_preview_reads_the_nodes_copy_once_there_is_one(link, direct, stores):
    fetched(preview := preview_data(str(link.folder)))
    direct.upload(stores[1].path)
    link.mend()
    assert preview.questions("test") == stores[0].questions("test")
    assert link.passed == 0


def test_a_test_set_is_found_though_another_datasets_copy_of_it_is_cached(bucket, tmp_path):
    """The features differ, and a set that lists ids has none, so both sets have one fingerprint."""
    questions = write_json(tmp_path / "questions.json", single_answer_records(range(1, 7)))
    options = {
        "train": questions,
        "test": questions,
        "features": write_tsv(tmp_path / "features.tsv", pictures(range(1, 7))),
        "test_set": f"part={write_json(tmp_path / 'ids.json', [1000, 1001])}",
    }
    for dtype in ("float32", "float16"):
        dataset = import_data(tmp_path / dtype, dtype=dtype, **options)
        folder = Location(bucket) / dtype
        (folder / "dataset.h5").upload(dataset.path)
        (folder / "test_sets" / "part" / "dataset.h5").upload(dataset.test_sets["part"].path)
        assert open_data(str(folder)).sizes["test/part"] == 2


def test_a_download_that_loses_its_connection_fetches_only_the_rest(link, stores, cache, capsys):
    source = DataSource.of(preview_data(str(link.folder)), "head")
    link.after(8 * MB, cut)
    with pytest.raises(OSError, match="did not reach this node"):
        stage(source, "worker")
    assert not list(cache.glob("datasets/*/*.h5"))
    link.mend()
    copy = stage(source, "worker").path
    assert copy.read_bytes() == stores[0].path.read_bytes()
    assert link.passed < copy.stat().st_size - 5 * MB
    assert "Fetching the rest of the dataset" in capsys.readouterr().err
    assert {path.name for path in copy.parent.iterdir()} <= {"dataset.h5", "lock"}


def test_blocks_that_a_power_cut_lost_are_fetched_again(link, stores, cache):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), midway(interrupt):
        open_data(str(link.folder))
    (partial,) = cache.rglob("dataset.h5")
    os.truncate(partial, 0)
    assert open_data(str(link.folder)).path.read_bytes() == stores[0].path.read_bytes()


def test_a_dataset_replaced_during_its_download_gives_no_copy(link, direct, stores, cache):
    source = DataSource.of(preview_data(str(link.folder)), "head")
    link.after(4 * MB, functools.cache(lambda: direct.upload(stores[1].path)))
    with pytest.raises(DatasetError, match="changed while it was being copied"):
        stage(source, "worker")
    with pytest.raises(DatasetReplacedError):
        stage(source, "worker")
    assert not list(cache.rglob("*.h5"))


def test_an_object_of_the_same_size_has_another_version(direct):
    versions = set()
    for content in (b"one", b"two"):
        direct.write(content)
        versions.add(transfers.find(direct).version)
    assert len(versions) == 2


def test_an_upload_that_loses_its_connection_sends_only_the_rest(link, stores):
    store, copy = stores[0].file, link.folder / "shared" / "dataset.h5"
    link.after(8 * MB, cut)
    with pytest.raises(OSError, match="NETWORK_CONNECTION"):
        share_store(store, copy)
    link.mend()
    assert transfers.find(copy) is None
    share_store(store, copy)
    assert link.passed < store.stamp.size - 5 * MB
    staged = stage(DataSource(store.fingerprint, "", "head", (copy,)), "worker")
    assert staged.path.read_bytes() == store.path.read_bytes()


def test_a_dataset_replaced_during_its_upload_is_never_published(link, stores, tmp_path):
    dataset = Dataset(shutil.copytree(stores[0].path.parent, tmp_path / "data"))
    copy = link.folder / "shared" / "dataset.h5"
    with (
        pytest.raises(DatasetReplacedError),
        midway(lambda: shutil.copy(stores[1].path, dataset.path)),
    ):
        share_store(dataset.file, copy)
    assert transfers.find(copy) is None
