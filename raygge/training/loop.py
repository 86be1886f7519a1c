"""The one training loop, for a test, a laptop or each worker of a cluster."""

import dataclasses
import socket
import time
from collections.abc import Callable, Iterator, Sequence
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
    saved = distributed.from_first_rank(checkpoint.newest(directory) if directory else None)
    if saved:
        _check_same_run(saved, config, dataset, directory)
        if saved.metrics is not None:
            return saved

    dataset = config.train.view(dataset)
    trainer = Trainer(config, dataset, device)
    method, stepper = trainer.method, trainer.stepper
    stepper.is_capturable &= may_capture
    if config.train.compile:
        compile_backbones(method)
    if saved:
        method.load_state_dict(saved.weights)
        stepper.load_state_dict(saved.optimizers)
        publish(len(saved.history))
        report(saved.history)  # The driver may not have heard of this epoch, and may prune on it.
    else:
        start_from(config, method, dataset)
    state = saved or Checkpoint(config.settings(), trainer.data, dataset.fingerprint, {}, [])

    with threads_for(method):
        # A small model's checkpoint takes milliseconds.
        with Saver(directory, publish, report, in_background=not is_small(method)) as saver:
            after_batch = _pacing(paced, stepper, dataset.sizes["train"])  # Nothing is being saved.
            for epoch in range(len(state.history), config.epochs):
                started = time.perf_counter()
                metrics = trainer.train_epoch(epoch, after_batch)
                splits = scored_splits(dataset, test=test == "every_epoch")
                metrics |= evaluate(method, dataset, splits, config.train.batch_size)
                _add_epoch(state, trainer, metrics, time.perf_counter() - started)
                saver.start(state)
                after_batch = saver.after_batch
        final = _final_model(state, trainer, dataset, test, marks)
    if directory:
        checkpoint.save_final(final, directory)
    return final


class Trainer:
    """A run's method, with the optimisers and the batches that train it."""

    def __init__(self, config: RunConfig, dataset: Dataset, device: torch.device) -> None:
        self.config = config
        self.data = DataInfo.of(dataset)
        self.method = config.build(self.data).to(device)
        self.stepper = Stepper(self.method, config.train, config.seed, device)
        self.loader = Loader(dataset, "train", device, config.train.dtype)

    def train_epoch(
        self, epoch: int, after_batch: Callable[[int], None] = lambda index: None
    ) -> dict[str, float]:
        """Train `epoch`, counted over all stages, and return the means of what it logged."""
        self.stepper.start_epoch(epoch)
        self.method.train()
        plan = _Plan(self.method, self.stepper, self.loader)
        with self.stepper.same_on_every_worker():
            self.method.plan_epoch(plan)
        self.learn_batches(self.batch_rows(plan.weights), after_batch)
        return self.stepper.finish_epoch()

    def batch_rows(self, weights: np.ndarray | None = None) -> list[np.ndarray]:
        """Return the rows of each batch in the epoch that has begun, drawn by any `weights`."""
        stepper, loader, seed = self.stepper, self.loader, self.config.seed
        pool = np.arange(len(loader.split))
        if stepper.hinted_only:
            assert loader.split.hints is not None
            pool = pool[loader.split.hints.any(1)]
        if weights is not None:
            if not weights[pool].any():
                raise InputError(f"sample_by gave no weight to any question of {stepper.stage!r}.")
            pool = pool[drawn_rows(weights[pool], seed, stepper.run_epoch)]
        images = loader.split.images[pool] if self.config.train.batching == "by_image" else None
        parts = epoch_batches(len(pool), stepper.batch_size, seed, stepper.run_epoch, images)
        return [pool[part] for part in parts]

    def learn_batches(
        self, parts: Sequence[np.ndarray], after_batch: Callable[[int], None] = lambda index: None
    ) -> None:
        """Take a step on each of `parts`, which are the rows of an epoch's batches."""
        batches = self.loader.batches(part[distributed.shard(len(part))] for part in parts)
        with flushing_subnormals(), cuda_graph.learning(self.method, self.stepper) as learn:
            for index, part in enumerate(parts):
                self.stepper.start_batch(index, len(parts), len(part))
                learn(next(batches))  # No name holds the batch, so its memory is free for the next.
                after_batch(index)

    def each_stage(self) -> Iterator[int]:
        """Begin each stage in turn, to try some steps of it, and yield its number of epochs."""
        first = 0
        for epochs in self.config.stage_epochs:
            self.stepper.start_epoch(first)
            yield epochs
            first += epochs


