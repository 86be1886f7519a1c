"""Whole commands that meet the user's own files, damaged files and a dataset that changes."""

import json
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from raygge.cli import run
from raygge.data.builtin import generate
from raygge.tracking import store
from tests.commands import assert_recorded_once, assert_same_weights

pytestmark = pytest.mark.usefixtures("without_ray")

SPACE = """
base: {method: {name: baseline}, train: {epochs: 1}, backbone: {hidden_size: 8}}
params: {train.learning_rate: {log: [1e-3, 1e-2]}}
"""
COMMON = ["--data", "data", "--preset", "small", "--name", "work", "--concurrency", "1"]
TRAIN = ["train", "--method", "baseline", "--set", "train.epochs=2", *COMMON]
SIZES = {"train": 96, "val": 33, "test": 30}


def tune(trials=2, seeds=0):
    return ["tune", "--space", "space.yaml", f"--trials={trials}", f"--seeds={seeds}", *COMMON]


TUNE = tune()


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "raygge.reporting.report_files._plots", lambda *arguments: []
    )  # slow, and no concern
    generate(Path("data"), SIZES)
    Path("space.yaml").write_text(SPACE)


@pytest.fixture
def raygge(capsys):
    """Return the command's JSON, with what it said on the way under "said"."""

    def call(*arguments, status=0):
        found = run([*arguments, "--json"])
        out, err = capsys.readouterr()
        assert found == status, err
        return json.loads(out or "{}") | {"said": " ".join(err.split())}

    return call


