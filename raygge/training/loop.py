"""The one training loop, for a test, a laptop or each worker of a cluster."""

import dataclasses
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from raygge import distributed
from raygge.backbones.base import compile_backbones
from raygge.config import CLASS_PATHS, differences
from raygge.data.batch import Batch
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.loading import Loader, drawn_rows, epoch_batches
from raygge.errors import InputError
from raygge.methods import Method
from raygge.results.experiment import NO_MARKS, Marks
from raygge.results.run import Epoch, TestAccess, sign
from raygge.training import checkpoint, cuda_graph
from raygge.training.checkpoint import Checkpoint, Reporter, Saver
from raygge.training.config import RunConfig
from raygge.training.devices import flushing_subnormals, is_small, threads_for
from raygge.training.evaluation import evaluate, is_scorable, scored_splits
from raygge.training.overlap import dev_marks, train_hashes
from raygge.training.starting_weights import start_from
from raygge.training.step import Stepper


def plan_epoch(method: Method, stepper: Stepper, loader: Loader) -> np.ndarray | None:
    """Let the method prepare the epoch that has begun, and return any sampling weights."""
    plan = _Plan(method, stepper, loader)
    with stepper.same_on_every_worker():
        method.plan_epoch(plan)
    return plan.weights


class _Plan:
    def __init__(self, method: Method, stepper: Stepper, loader: Loader) -> None:
        self.stage, self.epoch, self.epochs = stepper.stage, stepper.epoch, stepper.epochs
        self.weights: np.ndarray | None = None
        self._method, self._loader, self._stepper = method, loader, stepper

    @torch.no_grad()
    def over_train(self, measure: Callable[[Batch], Tensor]) -> Tensor:
        size, batch_size = len(self._loader.split), self._stepper.batch_size
        rows = np.arange(size)[distributed.shard(size)]
        modes = {module: module.training for module in self._method.modules()}
        self._method.eval()
        found = []
        # The workers may have unequal numbers of batches, so their draws must leave no trace.
        with self._stepper.same_on_every_worker():
            for batch in self._loader.batches(
                np.split(rows, range(batch_size, len(rows), batch_size))
            ):
                found.append(measure(batch))
                if getattr(found[-1], "shape", ())[:1] != (len(batch.labels),):
                    raise InputError("over_train needs a tensor with one row for each question.")
        for module, mode in modes.items():
            module.training = mode
        values = torch.cat(found)
        wide = values.long() if values.dtype == torch.bool else values  # Truth values have no sum.
        return distributed.gather(wide, size).to(values.dtype)

    def sample_by(self, weights: Tensor) -> None:
        given, size = torch.as_tensor(weights).detach().cpu().double(), len(self._loader.split)
        if given.shape != (size,):
            raise InputError(
                f"sample_by needs one weight for each of the {size:,} training questions, and got "
                f"the shape {tuple(given.shape)}."
            )
        if not (given.isfinite().all() and given.min() >= 0 and given.sum() > 0):
            raise InputError("sample_by needs finite weights from 0, and at least one above 0.")
        self.weights = given.numpy().copy()


_CPU = torch.device("cpu")


def fit(
    config: RunConfig,
    dataset: Dataset,
    directory: Path | None = None,
    *,
    report: Reporter = lambda history: None,
    publish: Callable[[int], None] = lambda epochs: None,
    paced: Callable[[float], None] = lambda seconds: None,
    test: TestAccess = "never",
    device: torch.device = _CPU,
    may_capture: bool = True,
    marks: Marks = NO_MARKS,
) -> Checkpoint:
    """Train, or go on from the newest checkpoint in `directory`, and return the final model.

    Args:
        directory: A local folder for checkpoints, used by the first worker only. None keeps none.
        report: Called on every worker with all epochs so far, once the newest is saved. It may
            raise to stop the run. A large model is by then some way into its next epoch.
        publish: Called with the number of epochs before each report, to copy the checkpoint
            elsewhere. For a large model it runs in the thread that saves.
        paced: Called on every worker after the first few steps, with an estimate of the seconds of
            an epoch.
        test: When the test split is scored. With "never" it is not even loaded.
        may_capture: False takes ordinary steps, whatever `train.cuda_graph` says.
        marks: What of the test split chose these settings, which the final model records.
    """
    config = config.with_selection_metric(dataset)
    directory = directory if distributed.rank() == 0 else None
    saved = resumable(config, dataset, directory)
    if saved and saved.metrics is not None:
        return saved
    training = Training(config, dataset, directory, saved, test, device)
    training.stepper.is_capturable &= may_capture
    if saved:
        publish(len(saved.history))
        report(saved.history)  # The driver may not have heard of this epoch, and may prune on it.
    method, stepper, loader = training.method, training.stepper, training.loader

    def save(write: Callable[[], None], epochs: int) -> None:
        write()
        publish(epochs)

    with threads_for(method):
        # A small model's checkpoint takes milliseconds.
        with Saver(report, in_background=not is_small(method)) as saver:
            after_batch = _pacing(paced, stepper, len(loader.split))  # Nothing is being saved yet.
            for epoch in range(len(training.history), config.epochs):
                started = time.perf_counter()
                metrics = train_epoch(method, stepper, loader, config, epoch, after_batch)
                after_batch = saver.after_batch
                training.end_epoch(metrics | training.validate(), time.perf_counter() - started)
                saver.wait()  # Memory holds one copy of a checkpoint at a time.
                saver.start(partial(save, training.copy_checkpoint(), epoch + 1), training.history)
        return training.finish(marks)