class _Plan:
    """The loop's side of `methods.EpochPlan`, which documents it."""

    def __init__(self, method: Method, stepper: Stepper, loader: Loader) -> None:
        self.stage, self.epoch, self.epochs = stepper.stage, stepper.epoch, stepper.epochs
        self.weights: np.ndarray | None = None
        self._method, self._loader, self._stepper = method, loader, stepper

    @torch.no_grad()
    def over_train(self, measure: Callable[[Batch], Tensor]) -> Tensor:
        size, batch_size = len(self._loader.split), self._stepper.batch_size
        rows = np.arange(size)[distributed.shard(size)]
        parts = np.split(rows, range(batch_size, len(rows), batch_size))
        modes = {module: module.training for module in self._method.modules()}
        self._method.eval()
        found = []
        # The workers may have unequal numbers of batches, so their draws must leave no trace.
        with self._stepper.same_on_every_worker():
            for batch in self._loader.batches(parts):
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


def _add_epoch(
    state: Checkpoint, trainer: Trainer, metrics: dict[str, float], seconds: float
) -> None:
    """Bring `state` up to the end of the epoch that `trainer` has just trained."""
    host, now = socket.gethostname(), time.time_ns() // 10**6
    state.history.append(Epoch(metrics=metrics, seconds=seconds, host=host, ended=now))
    state.weights = trainer.method.state_dict()
    state.optimizers = trainer.stepper.state_dict()
    is_best = _kept_epoch(state.history, trainer.config) == len(state.history) - 1
    if trainer.config.train.checkpoint_selection == "best_val" and is_best:
        state.selected = {name: weight.clone() for name, weight in state.weights.items()}


def _final_model(
    state: Checkpoint, trainer: Trainer, dataset: Dataset, test: TestAccess, marks: Marks
) -> Checkpoint:
    """Return the weights and scores of the kept epoch, with what they were made from."""
    config, method = trainer.config, trainer.method
    if state.selected:
        method.load_state_dict(state.selected)
    metrics = dict(state.history[_kept_epoch(state.history, config)]["metrics"])
    if test == "at_end" and is_scorable(dataset, "test"):
        metrics |= evaluate(method, dataset, ["test"], config.train.batch_size)
    return dataclasses.replace(
        state,
        weights=method.state_dict(),
        optimizers={},
        selected={},
        metrics=metrics,
        trained_on=torch.tensor(train_hashes(dataset)),
        spellings=dataset.answer_spellings(),
        marks=marks | dev_marks(dataset),
        code=checkpoint.code_hash(config),
    )


def _kept_epoch(history: Sequence[Epoch], config: RunConfig) -> int:
    """Return the epoch whose weights the run keeps, among those done."""
    first = sum(config.stage_epochs[:-1])  # Earlier stages only prepare the model.
    metric = config.train.selection_metric
    if config.train.checkpoint_selection == "last" or not metric or len(history) <= first:
        return len(history) - 1
    worst = -sign(metric) * np.inf  # An epoch lacks a grounding metric whose group is empty.
    scores = [sign(metric) * epoch["metrics"].get(metric, worst) for epoch in history]
    return scores.index(max(scores[first:]), first)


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


def _check_same_run(
    saved: Checkpoint, config: RunConfig, dataset: Dataset, directory: Path | None
) -> None:
    now = config.settings() | {"data": dataset.fingerprint}
    # The names come first, because validating settings imports the code that they name.
    old_names = {path: saved.settings[path] for path in CLASS_PATHS}
    changes = differences(old_names, {path: now[path] for path in CLASS_PATHS})
    if not changes:
        # Through RunConfig, so that a setting added since the checkpoint has its default.
        before = RunConfig.from_settings(saved.settings).settings() | {"data": saved.fingerprint}
        changes = differences(before, now)
    if changes:
        raise InputError(
            f"{directory} holds another run ({'; '.join(changes)}). Use another --name."
        )
