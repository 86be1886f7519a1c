"""Searches on real Optuna, with made-up scores in place of training."""

import optuna
import pytest

from raygge.analysis.findings import read_findings
from raygge.driver.run_results import Failed, Progress
from tests.driver.simulation import RATE, Lab, completed, history, peak

FINITE = """
params:
  method.biases: {choice: [d, q, dq]}
  method.schedule: {choice: [iter, tog], when: {method.biases: [q, dq]}}
"""


def outcome(lab):
    return read_findings(lab.folder).searches[0]


@pytest.mark.parametrize("sampler", ["tpe", "gp", "random", "grid"])
def test_a_finite_space_ends_after_each_setting_once(lab, sampler):
    trials = lab.run(lab.sweep(f"{FINITE}search: {{sampler: {sampler}, startup_trials: 2}}", 50))
    assert [trial.number for trial in trials] == [0, 1, 2, 3, 4]
    assert trials[0].params == {"method.biases": "dq", "method.schedule": "tog"}
    assert len({tuple(trial.params.items()) for trial in trials}) == 5


def test_running_trials_are_not_repeated_either(lab):
    with lab.scheduler(lab.sweep(FINITE, 50)) as scheduler:
        runs = list(iter(scheduler.suggest, None))
    assert len({str(run.settings) for run in runs}) == len(runs) == 5


def test_a_refused_combination_is_never_handed_out(lab):
    text = """
params:
  method.loss_family: {choice: [bce, sxce]}
  method.pseudo_label: {choice: [paper, residual]}
"""
    tried = {tuple(trial.params.values()) for trial in lab.run(lab.sweep(text, 9))}
    assert tried == {("bce", "paper"), ("bce", "residual"), ("sxce", "paper")}


def test_choices_may_be_lists_and_null(lab):
    text = """
params:
  method.hqd_ratios: {choice: [[1], [1/3, 1/2, 1]]}
  method.margin_entropy_limit: {choice: [4.5, null]}
"""
    trials = lab.run(lab.sweep(text, 9, method="hqd_em"))
    assert len(trials) == 4
    assert list(trials[0].params.values()) == [["1/3", "1/2", 1], 4.5]
    assert {t.settings["method.margin_entropy_limit"] for t in trials} == {4.5, None}


def test_tpe_closes_in_on_the_peak(lab):
    trials = lab.run(lab.sweep(RATE, 30, epochs=1))
    # Uniform draws average 87.5.
    assert sum(map(peak, trials[15:])) / 15 > 92


def test_resuming_and_extending_give_the_trials_of_an_unbroken_search(lab, tiny, tmp_path):
    with lab.scheduler(lab.sweep(RATE, 4)) as first:
        first.on_result((run := first.suggest()).key, completed(run))
        first.on_result((left := first.suggest()).key, Progress(history(left, 2)))
    with lab.scheduler(lab.sweep(RATE, 4)) as second:
        again = second.suggest()
    assert (again.key, len(again.history)) == (left.key, 2)
    assert len(lab.run(lab.sweep(RATE, 4))) == 4

    unbroken = Lab(tiny, tmp_path / "unbroken")
    assert lab.run(lab.sweep(RATE, 8)) == unbroken.run(unbroken.sweep(RATE, 8))


def test_a_trial_that_was_asked_for_but_never_stored_is_taken_up(lab):
    lab.run(lab.sweep(RATE, 1))
    with lab.folder as folder:
        folder.studies.load("search").ask()
    assert [trial.number for trial in lab.run(lab.sweep(RATE, 3))] == [0, 1, 2]


def test_a_trial_that_was_enqueued_through_optuna_counts_once(lab):
    lab.run(lab.sweep(RATE, 1))
    with lab.folder as folder:
        folder.studies.load("search").enqueue_trial({"train.learning_rate": 0.25})
    trials = lab.run(lab.sweep(RATE, 3))
    assert [trial.number for trial in trials] == [0, 1, 2]
    assert trials[1].settings["train.learning_rate"] == 0.25


@pytest.mark.parametrize("pruner", ["median", "successive_halving", "hyperband", "asha"])
def test_weak_trials_are_pruned_only_after_their_grace_period(lab, pruner):
    search = f"search: {{sampler: random, pruner: {pruner}, grace_epochs: 2, startup_trials: 2}}"
    pruned = [trial for trial in lab.run(lab.sweep(RATE + search, 10)) if trial.state == "pruned"]
    assert pruned
    assert all(2 <= len(trial.history) < 4 for trial in pruned)
    with lab.folder as folder:
        stored = folder.studies.load("search").get_trials(states=[optuna.trial.TrialState.PRUNED])
    assert [trial.number for trial in stored] == [trial.number for trial in pruned]
    assert outcome(lab).winner.state == "complete"


@pytest.mark.parametrize("trials", [1, 2, 9])
def test_asha_takes_the_best_trial_to_the_end_and_most_no_further_than_a_rung(lab, trials):
    runs = lab.run(lab.sweep(RATE + "search: {sampler: random, pruner: asha}", trials, epochs=6))
    assert outcome(lab).winner == max(runs, key=peak)
    assert {len(run.history) for run in runs if run.state == "pruned"} <= {1, 3}
    assert sum(run.state == "complete" for run in runs) <= max(1, trials // 3)
    assert set(lab.trained.values()) == {1}


def test_a_failed_trial_never_wins_and_is_not_handed_out_again(lab):
    with lab.scheduler(lab.sweep(RATE, 3)) as scheduler:
        run = scheduler.suggest()
        scheduler.on_result(
            run.key, Progress([history(run, 1)[0] | {"metrics": {"val/robust": 1e3}}])
        )
        scheduler.on_result(run.key, Failed("training diverged"))
    assert [run.state for run in lab.run(lab.sweep(RATE, 3))] == ["failed", "complete", "complete"]
    assert outcome(lab).winner.number != 0


def test_two_objectives_give_the_trials_that_nothing_beats_on_both(lab):
    text, objectives = RATE + "search: {sampler: random}", ["val/robust", "val/accuracy"]
    trials = lab.run(lab.sweep(text, 12, objectives, epochs=1))
    scores = {trial.number: list(trial.metrics.values()) for trial in trials}
    unbeaten = [
        n for n, (a, b) in scores.items() if not any(x > a and y > b for x, y in scores.values())
    ]
    assert 1 < len(unbeaten) < 12
    assert outcome(lab).pareto == unbeaten


def test_the_gaussian_process_finds_the_peak_beside_a_conditional_setting(lab):
    text = """
params:
  train.learning_rate: {log: [1e-6, 1]}
  method.schedule: {choice: [tog, iter]}
  method.branch_loss_weight: {uniform: [0, 2], when: {method.schedule: tog}}
search: {sampler: gp, startup_trials: 4}
"""
    trials = lab.run(lab.sweep(text, 12, epochs=1), concurrency=2)
    assert max(trial.metrics["val/robust"] for trial in trials) > 97
    assert len({str(trial.params) for trial in trials}) == 12


def test_whole_numbers_on_a_log_scale(lab):
    text = """
params:
  train.learning_rate: {log: [1e-4, 1]}
  train.batch_size: {int: [16, 2048], log: true}
search: {sampler: random}
"""
    with lab.scheduler(lab.sweep(text, 41)) as scheduler:
        sizes = sorted(run.settings["train.batch_size"] for run in iter(scheduler.suggest, None))
    assert {type(size) for size in sizes} == {int}
    assert 16 <= sizes[0] < 90 < sizes[20] < 360 < sizes[-1] <= 2048
