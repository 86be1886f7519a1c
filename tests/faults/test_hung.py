"""A trial that hangs on real Ray, where Tune's own stop would wait for it."""

import pytest

from raygge import api
from tests.commands import assert_recorded_once, titled, wait_for
from tests.faults.sweeps import arguments, start, wait_at_the_gate

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("workers", "title"), [(1, "ray::ImplicitFunc"), (2, "RayTrainWorker")])
def test_a_hung_trial_fails_and_frees_its_workers_for_the_next(
    tiny, tmp_path, gate, workers, title
):
    flags = ["--trials", 2, "--workers", workers, "--concurrency", 1, "--trial-timeout", "1m"]
    with start(arguments(tiny, tmp_path, *flags), tmp_path) as driver:
        wait_at_the_gate(driver, tmp_path / "runs", trials=1)
        hung = titled(driver.descendants(), title)
        assert len(hung) == workers
        assert api.status(tmp_path / "runs")["state"] == "running"
        wait_for(lambda: not set(hung) & set(driver.descendants()), "the hung workers to end")
        gate.open()
        result = driver.result()
    assert [trial["state"] for trial in result["trials"]] == ["failed", "complete"]
    assert "--trial-timeout" in result["trials"][0]["error"]
    assert_recorded_once(result)
