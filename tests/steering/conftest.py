import pytest

from raygge.cluster import job
from raygge.training.loop import fit


@pytest.fixture
def fitted(monkeypatch):
    """The settings of each run that went to the loop."""
    seen = []

    def counted(config, *arguments, **keywords):
        seen.append(config.settings())
        return fit(config, *arguments, **keywords)

    monkeypatch.setattr(job, "fit", counted)
    return seen
