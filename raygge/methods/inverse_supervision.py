"""Inverse supervision: Han et al. (ICCV 2021), a control that wraps any method.

After the normal update comes a whole second one on the same batch, without the labels of the
answers that the first pass ranked highest.
"""

import dataclasses
from typing import Any, cast

from torch import Tensor

from raygge.data.batch import Batch
from raygge.errors import InputError
from raygge.methods.base import Method, Step
from raygge.methods.losses import drop_top_answers


def learn(method: Method, batch: Batch, step: Step) -> None:
    """Train `method` on one batch, with inverse supervision if its config asks for it."""
    logits = method.train_step(batch, step)
    if method.config.inverse_supervision:
        if not isinstance(logits, Tensor):
            raise InputError("inverse supervision needs train_step to return the model's logits.")
        labels = drop_top_answers(batch.labels, logits.detach(), method.config.inverse_top_n)
        method.train_step(dataclasses.replace(batch, labels=labels), prefixed(step, "inverse_"))


def prefixed(step: Step, prefix: str) -> Step:
    """Return `step` with its logged names prefixed, to keep a second update's losses apart."""
    return cast(Step, _Prefixed(step, prefix))


class _Prefixed:
    """This is not defined inside `prefixed`, since a class is a cycle and would keep the step."""

    def __init__(self, step: Step, prefix: str) -> None:
        self._step, self._prefix = step, prefix

    def __getattr__(self, name: str) -> Any:
        return getattr(self._step, name)

    def log(self, **values: Tensor | float) -> None:
        self._step.log(**{self._prefix + name: value for name, value in values.items()})
