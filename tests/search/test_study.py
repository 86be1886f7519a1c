"""The search on real Optuna, with made-up scores in place of training."""

import contextlib
import math

import optuna
import pytest

from raygge.data.info import DataInfo
from raygge.search.space import Space
from raygge.search.study import Search, open_storage

RATE = "params: {train.learning_rate: {log: [1e-4, 1]}}\n"
FINITE = """
params:
  method.biases: {choice: [d, q, dq]}
  method.schedule: {choice: [iter, tog], when: {method.biases: [q, dq]}}
"""


@pytest.fixture
def start(tiny, tmp_path):
    """Each call is a new driver on the same folder."""
    with contextlib.ExitStack() as stack:

        def start(text, trials, objectives=("val/robust",), method="gge", folder=tmp_path):
            base = f"base: {{method: {{name: {method}}}, train: {{epochs: 4}}}}\n"
            (path := folder / "space.yaml").write_text(base + text)
            space = Space(path, ["small"], {}, DataInfo.of(tiny))
            storage = stack.enter_context(open_storage(folder))
            return Search(storage, "search", space, objectives, trials=trials, parent="sweep")

        yield start


def peak(run):
    return 100 - 10 * abs(math.log10(run.settings["train.learning_rate"]) + 3)


def train(search, run, score=peak, epochs=4):
    metrics = {"val/robust": score(run), "val/accuracy": run.settings["train.learning_rate"]}
    while run.state == "running" and len(run.history) < epochs:
        run.history = [*run.history, {"metrics": metrics, "seconds": 1.0, "ended": 0}]
        search.update(run)
    if run.state == "running" and epochs == 4:
        run.state, run.metrics = "complete", metrics
        search.update(run)


def finish(search, **options):
    while run := search.next_run():
        train(search, run, **options)
    assert search.done
    return list(search.trials.values())


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_a_finite_space_ends_after_each_setting_once(start, sampler):
    trials = finish(start(f"{FINITE}search: {{sampler: {sampler}, startup_trials: 2}}", trials=50))
    assert [trial.number for trial in trials] == [0, 1, 2, 3, 4]
    assert trials[0].params == {"method.biases": "dq", "method.schedule": "tog"}
    assert len({tuple(trial.params.items()) for trial in trials}) == 5


def test_running_trials_are_not_repeated_either(start):
    search = start(FINITE, trials=50)
    runs = list(iter(search.next_run, None))
    assert len({str(run.settings) for run in runs}) == len(runs) == 5


def test_a_refused_combination_is_never_handed_out(start):
    text = """
params:
  method.loss_family: {choice: [bce, sxce]}
  method.pseudo_label: {choice: [paper, residual]}
"""
    tried = {tuple(trial.params.values()) for trial in finish(start(text, trials=9))}
    assert tried == {("bce", "paper"), ("bce", "residual"), ("sxce", "paper")}


def test_choices_may_be_lists_and_null(start):
    text = """
params:
  method.hqd_ratios: {choice: [[1], [1/3, 1/2, 1]]}
  method.margin_entropy_limit: {choice: [4.5, null]}
"""
    trials = finish(start(text, trials=9, method="hqd_em"))
    assert len(trials) == 4
    assert list(trials[0].params.values()) == [["1/3", "1/2", 1], 4.5]
    assert {t.run.settings["method.margin_entropy_limit"] for t in trials} == {4.5, None}


def test_tpe_closes_in_on_the_peak(start):
    trials = finish(start(RATE, trials=30))
    scores = [trial.run.metrics["val/robust"] for trial in trials]
    # Uniform draws average 87.5.
    assert sum(scores[15:]) / 15 > 92


def test_resuming_and_extending_give_the_trials_of_an_unbroken_search(start, tmp_path):
    first = start(RATE, trials=4)
    train(first, first.next_run())
    train(first, left := first.next_run(), epochs=2)

    second = start(RATE, trials=4)
    again = second.next_run()
    assert (again.key, len(again.history)) == (left.key, 2)
    train(second, again)
    assert len(finish(second)) == 4

    extended = finish(start(RATE, trials=8))
    (other := tmp_path / "unbroken").mkdir()
    assert extended == finish(start(RATE, trials=8, folder=other))


def test_a_trial_that_was_asked_for_but_never_stored_is_taken_up(start):
    first = start(RATE, trials=3)
    train(first, first.next_run())
    first.study.ask()
    assert [trial.number for trial in finish(start(RATE, trials=3))] == [0, 1, 2]


@pytest.mark.parametrize("pruner", ["median", "successive_halving", "hyperband"])
def test_weak_trials_are_pruned_only_after_their_grace_period(start, pruner):
    text = (
        f"{RATE}search: {{sampler: random, pruner: {pruner}, grace_epochs: 2, startup_trials: 2}}"
    )
    search = start(text, trials=10)
    pruned = [trial for trial in finish(search) if trial.run.state == "pruned"]
    assert pruned
    assert all(2 <= len(trial.run.history) < 4 for trial in pruned)
    stored = search.study.get_trials(states=[optuna.trial.TrialState.PRUNED])
    assert [trial.number for trial in stored] == [trial.number for trial in pruned]
    assert search.best().run.state == "complete"


def test_a_failed_trial_never_wins_and_is_not_handed_out_again(start):
    search = start(RATE, trials=3)
    train(search, run := search.next_run(), score=lambda run: 1000, epochs=2)
    run.state, run.error = "failed", "training diverged"
    search.update(run)

    resumed = start(RATE, trials=3)
    assert [trial.run.state for trial in finish(resumed)] == ["failed", "complete", "complete"]
    assert resumed.best().number != 0


def test_two_objectives_give_the_trials_that_nothing_beats_on_both(start):
    search = start(RATE + "search: {sampler: random}", 12, ["val/robust", "val/accuracy"])
    scores = {trial.number: list(trial.run.metrics.values()) for trial in finish(search)}
    unbeaten = [
        n for n, (a, b) in scores.items() if not any(x > a and y > b for x, y in scores.values())
    ]
    assert 1 < len(unbeaten) < 12
    assert search.pareto() == unbeaten
