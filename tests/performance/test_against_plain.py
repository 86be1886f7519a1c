"""The default optimisations are exact, and do no more arithmetic than they need."""

import itertools
import random
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import default_collate

from benchmarks import steps
from benchmarks.plain import steps as plain
from benchmarks.plain.loader import PerItem
from benchmarks.plain.models import our_name
from benchmarks.samples import RUNS, paper_sized
from raygge.backbones import text
from raygge.data.info import DataInfo
from raygge.training.optimizers import Optimizer
from tests.support import ROOT

NARROW = {
    "train.precision": "float64",
    "backbone.hidden_size": 12,
    "backbone.embedding_size": 6,
    "backbone.attention_dropout": 0,
    "backbone.classifier_dropout": 0,
}
NARROW_GAN = {"method.generator_sizes": [5, 6, 7], "method.discriminator_sizes": [7, 6, 5]}
AUTHORS = {"updn": 873, "gge_tog": 910, "gge_iter": 1231, "genb": 4755, "hqd_em": 4285}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return paper_sized(tmp_path_factory.mktemp("paper"), images=512)


def gradients_of(model, step):
    """By weight, the clipped gradient of each update in two steps."""
    names, found = {weight: our_name(name) for name, weight in model.named_parameters()}, {}

    def keep(weights):
        for weight in weights:
            if weight.grad is not None:
                found.setdefault(names[weight], []).append(weight.grad.clone())

    def ours(optimizer, move=Optimizer.step):
        keep(optimizer.weights)
        move(optimizer)

    with (
        register_optimizer_step_pre_hook(lambda theirs, *_: keep(theirs.param_groups[0]["params"])),
        mock.patch.object(Optimizer, "step", ours),
    ):
        step(), step()
    return found


@pytest.mark.parametrize(
    ("images", "is_on_cpu"),
    [(10, True), (3, True), (10, False)],
    ids=["distinct images", "shared images", "the GPU's path"],
)
@pytest.mark.parametrize("name", RUNS)
def test_every_update_has_the_plain_steps_gradients(monkeypatch, dataset, name, images, is_on_cpu):
    monkeypatch.setattr(text, "is_on_cpu", lambda tokens: is_on_cpu)
    own = {"gge": {"method.shortcut_hidden_size": 12}, "baseline": {}}
    changes = NARROW | own.get(RUNS[name]["method.name"], NARROW_GAN)
    config, data = steps.config_of(name, dataset, 10, changes), DataInfo.of(dataset)
    rows = np.array([n % images + 512 * (n // images) for n in range(10)])
    ours, theirs = steps.Ours(config, dataset), plain.build(config.settings(), data).double()
    assert (ours.loader.inputs(rows).repeats is not None) == (images == 3)
    weights = ours.method.state_dict()
    theirs.load_state_dict(
        {key: weights.get(our_name(key), value) for key, value in theirs.state_dict().items()}
    )
    noise, theirs.noise = (np.random.RandomState(1).randn for _ in range(2))
    ours.stepper.randn = lambda *shape: torch.from_numpy(noise(10, *shape))
    ours.stepper.shared_rng, theirs.rng = random.Random(2), random.Random(2)
    items, count = PerItem(dataset, "train", name == "hqd_em"), itertools.count()
    batch = default_collate([items[row] for row in rows])
    batch = {key: x.double() if x.is_floating_point() else x for key, x in batch.items()}
    # The plain loader rounds these to float32.
    torch.testing.assert_close(
        batch["labels"], labels := ours.loader.batch(rows).labels, rtol=1e-7, atol=0
    )
    batch["labels"] = labels
    kinds = dataset.split("train").question_types[rows]
    batch["prior"] = data.prior[kinds]
    batch["frequency"] = (data.votes / data.votes.sum(1, keepdim=True))[kinds]

    found = gradients_of(ours.method, ours.on(rows))
    expected = gradients_of(theirs, lambda: theirs.step(batch, next(count)))

    assert found.keys() == dict(ours.method.named_parameters()).keys()
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_the_plain_step_is_neither_padded_nor_better_than_the_authors(dataset, name):
    theirs = steps.plain_step(steps.config_of(name, dataset, 8), dataset)
    assert steps.megaflops(theirs, name, 8) == pytest.approx(AUTHORS[name], rel=0.02)


@pytest.mark.slow
def test_matrix_products_are_within_a_tenth_of_what_is_needed(dataset):
    ours = steps.Ours(steps.config_of("gge_iter", dataset, 512), dataset).on(np.arange(512))
    assert steps.megaflops(ours, "gge_iter", 512) == pytest.approx(523, rel=0.1)


@pytest.mark.slow
def test_the_default_sweeps_step_on_a_gpu_takes_under_3200_megaflops(monkeypatch, dataset):
    monkeypatch.setattr(text, "is_on_cpu", lambda tokens: False)
    ours = steps.Ours(steps.sweeps_config(dataset), dataset).on(np.arange(48))
    assert 2000 < steps.megaflops(ours, "one step", 48) < 3200


def test_the_step_benchmark_and_the_device_tests_need_neither_ray_nor_mlflow():
    program = (
        "import sys; sys.modules.update(ray=None, mlflow=None, optuna=None)\n"
        "import benchmarks.gpu, tests.conftest, tests.backbones.test_packed_gru"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0