def put(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    return paths


def assert_untouched(paths):
    assert [Path(path).exists() and Path(path).read_text() for path in paths] == ["mine"] * len(
        paths
    )


def truncate(path, size=100):
    Path(path).write_bytes(Path(path).read_bytes()[:size])


@pytest.mark.parametrize("command", [TUNE, TRAIN], ids=["tune", "train"])
@pytest.mark.parametrize("storage", ["shared", "runs"])
def test_the_users_files_among_the_checkpoints_stay(raygge, command, storage):
    names = ["notes.txt", "mine/model.safetensors", "trial-7-0123abcd/model.safetensors"]
    if storage == "runs":
        raygge(*command)  # Only a results folder may hold them.
    mine = put(*(f"{storage}/work/checkpoints/{name}" for name in names))
    raygge(*command, "--storage", storage)
    assert_untouched(mine)


def test_the_users_file_beside_a_replaced_winner_stays(raygge):
    first = raygge(*tune(1), "--set", "train.epochs=2")
    (folder,) = Path("runs/work/checkpoints").iterdir()
    mine = put(folder / "epoch-00001 copy.safetensors")
    later = raygge(*tune(6), "--set", "train.epochs=2")
    assert later["best"]["number"] != first["best"]["number"]
    assert list(folder.iterdir()) == list(mine)


@pytest.mark.parametrize("name", ["snapshot.zip", "driver.json"])
def test_a_file_of_the_users_with_one_of_our_names_is_refused_and_stays(raygge, name):
    mine = put(f"shared/work/{name}")
    assert "Move it away" in raygge(*TUNE, "--storage", "shared", status=2)["said"]
    assert_untouched(mine)


def test_a_storage_that_is_the_results_folder_of_other_work_is_refused(raygge):
    raygge(*TUNE, "--out", "shared")
    (kept,) = Path("shared/work/checkpoints").glob("*/*")
    said = raygge(*TUNE, "--seed", "1", "--storage", "shared", status=2)["said"]
    assert "results folder of other work" in said
    assert kept.exists()


def test_a_refused_start_leaves_the_folder_as_it_found_it(raygge):
    mine = put("runs/work/.git/HEAD")
    assert "no GPU" in raygge(*TRAIN, "--gpus-per-worker", "1", status=2)["said"]
    assert_untouched(mine)
    assert [path.name for path in Path("runs/work").iterdir()] == [".git"]
    raygge(*TUNE)  # The name is still free.


def test_fewer_seeds_and_then_more_again_keep_every_model(raygge):
    for seeds in (2, 1, 2):
        rows = raygge(*tune(1, seeds))["results"]
    models = [
        Path("runs/work/checkpoints", k, "model.safetensors") for r in rows for k in r["keys"]
    ]
    assert [model.exists() for model in models] == [True] * 6


def test_a_store_that_mlflow_left_half_made_is_made_again(raygge):
    program = (
        "import os, alembic.op, raygge.tracking, mlflow;"
        # MLflow cannot go on from here, since it would add the same column again.
        "add = alembic.op.add_column;"
        "alembic.op.add_column = lambda *a, **k: (add(*a, **k), os._exit(9));"
        "mlflow.MlflowClient('sqlite:///runs/mlflow.db')"
    )
    Path("runs").mkdir()
    assert subprocess.run([sys.executable, "-c", program]).returncode == 9
    assert_recorded_once(raygge(*TUNE))


def test_ctrl_c_while_the_store_is_made_leaves_none(raygge, monkeypatch):
    def interrupt(*arguments, **keywords):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(store, "_create", store._create.__wrapped__)
        patch.setattr("alembic.op.create_index", interrupt)
        raygge(*TUNE, status=130)
    assert not Path("runs/mlflow.db").exists()
    assert_recorded_once(raygge(*TUNE))


def forget_trials(path):
    with sqlite3.connect(path) as connection:
        connection.execute("DELETE FROM trial_user_attributes")


@pytest.mark.parametrize(
    ("file", "harm"),
    [
        ("study.db", lambda path: truncate(path, 0)),
        ("study.db", lambda path: truncate(path, 5000)),
        ("study.db", Path.unlink),
        ("study.db", forget_trials),
        ("experiment.json", lambda path: truncate(path, 0)),
        ("records/*", truncate),
    ],
    ids=["emptied", "truncated", "deleted", "behind", "experiment", "record"],
)
def test_what_the_folder_lost_comes_back_from_the_snapshot(raygge, file, harm):
    command = [*tune(seeds=1), "--storage", "shared"]
    before = raygge(*command)
    harm(min(Path("runs/work").glob(file)))
    after = raygge(*command)
    assert "Restored" in after["said"]
    assert (after["trials"], after["results"]) == (before["trials"], before["results"])
    assert "study.db" in zipfile.ZipFile("shared/work/snapshot.zip").namelist()


def test_an_emptied_study_with_no_snapshot_is_refused_before_the_winner_is_overwritten(raygge):
    winner = Path(raygge(*TUNE)["checkpoint"]).read_bytes()
    truncate("runs/work/study.db", 0)
    assert "study.db has lost its trials" in raygge(*TUNE, status=2)["said"]
    assert Path("runs/work/best.safetensors").read_bytes() == winner


@pytest.mark.parametrize("command", [TUNE, TRAIN], ids=["tune", "train"])
def test_a_truncated_model_is_made_again(raygge, command):
    model = raygge(*command)["checkpoint"]
    shutil.copyfile(model, "whole.safetensors")
    truncate(model, 2000)
    assert_same_weights(raygge(*command)["checkpoint"], "whole.safetensors")


def test_a_winner_whose_every_copy_is_damaged_is_reported_with_the_cure(raygge):
    raygge(*TUNE)
    for path in Path("runs").rglob("work/**/[bm]*.safetensors"):
        truncate(path, 2000)
    result = raygge(*TUNE)
    assert result["checkpoint"] is None
    assert "raygge train --config" in result["said"]


def after_a_trial(monkeypatch, action, number=0):
    from raygge.cli.progress import ProgressReporter

    def on_run_update(self, run):
        if (run.number, run.state) == (number, "complete"):
            action()

    monkeypatch.setattr(ProgressReporter, "on_run_update", on_run_update)


def test_a_study_that_is_emptied_during_a_sweep_does_not_reach_the_snapshot(raygge, monkeypatch):
    before = raygge(*TUNE, "--storage", "shared")["trials"]
    with monkeypatch.context() as patch:
        after_a_trial(patch, lambda: truncate("runs/work/study.db", 0), number=2)
        raygge(*tune(4), "--storage", "shared", status=1)
    after = raygge(*tune(4), "--storage", "shared")["trials"]
    assert (after[:2], len(after)) == (before, 4)


def test_a_dataset_that_is_replaced_during_a_sweep_gives_no_wrong_score(
    raygge, monkeypatch, capsys
):
    command = tune(seeds=1)
    expected = raygge(*command, "--out", "unbroken")["results"][0]["metrics"]
    shutil.copytree("data", "original")
    with monkeypatch.context() as patch:
        after_a_trial(patch, lambda: generate(Path("data"), SIZES | {"test": 60}))
        status = run([*command, "--json"])
        out, err = capsys.readouterr()
    if status:
        assert (status, "replaced" in err) == (1, True)
        shutil.copytree("original", "data", dirs_exist_ok=True)
    result = raygge(*command) if status else json.loads(out)
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 2
    assert result["results"][0]["metrics"] == expected


@pytest.mark.parametrize("trials", [1, 2], ids=["met by the driver", "met by a worker"])
def test_a_dataset_that_is_away_for_a_moment_fails_nothing(raygge, monkeypatch, trials):
    def come_back(seconds):
        if Path("away").exists():
            Path("away").rename("data")

    after_a_trial(monkeypatch, lambda: Path("data").rename("away"))
    monkeypatch.setattr("raygge.cluster.executors.time.sleep", come_back)
    result = raygge(*tune(trials, seeds=1))
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * trials
    assert [row["n"] for row in result["results"]] == [1, 1, 1]
    assert not Path("away").exists()
