"""Weight decay, schedules, accumulation, and starting from a checkpoint."""

import dataclasses

import pytest
import torch

from raygge import testing
from raygge.data.info import DataInfo
from raygge.errors import InputError
from raygge.testing.toy import toy_config, toy_dataset
from raygge.training.config import TrainConfig
from raygge.training.loop import fit
from raygge.training.presets import resolve
from raygge.training.starting_weights import start_from
from tests.commands import raygge_here, result_here, small
from tests.training.test_step import start

RECIPE = {
    "train.optimizer": "adamw",
    "train.weight_decay": 0.1,
    "train.warmup": 0.3,
    "train.lr_schedule": "step",
    "train.accumulate": 2,
}
EXACT = {"train.precision": "float64", "backbone.attention_dropout": 0}
EXACT |= {"backbone.classifier_dropout": 0}


def configure(method="baseline", batch_size=50, **settings):
    given = {path.replace("__", "."): value for path, value in settings.items()}
    return toy_config({"method.name": method} | given, epochs=2, batch_size=batch_size)


@pytest.mark.parametrize("method", ["baseline", "hqd_em", "hint", "css"])
def test_a_whole_recipe_resumes_exactly(method):
    testing.check_resume({"method.name": method} | RECIPE)


def test_adamw_shrinks_matrices_and_spares_biases():
    method, stepper = start(optimizer="adamw", weight_decay=0.5, learning_rate=0.1)
    before = method.values()
    stepper.update(method.loss(a=0), "a")
    assert method.values()["a"] == pytest.approx(0.95 * before["a"])

    config = configure(train__optimizer="adamw", train__weight_decay=0.5)
    stepper = type(stepper)(
        config.build(DataInfo.of(toy_dataset())), config.train, 0, torch.device("cpu")
    )
    parts = stepper.optimizers["model"].parts
    assert {(w.ndim > 1, p.weight_decay) for p in parts for w in p.weights} == {
        (True, 0.5),
        (False, 0),
    }


def test_warm_up_and_step_decay():
    train = TrainConfig(warmup=0.3, lr_schedule="step", lr_steps=[0.5, 0.8], lr_step_factor=0.5)
    factors = [train.rate_factor(step / 10, 0.1) for step in range(10)]
    assert factors == pytest.approx([1 / 3, 2 / 3, 1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25])


@pytest.mark.parametrize("method", ["baseline", "gge", "rubi"])
def test_accumulated_batches_equal_one_large_batch(method):
    """200 questions in batches of 30 leave a last window of one short batch."""
    recipe = RECIPE | EXACT
    parts = fit(configure(method, 30, **recipe | {"train.accumulate": 3}), toy_dataset())
    whole = fit(configure(method, 90, **recipe | {"train.accumulate": 1}), toy_dataset())
    torch.testing.assert_close(parts.weights, whole.weights, rtol=0, atol=1e-7)


def test_an_update_that_a_windows_last_batch_skips_is_still_taken():
    method, stepper = start(accumulate=2)
    before = method.values()
    stepper.start_batch(0, 2, 4)
    stepper.update(method.loss(a=1), "a")
    stepper.start_batch(1, 2, 4)
    assert method.values() == before
    stepper.finish_epoch()
    assert method.values()["a"] < before["a"]


@pytest.fixture
def first(tmp_path):
    final = fit(configure("gge"), toy_dataset(), tmp_path / "first")
    return tmp_path / "first", final


def started(config, dataset):
    method = config.build(DataInfo.of(dataset))
    start_from(config, method, dataset)
    return method.state_dict()


def test_a_run_starts_from_a_checkpoint_and_resumes_exactly(first):
    folder, final = first
    same = started(configure("gge", train__init_from=str(folder), seed=1), toy_dataset())
    torch.testing.assert_close(same, final.weights, rtol=0, atol=0)
    other = started(configure("rubi", train__init_from=str(folder)), toy_dataset())
    assert {n.partition(".")[0] for n, w in other.items() if n in same and w.equal(same[n])} == {
        "backbone"
    }
    assert all(w.equal(same[n]) for n, w in other.items() if n.startswith("backbone."))
    testing.check_resume({"method.name": "lmh", "train.init_from": str(folder)})


def test_words_and_answers_keep_their_weights_in_other_vocabularies(first):
    from raygge.data.views import Reencoded

    folder, final = first
    old = toy_dataset().vocabulary
    new = dataclasses.replace(old, words=old.words[::-1], answers=["2", "new", "red"])
    dataset, config = Reencoded(toy_dataset(), new), configure(train__init_from=str(folder))
    method = config.build(DataInfo.of(dataset))
    start_from(config, method, dataset)
    ours, theirs = method.backbone, final.method().backbone
    assert ours.encoder.embedding.weight[:-1].equal(theirs.encoder.embedding.weight[:-1].flip(0))
    torch.testing.assert_close(
        ours.classifier[2].matrix()[[0, 2]], theirs.classifier[2].matrix()[[3, 0]]
    )


def test_another_checkpoint_at_the_same_path_is_other_work(tiny, tmp_path):
    flags = ["train", "--method", "baseline", *small(tiny, tmp_path), "--set", "train.epochs=1"]
    for seed in (1, 2):
        config = resolve(
            {"method.name": "baseline", "train.epochs": 1, "seed": seed},
            ["small"],
            DataInfo.of(tiny),
        )
        fit(config, tiny).save(tmp_path / "start.safetensors")
        result_here(*flags, "--set", f"train.init_from={tmp_path}/start.safetensors")
    assert len([*tmp_path.glob("baseline-*")]) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"train.include_val": True},
            "was trained on 201 of the 201 questions of this dataset's val",
        ),
        ({"backbone.hidden_size": 20}, "holds another backbone"),
        (None, "train.init_from: "),
    ],
)
def test_a_checkpoint_that_cannot_serve_is_refused_before_anything_starts(
    tiny, tmp_path, settings, message
):
    if settings:
        given = {"method.name": "baseline", "train.epochs": 1} | settings
        fit(resolve(given, ["small"], DataInfo.of(tiny)), tiny, tmp_path / "first")
    flags = ["--space", "gge", *small(tiny, tmp_path / "runs")]
    done = raygge_here("tune", *flags, "--set", f"train.init_from={tmp_path}/first", status=2)
    assert message in " ".join(done.stderr.split())
    assert not (tmp_path / "runs").exists()


def test_a_changed_checkpoint_is_not_taken_for_the_first(first):
    config = configure(train__init_from=str(first[0]))
    fit(configure(seed=5), toy_dataset()).save(first[0] / "model.safetensors")
    with pytest.raises(InputError, match="has changed since the run began"):
        fit(config, toy_dataset())
