import re
import subprocess
from importlib import metadata

import pytest
import yaml

from raygge.cluster.resources import Allocation, ResourceRequest, allocate
from raygge.cluster.survey import Node, reachable_machines
from tests.support import ROOT

AWS = yaml.safe_load((ROOT / "cluster.yaml").read_text())


@pytest.mark.parametrize("name", ["cluster.yaml", "clusters/ssh.yaml"])
def test_the_file_fits_rays_schema_and_keeps_the_dashboard_private(name):
    # Private to Ray, but it is what `ray up` calls, and it needs no network.
    from ray.autoscaler._private.util import prepare_config, validate_config

    text = (ROOT / name).read_text()
    config = prepare_config(yaml.safe_load(text))
    validate_config(config)
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert "auth_mode" not in text.lower()


def test_a_bare_aws_head_plans_one_trial_for_each_spot_gpu():
    worker = AWS["available_node_types"]["gpu"]
    assert worker["min_workers"] == 0
    assert worker["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    machines = reachable_machines([Node("a", "head", 0, 0, True)], AWS)
    assert allocate(ResourceRequest(), machines) == Allocation(1, 1, 1, AWS["max_workers"])


def test_every_node_is_given_one_ray_release_that_raygge_supports():
    text = (ROOT / "cluster.yaml").read_text() + (ROOT / "clusters/setup-node.sh").read_text()
    (pinned,) = set(re.findall(r"ray(?:==|:)(\d+\.\d+\.\d+)", text))
    assert pinned.split(".")[:2] == metadata.version("ray").split(".")[:2]


@pytest.mark.parametrize("name", ["setup-node.sh", "slurm.sbatch"])
def test_the_script_parses(name):
    assert subprocess.run(["bash", "-n", ROOT / "clusters" / name]).returncode == 0
