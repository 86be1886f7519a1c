"""Settings that are chosen from one trained model."""

import itertools
import math
import re
from pathlib import Path

import pytest
import torch

from raygge.backbones.updn import UpDn
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.errors import InputError
from raygge.installation import shipped
from raygge.methods import METHODS, method_class
from raygge.search.space_file import SpaceFile
from raygge.training.checkpoint import Checkpoint
from raygge.training.config_file import read_config
from raygge.training.evaluation import evaluate
from raygge.training.inference_search import choose_inference
from raygge.training.loop import fit
from raygge.training.presets import resolve
from tests.commands import mlflow_client, result_here, small

CPU = torch.device("cpu")
ALPHA, TEMPERATURE = "method.inference_alpha", "method.inference_temperature"


def train(dataset, **settings):
    settings = {"method.name": "rmlvqa", "train.epochs": 2} | settings
    return fit(resolve(settings, ["small"], DataInfo.of(dataset)), dataset)


@pytest.mark.parametrize("name", [n for n in METHODS if method_class(n).inference_settings])
def test_training_never_reads_them(tiny, name):
    changes = {f"method.{key}": 0.77 for key in method_class(name).inference_settings}
    first, second = (train(tiny, **{"method.name": name}, **own) for own in ({}, changes))
    torch.testing.assert_close(first.weights, second.weights, rtol=0, atol=0)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_choice_is_what_retraining_each_combination_would_find(tiny, sign):
    grid = {ALPHA: [0.0, 0.5, 1.0], TEMPERATURE: [0.2, 1.0]}
    choices = [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]
    retrained = [train(tiny, **choice).metrics for choice in choices]
    assert len({metrics["val/robust"] for metrics in retrained}) > 1
    fresh = Dataset(tiny.path)
    search = {"grid": grid, "objective": "val/robust", "sign": sign}

    chosen, metrics = choose_inference(search, train(fresh), fresh, "never", CPU)

    assert metrics == retrained[choices.index(chosen)]
    assert sign * metrics["val/robust"] == max(sign * each["val/robust"] for each in retrained)
    assert "test" not in fresh._splits


def test_the_backbone_reads_each_batch_once_for_the_whole_grid(tiny, monkeypatch):
    final, calls = train(tiny), []
    monkeypatch.setattr(
        UpDn, "fuse", lambda *given, fuse=UpDn.fuse: calls.append(1) or fuse(*given)
    )
    search = {"grid": {ALPHA: [0.1, 0.3, 0.7, 0.9]}, "objective": "val/robust", "sign": 1}
    choose_inference(search, final, tiny, "never", CPU)
    assert len(calls) == math.ceil(tiny.sizes["val"] / final.settings["train.batch_size"])


def test_the_runs_own_values_win_a_tie(tiny):
    final = train(tiny, **{ALPHA: 1})  # so the classifier's temperature has no effect
    search = {"grid": {TEMPERATURE: [0.1, 1]}, "objective": "val/robust", "sign": 1}
    assert choose_inference(search, final, tiny, "never", CPU) == (
        {TEMPERATURE: 0.2},
        final.metrics,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("inference: {method.ce_weight: [1]}", f"rmlvqa has {ALPHA}, {TEMPERATURE}."),
        (f"inference: {{{ALPHA}: [0, 2]}}", f"under inference, {ALPHA} = 2"),
        (f"inference: {{{ALPHA}: []}}", "list the values to try"),
        (f"inference: {{{ALPHA}: {{uniform: [0, 1]}}}}", "list the values to try"),
        (f"inference: {{{ALPHA}: [0]}}\nparams: {{{ALPHA}: {{choice: [1]}}}}", "Keep one"),
    ],
)
def test_mistakes_are_named(tiny, tmp_path, text, message):
    (path := tmp_path / "space.yaml").write_text("base: {method.name: rmlvqa}\n" + text)
    with pytest.raises(InputError, match=re.escape(message)):
        SpaceFile(path, ["small"], {}, DataInfo.of(tiny))


def test_set_pins_one(tiny):
    space = SpaceFile(shipped()["hqd_em"], ["small"], {ALPHA: 0.3}, DataInfo.of(tiny))
    assert list(space.inference_for(space.config({}).settings())) == [TEMPERATURE]


def test_a_sweep_carries_the_choice_into_everything_that_it_leaves(tiny, tmp_path):
    # The angular head has no loss and learns nothing, so the search must move away from it.
    base = f"{{method.name: rmlvqa, train.epochs: 3, method.angular_weight: 0, {ALPHA}: 1}}"
    (space := tmp_path / "space.yaml").write_text(f"base: {base}\ninference: {{{ALPHA}: [0]}}")
    flags = ["--trials", 1, "--seeds", 1, "--concurrency", 1, "--objective", "val/accuracy"]
    result = result_here("tune", "--space", space, *small(tiny, tmp_path), *flags)

    best, client = result["best"], mlflow_client(result["tracking_uri"])
    assert best["inference"] == {ALPHA: 0}
    epochs = client.get_metric_history(best["run_id"], "seconds")
    assert best["seconds"] > sum(epoch.value for epoch in epochs) + 1e-4  # The grid's time counts.
    assert read_config(Path(result["config"]))[ALPHA] == 0
    model = Checkpoint.load(Path(result["checkpoint"])).method()
    assert [evaluate(model, tiny, ["val"], 37)["val/accuracy"]] == best["values"]
    trial = client.get_run(best["run_id"]).data
    assert float(trial.tags[f"selected/{ALPHA}"]) == 0
    assert [trial.metrics["selected/val/accuracy"]] == best["values"]
    assert float(client.get_run(result["results"][0]["run_ids"][0]).data.params[ALPHA]) == 0
    assert ALPHA in Path(result["directory"], "report", "report.md").read_text().replace("\\", "")
