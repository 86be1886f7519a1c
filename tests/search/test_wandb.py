"""A W&B sweep that is given as a space is answered with the same search as a space."""

import pytest

from raygge.cli import run
from raygge.data.info import DataInfo
from raygge.search.space_file import SpaceFile
from raygge.yaml_files import read_yaml

SWEEP = """
program: fit.py
method: random
run_cap: 7
metric: {name: val/robust, goal: maximize}
parameters:
  method.name: {value: gge}
  method.biases: {values: [d, q]}
  train:
    parameters:
      learning_rate: {distribution: log_uniform_values, min: 0.0002, max: 0.004}
      grad_clip_norm: {distribution: log_uniform, min: -9.21034037, max: -4.60517019}
      batch_size: {distribution: q_log_uniform_values, q: 16, min: 16, max: 2048}
      epochs: {min: 1, max: 3}
      lr_decay_fraction: {min: 0.1, max: 0.5}
      seed: {distribution: normal, mu: 0, sigma: 1}
"""


@pytest.fixture
def message(tiny, tmp_path, capsys):
    (file := tmp_path / "wandb.yaml").write_text(SWEEP)
    flags = ["--space", file, "--data", tiny.path, "--out", tmp_path / "runs"]
    assert run(["tune", *map(str, flags)]) == 2
    return capsys.readouterr().err


def test_it_is_named_and_printed_as_a_space_that_loads(message, tiny, tmp_path):
    head, _, printed = message.partition("\n\n")
    assert "wandb.yaml: this is a Weights & Biases (W&B) sweep" in head
    (file := tmp_path / "space.yaml").write_text(printed)
    params = {
        "method.biases": {"choice": ["d", "q"]},
        "train.learning_rate": {"log": [0.0002, 0.004]},
        "train.grad_clip_norm": {"log": [0.0001, 0.01]},
        "train.batch_size": {"int": [16, 2048], "log": True},
        "train.epochs": {"int": [1, 3]},
        "train.lr_decay_fraction": {"uniform": [0.1, 0.5]},
    }
    search = {"sampler": "random", "trials": 7}
    assert read_yaml(file) == {"base": {"method.name": "gge"}, "params": params, "search": search}
    assert SpaceFile(file, ["small"], {}, DataInfo.of(tiny)).ranges.keys() == params.keys()


def test_what_a_space_cannot_hold_is_said(message):
    assert "# train.seed is left out" in message
    assert "--objective val/robust" in message
