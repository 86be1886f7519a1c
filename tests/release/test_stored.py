"""What any release stored still opens whole, and what a later one stores is refused."""

import json
import shutil
from pathlib import Path

import h5py
import pyarrow.parquet as pq
import pytest
import safetensors
import safetensors.torch
import torch

from raygge import api
from raygge.cli import run
from raygge.data.dataset import Dataset
from raygge.training.checkpoint import Checkpoint
from raygge.training.config import RunConfig
from raygge.training.config_file import read_config
from raygge.training.loop import fit
from tests.commands import assert_recorded_once, result_here

RELEASES = [Path(__file__).with_name("stored") / name for name in ("1", "2")]
DATA = ["--data", "dataset", "--preset", "small", "--out", "."]
TUNE = ["tune", "--space", "space.yaml", *DATA, "--objective", "val/accuracy", "--name", "sweep"]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name, autouse=True)
def _in_a_copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))


def stored_result():
    return json.loads(Path("sweep/result.json").read_text())


def test_the_dataset():
    dataset = Dataset(Path("dataset"))
    assert dataset.is_intact()
    assert dataset.fingerprint == stored_result()["fingerprint"]
    assert [len(dataset.questions(name)) for name in ("train", "val", "test")] == [64, 16, 16]
    assert dataset.images.features.shape == (96 * 6, 32)
    assert dataset.images.boxes.shape == (96 * 6, 4)
    assert dataset.split("train").hints.any()
    assert dataset.split("train").nouns.any()


def test_the_datasets_other_splits():
    dataset = Dataset(Path("dataset"))
    scored = stored_result()["results"][0]["metrics"]
    splits = [name.removesuffix("/accuracy") for name in scored if name.endswith("/accuracy")]
    assert {"train", *splits} == dataset.sizes.keys()
    for split in splits:
        found = api.load_model("sweep").evaluate("dataset", split=split)
        assert f"{split}/accuracy" in found


def test_each_finished_model_gives_its_scores_again():
    for path in Path("sweep").rglob("*.safetensors"):
        recorded = {k: v for k, v in Checkpoint.load(path).metrics.items() if k.startswith("val/")}
        found = api.load_model(path).evaluate("dataset", split="val")
        assert "val/accuracy" in recorded
        assert {name: found[name] for name in recorded} == pytest.approx(recorded)


def test_the_config_takes_up_the_unfinished_checkpoint():
    config = RunConfig.from_settings(read_config(Path("sweep/best.yaml")))
    (before,) = map(Checkpoint.load, Path("unfinished").iterdir())
    assert before.settings.items() <= config.settings().items()
    final = fit(config, Dataset(Path("dataset")), Path("unfinished"))
    assert (len(final.history), final.history[0]) == (2, before.history[0])
    # Adam's moments were used: without them the second epoch would end far from the winner.
    winner = Checkpoint.load(Path("sweep/best.safetensors")).weights
    name = "backbone.classifier.2.bias"
    torch.testing.assert_close(final.weights[name], winner[name], rtol=0, atol=1e-3)


def test_the_sweep_resumes_and_gets_its_predictions_without_training(monkeypatch):
    before = stored_result()
    assert len(api.load_results("sweep")) > len(before["results"])
    monkeypatch.setattr(
        "raygge.training.loop.Trainer.train_epoch", lambda *_: pytest.fail("it trained")
    )
    after = result_here(*TUNE, "--trials", 2, "--seeds", 1)
    for old, new in zip(before["trials"], after["trials"], strict=True):
        assert (old["params"], old["values"]) == (new["params"], new["values"])
    for old, new in zip(before["results"], after["results"], strict=True):
        assert old["name"] == new["name"]
        # A gain is worked out from the scores, by today's rule.
        for name in (name for name in old["metrics"] if not name.endswith("/gain")):
            assert old["metrics"][name] == new["metrics"][name]
        assert "test/shuffled_accuracy" in new["metrics"]
    assert after["controls"][-1]["name"] == "baseline + inverted prior"
    assert_recorded_once(after)
    assert_predictions_give_the_scores()


def assert_predictions_give_the_scores():
    for row in stored_result()["results"]:
        lines = api.load_predictions("sweep", row=row["name"], data="dataset")
        assert lines["score"].mean() == pytest.approx(row["metrics"]["test/accuracy"]["mean"])
        assert lines["confidence"].between(0, 1, "right").all()


@pytest.mark.parametrize("_in_a_copy", RELEASES[1:2], indirect=True, ids=["2"])
def test_the_predictions_and_those_of_a_later_release(capsys):
    shutil.copytree("rescored", "sweep", dirs_exist_ok=True)
    assert_predictions_give_the_scores()
    path, header = min(Path("sweep/predictions").iterdir()), {"raygge": '{"format_version": 99}'}
    pq.write_table(pq.read_table(path).replace_schema_metadata(header), path)
    content = path.read_bytes()
    for command in ([*TUNE, "--trials=2", "--seeds=1"], ["inspect", "sweep"]):
        assert run(command) == 2
        assert "format version 99, and this raygge reads up to" in capsys.readouterr().err
    assert path.read_bytes() == content


def test_the_sweep_stands_for_its_winner_unless_its_rows_are_asked_for():
    command = ["evaluate", "sweep", "--data", "dataset", "--split", "test"]
    assert "test/accuracy" in result_here(*command)["metrics"]
    ours, theirs = (
        {row["name"]: row["values"]["test/accuracy"] for row in found["results"]}
        for found in (result_here(*command, "--rows"), stored_result())
    )
    assert ours == theirs


def test_the_sweep_can_be_extended():
    before = stored_result()["trials"]
    after = result_here(*TUNE, "--trials", 3, "--seeds", 1, "--concurrency", 1)["trials"]
    assert [trial["state"] for trial in after] == ["complete"] * 3
    assert [trial["seconds"] for trial in after[:2]] == [trial["seconds"] for trial in before]


def test_the_study(capsys):
    command = [
        "ablate",
        "--study",
        "study.yaml",
        *DATA,
        "--address",
        "local",
        "--dry-run",
        "--json",
    ]
    assert run(command) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == ["GGE-DQ", "GGE-D"]


def from_the_future(path):
    if path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            file.attrs["format_version"] = 99
    elif path.suffix == ".safetensors":
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["raygge"]) | {"format_version": 99}
        safetensors.torch.save_file({"x": torch.ones(1)}, path, {"raygge": json.dumps(header)})
    else:
        path.write_text('{"format_version": 99, "unheard_of": 1}')


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("dataset/dataset.h5", ["data", "info", "dataset"]),
        ("sweep/best.safetensors", ["evaluate", "sweep", "--data", "dataset"]),
        ("sweep/best.yaml", ["train", "--config", "sweep/best.yaml", *DATA]),
        ("sweep/setup.json", TUNE),
        ("sweep/setup.json", ["report", "sweep"]),
        ("sweep/outline.json", ["report", "sweep"]),
        ("space.yaml", TUNE),
        ("study.yaml", ["ablate", "--study", "study.yaml", *DATA]),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_newer_format_is_refused_and_left_as_it_is(file, command, capsys):
    from_the_future(path := Path(file))
    content = path.read_bytes()
    assert run(command) == 2
    assert "format version 99, and this raygge reads up to" in capsys.readouterr().err
    assert path.read_bytes() == content
