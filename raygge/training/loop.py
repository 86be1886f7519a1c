"""The one training loop, for a test, a laptop or each worker of a cluster."""

import contextlib
import dataclasses
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from raygge import distributed
from raygge.backbones.base import compile_backbones
from raygge.config import CLASS_PATHS, differences
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.loading import Loader, drawn_rows, epoch_batches
from raygge.errors import InputError
from raygge.methods import Method
from raygge.methods.inverse_supervision import learn
from raygge.results.run import Epoch, TestAccess
from raygge.training import checkpoint
from raygge.training.checkpoint import Checkpoint
from raygge.training.config import RunConfig
from raygge.training.epoch_plan import plan_epoch
from raygge.training.evaluation import evaluate, is_scorable, scored_splits
from raygge.training.init_from import start_from
from raygge.training.overlap import train_hashes
from raygge.training.step import Stepper

Reporter = Callable[[list[Epoch]], None]

_CPU = torch.device("cpu")
_SMALL_MODEL = 2_000_000  # weights


def fit(
    config: RunConfig,
    dataset: Dataset,
    directory: Path | None = None,
    *,
    report: Reporter = lambda history: None,
    test: TestAccess = "never",
    device: torch.device = _CPU,
) -> Checkpoint:
    """Train, or go on from the newest checkpoint in `directory`, and return the final model.

    Args:
        directory: A local folder for checkpoints, used by the first worker only. None keeps none.
        report: Called on every worker with all epochs so far, once the newest is saved. It may
            raise to stop the run.
        test: When the test split is scored. With "never" it is not even loaded.
    """
    directory = directory if distributed.rank() == 0 else None
    saved = distributed.from_first_rank(checkpoint.newest(directory) if directory else None)
    if saved:
        _check_same_run(saved, config, dataset, directory)
        if saved.metrics is not None:
            return saved
    dataset = config.train.view(dataset)
    data = DataInfo.of(dataset)
    if device.type == "cuda":
        torch.set_float32_matmul_precision("high")  # TF32, which cuDNN's GRU uses already
    method = config.build(data).to(device)
    if config.train.compile:
        compile_backbones(method)
    stepper = Stepper(method, config.train, config.seed, device)
    state = saved or Checkpoint(config.settings(), data, dataset.fingerprint, {}, [])
    if saved:
        method.load_state_dict(saved.weights)
        _load_optimizers(stepper, saved.optimizers)
        # The driver may not have heard of this epoch, and may want to prune on it.
        report(state.history)
    else:
        start_from(config, method, dataset)

    train, loader = config.train, Loader(dataset, "train", device, config.train.dtype)
    watched = scored_splits(dataset, test=test == "every_epoch")
    with threads_for(method, torch.get_num_threads()):
        for epoch in range(len(state.history), config.epochs):
            started = time.perf_counter()
            metrics = train_epoch(method, stepper, loader, config, epoch)
            metrics |= evaluate(method, dataset, watched, train.batch_size)
            seconds = time.perf_counter() - started
            state.history.append(
                Epoch(
                    metrics=metrics,
                    seconds=seconds,
                    host=socket.gethostname(),
                    ended=time.time_ns() // 10**6,
                )
            )
            state.weights, state.optimizers = method.state_dict(), _optimizer_state(stepper)
            if train.checkpoint_selection == "best_val" and _selected(state, config) == epoch:
                state.selected = {name: weight.clone() for name, weight in state.weights.items()}
            if directory:
                checkpoint.keep(state, directory)
            report(state.history)

        if state.selected:
            method.load_state_dict(state.selected)
        metrics = dict(state.history[_selected(state, config)]["metrics"])
        if test == "at_end" and is_scorable(dataset, "test"):
            metrics |= evaluate(method, dataset, ["test"], train.batch_size)
    final = dataclasses.replace(
        state,
        weights=method.state_dict(),
        optimizers={},
        selected={},
        metrics=metrics,
        trained_on=torch.tensor(train_hashes(dataset)),
        spellings=dataset.answer_spellings(),
    )
    if directory:
        checkpoint.keep(final, directory)
    return final


def train_epoch(
    method: Method, stepper: Stepper, loader: Loader, config: RunConfig, epoch: int
) -> dict[str, float]:
    stepper.start_epoch(epoch)
    parts = stage_batches(
        stepper, loader, config, epoch, plan_epoch(method.train(), stepper, loader)
    )
    batches = loader.batches(part[distributed.shard(len(part))] for part in parts)
    for index, part in enumerate(parts):
        stepper.start_batch(index, len(parts), len(part))
        # No name holds the batch, so its memory is free for the next.
        learn(method, next(batches), stepper)
    return stepper.finish_epoch()


def stage_batches(
    stepper: Stepper,
    loader: Loader,
    config: RunConfig,
    epoch: int,
    weights: np.ndarray | None = None,
) -> list[np.ndarray]:
    """Return the rows of each batch in an epoch that `stepper` has begun."""
    pool = np.arange(len(loader.split))
    if stepper.hinted_only:
        assert loader.hints is not None
        pool = pool[loader.hints.any(1)]
    if weights is not None:
        if not weights[pool].any():
            raise InputError(f"sample_by gave no weight to any question of {stepper.stage!r}.")
        pool = pool[drawn_rows(weights[pool], config.seed, epoch)]
    images = loader.split.images[pool] if config.train.batching == "by_image" else None
    parts = epoch_batches(len(pool), stepper.batch_size, config.seed, epoch, images)
    return [pool[part] for part in parts]


def _selected(state: Checkpoint, config: RunConfig) -> int:
    """The epoch whose weights the run keeps, among those done."""
    first = sum(config.stage_epochs[:-1])  # earlier stages only prepare the model
    if config.train.checkpoint_selection == "last" or len(state.history) <= first:
        return len(state.history) - 1
    scores = [epoch["metrics"][config.train.selection_metric] for epoch in state.history]
    return scores.index(max(scores[first:]), first)


def _check_same_run(
    saved: Checkpoint, config: RunConfig, dataset: Dataset, directory: Path | None
) -> None:
    now = config.settings() | {"data": dataset.fingerprint}
    # The names come first, because validating settings imports the code that they name.
    changes = differences(*({p: each[p] for p in CLASS_PATHS} for each in (saved.settings, now)))
    if not changes:
        # Through RunConfig, so that a setting added since the checkpoint has its default.
        before = RunConfig.from_settings(saved.settings).settings() | {"data": saved.fingerprint}
        changes = differences(before, now)
    if changes:
        raise InputError(
            f"{directory} holds another run ({'; '.join(changes)}). Use another --name."
        )


@contextlib.contextmanager
def threads_for(method: Method, available: int) -> Iterator[None]:
    """One thread for a small model. More gain nothing there, and they change the order of sums, so
    the same seed would give other weights on a machine with more cores."""
    threads = torch.get_num_threads()
    is_small = sum(weight.numel() for weight in method.parameters()) < _SMALL_MODEL
    torch.set_num_threads(1 if is_small else available)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _optimizer_state(stepper: Stepper) -> dict[str, Tensor]:
    return {
        f"{group}.{number}.{name}": value
        for group, optimizer in stepper.optimizers.items()
        for number, state in optimizer.state_dict()["state"].items()
        for name, value in state.items()
    }


def _load_optimizers(stepper: Stepper, saved: dict[str, Tensor]) -> None:
    for group, optimizer in stepper.optimizers.items():
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in saved.items():
            owner, number, name = key.rsplit(".", 2)  # a stage's or group's name may hold dots
            if owner == group:
                state.setdefault(int(number), {})[name] = value
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
