"""A real scheduler, folder and Optuna, with workers that make their scores up."""

import contextlib
import math
import random
from collections import Counter

import safetensors.torch
import torch

from raygge.commands import resuming
from raygge.commands.warm_start import earlier_trials
from raygge.driver import driver
from raygge.driver.callbacks import CheckpointRetention, StatusFile
from raygge.driver.run_results import Completed, Decision, Progress, Started
from raygge.driver.scheduler import Scheduler
from raygge.experiments import sweep
from raygge.experiments.plan import Plan
from raygge.experiments.request import Request
from raygge.options import CompareOptions, Options, TuneOptions
from raygge.progress import handled_by
from raygge.results import layout
from raygge.results.claim import claim

RATE = "params: {train.learning_rate: {log: [1e-4, 1]}}\n"


def peak(run):
    return 100 - 10 * abs(math.log10(run.settings["train.learning_rate"]) + 3)


def scores(run, epoch=0):
    rate = run.settings["train.learning_rate"]
    return {"val/robust": peak(run) + epoch / 100, "val/accuracy": rate}


def history(run, epochs):
    return [
        {"metrics": scores(run, epoch), "seconds": 1.0, "host": "here", "ended": 0}
        for epoch in range(epochs)
    ]


def completed(run):
    epochs = run.settings["train.epochs"]
    return Completed(history(run, epochs), scores(run, epochs - 1))


def _typed(options):
    """Return options with each time as the command line has it."""
    budget = options.get("time_budget")
    return options | {"time_budget": budget and f"{budget}s"}


class Lab:
    """One results folder, on which each call of `scheduler` or `run` is a new driver."""

    def __init__(self, dataset, out):
        out.mkdir(exist_ok=True)
        data = str(dataset.path.parent)
        self.request = Request(Options(data=data, preset=("small",), out=out, name="work"))
        self.folder = self.request.folder("work")
        self.messages, self.now = [], 0.0
        self.trained = Counter()
        """How often each (key, epoch) was trained."""

    def sweep(
        self, text, trials, objectives=("val/robust",), seeds=0, method="gge", epochs=4, **more
    ):
        base = f"base: {{method: {{name: {method}}}, train: {{epochs: {epochs}}}}}\n"
        (path := self.request.out / "space.yaml").write_text(base + text)
        counts = {"trials": trials, "seeds": seeds, "objective": objectives}
        return sweep.tune(self.request, TuneOptions(space=str(path), **counts, **_typed(more)))

    def comparison(self, spaces, **more):
        return sweep.compare(self.request, CompareOptions(space=spaces, **_typed(more)))

    @contextlib.contextmanager
    def scheduler(self, asked):
        with handled_by(self.messages.append):
            _, stored = resuming.find(self.request, asked.model_copy(update=self._name))
            experiment = resuming.carried_on(stored, asked) if stored else asked
            plan = Plan(experiment, self.request.dataset, self.request.info)
            with claim(self.folder, experiment):
                earlier = earlier_trials(plan, self.folder, asked.earlier)
                yield Scheduler(plan, self.folder, lambda: self.now, earlier=earlier)

    @property
    def _name(self):
        return {"name": self.folder.path.name}

    def run(self, experiment, callbacks=(), **options):
        """Run to the end, and return the runs that the folder then holds."""
        with self.scheduler(experiment) as scheduler:
            retention = CheckpointRetention(self.folder)
            callbacks = [StatusFile(self.folder, scheduler, dict), retention, *callbacks]
            executor = contextlib.nullcontext(Workers(self, **options).run)
            driver.run(scheduler, self.folder, executor, callbacks)
        return self.runs()

    def runs(self):
        with self.folder:
            return self.folder.runs()


class Workers:
    """An executor whose runs take turns at random, and keep their epochs in real files."""

    def __init__(self, lab, concurrency=1, rng=None, fault=lambda: None):
        self._lab, self._concurrency, self._fault = lab, concurrency, fault
        self._rng = rng or random.Random(0)

    def run(self, scheduler):
        active, scheduler.pace.concurrency = {}, self._concurrency
        while not scheduler.is_finished:
            scheduler.on_step()
            while len(active) < self._concurrency and (run := scheduler.suggest()):
                assert run.key not in active
                active[run.key] = self._train(run)
            self._lab.now += 1
            assert self._lab.now < 100_000, "the scheduler is stuck"
            if active:
                key = self._rng.choice(sorted(active))
                result = self._fault() or next(active[key])
                if scheduler.on_result(key, result) is not Decision.CONTINUE:
                    del active[key]

    def _train(self, run):
        """As `fit` does, save each epoch before reporting it, and report again after resuming."""
        folder = self._lab.folder.checkpoints(run.key).path
        folder.mkdir(parents=True, exist_ok=True)
        yield Started()
        if not (folder / layout.MODEL).exists():
            if saved := len(list(folder.iterdir())):
                yield Progress(history(run, saved))
            for epoch in range(saved + 1, run.settings["train.epochs"] + 1):
                self._lab.trained[run.key, epoch] += 1
                (folder / layout.epoch_file(epoch)).touch()
                yield Progress(history(run, epoch))
            safetensors.torch.save_file({"x": torch.zeros(1)}, folder / layout.MODEL)
        yield completed(run)