def _pacing(
    paced: Callable[[float], None], stepper: Stepper, questions: int
) -> Callable[[int], None]:
    """Return an `after_batch` that times the second and third step. The first one warms up."""
    ends: list[float] = []

    def after_batch(index: int) -> None:
        if index <= 2:
            ends.append(time.perf_counter())
        if index == 2:
            paced((ends[2] - ends[0]) / 2 * questions / stepper.batch_size)

    return after_batch


def resumable(config: RunConfig, dataset: Dataset, directory: Path | None) -> Checkpoint | None:
    """Return the run's newest checkpoint on every worker, or refuse one of another run."""
    saved = distributed.from_first_rank(checkpoint.newest(directory) if directory else None)
    if saved:
        _check_same_run(saved, config, dataset, directory)
    return saved


class Training:
    """A run between two epochs: its model, its optimisers and its record."""

    def __init__(
        self,
        config: RunConfig,
        dataset: Dataset,
        directory: Path | None,
        saved: Checkpoint | None,
        test: TestAccess,
        device: torch.device,
    ) -> None:
        self.config, self._directory, self._test = config, directory, test
        self._dataset = dataset = config.train.view(dataset)
        self.data = DataInfo.of(dataset)
        self.method = config.build(self.data).to(device)
        if config.train.compile:
            compile_backbones(self.method)
        self.stepper = Stepper(self.method, config.train, config.seed, device)
        self._state = saved or Checkpoint(config.settings(), self.data, dataset.fingerprint, {}, [])
        self.history = self._state.history
        if saved:
            self.method.load_state_dict(saved.weights)
            _load_optimizers(self.stepper, saved.optimizers)
        else:
            start_from(config, self.method, dataset)
        self.loader = Loader(dataset, "train", device, config.train.dtype)

    def validate(self) -> dict[str, float]:
        watched = scored_splits(self._dataset, test=self._test == "every_epoch")
        return evaluate(self.method, self._dataset, watched, self.config.train.batch_size)

    def end_epoch(self, metrics: dict[str, float], seconds: float) -> None:
        """Add the epoch to the history."""
        state, config, now = self._state, self.config, time.time_ns() // 10**6
        epoch = Epoch(metrics=metrics, seconds=seconds, host=socket.gethostname(), ended=now)
        self.history.append(epoch)
        state.weights, state.optimizers = self.method.state_dict(), _optimizer_state(self.stepper)
        is_best = _selected(state, config) == len(self.history) - 1
        if config.train.checkpoint_selection == "best_val" and is_best:
            state.selected = {name: weight.clone() for name, weight in state.weights.items()}

    def copy_checkpoint(self) -> Callable[[], None]:
        """Return the function that saves the run as it is now, however it changes meanwhile."""
        return checkpoint.keeping(self._state, self._directory) if self._directory else lambda: None

    def finish(self, marks: Marks = NO_MARKS) -> Checkpoint:
        """Return the final model, and save it in place of the epochs' checkpoints."""
        state, dataset = self._state, self._dataset
        if state.selected:
            self.method.load_state_dict(state.selected)
        metrics = dict(self.history[_selected(state, self.config)]["metrics"])
        if self._test == "at_end" and is_scorable(dataset, "test"):
            metrics |= evaluate(self.method, dataset, ["test"], self.config.train.batch_size)
        final = dataclasses.replace(
            state,
            weights=self.method.state_dict(),
            optimizers={},
            selected={},
            metrics=metrics,
            trained_on=torch.tensor(train_hashes(dataset)),
            spellings=dataset.answer_spellings(),
            marks=marks | dev_marks(dataset),
            code=checkpoint.code_hash(self.config),
        )
        if self._directory:
            checkpoint.keeping(final, self._directory)()
        return final


def train_epoch(
    method: Method,
    stepper: Stepper,
    loader: Loader,
    config: RunConfig,
    epoch: int,
    after_batch: Callable[[int], None] = lambda index: None,
) -> dict[str, float]:
    stepper.start_epoch(epoch)
    parts = stage_batches(
        stepper, loader, config, epoch, plan_epoch(method.train(), stepper, loader)
    )
    learn_batches(method, stepper, loader, parts, after_batch)
    return stepper.finish_epoch()


def learn_batches(
    method: Method,
    stepper: Stepper,
    loader: Loader,
    parts: Sequence[np.ndarray],
    after_batch: Callable[[int], None] = lambda index: None,
) -> None:
    """Take a step on each of `parts`, which are the rows of an epoch's batches."""
    batches = loader.batches(part[distributed.shard(len(part))] for part in parts)
    with flushing_subnormals(), cuda_graph.learning(method, stepper) as learn:
        for index, part in enumerate(parts):
            stepper.start_batch(index, len(parts), len(part))
            learn(next(batches))  # No name holds the batch, so its memory is free for the next.
            after_batch(index)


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
    metric = config.train.selection_metric
    if config.train.checkpoint_selection == "last" or not metric or len(state.history) <= first:
        return len(state.history) - 1
    worst = -sign(metric) * np.inf  # An epoch lacks a grounding metric whose group is empty.
    scores = [sign(metric) * epoch["metrics"].get(metric, worst) for epoch in state.history]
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


def _optimizer_state(stepper: Stepper) -> dict[str, Tensor]:
    return {
        f"{group}.{number}.{name}": value
        for group, optimizer in stepper.optimizers.items()
        for number, weight in enumerate(optimizer.weights)
        for name, value in optimizer.state.get(weight, {}).items()
    }


def _load_optimizers(stepper: Stepper, saved: dict[str, Tensor]) -> None:
    for group, optimizer in stepper.optimizers.items():
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in saved.items():
            owner, number, name = key.rsplit(".", 2)  # a stage's or group's name may hold dots
            if owner == group:
                state.setdefault(int(number), {})[name] = value
        for place, own in state.items():
            optimizer.load(optimizer.weights[place], own)
