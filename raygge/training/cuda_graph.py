"""Replays a method's step as a CUDA graph, so that the host makes one launch for all its kernels.

A graph repeats the kernels of one step, and none of its Python. So each epoch begins with ordinary
steps, which are watched for anything that could differ in the next. If there is none, one is
captured. Every new epoch captures its own, so a method may read `step.epoch` and `step.stage`.
"""

import contextlib
import dataclasses
import functools
import pickle
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from raygge.data.batch import Batch, tensors_of
from raygge.errors import CaptureError
from raygge.methods import Method, Step
from raygge.methods.inverse_supervision import learn
from raygge.training.step import Stepper

_ORDINARY_STEPS = 3
"""The first lets the method, the optimisers and cuDNN set themselves up. The others are watched."""
_OF_ONE_BATCH = ("batch_index", "progress", "shared_rng")


@contextlib.contextmanager
def learning(method: Method, stepper: Stepper) -> Iterator[Callable[[Batch], None]]:
    """Yield the function that takes the step on each batch of one epoch."""
    if not stepper.is_capturable:
        yield lambda batch: learn(method, batch, stepper)
        return
    # The default stream cannot be captured.
    stream = _own_stream(torch.cuda.current_device())
    torch.cuda.synchronize()
    try:
        with torch.cuda.stream(stream):
            yield _Replayer(method, stepper, stream).learn
    finally:
        torch.cuda.synchronize()


@functools.cache
def _own_stream(card: int) -> torch.cuda.Stream:
    """Return one stream for all epochs, since each stream keeps memory of its own."""
    return torch.cuda.Stream(card)


class _Replayer:
    """Takes the steps of one epoch: first ordinary ones, and then a graph's if it can."""

    def __init__(self, method: Method, stepper: Stepper, stream: torch.cuda.Stream) -> None:
        self._method, self._stepper, self._stream = method, stepper, stream
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []
        self._logged: list[dict[str, Any]] = []
        self._can_capture = True

    def learn(self, batch: Batch) -> None:
        # The lengths would give each batch shapes of its own.
        inputs = dataclasses.replace(batch.inputs, host_lengths=None)
        batch = dataclasses.replace(batch, inputs=inputs)
        index = self._stepper.batch_index
        if self._can_capture and 0 < index < _ORDINARY_STEPS:
            self._can_capture = _learn_watched(self._method, batch, self._stepper)
            self._stepper.log(captured=0)
            return
        if self._can_capture and index == _ORDINARY_STEPS:
            try:
                self._capture(batch)
            except RuntimeError as error:
                raise CaptureError(
                    f"a step could not be captured, so set train.cuda_graph=false: {error}"
                ) from error
        given = tensors_of(batch)
        if not self._graph or [x.shape for x in given] != [x.shape for x in self._inputs]:
            learn(self._method, batch, self._stepper)
            self._stepper.log(captured=0)
            return
        for kept, new in zip(self._inputs, given, strict=True):
            kept.copy_(new)
        self._graph.replay()
        for values in [*self._logged, {"captured": 1}]:
            self._stepper.log(
                **{name: v.clone() if isinstance(v, Tensor) else v for name, v in values.items()}
            )

    def _capture(self, batch: Batch) -> None:
        """Record a step without running it. The batch's tensors become the graph's inputs."""
        # A method's cycle of references must not keep the graph, whose end would break a capture.
        logged = self._logged

        def log(**values: Any) -> None:
            logged.append(
                {name: v.detach() if isinstance(v, Tensor) else v for name, v in values.items()}
            )

        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self._stepper.noise)
        # Another thread may be copying the next batch to the card.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            learn(self._method, batch, cast(Step, _Watched(self._stepper, log=log)))
        self._graph, self._inputs = graph, [x.detach() for x in tensors_of(batch)]


def _learn_watched(method: Method, batch: Batch, stepper: Stepper) -> bool:
    """Take an ordinary step, and return whether a graph of it would serve for any other batch."""
    step, texts = _Watched(stepper), _WatchedTexts(batch.inputs.texts or ())
    inputs = dataclasses.replace(batch.inputs, texts=texts)
    before, draws = _attributes(method), _host_draws(batch)
    with _noting_waits() as waits:
        learn(method, dataclasses.replace(batch, inputs=inputs), cast(Step, step))
    after = _attributes(method)
    is_unchanged = before.keys() == after.keys() and all(after[k] is before[k] for k in before)
    is_unchanged &= draws == _host_draws(batch)
    return is_unchanged and not (waits or texts.was_read or step.read & {*_OF_ONE_BATCH})


def _attributes(method: Method) -> dict[tuple[str, str], object]:
    """Return what each module holds. A graph repeats a change in place, but no assignment."""
    return {
        (path, name): value
        for path, module in method.named_modules()
        for name, value in [*vars(module).items(), *module.named_buffers(recurse=False)]
    }


def _host_draws(batch: Batch) -> bytes:
    """Return the state of the host's generators. A graph would repeat their first draw."""
    torchs = None if batch.labels.is_cpu else torch.get_rng_state().tolist()
    return pickle.dumps([random.getstate(), np.random.get_state(), torchs])


@contextlib.contextmanager
def _noting_waits() -> Iterator[list[object]]:
    """Yield a list that, after the block, has an entry for each time that the host waited."""
    waits: list[object] = []
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    waits += [own for own in caught if "called a synchronizing CUDA" in str(own.message)]


class _Watched:
    """Stands for a stepper, with any `own` attributes, and notes which of the others are read."""

    def __init__(self, stepper: Stepper, **own: object) -> None:
        self._stepper, self.read = stepper, set[str]()
        vars(self).update(own)

    def __getattr__(self, name: str) -> Any:
        self.read.add(name)
        return getattr(self._stepper, name)


class _WatchedTexts(Sequence[str]):
    """Stands for a batch's texts, and notes whether any is read."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts, self.was_read = texts, False

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, place: Any) -> Any:
        self.was_read = True
        return self._texts[place]
