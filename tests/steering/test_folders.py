"""`status`, `list` and `delete`."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from raygge import api
from raygge.driver import Callback
from raygge.driver.run_results import Failed
from raygge.errors import InputError
from tests.commands import mlflow_client, raygge_here, result_here, small
from tests.driver.simulation import RATE
from tests.support import ROOT


def tune(tiny, out, name, *more):
    flags = ["--space", "gge", *small(tiny, out), "--set", "train.epochs=1", "--name", name]
    return result_here("tune", *flags, "--trials", 2, "--seeds", 1, *more)


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_status_follows_a_sweep_through_its_drivers_death_to_its_end(lab):
    seen = {}

    class Look(Callback):
        def on_run_update(self, run):
            if run.number == 3 and len(run.history) == 2:
                seen["json"] = result_here("status", lab.request.out)
                seen["text"] = raygge_here("status", lab.folder.path).stdout
                with pytest.raises(InputError, match="is running"):
                    api.delete(lab.folder.path)
                raise KeyboardInterrupt

    faults = iter([Failed("it diverged in epoch 1"), Failed("it diverged in epoch 3")])
    experiment = lab.sweep(RATE, 5, seeds=1)
    with pytest.raises(KeyboardInterrupt):
        lab.run(experiment, [Look()], fault=lambda: next(faults, None))

    running, counts = seen["json"], {"complete": 1, "pruned": 0, "failed": 2, "wanted": 5}
    assert (running["state"], running["best"]["number"]) == ("running", 2)
    assert running["trials"] == counts | {"running": 1, "paused": 0}
    assert running["failures"] == [{"cause": "it diverged", "count": 2, "first": "trial-0"}]
    assert all(text in seen["text"] for text in ("is running", "trial-3: epoch 2/4", "left"))
    stopped = api.status(lab.folder.path)
    assert (stopped["state"], stopped["seconds_left"]) == ("stopped", None)
    assert stopped["trials"] == counts | {"running": 0, "paused": 1}

    before, estimate = lab.now, lab.folder.status()["seconds_left"]
    lab.run(experiment)
    assert estimate == pytest.approx(lab.now - before, abs=4)
    finished = api.status(lab.folder.path)
    assert (finished["state"], finished["runs"]["complete"]) == ("finished", 3)


def test_status_loads_no_heavy_library(lab):
    lab.run(lab.sweep(RATE, 1))
    command = [sys.executable, "-X", "importtime", "-m", "raygge", "status", lab.folder.path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "has finished" in done.stdout
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not loaded & {"torch", "ray", "mlflow", "optuna", "pandas", "sqlalchemy"}


def test_list_shows_old_folders_and_damaged_ones_and_skips_the_rest(lab):
    out = lab.request.out
    for manifest in (ROOT / "tests" / "release" / "stored").rglob("setup.json"):
        shutil.copytree(manifest.parent, out / f"old-{len([*out.iterdir()])}")
    old = len([*out.iterdir()])
    lab.run(lab.sweep(RATE, 1))
    for name in ("broken", "notes"):
        (out / name).mkdir()
    (out / "broken" / "experiment.json").write_text("{")
    states = {found["name"]: found["state"] for found in api.list_results(out)}
    assert (states.pop("work"), states.pop("broken")) == ("finished", "damaged")
    assert len(states) == old
    assert set(states.values()) == {"finished", "stopped"}
    assert all(name in raygge_here("list", "--out", out).stdout for name in ("work", "broken"))
    assert "holds no results" in raygge_here("status", out / "notes", status=2).stderr


@pytest.mark.parametrize("has_storage", [False, True])
def test_delete_removes_all_of_one_folder_and_nothing_else(tiny, tmp_path, has_storage):
    out, storage = tmp_path / "runs", tmp_path / "storage"
    flags = ["--storage", storage] * has_storage
    other, gone = (tune(tiny, out, name, *flags) for name in ("other", "gone"))
    others = files(out / "other"), files(storage / "other")
    if has_storage:
        assert api.status(storage / "gone")["best"]["number"] == gone["best"]["number"]
    mine = [out / "gone" / "notes.txt", out / "gone" / "report" / "draft.tex"]
    mine.append(next((storage if has_storage else out).glob("gone/checkpoints/*")) / "mine.pt")
    for file in mine:
        file.write_text("mine")

    result = result_here("delete", out / "gone", "--yes")

    left = [path for root in (out, storage) for path in root.glob("gone/**/*") if path.is_file()]
    assert sorted(left) == sorted(mine)
    assert str(mine[0]) in result["kept"]
    assert (files(out / "other"), files(storage / "other")) == others
    client = mlflow_client(gone["tracking_uri"])
    assert result["mlflow_runs"] > 0
    assert not client.search_runs([gone["experiment_id"]])
    assert client.get_run(other["run_id"]).info.lifecycle_stage == "active"

    for root in [out, storage] if has_storage else [out]:
        shutil.rmtree(root / "gone")
    again = tune(tiny, out, "gone", *flags)
    assert client.get_experiment(again["experiment_id"]).name == "gone"
    assert api.delete(out / "gone")["kept"] == []


def test_delete_asks_first_and_takes_one_folder_only(tiny, tmp_path, monkeypatch):
    flags = [*small(tiny, tmp_path), "--set", "train.epochs=1", "--method", "baseline"]
    folder = Path(result_here("train", *flags)["directory"])
    before = files(tmp_path)
    for answer, status in (("", 2), ("n\n", 1)):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        assert "nothing was deleted" in raygge_here("delete", folder, status=status).stderr
    assert "not a results folder" in raygge_here("delete", tmp_path, "--yes", status=2).stderr
    assert files(tmp_path) == before
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert json.loads(raygge_here("delete", folder, "--json").stdout)["kept"] == []
    assert not folder.exists()
