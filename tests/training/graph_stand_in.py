"""CUDA graphs for a CPU, with their rules: a capture runs nothing and allows no wait, and a replay
repeats the same ops on the same memory with the same Python numbers."""

import contextlib
import sys
import warnings

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from raygge.backbones import text
from raygge.training import step
from tests.performance.launches import Counting


def _memories(values):
    tensors = (x for x in tree_leaves(values) if isinstance(x, torch.Tensor))
    return {x.untyped_storage().data_ptr(): x.untyped_storage() for x in tensors}


class Graph(Counting):
    def __init__(self):
        super().__init__()
        self._calls, self._before, self._generators = [], {}, [torch.default_generator]

    def register_generator_state(self, generator):
        self._generators.append(generator)

    def __torch_dispatch__(self, op, types, given=(), named=None):
        read = _memories([given, named])
        for address in read.keys() - self._before.keys():
            self._before[address] = read[address], read[address].clone()
        made = super().__torch_dispatch__(op, types, given, named)
        new = _memories(made).keys() - read.keys()
        self._before |= dict.fromkeys(new)
        call = tree_map_only(torch.Tensor, torch.Tensor.detach, (given, named or {}, made))
        only_reshapes = op.is_view or torch.Tag.inplace_view in op.tags
        self._calls.append((None if only_reshapes else op, *call, new))
        return made

    @contextlib.contextmanager
    def capturing(self, stream, capture_error_mode):
        states = [generator.get_state() for generator in self._generators]
        with self:
            yield
        assert not self.waits
        for memory, content in filter(None, self._before.values()):
            memory.copy_(content)
        for generator, state in zip(self._generators, states, strict=True):
            generator.set_state(state)

    @torch.no_grad()
    def replay(self):
        for op, given, named, made, new in (call for call in self._calls if call[0]):
            again = tree_leaves(op(*given, **named))
            for kept, fresh in zip(tree_leaves(made), again, strict=True):
                if _memories(kept).keys() & new:
                    kept.copy_(fresh)


def install(monkeypatch):
    watching = []

    def set_sync_debug_mode(mode):
        if mode == "warn":
            return watching.append(Counting().__enter__())
        watching[-1].__exit__(None, None, None)
        if watching.pop().waits:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)

    for name, value in {
        "CUDAGraph": Graph,
        "graph": Graph.capturing,
        "Stream": lambda card: None,
        "stream": contextlib.nullcontext,
        "synchronize": lambda: None,
        "current_device": lambda: "stand-in",
        "get_sync_debug_mode": lambda: 0,
        "set_sync_debug_mode": set_sync_debug_mode,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(step, "_has_graphs", lambda device: True)
    monkeypatch.setattr(text, "is_on_cpu", lambda tokens: False)
    adamax = sys.modules["torch.optim.adamax"]
    monkeypatch.setattr(adamax, "_get_capturable_supported_devices", lambda **_: ["cpu"])
