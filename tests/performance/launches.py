"""Counts what a step would ask of a GPU, on real tensors, whose gradients hide no wait."""

from collections import Counter
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from raygge.backbones import text
from raygge.data.info import DataInfo
from raygge.data.loading import Loader
from raygge.methods.inverse_supervision import learn
from raygge.training.step import Stepper

_FREE = ("empty", "new_empty", "detach", "_unsafe_view", "lift_fresh", "_record_function")
_READS = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "_unique", "equal")


class Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops, self.waits = 0, Counter()

    def __torch_dispatch__(self, op, types, given=(), named=None):
        name = op.overloadpacket.__name__
        self.ops += not (op.is_view or name.startswith(_FREE))
        is_masked = name.startswith("index") and any(
            getattr(x, "dtype", None) == torch.bool
            for x in (given[1] if isinstance(given[1], list | tuple) else ())
        )
        # A tensor that is made from a Python list would be copied to the card.
        is_list = name == "lift_fresh" and given[0].ndim > 0
        # Its gradient asks whether any factor is 0, except under a mode such as this one.
        is_product = name.endswith("prod") and given[0].requires_grad
        if name.startswith(_READS) or is_masked or is_list or is_product:
            self.waits[name] += 1
        return op(*given, **named or {})


def counted(config, dataset, steps=2):
    """Return the mean launches of a step, and the ops that would wait, in the run's last stage.

    As on a GPU, nothing asks whether a gradient is finite. An optimiser's step counts as one op,
    and a stand-in of a few ops takes the place of cuDNN's GRU.
    """
    cpu, mode = torch.device("cpu"), Counting()
    method = config.build(DataInfo.of(dataset))
    stepper = Stepper(method, config.train, config.seed, cpu)
    batch = Loader(dataset, "train", cpu).batch(np.arange(8))
    stepper.start_epoch(config.epochs - 1)

    def read(batches, embedding, gru, start):
        def few_ops(words):
            return [(words @ gru.weight_ih_l0[: gru.hidden_size].T).cumsum(1)]

        return text.fused_gru(batches, embedding, few_ops, start)

    for optimizer in stepper.optimizers.values():
        optimizer.step = lambda: torch.zeros(())
    with (
        mock.patch.object(text, "prefix_gru", read),
        mock.patch.object(Stepper, "_stop_if_diverged"),
        mode,
    ):
        for index in range(steps):
            stepper.start_batch(index, steps, 8)
            learn(method, batch, stepper)
    return mode.ops / steps, dict(mode.waits)
