"""Tries a run on one batch, so that errors in the user's code or files show before a sweep."""

import contextlib
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from raygge import plugins
from raygge.data.dataset import Dataset
from raygge.errors import DivergedError, InputError
from raygge.methods import method_class
from raygge.methods.inverse_supervision import learn
from raygge.training.config import RunConfig
from raygge.training.evaluation import check_own_metrics
from raygge.training.loop import Trainer
from raygge.training.starting_weights import check_unseen, start_from

_QUESTIONS = 8


def rehearse(config: RunConfig, dataset: Dataset) -> None:
    """Try a batch on the CPU, unless the run has only built-in classes and no outside file."""
    names = [plugins.short_name(name) for name in config.class_names if plugins.is_outside(name)]
    names = names or [file.name for file in config.outside_files()]
    if not names:
        return
    check_unseen(config, dataset)
    check_own_metrics(method_class(config.method.name), dataset)
    with plugins.explained(f"{' with '.join(names)} failed on a first batch"):
        scores = try_stages(config, dataset, torch.device("cpu"), _QUESTIONS)
        expected = min(_QUESTIONS, dataset.sizes["train"]), len(dataset.vocabulary.answers)
        if scores.shape != expected:
            raise InputError(
                f"{names[0]} predicts scores of shape {tuple(scores.shape)}. They should be "
                f"(questions, answers), here {expected}."
            )


def try_stages(
    config: RunConfig,
    dataset: Dataset,
    device: torch.device,
    questions: int,
    take: Callable[[Callable[[], None]], None] = lambda step: step(),
) -> Tensor:
    """Learn from one batch in each stage, and return the scores predicted for it.

    `take` is handed each stage's step, and may repeat it.
    """
    trainer = Trainer(config, dataset, device)
    method, stepper = trainer.method, trainer.stepper
    start_from(config, method, dataset)
    rows = np.arange(min(questions, dataset.sizes["train"]))
    batch = trainer.loader.batch(rows)

    def step() -> None:
        stepper.start_batch(0, 1, len(rows))
        learn(method, batch, stepper)

    for _ in trainer.each_stage():
        # Divergence depends on the settings, and is for each trial to report.
        with contextlib.suppress(DivergedError):
            take(step)
            stepper.finish_epoch()
    with torch.no_grad():
        scores, _ = method.eval().predict(batch.inputs)
    return scores
