"""`--time-budget` and `--trial-timeout`, on the simulation's clock."""

from collections import Counter

import pytest

from raygge.analysis.findings import read_findings
from raygge.driver import Callback
from raygge.driver.run_results import Paced, Progress, Started
from raygge.errors import InputError
from raygge.options import ResumeOptions
from raygge.reporting.notes import notes
from tests.driver.simulation import RATE, completed, history


def trials(runs):
    return [run for run in runs if run.search]


@pytest.mark.parametrize(
    ("given", "seconds"), [("90s", 90), ("30m", 1800), ("1.5h", 5400), ("1d 12H", 129600)]
)
def test_a_time_has_units(given, seconds):
    assert ResumeOptions(time_budget=given).limits() == {"time_budget": seconds}


@pytest.mark.parametrize("given", ["30", "", "0s", "-1h", "2 weeks", "1:30", "nans"])
def test_any_other_time_is_refused(given):
    with pytest.raises(InputError, match=r"--trial-timeout.*s, m, h or d"):
        ResumeOptions(trial_timeout=given).limits()


@pytest.mark.parametrize(
    ("concurrency", "pruner", "finalists"),
    [(1, "none", 0), (3, "none", 0), (1, "asha", 0), (2, "median", 0), (1, "none", 2)],
)
def test_a_sweep_ends_within_its_budget_with_its_retraining_done(
    lab, concurrency, pruner, finalists
):
    space = RATE + f"search: {{pruner: {pruner}}}"
    experiment = lab.sweep(space, 1000, seeds=2, time_budget=160, finalists=finalists)
    runs = lab.run(experiment, concurrency=concurrency)
    found = read_findings(lab.folder)
    assert 100 < lab.now <= 160
    assert [row["n"] for row in found.results] == [2, 2, 2]
    assert f"The time budget ended the search after {len(trials(runs))} of its trials." in notes(
        found
    )


def test_the_budget_counts_every_start_and_only_a_larger_one_reopens_the_search(lab):
    class Dies(Callback):
        def on_step(self):
            if lab.now == 50:
                raise KeyboardInterrupt

    experiment = lab.sweep(RATE, 1000, seeds=1, time_budget=100)
    with pytest.raises(KeyboardInterrupt):
        lab.run(experiment, [Dies()])
    lab.now += 1000  # No driver is at work meanwhile.
    runs = lab.run(experiment)
    assert 1070 < lab.now <= 1100
    assert lab.run(experiment) == runs
    assert len(trials(lab.run(lab.sweep(RATE, 1000, seeds=1, time_budget=200)))) > len(trials(runs))


def test_a_budget_that_is_too_small_still_gives_a_winner(lab):
    runs = lab.run(lab.sweep(RATE, 1000, seeds=1, time_budget=1))
    assert len(trials(runs)) == 1
    assert {run.state for run in runs} == {"complete"}


def test_each_method_of_a_comparison_gets_the_same_time(lab):
    for name, epochs in (("gge", 3), ("rubi", 12)):
        base = f"base: {{method: {{name: {name}}}, train: {{epochs: {epochs}}}}}\n"
        (lab.request.out / f"{name}.yaml").write_text(base + RATE)
    spaces = [str(lab.request.out / f"{name}.yaml") for name in ("gge", "rubi")]
    experiment = lab.comparison(
        spaces, trials=1000, seeds=1, objective=["val/robust"], time_budget=260
    )
    seconds = Counter()
    for run in trials(lab.run(experiment)):
        seconds[run.search] += run.seconds + 2  # to start and to be scored
    assert lab.now <= 260
    assert len(seconds) == 3
    assert min(seconds.values()) > 40
    assert max(seconds.values()) - min(seconds.values()) <= 14  # one of the longest trials


def test_only_a_run_that_has_begun_and_falls_silent_times_out(lab):
    with lab.scheduler(lab.sweep(RATE, 3, trial_timeout="1m")) as scheduler:
        hung, slow, _waiting = iter(scheduler.suggest, None)
        for run in (hung, slow):
            scheduler.on_result(run.key, Started())
        lab.now += 59
        scheduler.on_result(slow.key, Progress(history(slow, 1)))
        assert scheduler.fail_hung_runs() == []
        lab.now += 59
        assert scheduler.fail_hung_runs() == [hung.key]
        assert [run.state for run in scheduler.runs.values()] == ["failed", "running", "running"]
    assert "--trial-timeout" in lab.runs()[0].error


def seconds_until_hung(lab, scheduler):
    start = lab.now
    while not scheduler.fail_hung_runs():
        lab.now += 10
    return lab.now - start - 10


def test_a_hung_run_is_reported_ever_less_often_and_ends_without_a_timeout(lab):
    with lab.scheduler(lab.sweep(RATE, 2)) as scheduler:
        scheduler.on_result(scheduler.suggest().key, Started())
        assert seconds_until_hung(lab, scheduler) == 3600
    assert len(lab.messages) == 4
    assert all("may be hung" in text for text in lab.messages)
    assert "ended as hung" in lab.runs()[0].error


@pytest.mark.parametrize(("epoch_seconds", "limit"), [(1, 600), (500, 10_000)])
def test_a_run_that_is_far_slower_than_the_others_is_not_hung(lab, epoch_seconds, limit):
    with lab.scheduler(lab.sweep(RATE, 3)) as scheduler:
        scheduler.on_result((quick := scheduler.suggest()).key, completed(quick))
        scheduler.on_result((slow := scheduler.suggest()).key, Started())
        scheduler.on_result(slow.key, Paced(epoch_seconds))
        assert seconds_until_hung(lab, scheduler) == limit
