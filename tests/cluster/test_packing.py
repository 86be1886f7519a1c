from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raygge.cluster import packing
from raygge.cluster.packing import GpuUse, blind_trials, share_for, worth_packing
from raygge.cluster.resources import Machines, allocate
from raygge.data.loading import fits_in
from raygge.options import Options
from raygge.search.space import SearchConfig

FOUR_GPUS = [Machines(cpus=0, gpus=0), Machines(cpus=16, gpus=1, count=4)]


@pytest.mark.parametrize(
    ("use", "wanted", "expected"),
    [
        (GpuUse(gpu=80, run=4, features=18, busy=0.1), 9, 2),  # a third would evict the features
        (GpuUse(gpu=80, run=4, features=1, busy=0.1), 9, 4),
        (GpuUse(gpu=80, run=4, features=1, busy=0.1), 3, 3),
        (GpuUse(gpu=80, run=4, features=36, busy=0.1), 9, 1),
        (GpuUse(gpu=24, run=5, features=18, busy=0.1), 9, 3),  # they never fitted
        (GpuUse(gpu=24, run=23, features=0, busy=0.1), 9, 1),
        (GpuUse(gpu=24, run=2, features=0, busy=0.9), 9, 1),  # one run fills the GPU's time
        (GpuUse(gpu=24, run=2, features=0, busy=0.6), 9, 2),
        (GpuUse(gpu=24, run=2, features=0, busy=0.35), 9, 3),
    ],
)
def test_runs_per_gpu(use, wanted, expected):
    assert use.runs_per_gpu(wanted) == expected


@given(
    st.builds(GpuUse, st.integers(8, 140), st.integers(1, 30), st.integers(0, 40), st.floats(0, 1))
)
def test_ray_places_that_many_and_they_fit(use):
    runs = use.runs_per_gpu(9)
    share = share_for(runs)
    assert allocate(Options(gpus_per_worker=share), [Machines(8, 2)]).concurrency == 2 * runs
    on_card = fits_in(use.features, share * use.gpu) * use.features
    assert runs == 1 or runs * (use.run + on_card) < use.gpu


def searching(trials, searches=1, cuda_graph=False, **search):
    spaces = {n: SimpleNamespace(search=SearchConfig(**search)) for n in range(searches)}
    example = SimpleNamespace(train=SimpleNamespace(cuda_graph=cuda_graph))
    return SimpleNamespace(
        spaces=spaces,
        experiment=SimpleNamespace(trials=trials, code={}),
        most_runs=searches * trials + 9,
        example=example,
        largest=list,
    )


@pytest.mark.parametrize(
    ("experiment", "asked", "cluster", "expected"),
    [
        (searching(60, startup_trials=10), {}, FOUR_GPUS, 2),
        (searching(20), {}, FOUR_GPUS, 1),
        (searching(200), {}, FOUR_GPUS, 4),
        (searching(200, cuda_graph=True), {}, FOUR_GPUS, 1),
        (searching(60, searches=3, startup_trials=10), {}, FOUR_GPUS, 4),
        (searching(20, sampler="random"), {}, FOUR_GPUS, 4),
        (searching(0, searches=0), {}, FOUR_GPUS, 3),  # nine rows
        (searching(20), {"concurrency": 12}, FOUR_GPUS, 3),
        (searching(200), {}, [Machines(cpus=8, gpus=4)], 2),
        (searching(200), {}, [Machines(cpus=8, gpus=0)], 1),
        (searching(200), {"gpus_per_worker": 1}, FOUR_GPUS, 1),
        (searching(200), {"workers": 2}, FOUR_GPUS, 1),
    ],
)
def test_packing_needs_spare_runs_and_cores_and_lets_a_search_learn(
    experiment, asked, cluster, expected
):
    assert worth_packing(experiment, Options(**asked), cluster) == expected


@pytest.mark.parametrize(("use", "share"), [(GpuUse(80, 4, 1, 0.1), 0.25), (None, None)])
def test_the_measured_share_is_asked_for_unless_measuring_failed(monkeypatch, use, share):
    monkeypatch.setattr(packing, "_measure_on_cluster", lambda *arguments: use)
    chosen = packing.with_measured_share(Options(), searching(200), FOUR_GPUS, data=None)
    assert chosen == Options(gpus_per_worker=share)


def test_trials_are_blind_until_enough_have_ended():
    assert blind_trials(searching(60, startup_trials=10), concurrency=16) == 25
    assert blind_trials(searching(60, startup_trials=10), concurrency=1) == 10
    assert blind_trials(searching(8), concurrency=16) == 8
    assert blind_trials(searching(4), concurrency=16) == 0


def test_a_gpu_whose_kernels_cannot_be_traced_counts_as_full(monkeypatch):
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    assert packing.busy_share(lambda: torch.ones(8).sum()) == 1
