"""Trials in lock step end as they would alone, and each can leave the others."""

import json
from pathlib import Path

import pytest
import torch

from raygge.cluster.grouping import Grouping
from raygge.cluster.resources import Allocation
from raygge.driver.run_results import Released
from raygge.testing.toy import toy_config, toy_dataset
from raygge.training import lock_step
from raygge.training.checkpoint import Checkpoint
from raygge.training.config import RunConfig
from raygge.training.loop import Training, fit, resumable
from tests.commands import assert_recorded_once
from tests.driver.simulation import RATE
from tests.faults.sweeps import Gate, arguments, start, stored_trials, wait_at_the_gate

CPU = torch.device("cpu")
RANDOM = RATE + "search: {sampler: random}"
VARIED = {
    "baseline": [{}, {}],
    "gge": [{"method.branch_loss_weight": w, "train.optimizer": "adamax"} for w in (0.5, 2)],
    "lmh": [{"method.entropy_weight": w, "method.inverse_supervision": True} for w in (0.1, 0.5)],
    "hqd_em": [
        {
            "method.beta_schedule": "step",
            "method.beta_step_epochs": 1,
            "method.beta_step_size": 0.5,
        },
        {"method.hqd_margin_mode": "none", "method.angular_scale": 3, "method.gan_weight": 0.1},
        {"method.hqd_margin_mode": "global", "method.margin_noise_std": 0, "method.beta_end": 0.4},
    ],
    # Every other step leaves some of the bias model's weights alone.
    "hqd_em, as released": [
        {"method.hqd_every": 2, "method.hqd_sampling": "padded_batch", "method.gt_weight": w}
        | {"method.target_update": "two_step", "train.optimizer": "adamax"}
        for w in (1, 3)
    ],
}


def configs_of(method, varied):
    shared = {"method.name": method, "train.precision": "float64"}
    return [
        toy_config(shared | {"train.learning_rate": 0.01 / n} | own, epochs=3, batch_size=67)
        for n, own in enumerate(varied, 1)
    ]


def begun(configs, folder):
    places = [(config, toy_dataset(), folder / str(n)) for n, config in enumerate(configs)]
    return [Training(*place, resumable(*place), "never", CPU) for place in places]


@pytest.mark.parametrize("method", VARIED)
def test_each_trial_ends_as_alone_whether_it_goes_on_together_or_not(tmp_path, method):
    configs = configs_of(method.partition(",")[0], VARIED[method])
    assert len(set(map(lock_step.shape_of, configs))) == 1
    for _ in range(2):  # Each new group takes up the checkpoints of the last.
        next(lock_step.fit_together(begun(configs, tmp_path)))
    for number, config in enumerate(configs):
        ours, alone = fit(config, toy_dataset(), tmp_path / str(number)), fit(config, toy_dataset())
        torch.testing.assert_close(ours.weights, alone.weights, rtol=0, atol=1e-8)
        for epoch, wanted in zip(ours.history, alone.history, strict=True):
            assert epoch["metrics"] == pytest.approx(wanted["metrics"], abs=1e-8)


def test_a_trial_that_diverges_leaves_the_others_unharmed(tmp_path):
    configs = configs_of("gge", [{}, {"method.branch_loss_weight": 1e308}, {}])
    first, _, last = trainings = begun(configs, tmp_path)
    assert [*lock_step.fit_together(trainings)] == [[first, last]] * 3
    assert not (tmp_path / "1").exists()
    alone = fit(configs[2], toy_dataset()).weights
    torch.testing.assert_close(last.method.state_dict(), alone, rtol=0, atol=1e-8)


def test_only_runs_of_one_seed_and_shape_go_together():
    others = [{"seed": 1}, {"backbone.hidden_size": 9}, {"method.gan_weight": 0}]
    others += [{"method.hqd_fusion": "mean"}, {"backbone.classifier_dropout": 0.3}]
    assert len(set(map(lock_step.shape_of, configs_of("hqd_em", [{}, *others])))) == 6
    assert lock_step.shape_of(*configs_of("gge", [{"train.accumulate": 2}])) is None


