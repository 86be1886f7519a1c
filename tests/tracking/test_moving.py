"""A results folder is self-contained, wherever it goes and whatever it leaves behind."""

import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from raygge.commands.ui import prepare_review
from raygge.results.folder import ResultsFolder
from raygge.tracking.address import TrackerAddress
from tests.commands import assert_recorded_once, mlflow_client, raygge_here, result_here
from tests.support import ROOT

SPACE = """
base: {method: {name: "mine.py:Reweight"}, train: {epochs: 1}, backbone: {hidden_size: 8}}
params: {train.learning_rate: {log: [1e-3, 1e-2]}}
"""
NEEDS_ITS_NEIGHBOUR = "\nopen(__file__.replace('mine.py', 'beside.txt')).close()\n"


@pytest.fixture
def tune(tiny, tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    # Plots are slow.
    monkeypatch.setattr("raygge.reporting.report_files._plots", lambda *arguments: [])
    shutil.copy(ROOT / "examples/reweight.py", "mine.py")
    Path("space.yaml").write_text(SPACE)
    flags = ["--space=space.yaml", "--data", tiny.path.parent, "--preset=small", "--seeds=1"]
    return lambda trials, *more: result_here("tune", *flags, "--trials", trials, *more)


def assert_opens(path):
    """Return the runs of the page that `ui` would print, all with their artifacts in the folder."""
    path = Path(path).absolute()
    address = TrackerAddress.choose(None, path.parent)
    page = prepare_review(address, path.parent, None, ResultsFolder(path))
    client = mlflow_client(address.uri)
    experiment = client.get_experiment(page.split("/")[3])
    assert experiment.name == path.name
    runs = {run.data.tags["raygge.key"]: run for run in client.search_runs([page.split("/")[3]])}
    places = {key: Path(unquote(urlparse(run.info.artifact_uri).path)) for key, run in runs.items()}
    assert all(place.is_relative_to(path) for place in places.values())
    assert (places["sweep"] / "report.html").exists()
    assert all((places[key] / "config.yaml").exists() for key in runs if key.startswith("trial"))
    return runs


def test_a_project_that_has_moved_resumes_under_its_default_name(tune, tmp_path, monkeypatch):
    Path("beside.txt").touch()
    Path("mine.py").write_text(Path("mine.py").read_text() + NEEDS_ITS_NEIGHBOUR)
    before = tune(1)
    monkeypatch.chdir((tmp_path / "project").rename(tmp_path / "a new 100% place"))
    name = Path(before["directory"]).name
    assert assert_opens(f"runs/{name}")["sweep"].info.run_id == before["run_id"]
    after = tune(2)
    assert (after["run_id"], after["trials"][0]) == (before["run_id"], before["trials"][0])
    assert after["results"][2]["keys"] == before["results"][2]["keys"]
    assert_recorded_once(after)
    assert not (tmp_path / "project").exists()

    Path("mine.py").write_text(Path("mine.py").read_text() + "# edited\n")
    assert tune(1, "--dry-run")["resumes"] is False


def test_a_renamed_folder_keeps_its_runs_and_a_copy_gets_its_own(tune):
    before = tune(1, "--name=first")
    Path("runs/first").rename("runs/second")
    assert assert_opens("runs/second")["sweep"].info.run_id == before["run_id"]
    shutil.copytree("runs/second", "runs/copy")
    assert assert_opens("runs/copy")["sweep"].info.run_id != before["run_id"]
    assert tune(2, "--name=second")["run_id"] == before["run_id"]
    assert len(assert_opens("runs/copy")) < len(assert_opens("runs/second"))
    assert not Path("runs/first").exists()


def test_a_folder_alone_opens_resumes_and_trains_its_winner(tune, tiny, tmp_path, monkeypatch):
    before = tune(1, "--name=work")
    shutil.copytree("runs/work", tmp_path / "laptop/runs/work")
    shutil.copy("space.yaml", tmp_path / "laptop")
    monkeypatch.chdir(tmp_path / "laptop")
    shutil.rmtree(tmp_path / "project")
    files = set(Path("runs/work/artifacts").rglob("*"))
    assert_opens("runs/work")
    assert set(Path("runs/work/artifacts").rglob("*")) == files

    after = tune(2, "--name=work")
    assert after["trials"][0]["values"] == before["trials"][0]["values"]
    assert "name: code/mine.py:Reweight" in Path("runs/work/best.yaml").read_text()
    trained = result_here("train", "--config=runs/work/best.yaml", "--data", tiny.path.parent)
    assert trained["metrics"]["val/contrary"] == after["best"]["values"][0]
    assert not (tmp_path / "project").exists()


def test_a_folder_without_results_is_named(tmp_path):
    assert "holds no results" in raygge_here("ui", tmp_path, status=2).stderr
