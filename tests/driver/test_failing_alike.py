"""A sweep whose first trials all fail alike stops, and one that has any hope goes on."""

import pytest

from raygge.driver.run_results import Failed
from raygge.errors import RunError
from tests.driver.simulation import RATE, completed

BUG = Failed("KeyError: 'scene'\n  File mine.py, line 3")
RANDOM = RATE + "search: {sampler: random}"


@pytest.mark.parametrize(
    ("failure", "trials"), [(BUG, 5), (Failed("training diverged in epoch 2: the loss"), 10)]
)
def test_it_stops_with_the_cause_and_the_same_command_goes_on(lab, failure, trials):
    with pytest.raises(RunError, match=f"first {trials} trials all failed alike") as stop:
        lab.run(lab.sweep(RANDOM, 14), fault=lambda: failure)
    assert failure.error in str(stop.value)
    states = [run.state for run in lab.run(lab.sweep(RANDOM, 14))]
    assert states == ["failed"] * trials + ["complete"] * (14 - trials)


def test_quick_failures_do_not_stop_a_first_trial_that_is_still_training(lab):
    with lab.scheduler(lab.sweep(RANDOM, 12)) as scheduler:
        slow = scheduler.suggest()
        for _ in range(8):
            scheduler.on_result(scheduler.suggest().key, BUG)
        scheduler.on_result(slow.key, completed(slow))
        assert scheduler.suggest().number == 9


def test_a_grid_gets_past_a_first_choice_that_always_fails(lab):
    text = """
params:
  method.schedule: {choice: [tog, iter]}
  train.batch_size: {int: [10, 16]}
search: {sampler: grid}
"""
    with lab.scheduler(lab.sweep(text, 14)) as scheduler:
        for run in iter(scheduler.suggest, None):
            fails = run.params["method.schedule"] == "tog"
            scheduler.on_result(run.key, BUG if fails else completed(run))
    assert [run.state for run in lab.runs()] == ["failed"] * 7 + ["complete"] * 7
