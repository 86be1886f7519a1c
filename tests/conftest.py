import gc
import os
import tempfile

import pytest
from hypothesis import settings

from raygge.data.builtin import generate
from raygge.data.dataset import Dataset
from raygge.progress import handled_by

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # as the command line does, and for the same reason


def pytest_configure(config):
    """A process cannot hide a GPU once it has seen it, so only a run of `-m cuda` sees any."""
    if not config.option.markexpr.startswith("cuda"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """Keep tests, and the commands they start, away from the user's cache, cluster and tracker."""
    os.environ["RAYGGE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
        os.environ.pop(name, None)
    # This is not under pytest's own folder, whose path is too long for a socket.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["RAY_TMPDIR"] = folder
        yield


@pytest.fixture
def said():
    """The messages that raygge logs during the test."""
    messages = []
    with handled_by(messages.append):
        yield messages


@pytest.fixture
def without_plots(monkeypatch):
    """They take most of a small report's time."""
    monkeypatch.setattr("raygge.reporting.report_files._plots", lambda *arguments: [])


@pytest.fixture
def without_ray():
    from tests.commands import training_here

    with training_here():
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The built-in recipe at a size that trains in a fraction of a second."""
    directory = tmp_path_factory.mktemp("tiny")
    generate(directory, {"train": 600, "val": 201, "test": 150})
    return Dataset(directory)


@pytest.fixture
def lab(tiny, tmp_path):
    from tests.driver.simulation import Lab

    return Lab(tiny, tmp_path / "runs")
