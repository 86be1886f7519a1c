"""Gathers batches straight from the mapped store, one array operation for each field."""

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from raygge.data.batch import Batch, HostLengths, Inputs, Repeats, tensors_of
from raygge.data.dataset import Dataset
from raygge.data.vocabulary import encode_names, positions

_SHORTEST_BATCH = 8
_WIDE_FEATURES = 256
A = TypeVar("A")
B = TypeVar("B")

_DTYPES = {"float16": torch.float16, "float32": torch.float32, "float64": torch.float64}


class Loader:
    """Builds the batch for any rows of one split."""

    def __init__(
        self,
        dataset: Dataset,
        split: str,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.split = dataset.split(split)
        self._images = dataset.images_of(split)
        is_stored = self._images is dataset.images
        self._resident = resident_features(dataset, device) if is_stored else None
        self._num_answers = len(dataset.vocabulary.answers)
        self._device, self._dtype = device, dtype
        self._stored, self._widened = _Buffer(), _Buffer()
        known = {name: row for row, name in enumerate(dataset.known_types())}
        self._type_rows = np.array([known.get(name, -1) for name in dataset.question_types])
        class_names = self._images.class_names if self._images else []
        self._class_tokens = encode_names(class_names, dataset.vocabulary).astype(int)
        self._kept_codes = {}
        for name, values in self.split.kept_values().items():
            codes = positions(values)
            texts = self.split.kept[name]
            self._kept_codes[name] = np.array([codes.get(text, -1) for text in texts], np.int64)

    def inputs(self, rows: np.ndarray) -> Inputs:
        tokens = self._move(self.split.tokens[rows]).long()
        question = Inputs(
            torch.empty(len(rows), 0, 0, dtype=self._dtype, device=self._device),
            tokens,
            host_lengths=HostLengths(tokens, self.split.lengths[rows]),
            texts=self.split.texts[rows].tolist(),
            question_types=self._move(self._type_rows[self.split.question_types[rows]]),
        )
        images = self._images
        if images is None:
            return question
        numbers = self.split.images[rows]
        starts, ends = (images.offsets[numbers + end, None] for end in (0, 1))
        regions = starts + np.arange(images.regions)  # (B, K)
        present = regions < ends
        regions = np.where(present, regions, starts)

        if self._resident is None:
            features = self._gather(images.features, regions)
        else:
            features = self._resident[self._move(regions)].to(self._dtype)
        boxes = None if images.boxes is None else self._real(images.boxes.take(regions, axis=0))
        mask = self._move(present) if images.ragged else None
        if mask is not None:
            features.mul_(mask[..., None])
            boxes = None if boxes is None else boxes * mask[..., None]
        words = None
        if images.classes is not None:
            words = self._move(self._class_tokens[images.classes[regions]])
        return replace(
            question,
            features=features,
            region_mask=mask,
            boxes=boxes,
            repeats=_repeats(features, numbers),
            region_words=words,
        )

    def batch(self, rows: np.ndarray) -> Batch:
        split = self.split
        places, answers, scores = split.labels.entries(rows)
        labels = torch.zeros(len(rows), self._num_answers, dtype=self._dtype, device=self._device)
        labels[self._move(places), self._move(answers).long()] = self._real(scores)
        return Batch(
            inputs=self.inputs(rows),
            labels=labels,
            question_types=self._move(split.question_types[rows]).long(),
            lengths=self._move(split.lengths[rows]).long(),
            prefix_lengths=self._move(split.prefix_lengths[rows]).long(),
            hints=None if split.hints is None else self._real(split.hints[rows]),
            nouns=None if split.nouns is None else self._move(split.nouns[rows]),
            indices=self._move(np.array(rows, np.int64)),
            kept={name: self._move(own[rows]) for name, own in self._kept_codes.items()},
        )

    def batches(self, parts: Iterable[np.ndarray]) -> Iterator[Batch]:
        """Yield each part's batch. Features on their way to a GPU are gathered one step ahead."""
        if self._device.type != "cuda" or self._resident is not None:
            return map(self.batch, parts)
        copies = _copy_stream(torch.cuda.current_device())

        def on_card(rows: np.ndarray) -> tuple[Batch, torch.cuda.Event]:
            # Each thread has its own current card and stream.
            with torch.cuda.device(copies.device), torch.cuda.stream(copies):
                return self.batch(rows), copies.record_event()

        return itertools.starmap(_once_copied, one_ahead(on_card, parts))

    def _gather(self, features: np.ndarray, regions: np.ndarray) -> Tensor:
        """Return `features[regions]` on the device. At the papers' sizes that is 151 MB a step."""
        shape, dtype = (*regions.shape, features.shape[1]), _DTYPES[features.dtype.name]
        cuda = self._device.type == "cuda"
        if cuda:  # torch reuses pinned memory itself, once the copy out of it has ended.
            found = torch.empty(shape, dtype=dtype, pin_memory=True)
        else:
            found = self._stored.lend(shape, dtype)
        # In its default mode, `take` fills a temporary array first.
        features.take(regions, axis=0, out=found.numpy(), mode="clip")
        if self._device.type == "cpu" and dtype != self._dtype:
            return self._widened.lend(shape, self._dtype).copy_(found)
        return found.to(self._device, non_blocking=cuda).to(self._dtype)

    def _move(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        # From pinned memory the copy is queued, and the host need not wait for the card.
        pinned = self._device.type == "cuda" and tensor.numel() > 0
        return (tensor.pin_memory() if pinned else tensor).to(self._device, non_blocking=pinned)

    def _real(self, array: np.ndarray) -> Tensor:
        return self._move(array).to(self._dtype)


@functools.cache
def _copy_stream(card: int) -> torch.cuda.Stream:
    """Return the stream on which a batch is copied while the card works on the one before."""
    return torch.cuda.Stream(card)


def _once_copied(batch: Batch, copied: torch.cuda.Event) -> Batch:
    """Make the card's further work wait for the batch. The host does not wait."""
    work = torch.cuda.current_stream()
    work.wait_event(copied)
    for tensor in tensors_of(batch):
        tensor.record_stream(work)  # or a later copy could take its memory during the step
    return batch


def _repeats(features: Tensor, images: np.ndarray) -> Repeats | None:
    """Return which questions share an image, or None where sharing costs more than it saves."""
    if features.device.type != "cpu" or features.shape[2] < _WIDE_FEATURES:
        return None
    _, first, which = np.unique(images, return_index=True, return_inverse=True)
    if len(first) > 0.75 * len(images):
        return None
    return Repeats(features, torch.from_numpy(first), torch.from_numpy(which))


def drawn_rows(weights: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    """Return as many rows as there are `weights`, drawn with replacement in proportion to them."""
    random = np.random.RandomState([seed, epoch, 1])
    return random.choice(len(weights), len(weights), p=weights / weights.sum())


def epoch_batches(
    size: int, batch_size: int, seed: int, epoch: int, images: np.ndarray | None = None
) -> list[np.ndarray]:
    """Return each global batch's rows. Every question appears once, whatever the worker count.

    Given each question's image, the images are shuffled, and their questions stay side by side.
    """
    random = np.random.RandomState([seed, epoch])
    order = random.permutation(size)
    if images is not None:
        turns = random.permutation(images.max() + 1)[images]
        order = order[turns[order].argsort(kind="stable")]
    cuts = list(range(batch_size, size, batch_size))
    # A remainder too small to give every worker a question joins the batch before it.
    if cuts and size - cuts[-1] < min(batch_size, _SHORTEST_BATCH):
        cuts.pop()
    return np.split(order, cuts)


class _Buffer:
    """Memory that is used again once no tensor refers to it. New pages cost more than the copy."""

    def __init__(self) -> None:
        self._memory = torch.empty(0)
        self._loan: Callable[[], np.ndarray | None] = lambda: None

    def lend(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        size, memory = math.prod(shape), self._memory
        if self._loan() is not None or len(memory) < size or memory.dtype != dtype:
            self._memory = torch.empty(size, dtype=dtype)
        # The tensor's storage keeps this array alive, for its views and for autograd too.
        array = self._memory[:size].view(shape).numpy()
        self._loan = weakref.ref(array)
        return torch.from_numpy(array)


def one_ahead(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """Yield what `map` would, while a thread computes the next result ahead of the caller."""
    with ThreadPoolExecutor(1) as thread:
        waiting = None
        for item in items:
            ready, waiting = waiting, thread.submit(function, item)
            if ready:
                yield ready.result()
        if waiting:
            yield waiting.result()


_BLOCK_ROWS = 1 << 14
_resident: dict[tuple[str, str], Tensor] = {}


def keep_on_card(dataset: Dataset, device: torch.device, share: float) -> None:
    """Keep the features on the GPU for this worker's later trials, if they fit in its `share`."""
    if device.type == "cuda" and dataset.images and resident_features(dataset, device) is None:
        free, total = torch.cuda.mem_get_info(device)
        if fits_in(dataset.images.features.nbytes, min(free, share * total)):
            load_features(dataset, device)


def fits_in(features: int, room: float) -> bool:
    """Return whether features of so many bytes leave half of the `room` for training."""
    return features < room / 2


def load_features(dataset: Dataset, device: torch.device) -> None:
    assert dataset.images
    _resident.clear()
    stored = dataset.images.features
    features = torch.empty(stored.shape, dtype=torch.tensor(stored[:0]).dtype, device=device)
    # In blocks, so that the host never holds a second copy.
    for start in range(0, len(stored), _BLOCK_ROWS):
        features[start : start + _BLOCK_ROWS] = torch.tensor(stored[start : start + _BLOCK_ROWS])
    _resident[dataset.fingerprint, device.type] = features


def resident_features(dataset: Dataset, device: torch.device) -> Tensor | None:
    """Return the features that are kept on the GPU, if any. A process uses only one card."""
    return _resident.get((dataset.fingerprint, device.type))
