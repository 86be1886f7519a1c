import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygge.cluster.node_types import LaunchConfig
from raygge.cluster.resources import Allocation, Machines, allocate, spans_nodes
from raygge.cluster.survey import Node, reachable_machines
from raygge.errors import InputError
from raygge.options import Options

LAPTOP = [Machines(cpus=8, gpus=0)]
CLOUD = [Machines(cpus=0, gpus=0), Machines(cpus=4, gpus=1, count=3)]


@pytest.mark.parametrize(
    ("demand", "cluster", "expected"),
    [
        (Options(), LAPTOP, Allocation(1, 1, 0, 8)),
        (Options(concurrency=2), LAPTOP, Allocation(1, 4, 0, 2)),
        (Options(concurrency=99), LAPTOP, Allocation(1, 1, 0, 8)),
        (Options(workers=3), LAPTOP, Allocation(3, 1, 0, 2)),
        (Options(), CLOUD, Allocation(1, 1, 1, 3)),
        (Options(workers=2), CLOUD, Allocation(2, 1, 1, 1)),
        (Options(gpus_per_worker=0), CLOUD, Allocation(1, 1, 0, 12)),
        (Options(gpus_per_worker=0.4), CLOUD, Allocation(1, 1, 0.4, 6)),
        (Options(gpus_per_worker=0.1), CLOUD, Allocation(1, 0.4, 0.1, 30)),
    ],
)
def test_allocation(demand, cluster, expected):
    assert allocate(demand, cluster) == expected


@pytest.mark.parametrize(
    ("demand", "cluster", "message"),
    [
        ({"workers": 9}, LAPTOP, "needs 9 CPUs"),
        ({"workers": 4}, CLOUD, "needs 4 GPUs"),
        ({"gpus_per_worker": 1}, LAPTOP, "no GPU"),
        ({"gpus_per_worker": 2}, CLOUD, "raise --workers"),
        ({"gpus_per_worker": 0.5, "workers": 2}, CLOUD, "NCCL"),
        ({"workers": 0}, LAPTOP, "1 or more"),
        ({"concurrency": 0}, LAPTOP, "1 or more"),
    ],
)
def test_what_can_never_be_met_is_refused(demand, cluster, message):
    with pytest.raises(InputError, match=message):
        allocate(Options(**demand), cluster)


@given(
    st.lists(
        st.builds(Machines, st.integers(1, 9), st.integers(0, 4), st.integers(1, 3)), min_size=1
    ),
    st.integers(1, 4),
    st.none() | st.integers(1, 20),
)
def test_all_concurrent_runs_can_hold_their_workers_at_once(cluster, workers, concurrency):
    try:
        found = allocate(Options(workers=workers, concurrency=concurrency), cluster)
    except InputError:
        return
    room = sum(
        m.count * int(min(m.cpus / found.cpus, m.gpus if found.gpus else m.cpus) + 1e-9)
        for m in cluster
    )
    assert 1 <= found.concurrency * workers <= room


@pytest.mark.parametrize(
    ("demand", "cluster", "expected"),
    [
        (Options(workers=2), CLOUD, True),
        (Options(), CLOUD, False),
        (Options(gpus_per_worker=0.25), CLOUD, False),
        (Options(workers=2, gpus_per_worker=0), CLOUD, False),
        (Options(workers=2), [Machines(48, 4, count=2)], False),
        (Options(workers=3), [Machines(48, 4, count=3)], True),  # the fourth run does
        (Options(workers=3, concurrency=3), [Machines(48, 4, count=3)], False),
    ],
)
def test_runs_that_must_span_nodes_are_noticed(demand, cluster, expected):
    assert spans_nodes(allocate(demand, cluster), cluster) == expected


def test_the_autoscalers_nodes_count_once_whether_or_not_they_are_up():
    file = {
        "max_workers": 3,
        "available_node_types": {
            "head": {"resources": {"CPU": 0}},
            "gpu": {"resources": {"CPU": 4, "GPU": 1}, "min_workers": 1, "max_workers": 8},
        },
    }
    config = LaunchConfig.of(file)
    head, worker = Node("a", "head", 0, 0, True), Node("b", "worker", 4, 1, False)
    for running in ([head], [head, worker]):
        assert allocate(Options(), reachable_machines(running, config)) == Allocation(1, 1, 1, 3)
    assert config.min_workers == 1
