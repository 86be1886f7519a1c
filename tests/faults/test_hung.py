"""A trial that hangs on real Ray, where Tune's own stop would wait for it."""

import pytest

from raygge import api
from tests.commands import assert_recorded_once, titled, wait_for
from tests.faults.sweeps import arguments, start, wait_at_the_gate

pytestmark = pytest.mark.slow
# Once the file exists, the first trial has been silent for a day longer than it really has.
LATER = """
import os
from raygge.driver.timing import Watchdog

def silences(self, real=Watchdog.silences):
    skipped = 86400 * os.path.exists({file!r})
    return {{key: s + skipped * key.startswith("trial-0") for key, s in real(self).items()}}

Watchdog.silences = silences
"""


@pytest.mark.parametrize(("workers", "title"), [(1, "ray::ImplicitFunc"), (2, "RayTrainWorker")])
def test_a_hung_trial_fails_and_frees_its_workers_for_the_next(
    tiny, tmp_path, gate, workers, title
):
    flags = ["--trials", 2, "--workers", workers, "--concurrency", 1]
    first = LATER.format(file=str(tmp_path / "later"))
    with start(arguments(tiny, tmp_path, *flags), tmp_path, first) as driver:
        wait_at_the_gate(driver, tmp_path / "runs", trials=1)
        hung = titled(driver.descendants(), title)
        assert len(hung) == workers
        assert api.status(tmp_path / "runs")["state"] == "running"
        (tmp_path / "later").touch()
        wait_for(lambda: not set(hung) & set(driver.descendants()), "the hung workers to end")
        gate.open()
        result = driver.result()
    assert [trial["state"] for trial in result["trials"]] == ["failed", "complete"]
    assert "ended as hung" in result["trials"][0]["error"]
    assert_recorded_once(result)
