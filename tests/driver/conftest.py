import pytest

from tests.driver.simulation import Lab


@pytest.fixture
def lab(tiny, tmp_path):
    return Lab(tiny, tmp_path / "runs")
