"""The user's own method or backbone, in a file or a package outside raygge."""

import json
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from raygge import plugins, testing
from raygge.cli import run
from raygge.data.info import DataInfo
from raygge.errors import InputError
from raygge.search.space_file import SpaceFile
from raygge.training.checkpoint import Checkpoint
from raygge.training.loop import fit
from raygge.training.presets import resolve
from tests.support import ROOT

EXAMPLE = (ROOT / "examples" / "reweight.py").read_text()
BACKBONE = """
from torch import nn
from raygge.backbones import Backbone

class Maximum(Backbone):
    class Config(Backbone.Config):
        scale: float = 1

    def __init__(self, config, data):
        super().__init__(config, data)
        self.regions = nn.Linear(data.feature_size, config.hidden_size)

    def fuse(self, inputs, words):
        regions = self.regions(inputs.features).relu() * inputs.visible[..., None]
        return self.config.scale * regions.amax(1) * words[:, -1], None
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    here = tmp_path / "my work"
    here.mkdir()
    (here / "mine.py").write_text(EXAMPLE)
    monkeypatch.chdir(here)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return here


def config_of(tiny, name, **settings):
    return resolve(
        {"method.name": name, "train.epochs": 1} | settings, ["small"], DataInfo.of(tiny)
    )


def train(tiny, *arguments):
    common = ["--data", str(tiny.path), "--preset", "small", "--set", "train.epochs=1", "--json"]
    return run(["train", *common, *arguments])


def test_train_logs_the_code_and_its_results_load_only_with_it(tiny, folder, capsys, monkeypatch):
    (folder / "net.py").write_text(BACKBONE)
    own = ["--method", "mine.py:Reweight", "--backbone", "net.py:Maximum", "--name", "own"]
    own += ["--set", "method.power=2", "--set", "backbone.scale=0.5"]
    assert train(tiny, *own) == 0
    result = json.loads(capsys.readouterr().out)
    assert 0 < result["metrics"]["train/weight"] < 1
    logged = {path.name: path.read_text() for path in folder.glob("runs/own/**/code/*")}
    assert logged == {"mine.py": EXAMPLE, "net.py": BACKBONE}

    monkeypatch.chdir(folder.parent)
    saved = f"{result['directory']}/config.yaml"
    assert train(tiny, "--config", saved, "--out", str(folder / "runs"), "--name", "own") == 0
    assert json.loads(capsys.readouterr().out)["run_id"] == result["run_id"]

    monkeypatch.chdir(folder)
    moved = shutil.copy(folder / "mine.py", folder.parent)
    (folder / "mine.py").write_text(EXAMPLE + "\n# edited\n")
    assert train(tiny, *own) == 2
    assert "code: was" in capsys.readouterr().err

    (folder / "mine.py").write_text("open('ran', 'w').close()")
    evaluate = ["evaluate", result["directory"], "--data", str(tiny.path), "--json"]
    assert run([*evaluate, "--code", "net.py"]) == 2
    assert f"--code '{folder / 'runs/own/code/mine.py'}'" in capsys.readouterr().err
    assert run([*evaluate, "--code", "net.py", "--code", str(moved)]) == 0
    scores = json.loads(capsys.readouterr().out)["metrics"]
    assert scores["test/accuracy"] == result["metrics"]["test/accuracy"]
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("import torch.nn.functional", "import torch.nn.functionl", "No module named 'torch.nn.fu"),
        ("def loss(self, output, batch, step):", "def loss(self, output", "SyntaxError"),
        ("TypeTable(data.prior)", "TypeTable(data.priors)", "no attribute 'priors'"),
        ("output.logits, batch.labels,", "output.logits, batch.labels.T,", "Target size"),
    ],
)
@pytest.mark.parametrize("command", ["train", "tune"])
def test_an_error_shows_with_its_own_traceback_before_anything_starts(
    tiny, folder, capsys, command, old, new, expected
):
    (folder / "mine.py").write_text(EXAMPLE.replace(old, new))
    (folder / "space.yaml").write_text(
        "params: {method.name: {choice: [baseline, 'mine.py:Reweight']}}"
    )
    what = ["--method", "mine.py:Reweight"] if command == "train" else ["--space", "space.yaml"]
    assert run([command, *what, "--data", str(tiny.path), "--preset", "small"]) == 2
    message = capsys.readouterr().err
    line = 1 + EXAMPLE[: EXAMPLE.index(old)].count("\n")
    first_frame = next(text for text in message.splitlines() if text.startswith("  File"))
    assert first_frame.startswith(f'  File "{folder / "mine.py"}", line {line}')
    assert expected in message
    assert not (folder / "runs").exists()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("mine.py", {}, "Write FILE.py:Class"),
        ("absent.py:Reweight", {}, "cannot read .*absent.py"),
        ("mine.py:Rewieght", {}, "Did you mean 'Reweight'"),
        ("mine.py:TypeTable", {}, "Subclass raygge.methods.Method"),
        ("no_such.module:Reweight", {}, "there is no module 'no_such.module'"),
        ("mine.py:Reweight", {"method.power": -1}, "method.power = -1: should be greater"),
        ("mine.py:Reweight", {"method.powr": 1}, "Did you mean 'method.power'"),
    ],
)
def test_a_wrong_name_or_setting_is_refused(tiny, folder, name, settings, message):
    with pytest.raises(InputError, match=message):
        config_of(tiny, name, **settings)


def test_a_space_finds_the_file_beside_it_and_searches_its_settings(tiny, folder):
    space = SpaceFile(ROOT / "examples" / "reweight.yaml", ["small"], {}, DataInfo.of(tiny))
    assert space.defaults() == ({"method.power": 1}, [])
    assert plugins.as_tree(space.config({}).sources()) == {"reweight.py": EXAMPLE}


@pytest.mark.parametrize("name", ["mine.py:Reweight", "lab.methods.mine:Reweight"])
def test_the_sources_are_enough_where_the_files_are_absent(tiny, folder, name):
    package = folder / "lab" / "methods"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("")
    (package / "core.py").write_text(EXAMPLE)
    (package / "mine.py").write_text("from .core import Reweight")
    config = config_of(tiny, name)
    job = pickle.dumps([config.settings(), config.sources()])
    expected = fit(config, tiny).metrics

    shutil.rmtree(folder / "lab")
    (folder / "mine.py").unlink()
    for module in [key for key in sys.modules if key.startswith(("lab.", "raygge_plugin_"))]:
        del sys.modules[module]
    sys.modules.pop("lab", None)
    plugins._read.clear()
    settings, sources = pickle.loads(job)
    with pytest.raises(InputError):
        type(config).from_settings(settings)
    with plugins.provided(sources):
        again = type(config).from_settings(settings)
        assert fit(again, tiny).metrics == expected
        assert again.sources() == sources
        assert "discounted" in type(again.method).model_fields["power"].description


def test_resuming_never_imports_the_code_that_a_checkpoint_names(tiny, folder):
    fit(config_of(tiny, "mine.py:Reweight"), tiny, folder / "run")
    (folder / "mine.py").write_text("open('ran', 'w').close()")
    with pytest.raises(InputError, match="holds another run"):
        fit(config_of(tiny, "baseline"), tiny, folder / "run")
    assert not (folder / "ran").exists()


@pytest.mark.parametrize("name", ["mine.py:Reweight", "mine:Reweight"])
def test_the_mlflow_model_carries_the_code(tiny, folder, name):
    from raygge.tracking.model import save_model

    config = config_of(tiny, name)
    fit(config, tiny, folder / "run")
    weights = folder / "run" / "model.safetensors"
    save_model(weights, config.settings(), folder / "model", config.sources())
    (folder / "mine.py").unlink()

    import mlflow.pyfunc

    question = {"question": "how many dog shapes", "features": tiny.images.features[:6]}
    (answer,) = mlflow.pyfunc.load_model(str(folder / "model")).predict(question)["answer"]
    assert answer in tiny.vocabulary.answers


@pytest.mark.slow
def test_the_example_runs_in_a_two_worker_sweep_and_its_winner_loads_from_mlflow(tiny, folder):
    for name in ("reweight.py", "reweight.yaml"):
        shutil.copy(ROOT / "examples" / name, folder)
    command = [sys.executable, "-m", "raygge.tune", "--space", "reweight.yaml", "--workers", "2"]
    command += ["--trials", "2", "--seeds", "0", "--data", str(tiny.path), "--preset", "small"]
    command += ["--set", "train.epochs=2", "--address", "local", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as sweep:
        # The workers must need no file, as on another machine.
        started = [next((line for line in sweep.stderr if "Starting Ray" in line), None)]
        (folder / "reweight.py").unlink()
        output, log = sweep.communicate()
    assert sweep.returncode == 0, [*started, log]
    result = json.loads(output)
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 2
    assert len({trial["params"]["method.power"] for trial in result["trials"]}) == 2

    import mlflow

    mlflow.set_tracking_uri(result["tracking_uri"])
    try:
        parent = f"runs:/{result['run_id']}"
        assert mlflow.artifacts.load_text(f"{parent}/code/reweight.py") == EXAMPLE
        model = mlflow.pyfunc.load_model(f"{parent}/model")
    finally:
        mlflow.set_tracking_uri(None)
    split, words = tiny.split("val"), Checkpoint.load(result["checkpoint"]).data.vocabulary
    features = tiny.images.features.reshape(-1, 6, 32)[split.images]
    texts = [question.text for question in tiny.questions("val")]
    answers = model.predict({"question": texts, "features": features})["answer"]
    accuracy = 100 * split.labels.at(np.array([words.answers.index(a) for a in answers])).mean()
    assert accuracy == pytest.approx(result["best"]["metrics"]["val/accuracy"])


@pytest.mark.parametrize(
    ("path", "name"),
    [("method.name", "Smoothed"), ("method.name", "Residual"), ("backbone.name", "MaxPool")],
)
def test_the_classes_in_the_docs_keep_the_contract(folder, path, name):
    page = (ROOT / "docs" / "own-method.md").read_text(encoding="utf-8")
    (block,) = (text for text in re.findall("```python\n(.*?)```", page, re.S) if name in text)
    (folder / "page.py").write_text(block)
    settings = {"method.name": "baseline", path: f"page.py:{name}"}
    testing.check_updates(settings)
    testing.check_learns(settings)


@pytest.mark.slow
def test_the_example_passes_the_whole_suite(folder):
    testing.check_method({"method.name": "mine.py:Reweight", "method.power": 2})
