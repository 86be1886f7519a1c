"""Each results folder of an earlier release opens, reports and goes on, by migrations alone."""

import json
import shutil
import zipfile
from pathlib import Path

import h5py
import pytest

from raygge import api
from raygge.results.folder import ResultsFolder
from tests.commands import assert_recorded_once, raygge_here, result_here

STORED = Path(__file__).with_name("stored")
SIZES = ["--set=backbone.hidden_size=4", "--set=backbone.embedding_size=4"]
SHARED = ["--data=dataset", "--preset=small", *SIZES, "--set=train.epochs=2"]
COMMANDS = {
    "Smoothed-80923f3b": "train --method mine.py:Smoothed",
    "gge-11672cee": "tune --space gge --trials 2 --seeds 1",
    "compare-e21a42bb": "compare --space mine.yaml --space lmh --trials 2 --seeds 1",
    "parts-4272b3c1": "ablate --study parts.yaml --seeds 1",
}

pytestmark = pytest.mark.usefixtures("without_plots")


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "7da3b29", tmp_path / "project"))
    shutil.copytree(STORED / "2/dataset", "dataset")


def runs_in(path):
    with ResultsFolder(Path(path)) as folder:
        return {run.key: run for run in folder.runs()}


def files_in(path):
    return {file: file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.usefixtures("project")
def test_a_finished_one_is_read_untouched_and_its_command_trains_nothing(name, monkeypatch):
    path, before = Path("finished", name), files_in(Path("finished", name))
    assert api.status(path)["state"] == "finished"
    (found,) = result_here("report", path, "--out", "report", "--format", "md")["folders"]
    assert all(row["n"] == 1 for row in found["results"])
    assert files_in(path) == before

    scores = {key: run.metrics for key, run in runs_in(path).items()}
    monkeypatch.setattr(
        "raygge.training.loop.Trainer.train_epoch", lambda *_: pytest.fail("it trained")
    )
    result = result_here(*COMMANDS[name].split(), *SHARED, "--out=finished")
    assert result["directory"] == str(path.absolute())
    after = runs_in(path)
    assert after.keys() == scores.keys()
    # A run whose model is still there also gets the scores that it lacked.
    assert all(after[key].metrics.items() >= own.items() for key, own in scores.items())
    assert not (path / "setup.json").exists()


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.usefixtures("project")
def test_an_unfinished_one_resumes_with_the_settings_of_the_finished_one(name, monkeypatch):
    path, whole = Path("unfinished", name).absolute(), runs_in(Path("finished", name))
    assert api.status(path)["state"] == "stopped"
    for other in set(path.parent.iterdir()) - {path}:
        shutil.rmtree(other)
    monkeypatch.chdir(path.parents[2])

    result_here("resume", path, "--code", "project/mine.py")

    assert api.status(path)["state"] == "finished"
    ours = {run.name: run for run in runs_in(path).values()}
    assert ours.keys() == {run.name for run in whole.values()}
    for theirs in whole.values():
        if "question_only" not in theirs.name:  # Its sizes were never stored.
            assert theirs.settings.items() <= ours[theirs.name].settings.items()


@pytest.mark.usefixtures("project")
def test_a_winner_whose_checkpoint_names_code_by_its_old_path_becomes_an_mlflow_model(monkeypatch):
    import mlflow.pyfunc

    (stored,) = {run.training_code for run in runs_in("finished/compare-e21a42bb").values()}
    monkeypatch.setattr("raygge.commands.warm_start.training_code", lambda: stored)
    command = ["tune", "--space=mine.yaml", "--trials=2", "--seeds=0", *SHARED]
    result = result_here(*command, "--from=finished/compare-e21a42bb")

    assert result["best"]["source"]
    (description,) = Path(result["directory"]).rglob("MLmodel")
    assert mlflow.pyfunc.load_model(str(description.parent))


@pytest.mark.usefixtures("project")
def test_a_sweep_that_stores_its_experiment_is_scored_and_extended():
    path = shutil.copytree(STORED / "0.2.0/sweep", Path("runs/sweep"))
    stored = json.loads((path / "result.json").read_text())
    scores = api.load_model(path, code="mine.py").evaluate("dataset", split="val")
    assert scores["val/accuracy"] == pytest.approx(stored["best"]["metrics"]["val/accuracy"])

    result = result_here("resume", path, "--trials=3", "--data=dataset")

    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 3
    for before, after in zip(stored["trials"], result["trials"][:2], strict=True):
        assert (before["params"], before["metrics"]) == (after["params"], after["metrics"])
    again = result_here("train", "--config", path / "best.yaml", "--data=dataset")
    assert "test/accuracy" in again["metrics"]


def test_a_sweep_of_the_first_release_keeps_its_ranges_and_objective(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "1", tmp_path / "copy"))
    with h5py.File("dataset/dataset.h5", "r+") as file:
        file.attrs["source"] = "{}"
    command = ["tune", "--space=hqd_em", "--data=dataset", "--preset=small", *SIZES]
    command += ["--set=train.epochs=6", "--seeds=1", "--trials=3", "--json"]
    begun = Path("begun/hqd_em-769c479a")
    first = runs_in(begun)

    # A new head finds it in the storage.
    (remote := Path("storage", begun.name)).mkdir(parents=True)
    with zipfile.ZipFile(remote / "snapshot.zip", "w") as archive:
        for name in ("setup.json", "outline.json", "study.db"):
            archive.write(begun / name, name)
    assert api.status(remote)["state"] == "stopped"
    plan = result_here(*command[:-1], "--storage=storage", "--address=local", "--dry-run")
    assert (Path(plan["directory"]).name, plan["resumes"]) == (begun.name, True)

    done = raygge_here(*command, "--out=begun")
    result = ResultsFolder(begun).result()
    assert "objective ['val/robust'] (now [" in done.stderr
    assert "take their sizes and their schedule from trial 0" in done.stderr
    assert result["objectives"] == ["val/robust"]
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 3
    assert [row["name"] for row in result["results"]] == ["hqd_em (tuned)", "baseline"]
    assert_recorded_once(result)
    zero, _, new = (run for run in runs_in(begun).values() if run.search)
    assert zero == first[zero.key]
    assert 3 <= new.params["method.angular_scale"] <= 8
    unsearched = zero.settings.keys() - zero.params.keys() - new.params.keys()
    changed = {path for path in unsearched if new.settings[path] != zero.settings[path]}
    assert changed <= {"method.bias_learning_rate"}
