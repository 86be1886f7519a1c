"""What a `Stage` asks for is done, or is refused before any training."""

import dataclasses
import math

import pytest
import torch

from raygge.data.info import DataInfo
from raygge.errors import InputError, UnsuitedDataError
from raygge.methods import Stage
from raygge.methods.baseline import Baseline
from raygge.testing import check_resume
from raygge.training.loop import fit
from raygge.training.presets import layered, resolve
from raygge.training.step import Stepper

SETTINGS = {"method.name": "baseline", "train.epochs": 1, "train.batch_size": 300}
MAIN = Stage("main")


@pytest.fixture
def staged(monkeypatch):
    return lambda stages: monkeypatch.setattr(Baseline.Config, "stages", lambda self: stages)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([Stage("warm", optimizer="sgd"), MAIN], "'warm'.*'sgd'.*adamax or adam or adamw"),
        ([Stage("warm", epochs=-1), MAIN], "epochs = -1"),
        ([Stage("warm", epochs=1.5), MAIN], "epochs = 1.5"),
        ([MAIN, Stage("last", epochs=0)], "'last'.*epochs = 0"),
        ([Stage("main", learning_rate=-1)], "learning_rate = -1"),
        ([Stage("main", learning_rate=math.nan)], "learning_rate = nan"),
        ([Stage("main", learning_rate="1e-3")], "learning_rate = '1e-3'"),
        ([Stage("main", batch_size=0)], "batch_size = 0"),
        ([Stage("main", batch_size=True)], "batch_size = True"),
        ([Stage("main", hinted_only="no")], "hinted_only = 'no'"),
        ([Stage(3)], "name = 3"),
        ([Stage("main", optimizer="adam"), MAIN], "two stages are named 'main'"),
        ([], "one or more"),
        (["main"], "one or more"),
        (MAIN, "one or more"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_stage_that_cannot_be_honoured_is_refused(tiny, staged, stages, message):
    staged(stages)
    with pytest.raises(InputError, match=message):
        resolve(SETTINGS, ["small"], DataInfo.of(tiny))
    with pytest.raises(InputError, match=message):
        fit(layered(SETTINGS, ["small"], DataInfo.of(tiny)), tiny)


def test_a_stage_of_hinted_questions_needs_hints(tiny, staged):
    staged([Stage("main", hinted_only=True)])
    with pytest.raises(UnsuitedDataError, match="needs region hints"):
        resolve(SETTINGS, ["small"], dataclasses.replace(DataInfo.of(tiny), has_hints=False))


def test_a_stage_needs_a_question_for_each_worker(tiny, staged, monkeypatch):
    staged([Stage("main", batch_size=1)])
    config = resolve(SETTINGS, ["small"], data := DataInfo.of(tiny))
    stepper = Stepper(config.build(data), config.train, 0, torch.device("cpu"))
    stepper.start_epoch(0)
    monkeypatch.setattr("raygge.distributed.world_size", lambda: 2)
    monkeypatch.setattr("raygge.distributed.rank", lambda: 0)
    with pytest.raises(InputError, match="only 1 questions for 2 workers"):
        stepper.start_batch(0, 600, stepper.batch_size)


def test_a_stage_may_be_skipped_or_have_a_rate_of_zero(tiny, staged):
    staged([Stage("warm", epochs=0), Stage("main", learning_rate=0)])
    config = resolve(SETTINGS, ["small"], data := DataInfo.of(tiny))
    final = fit(config, tiny)
    assert len(final.history) == 1
    torch.testing.assert_close(final.weights, config.build(data).state_dict(), rtol=0, atol=0)


def test_a_stage_resumes_whatever_its_name(staged):
    staged([Stage("model.1", epochs=2), Stage("main", epochs=1)])
    check_resume({"method.name": "baseline"})
