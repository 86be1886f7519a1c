"""Results outlive the cluster: a laptop has only the storage, and neither dataset nor code."""

import itertools
import json
import re
import shutil
import sqlite3
import urllib.request
import zipfile
from pathlib import Path

import pytest

from raygge.cli import run
from raygge.commands.ui import prepare_review
from raygge.storage import Location
from raygge.tracking.address import TrackerAddress
from tests.commands import RAYGGE, Background, assert_same_weights, free_port, mlflow_client
from tests.faults.conftest import bucket, isolated, s3_port  # noqa: F401
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("without_ray")

SPACE = """
base: {method: {name: "mine.py:Reweight"}, train: {epochs: 1}, backbone: {hidden_size: 8}}
params: {train.learning_rate: {log: [1e-3, 1e-2]}}
"""


@pytest.fixture
def on_the_head(tiny, tmp_path, monkeypatch, capsys):
    """Run a command on a head that is then destroyed, and go to an empty folder."""
    # Plots are slow.
    monkeypatch.setattr("raygge.reporting.report_files._plots", lambda *arguments: [])
    heads = (tmp_path / f"head-{number}" for number in itertools.count())

    def command(*arguments, storage=tmp_path / "storage"):
        shutil.copytree(tiny.path.parent, (head := next(heads)) / "data")
        monkeypatch.chdir(head)
        shutil.copy(ROOT / "examples/reweight.py", "mine.py")
        Path("space.yaml").write_text(SPACE)
        assert run([*arguments, "--data=data", f"--storage={storage}", "--json"]) == 0
        result = json.loads(capsys.readouterr().out)
        shutil.copy(result["checkpoint"], tmp_path / "model.safetensors")
        (tmp_path / "laptop").mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / "laptop")
        shutil.rmtree(head)
        return result

    return command


def tune(trials=2):
    return ["tune", "--space=space.yaml", f"--trials={trials}", "--seeds=1", "--name=sweep"]


def report(capsys, where):
    assert run(["report", str(where), "--format=csv", "--json"]) == 0
    return json.loads(capsys.readouterr().out)["folders"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rewrite_snapshot(path, change):
    with zipfile.ZipFile(path) as archive:
        archive.extractall(unpacked := Path("unpacked"))
    change(unpacked)
    shutil.move(shutil.make_archive("changed", "zip", unpacked), path)


def test_a_report_gives_the_heads_table_winner_and_weights_and_follows_more_work(
    on_the_head, tmp_path, capsys
):
    for trials in (1, 3):
        result, before = on_the_head(*tune(trials)), contents(tmp_path / "storage")
        (found,) = report(capsys, tmp_path / "storage/sweep")
        for key in ("results", "controls", "notes", "prior_curve"):
            assert found[key] == result[key]
        assert f"Trial {result['best']['number']} of" in Path("runs/sweep/best.yaml").read_text()
        assert_same_weights("runs/sweep/best.safetensors", tmp_path / "model.safetensors")
        assert contents(tmp_path / "storage") == before
    assert not list(Path("runs/sweep").glob("*replaced*"))


def test_a_storage_of_several_folders_gives_each(on_the_head, tmp_path, capsys):
    on_the_head(*tune())
    single = on_the_head("train", "--method=baseline", "--set=train.epochs=1", "--name=one")
    found = report(capsys, tmp_path / "storage")
    assert [folder["name"] for folder in found] == ["one", "sweep"]
    assert found[0]["results"][0]["values"]["test/accuracy"] == [single["metrics"]["test/accuracy"]]
    assert_same_weights("runs/one/model.safetensors", tmp_path / "model.safetensors")


def test_a_snapshot_without_an_outline_is_enough_for_the_scores(on_the_head, tmp_path, capsys):
    result = on_the_head(*tune())
    later = ("outline.json", "result.json")
    snapshot = tmp_path / "storage/sweep/snapshot.zip"
    rewrite_snapshot(snapshot, lambda folder: [(folder / name).unlink() for name in later])
    (found,) = report(capsys, snapshot.parent)
    ours, theirs = (
        {r["values"]["test/accuracy"][0] for r in x["results"]} for x in (found, result)
    )
    assert ours == theirs
    prepare_review(TrackerAddress.choose(None, out := Path("runs").absolute()), out, "../storage")


def from_a_later_mlflow(folder):
    with sqlite3.connect(folder / "mlflow.db") as connection:
        connection.execute("UPDATE alembic_version SET version_num = 'unheard_of'")


@pytest.mark.parametrize("is_readable", [True, False], ids=["restored", "rebuilt"])
def test_mlflow_gets_every_run_with_its_artifacts(on_the_head, tmp_path, monkeypatch, is_readable):
    result, out = on_the_head(*tune()), Path("runs").absolute()
    if not is_readable:
        rewrite_snapshot(tmp_path / "storage/sweep/snapshot.zip", from_a_later_mlflow)
    address = TrackerAddress.choose(None, out)
    # MLflow remembers where each run's artifacts were, which a new process would not.
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._artifact_repos_cache", {})
    for _ in range(2):
        prepare_review(address, out, str(tmp_path / "storage"))
    client = mlflow_client(address.uri)
    runs = client.search_runs([client.get_experiment_by_name("sweep").experiment_id])
    by_key = {found.data.tags["raygge.key"]: found for found in runs}
    assert len(by_key) == len(runs) > 2 + len(result["results"])
    assert {found.info.status for found in runs} == {"FINISHED"}
    top = by_key["sweep"]
    assert (top.info.run_id == result["run_id"]) == is_readable
    assert top.data.metrics["best/val/contrary"] == result["best"]["values"][0]
    files = {artifact.path for artifact in client.list_artifacts(top.info.run_id)}
    assert {"best.yaml", "space.yaml", "report.html", "model", "code"} <= files
    assert not list(tmp_path.glob("head*"))


def test_a_place_without_results_is_named(tmp_path, capsys):
    assert run(["ui", "--storage", str(tmp_path), "--out", str(tmp_path / "runs")]) == 2
    assert f"{tmp_path} holds no results" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_report_and_ui_work_from_a_bucket(on_the_head, bucket, tmp_path, capsys):  # noqa: F811
    result = on_the_head(*tune(), storage=bucket)
    assert report(capsys, Location(bucket) / "sweep")[0]["results"] == result["results"]
    kept = {path.stem for path in Path("runs/sweep/predictions").iterdir()}
    assert kept == {key for row in result["results"] for key in row["keys"]}
    shutil.rmtree("runs")
    with Background([*RAYGGE, "ui", "--storage", bucket, "--port", free_port()], tmp_path) as ui:
        link = ui.wait_for(lambda: re.search(r"(http://[\d.:]+)/\S+", ui.stdout), "the link")
        browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
        browser.open(link[0], timeout=60).close()
        page = f"{link[1]}/get-artifact?run_uuid={result['run_id']}&path=report.html"
        with browser.open(page, timeout=60) as response:
            assert b"Reweight (tuned)" in response.read()
