"""Version 2 of the checkpoint, whose tables of priors are sparse."""

import dataclasses
from pathlib import Path

import torch

from raygge import api
from raygge.training.checkpoint import Checkpoint

STORED = Path(__file__).with_name("stored")


def test_it_holds_what_version_1_holds():
    paths = STORED / "checkpoint-2.safetensors", STORED / "1/sweep/best.safetensors"
    sparse, dense = map(Checkpoint.load, paths)
    assert sparse.data.prior.equal(dense.data.prior)
    assert sparse.data.votes.equal(dense.data.votes)
    ours, theirs = (api.load_model(path).evaluate(STORED / "1/dataset") for path in paths)
    assert ours == theirs


def test_large_tables_take_little_room(tmp_path):
    saved = Checkpoint.load(STORED / "checkpoint-2.safetensors")
    table = torch.zeros(650, 2900, dtype=torch.float64).fill_diagonal_(0.3)
    saved.data = dataclasses.replace(saved.data, prior=table, votes=10 * table)
    saved.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < table.nbytes / 100
    assert Checkpoint.load(tmp_path / "model").data.votes.equal(10 * table)
