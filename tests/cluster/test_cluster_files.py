import re
import shutil
import subprocess
import tomllib
from importlib import metadata

import pytest
import yaml

from raygge.cluster.resources import Allocation, ResourceRequest, allocate
from raygge.cluster.survey import Node, reachable_machines
from tests.aws.by_hand import edited_by_hand
from tests.support import ROOT

AWS = yaml.safe_load((ROOT / "cluster.yaml").read_text())


@pytest.mark.parametrize("name", ["cluster.yaml", "clusters/ssh.yaml"])
def test_the_file_fits_rays_schema_and_keeps_the_dashboard_private(name):
    # Private to Ray, but it is what `ray up` calls, and it needs no network.
    from ray.autoscaler._private.util import prepare_config, validate_config

    text = edited_by_hand((ROOT / name).read_text())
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


@pytest.mark.parametrize("name", ["cluster.yaml", "clusters/ssh.yaml"])
def test_the_mounts_are_what_the_package_is_built_from(name):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    built_from = [*wheel["packages"], *wheel["force-include"]]
    assert {"pyproject.toml", project["project"]["readme"]} < set(built_from)
    assert yaml.safe_load((ROOT / name).read_text())["file_mounts"] == {
        f"~/raygge-source/{path}": path for path in built_from
    }


def test_an_ssh_worker_is_held_to_the_versions_that_the_head_installed(tmp_path):
    script = shutil.copy(ROOT / "clusters/setup-node.sh", tmp_path)
    # This stands in for Python, and for the one in the environment that it makes.
    python = tmp_path / "bin/python3"
    python.parent.mkdir()
    python.write_text(
        '#!/bin/sh\necho "$*" >> "$HOME/calls"\ncase "$*" in\n'
        '"-m venv "*) mkdir -p "$3/bin" && cp "$0" "$3/bin/python";;\n'
        '"-m pip list "*) echo mlflow==3.18.2; echo torch==2.13.0+cpu;;\nesac\n'
    )
    python.chmod(0o755)

    def installs(host, **variables):
        (home := tmp_path / host).mkdir()
        variables |= {"HOME": str(home), "PATH": f"{python.parent}:/usr/bin:/bin"}
        subprocess.run(["bash", script, "/shared"], env=variables, check=True)
        return [line for line in (home / "calls").read_text().splitlines() if "pip install" in line]

    (on_head,) = installs("head")
    versions = tmp_path / "versions.txt"
    assert installs("worker", RAY_HEAD_IP="192.0.2.11") == [f"{on_head} --constraint {versions}"]
    assert versions.read_text() == "mlflow==3.18.2\ntorch==2.13.0\n"


@pytest.mark.parametrize("name", ["setup-node.sh", "slurm.sbatch"])
def test_the_script_parses(name):
    assert subprocess.run(["bash", "-n", ROOT / "clusters" / name]).returncode == 0