def test_a_setting_that_shapes_the_model_is_never_silently_shared(tmp_path):
    trainings = begun(configs_of("lmh", [{"method.smooth_init": x} for x in (0, 1)]), tmp_path)
    with pytest.raises(Exception, match=r"PerTrial|^$"):
        next(lock_step.fit_together(trainings))
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(("method", "can"), [("hqd_em", True), ("mfe", False), ("css", False)])
def test_the_measurement_tells_which_methods_can_be_batched(method, can):
    assert (lock_step.gain(*configs_of(method, [{}]), toy_dataset(), 2) > 0) == can


def groups(lab, text, trials, slots=2, gain=3, gpus=0, **steering):
    with lab.scheduler(lab.sweep(text, trials, **steering)) as scheduler:
        grouping = Grouping(scheduler, Allocation(1, 1, gpus, slots), lambda *given: gain)
        return [len(grouping.suggest()) for _ in range(slots)], len(scheduler.runs)


@pytest.mark.parametrize(
    ("text", "trials", "options", "sizes", "drawn"),
    [
        (RANDOM, 32, {}, [16, 16], 32),
        (RANDOM, 14, {}, [7, 7], 14),
        (RANDOM, 32, {"slots": 8}, [1] * 8, 8),  # Groups would leave slots idle.
        (RANDOM, 32, {"gain": 1.1}, [1, 1], 2),
        (RANDOM, 32, {"gpus": 1}, [1, 1], 2),
        (RANDOM, 32, {"trial_timeout": "1h"}, [1, 1], 2),
        (RATE + "search: {sampler: random, lock_step: false}", 32, {}, [1, 1], 2),
        (RATE, 32, {}, [1, 1], 2),  # TPE would lose what it learns from each trial.
        (RATE + "search: {startup_trials: 12}", 32, {}, [6, 6], 12),
    ],
)
def test_groups_form_only_where_they_cost_nothing(lab, text, trials, options, sizes, drawn):
    assert groups(lab, text, trials, **options) == (sizes, drawn)


def test_released_trials_wait_and_those_of_a_failed_group_go_alone(lab):
    with lab.scheduler(lab.sweep(RANDOM, 8)) as scheduler:
        grouping = Grouping(scheduler, Allocation(1, 1, 0, 1), lambda *given: 3)
        for size in (8, 8, 1):
            keys = [run.key for run in grouping.suggest()]
            assert len(keys) == size
            grouping.keep_alone(keys if lab.now else ())
            lab.now += 1
            for key in keys:
                scheduler.on_result(key, Released())


@pytest.mark.slow
def test_a_real_group_survives_a_killed_driver_a_pruner_and_a_trial_that_diverges(tiny, tmp_path):
    gate, search = Gate(tmp_path, "hqd_em"), {"pruner": "successive_halving", "grace_epochs": 3}
    train = {"epochs": 4, "batch_size": 50, "precision": "float64"}
    space = {
        "base": {"method.name": gate.method, "train": train},
        "params": {
            "train.learning_rate": {"log": [1e-4, 0.02]},
            "method.gt_weight": {"log": [1, 1e308]},
        },
        "search": {"sampler": "random"} | search,
        "enqueue": [
            {"method.gt_weight": 1e308 if n == 3 else 1, "train.learning_rate": 0.02 / 2**n}
            for n in range(8)
        ],
    }
    flags = ["--trials", 8, "--concurrency", 1, "--address", "local", "--objective", "val/accuracy"]
    command = arguments(tiny, tmp_path, *flags, space=json.dumps(space))
    with start(command, tmp_path) as driver:
        wait_at_the_gate(driver, tmp_path / "runs", trials=7)
        driver.process.kill()
        driver.wait_until_ray_is_gone()
        assert "train in lock step" in driver.stderr
    gate.open()
    with start(command, tmp_path) as driver:
        result = driver.result()
    assert_recorded_once(result)
    states = [trial["state"] for trial in result["trials"]]
    assert (states[3], {*states[:3], *states[4:]}) == ("failed", {"complete", "pruned"})
    assert "diverged" in result["trials"][3]["error"]
    winner = stored_trials(result["directory"])[result["best"]["number"]]
    alone = fit(RunConfig.from_settings(winner.settings), tiny).weights
    saved = Checkpoint.load(Path(result["checkpoint"]))
    torch.testing.assert_close(saved.weights, alone, rtol=0, atol=1e-6)
