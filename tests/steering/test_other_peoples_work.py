"""A copy, a snapshot and a fetched folder touch nothing that is not their own."""

import errno
import json
import shutil
import sqlite3
import zipfile
from pathlib import Path

import pytest

from raygge import api
from raygge.storage import Location
from tests.commands import raygge_here, result_here

pytestmark = pytest.mark.usefixtures("without_plots")


@pytest.fixture
def tune(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--data", tiny.path.parent, "--set=train.epochs=1", "--set=backbone.hidden_size=8"]
    return ["tune", "--space=gge", "--trials=1", "--seeds=1", "--preset=small", *flags]


def files(folder):
    return {path for path in Path(folder).rglob("*") if path.is_file()}


def test_deleting_a_copy_spares_the_originals_storage(tune):
    result_here(*tune, "--name=a", "--storage=S")
    stored = files("S/a")
    for copy in ("runs/a-copy", "backup/a", "resumed/a", "runs/resumed"):
        shutil.copytree("runs/a", copy)
        if "resumed" in copy:
            result_here("resume", copy)
        said = raygge_here("delete", copy, "--yes").stderr
        assert files("S/a") == stored
        assert ("S/a stays, because" in said) == (copy != "runs/resumed")
    result_here("evaluate", "runs/a", "--rows")

    next(Path("S/a").glob("checkpoints/run-*/model.safetensors")).unlink()
    assert "lacks the models of" in raygge_here("resume", "runs/a").stderr
    api.delete("runs/a")
    assert not Path("S/a").exists()


def test_delete_keeps_and_lists_the_users_files_among_the_artifacts(tune):
    folder = Path(result_here(*tune)["directory"])
    mine = {folder / "artifacts/sweep/my_notes.txt", folder / "artifacts/sweep/model/card.md"}
    for file in mine:
        file.write_text("mine")
    assert set(api.delete(folder)["kept"]) == set(map(str, mine))
    assert files(folder) == mine


def test_a_snapshot_holds_only_its_own_runs(tune):
    private = result_here(*tune, "--name=private-idea", "--seed=31337")
    shared = result_here(*tune, "--name=shared", "--storage=S")
    content = zipfile.ZipFile("S/shared/snapshot.zip").read("mlflow.db")
    for secret in ("private-idea", private["run_id"], "31337"):
        assert secret.encode() in Path("runs/mlflow.db").read_bytes()
        assert secret.encode() not in content
    Path("copy.db").write_bytes(content)
    with sqlite3.connect("copy.db") as store:
        assert (shared["run_id"],) in store.execute("SELECT run_uuid FROM runs").fetchall()


def test_no_name_in_a_fetched_folder_leads_out_of_it(tune):
    result_here(*tune, "--name=a", "--storage=S", "--out=head")
    with zipfile.ZipFile("S/a/snapshot.zip") as archive:
        sound = {name: archive.read(name) for name in archive.namelist()}
    experiment, outside = json.loads(sound["experiment.json"]), "../../../outside"
    search, record = experiment["searches"]["search"], next(n for n in sound if "records/" in n)
    for name, change in [
        ("experiment.json", {"code": {f"{outside}.py": ["text", ""]}}),
        ("experiment.json", {"searches": {"search": search | {"best_config": f"{outside}.yaml"}}}),
        ("experiment.json", {"searches": {"search": search | {"parent": outside}}}),
        ("experiment.json", {"top": ".."}),
        (record, {"key": outside}),
        (record, {"parent": outside}),
    ]:
        with zipfile.ZipFile("S/a/snapshot.zip", "w") as archive:
            for file, content in sound.items():
                changed = json.dumps(json.loads(content) | change) if file == name else content
                archive.writestr(file, changed)
        said = raygge_here("report", "S/a", status=2).stderr
        assert "snapshot.zip" in said
        assert "is not valid" in said
        assert not Path("runs/a").exists()


def test_an_object_that_is_replaced_between_two_requests_is_read_again(monkeypatch):
    versions = iter([b"old", b"newer", b"newer", b"newer"])

    class Object:
        """As pyarrow does, it learns the size as it opens and asks for that many bytes later."""

        def __enter__(self):
            self._opened = next(versions)
            return self

        def __exit__(self, *exception):
            pass

        def size(self):
            return len(self._opened)

        def metadata(self):
            return {"ETag": self._opened}

        def read(self):
            return b"newer"[: self.size()]

    monkeypatch.setattr(Location, "open", lambda self: Object())
    assert Location("s3://bucket/status.json").read() == b"newer"


def test_a_read_only_disk_is_named(tune, monkeypatch):
    folder = result_here(*tune)["directory"]

    def refuse(*arguments, **keywords):
        raise OSError(errno.EROFS, "Read-only file system", ".lock")

    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    for command in (tune, ["delete", folder, "--yes"]):
        said = raygge_here(*command, status=2).stderr
        assert f"cannot write to {folder}: Read-only file system" in said
