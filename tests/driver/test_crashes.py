"""A driver that crashes at random points, again and again, loses nothing and repeats nothing."""

import itertools
import random

import optuna
import pytest

from raygge.driver.run_results import StorageFailed, WorkerLost
from raygge.results.folder import ResultsFolder
from raygge.results.studies import OPTUNA_STATES
from tests.driver.simulation import RATE, Lab, history, peak

# Every write that the driver makes, each of which may be its last or be cut off.
WRITES = [
    *((ResultsFolder, name) for name in ("save", "save_outline", "delete_checkpoints")),
    *((optuna.Study, name) for name in ("ask", "tell", "add_trial")),
    *((optuna.Trial, name) for name in ("suggest_float", "report", "set_constraint")),
]
TRIALS, SEEDS = 5, 2


class Crash(BaseException):
    pass


def run_with_crashes(lab, experiment, rng, monkeypatch, **options):
    """Return the runs at the end, and how often the driver crashed."""
    left = 0

    def tick():
        nonlocal left
        if (left := left - 1) == 0:
            raise Crash

    def fragile(write):
        def wrapped(*arguments, **keywords):
            tick()
            result = write(*arguments, **keywords)
            tick()
            return result

        return wrapped

    with monkeypatch.context() as patch:
        for owner, name in WRITES:
            patch.setattr(owner, name, fragile(getattr(owner, name)))
        for crashes in itertools.count():
            left = rng.randint(1, 40)
            try:
                return lab.run(experiment, rng=rng, **options), crashes
            except Crash:
                assert crashes < 200


@pytest.mark.parametrize(("seed", "pruner"), [*enumerate(["none", "median", "asha"])])
def test_one_run_at_a_time_gives_exactly_the_runs_of_an_unbroken_sweep(
    lab, tiny, tmp_path, monkeypatch, seed, pruner
):
    space = RATE + f"search: {{startup_trials: 2, pruner: {pruner}}}"
    experiment, unbroken = lab.sweep(space, TRIALS, seeds=SEEDS), Lab(tiny, tmp_path / "unbroken")

    runs, crashes = run_with_crashes(lab, experiment, random.Random(seed), monkeypatch)

    assert crashes >= 5
    assert runs == unbroken.run(experiment)
    assert lab.trained == unbroken.trained
    assert lab.folder.outline() == unbroken.folder.outline()
    assert lab.folder.checkpoint_keys() == unbroken.folder.checkpoint_keys()


def test_a_steered_sweep_also_gives_the_runs_of_an_unbroken_one(lab, tiny, tmp_path, monkeypatch):
    earlier, unbroken = Lab(tiny, tmp_path / "earlier"), Lab(tiny, tmp_path / "unbroken")
    earlier.run(earlier.sweep(RATE, 3))
    steering = {"finalists": 2, "require": ["val/accuracy>=0.0002"]}
    space = RATE + "enqueue: [{train.learning_rate: 0.002}]"
    experiment = lab.sweep(space, 6, seeds=1, from_=[str(earlier.folder.path)], **steering)

    runs, crashes = run_with_crashes(lab, experiment, random.Random(0), monkeypatch)

    assert crashes >= 3
    assert [run.source for run in runs if run.search] == ["work"] * 3 + [None] * 3
    assert sum(run.role == "finalist" for run in runs) == 4
    assert runs == unbroken.run(experiment)
    assert lab.trained == unbroken.trained
    assert lab.folder.outline() == unbroken.folder.outline()


@pytest.mark.parametrize(("seed", "pruner"), [*enumerate(["none", "median", "hyperband", "asha"])])
def test_several_at_a_time_with_lost_workers_leave_a_whole_sweep(lab, monkeypatch, seed, pruner):
    rng = random.Random(seed)
    experiment = lab.sweep(
        RATE + f"search: {{startup_trials: 2, pruner: {pruner}}}", TRIALS, seeds=2
    )

    def fault():
        return rng.choice([WorkerLost("killed"), StorageFailed("no answer"), *[None] * 18])

    runs, crashes = run_with_crashes(lab, experiment, rng, monkeypatch, concurrency=3, fault=fault)

    assert crashes >= 5
    trials, seeds = ([run for run in runs if bool(run.search) == kind] for kind in (True, False))
    assert [trial.number for trial in trials] == list(range(TRIALS))
    assert len({str(trial.params) for trial in trials}) == TRIALS
    assert {trial.state for trial in trials} <= {"complete", "pruned"}
    assert {(run.state, len(run.history)) for run in seeds} == {("complete", 4)}
    assert all(run.history == history(run, len(run.history)) for run in runs)
    assert lab.trained == {(r.key, n + 1): 1 for r in runs for n in range(len(r.history))}

    winner, rows = (
        max((t for t in trials if t.state == "complete"), key=peak),
        lab.folder.outline().rows,
    )
    assert rows[0].settings == winner.settings
    assert {key for row in rows for key in row.keys} == {run.key for run in seeds}
    assert set(lab.folder.checkpoint_keys()) == {winner.key, *(run.key for run in seeds)}
    with lab.folder as folder:
        stored = folder.studies.load("search").trials
    assert [(t.state, len(t.intermediate_values)) for t in stored] == [
        (OPTUNA_STATES[trial.state], len(trial.history)) for trial in trials
    ]
