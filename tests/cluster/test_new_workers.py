"""Ray can abort a driver that cancels a task as it ends, so only a waiting one is cancelled."""

import contextlib
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import ray

from raygge.cluster import autoscaler, packing, preflight
from raygge.cluster.resources import Allocation
from raygge.errors import RunError


@pytest.fixture
def cancel(monkeypatch):
    monkeypatch.setattr(ray, "remote", Mock())
    monkeypatch.setattr(ray, "cancel", Mock())
    return ray.cancel


@pytest.mark.parametrize("comes", [True, False])
def test_doctor_cancels_only_a_worker_that_never_came(monkeypatch, cancel, comes):
    monkeypatch.setattr(ray, "wait", lambda calls, timeout: (calls if comes else [], []))
    monkeypatch.setattr(ray, "get", lambda call: "its status")
    no_quota = SimpleNamespace(failure="no quota", outage=None, complaint="no quota")
    monkeypatch.setattr(autoscaler, "ask", lambda seconds: no_quota)
    with contextlib.nullcontext() if comes else pytest.raises(RunError, match="no quota"):
        assert preflight._try_worker(Allocation(1, 1, 0, 1), None, None) == "its status"
    assert cancel.called is not comes


@pytest.mark.parametrize(
    ("error", "is_cancelled"),
    [(ray.exceptions.GetTimeoutError(), True), (ray.exceptions.WorkerCrashedError(), False)],
)
def test_packing_cancels_only_a_measurement_that_is_late(monkeypatch, cancel, error, is_cancelled):
    monkeypatch.setattr(ray, "get", Mock(side_effect=error))
    assert packing._measure_on_cluster([], None, {}) is None
    assert cancel.called is is_cancelled
