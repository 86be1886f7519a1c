"""Estimates and warnings for GPU nodes that have not started."""

from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from raygge.cluster.estimate import count_workload
from raygge.cluster.node_types import Card, LaunchConfig, NodeType
from raygge.cluster.preflight import Preflight
from raygge.cluster.resources import Allocation
from raygge.data.info import DataInfo
from raygge.training.presets import resolve
from tests.support import ROOT


def test_the_shipped_cluster_file_has_a_known_card_price_and_memory():
    kind = LaunchConfig.of(yaml.safe_load((ROOT / "cluster.yaml").read_text())).gpu_node_type
    assert (kind.card.name, kind.usd_per_gpu_hour, kind.memory_bytes) == ("A10G", 1.624, 2**36)
    assert NodeType("g5.12xlarge", 48, 4).usd_per_gpu_hour == 5.672 / 4
    assert NodeType("", 8, 1).usd_per_gpu_hour is None


def test_the_count_follows_the_epochs_the_method_and_the_card(tiny):
    def seconds(method, epochs, speed):
        settings = {"method.name": method, "train.epochs": epochs}
        workload = [(resolve(settings, ["small"], DataInfo.of(tiny)).settings(), 1)]
        return count_workload(workload, tiny, Card("slow", speed * 1e-6, speed * 1e-3))

    plain = seconds("baseline", 2, 1)
    assert seconds("baseline", 6, 2) == pytest.approx(1.5 * plain)
    assert seconds("hqd_em", 2, 1) > 2 * plain


@pytest.mark.parametrize(("name", "cpus", "warns"), [("g5.xlarge", 4, 1), ("g5.4xlarge", 16, 0)])
def test_a_worker_with_less_memory_than_cocos_features_gets_a_warning(name, cpus, warns):
    images = SimpleNamespace(features=np.broadcast_to(np.float32(0), (123_287 * 36, 2048)))
    preflight = SimpleNamespace(
        _request=SimpleNamespace(dataset=SimpleNamespace(images=images)),
        allocation=Allocation(1, 1, 1, 4),
        statuses={},
        gpu_node_type=NodeType(name, cpus, 1),
    )
    checks = list(Preflight._check_memory(preflight))
    assert [check.status for check in checks] == ["warning"] * warns
    assert all("--dtype float16" in check.detail for check in checks)
