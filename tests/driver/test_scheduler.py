"""The scheduler's states, its answers to faults, and the rows that it queues."""

import pytest

from raygge.driver.run_results import (
    Completed,
    Decision,
    Failed,
    Progress,
    StorageFailed,
    WorkerLost,
)
from raygge.driver.scheduler import ATTEMPTS
from raygge.errors import RunError
from raygge.results.folder import ResultsFolder
from tests.driver.simulation import RATE, completed, history


def states(lab):
    """As another process would read them."""
    with ResultsFolder(lab.folder.path) as reader:
        return [run.state for run in reader.runs()]


def test_a_run_is_running_only_while_its_driver_lives(lab):
    with lab.scheduler(lab.sweep(RATE, 2)) as scheduler:
        run = scheduler.suggest()
        assert scheduler.on_result(run.key, Progress(history(run, 1))) is Decision.CONTINUE
        assert states(lab) == ["running"]
    assert states(lab) == ["paused"]
    with lab.scheduler(lab.sweep(RATE, 2)) as scheduler:
        assert states(lab) == ["paused"]
        assert scheduler.suggest().key == run.key
        assert scheduler.on_result(run.key, WorkerLost("killed")) is Decision.STOP
        assert states(lab) == ["queued"]


def test_a_paused_trial_frees_its_worker_and_is_suggested_again_when_it_leads(lab):
    with lab.scheduler(lab.sweep(RATE + "search: {pruner: asha}", 5)) as scheduler:
        keys = []
        for score in (50, 10, 20):
            run = scheduler.suggest()
            epoch = history(run, 1)[0] | {"metrics": {"val/robust": score}}
            assert scheduler.on_result(run.key, Progress([epoch])) is Decision.PAUSE
            keys.append(run.key)
        assert states(lab) == ["paused"] * 3
        assert scheduler.suggest().key == keys[0]
        assert scheduler.suggest().key not in keys


def test_a_seed_that_is_no_longer_asked_for_is_abandoned_until_it_is_again(lab):
    lab.run(lab.sweep(RATE, 1, seeds=1))
    with lab.scheduler(lab.sweep(RATE, 1, seeds=2)) as scheduler:
        left = scheduler.suggest()
        scheduler.on_result(left.key, Progress(history(left, 1)))
    assert {r.key: r.state for r in lab.run(lab.sweep(RATE, 1, seeds=1))}[left.key] == "abandoned"
    assert {run.state for run in lab.run(lab.sweep(RATE, 1, seeds=2))} == {"complete"}


@pytest.mark.parametrize("smaller", [{"seeds": 1}, {"seeds": 0}, {"seeds": 2, "trials": 9}])
def test_no_later_command_deletes_a_retrained_model(lab, smaller):
    keys = [run.key for run in lab.run(lab.sweep(RATE, 2, seeds=2)) if not run.search]
    lab.run(lab.sweep(RATE, **{"trials": 2} | smaller))
    assert len(keys) >= 4
    assert all(lab.folder.final_checkpoint(key).path.exists() for key in keys)


def test_a_model_outlives_a_failure_to_score_it_on_a_new_test_set(lab, monkeypatch):
    keys = [run.key for run in lab.run(lab.sweep(RATE, 1, seeds=1)) if not run.search]
    monkeypatch.setattr("raygge.driver.rows.fingerprints_of_test_sets", lambda _: {"new": "1"})
    runs = lab.run(lab.sweep(RATE, 1, seeds=1), fault=lambda: Failed("out of memory"))
    assert {run.state for run in runs if not run.search} == {"failed"}
    assert all(lab.folder.final_checkpoint(key).path.exists() for key in keys)


def test_fixed_rows_fill_free_slots_and_the_winners_row_waits_for_the_last_trial(lab):
    with lab.scheduler(lab.sweep(RATE, 2, seeds=1)) as scheduler:
        first, last = scheduler.suggest(), scheduler.suggest()
        assert scheduler.suggest() is None
        scheduler.on_result(first.key, completed(first))
        assert [run.row for run in iter(scheduler.suggest, None)] == ["baseline", "gge (defaults)"]
        scheduler.on_result(last.key, Completed(history(last, 4), {"val/robust": 1000}))
        tuned = scheduler.suggest()
    assert (tuned.row, tuned.test) == ("gge (tuned)", "at_end")
    assert tuned.settings == last.settings | {"seed": 1}


def test_a_comparisons_searches_take_turns(lab):
    with lab.scheduler(lab.comparison(["gge", "rubi"], trials=2)) as scheduler:
        assert [run.search for run in iter(scheduler.suggest, None)] == [
            *("baseline", "gge", "rubi")
        ] * 2


def test_a_run_fails_only_if_its_worker_keeps_dying_in_one_epoch(lab):
    with lab.scheduler(lab.sweep(RATE, 1)) as scheduler:
        for epoch in (1, 2):
            for lost in [WorkerLost("killed")] * (ATTEMPTS - 1) + [WorkerLost("spot", True)] * 9:
                scheduler.on_result(scheduler.suggest().key, lost)
            run = scheduler.suggest()
            scheduler.on_result(run.key, Progress(history(run, epoch)))
            scheduler.on_result(run.key, WorkerLost("spot", was_preempted=True))
        for _ in range(ATTEMPTS):
            scheduler.on_result(scheduler.suggest().key, WorkerLost("a segfault"))
        assert scheduler.is_finished
    (run,) = lab.runs()
    assert (run.state, len(run.history)) == ("failed", 2)
    assert "a segfault" in run.error


def test_a_storage_error_delays_its_own_run_and_holds_up_none_that_is_training(lab, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: pytest.fail("the scheduler slept"))
    with lab.scheduler(lab.sweep(RATE, 9)) as scheduler:
        hit, other = scheduler.suggest(), scheduler.suggest()
        for wait in (2, 4, 8, 16):
            scheduler.on_result(hit.key, StorageFailed("no answer"))
            assert scheduler.on_result(other.key, Progress(history(other, 1))) is Decision.CONTINUE
            lab.now += wait - 0.5
            assert scheduler.suggest() is None
            lab.now += 0.5
            assert scheduler.suggest().key == hit.key
        with pytest.raises(RunError, match=r"cannot go on: no answer\. Finished runs are intact"):
            scheduler.on_result(hit.key, StorageFailed("no answer"))
    assert {run.state for run in lab.run(lab.sweep(RATE, 3))} == {"complete"}


def test_unattended_work_waits_out_a_long_outage_which_counts_as_no_death(lab):
    with lab.scheduler(lab.sweep(RATE, 1)) as scheduler:
        scheduler.patience = 1800

        def meet_an_outage(seconds):
            for _ in range(seconds):
                lab.now += 1
                if run := scheduler.suggest():
                    scheduler.on_result(run.key, StorageFailed("no answer"))

        meet_an_outage(1700)
        lab.now += 30
        scheduler.on_result(scheduler.suggest().key, WorkerLost("a spot node was reclaimed"))
        assert not scheduler.is_finished
        with pytest.raises(RunError, match="cannot go on: no answer"):
            meet_an_outage(200)


def test_a_trial_without_its_objective_fails(lab):
    with lab.scheduler(lab.sweep(RATE, 1)) as scheduler:
        scheduler.on_result(scheduler.suggest().key, Completed([], {"val/accuracy": 1}))
    assert lab.runs()[0].error == "the run has no value for val/robust."
