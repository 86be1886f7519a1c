import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygge.cluster.packing import GpuMemory, share_for
from raygge.cluster.resources import Machines, ResourceRequest, allocate
from raygge.data.resident import fits_in


@pytest.mark.parametrize(
    ("use", "wanted", "expected"),
    [
        (GpuMemory(gpu=80, run=4, features=18), 9, 2),  # a third would push the features off
        (GpuMemory(gpu=80, run=4, features=1), 9, 4),
        (GpuMemory(gpu=80, run=4, features=1), 3, 3),
        (GpuMemory(gpu=80, run=4, features=36), 9, 1),
        (GpuMemory(gpu=24, run=5, features=18), 9, 3),  # they never fitted
        (GpuMemory(gpu=24, run=23, features=0), 9, 1),
    ],
)
def test_runs_per_gpu(use, wanted, expected):
    assert use.runs_per_gpu(wanted) == expected


@given(st.builds(GpuMemory, st.integers(8, 140), st.integers(1, 30), st.integers(0, 40)))
def test_ray_places_that_many_and_they_fit(use):
    runs = use.runs_per_gpu(9)
    share = share_for(runs)
    assert (
        allocate(ResourceRequest(gpus_per_worker=share), [Machines(8, 2)]).concurrency == 2 * runs
    )
    on_card = fits_in(use.features, share * use.gpu) * use.features
    assert runs == 1 or runs * (use.run + on_card) < use.gpu
