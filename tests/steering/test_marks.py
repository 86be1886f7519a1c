"""That a model was chosen by an oracle, or on dev images, stays with its config and checkpoint."""

import json
import shutil
from pathlib import Path

import pytest

from raygge import api
from raygge.data.builtin import generate
from raygge.data.dataset import Dataset
from raygge.training.checkpoint import Checkpoint
from raygge.yaml_files import read_yaml
from tests.commands import mlflow_client, raygge_here, result_here

pytestmark = pytest.mark.usefixtures("without_plots")

FAST = ["--data=data", "--set=train.epochs=1", "--set=backbone.hidden_size=8", "--preset=small"]
TUNE = ["tune", "--space=gge", "--trials=1", *FAST]


@pytest.fixture(autouse=True)
def _in_a_project(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny.path.parent, "data")


def test_an_oracles_choice_is_marked_wherever_it_goes():
    sweep = result_here(*TUNE, "--seeds=1", "--oracle", "--objective=test/accuracy")
    (baseline,) = next(row["keys"] for row in sweep["results"] if row["name"] == "baseline")
    model = Path(sweep["directory"], "checkpoints", baseline, "model.safetensors")
    assert not Checkpoint.load(model).marks.oracle
    Path("study.yaml").write_text("rows: {tuned: {}}")
    for command in (
        ["train", "--config", sweep["config"]],
        ["train", "--method=gge", f"--set=train.init_from={sweep['checkpoint']}"],
        ["ablate", "--study=study.yaml", "--seeds=1", "--config", sweep["config"]],
    ):
        result = result_here(*command, *FAST)
        assert result["oracle"]
        assert "oracle" in result["selection"]
        run = mlflow_client(result["tracking_uri"]).get_run(result["run_id"])
        assert run.data.tags["raygge.oracle"] == "true"
        if "checkpoint" in result:
            assert read_yaml(Path(result["directory"], "config.yaml"))["origin"]["oracle"]
            assert result_here("evaluate", result["checkpoint"], "--data=data")["oracle"]
            assert "ORACLE" in raygge_here("predict", result["checkpoint"], "--data=data").stderr


def test_the_comment_of_an_earlier_release_still_marks_its_config():
    Path("best.yaml").write_text("# ORACLE: these settings\nformat_version: 1\nmethod.name: gge")
    assert result_here("train", "--config=best.yaml", *FAST)["oracle"]


def test_dev_images_never_return_to_test():
    sweep = result_here(*TUNE, "--seeds=0", "--dev-from-test=0.2")
    model = sweep["checkpoint"]

    def tested_on(data):
        return result_here("evaluate", model, "--data", data)["questions"]["test/accuracy"]

    # Another dataset, which asks about the same test images and about more.
    generate(Path("other"), {"train": 600, "val": 201, "test": 180})
    held_out = Dataset(Path("data")).sizes["test"] - tested_on("data")
    assert held_out == 30
    assert tested_on("other") == 180 - held_out
    raygge_here("predict", model, "--data=data", "--out=answers.json")
    assert len(json.loads(Path("answers.json").read_text())) == 150 - held_out
    assert len(api.load_model(model).predict("data")) == 150 - held_out

    start = ["train", "--method=gge", f"--set=train.init_from={model}", *FAST]
    again = ["train", "--config", sweep["config"], "--data=data"]
    Path("older.yaml").write_text(Path(sweep["config"]).read_text().partition("origin:")[0])
    older = ["train", "--config=older.yaml", "--data=data", "--set=train.dev_from_test=0"]
    for command in (start, [*again, "--dev-from-test=0.1"], older):
        assert "was chosen on" in raygge_here(*command, status=2).stderr
    for command in ([*start, "--dev-from-test=0.2"], again):
        marks = Checkpoint.load(Path(result_here(*command)["checkpoint"])).marks
        assert marks == Checkpoint.load(Path(model)).marks
