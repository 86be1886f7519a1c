import re
import shutil
import subprocess
import tomllib
from importlib import metadata

import pytest
import yaml

from raygge.cli import parse
from raygge.cluster.node_types import LaunchConfig
from raygge.cluster.resources import Allocation, allocate
from raygge.cluster.survey import Node, promised_machines, reachable_machines
from raygge.errors import InputError
from raygge.options import Options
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
    machines = reachable_machines([Node("a", "head", 0, 0, True)], LaunchConfig.of(AWS))
    assert allocate(Options(), machines) == Allocation(1, 1, 1, AWS["max_workers"])


def test_the_rayjobs_flags_describe_the_workers_that_rays_autoscaler_finds_in_it():
    from ray.autoscaler._private.kuberay import autoscaling_config

    job = yaml.safe_load((ROOT / "clusters/kuberay.yaml").read_text())
    cluster = {"metadata": {"name": "a", "namespace": "b"}, "spec": job["spec"]["rayClusterSpec"]}
    kinds = autoscaling_config._derive_autoscaling_config_from_ray_cr(cluster)
    head, worker = kinds["available_node_types"].values()
    assert (head["resources"]["CPU"], worker["resources"]["GPU"], worker["min_workers"]) == (
        0,
        1,
        0,
    )
    asked = parse(job["spec"]["entrypoint"].split()[1:])[1].kwargs["options"]
    machines = promised_machines(
        [Node("a", "head", 0, 0, True)], LaunchConfig(is_launched=True), asked
    )
    assert allocate(asked, machines) == Allocation(1, 1, 1, worker["max_workers"])


def test_without_a_cluster_file_the_flags_say_what_will_come_and_the_head_never_trains():
    head, gpu = Node("a", "head", 4, 0, True), Node("b", "worker", 8, 1, False)

    def planned(running, is_launched, **flags):
        asked, config = Options(**flags), LaunchConfig(is_launched=is_launched)
        machines = reachable_machines(running, config) + promised_machines(running, config, asked)
        found = allocate(asked, machines)
        return found.gpus, found.concurrency

    with pytest.raises(InputError, match="--gpus-per-worker 1 --concurrency 4"):
        planned([head], True)
    assert planned([head], True, gpus_per_worker=1) == (1, 1)
    assert planned([head, gpu], True, gpus_per_worker=0.5, concurrency=6) == (0.5, 6)
    assert planned([head], False, gpus_per_worker=1, concurrency=3) == (1, 3)
    assert planned([head, gpu], False, gpus_per_worker=1, concurrency=3) == (1, 1)


def test_every_node_is_given_one_ray_release_that_raygge_supports():
    text = (ROOT / "cluster.yaml").read_text() + (ROOT / "clusters/setup-node.sh").read_text()
    text += (ROOT / "clusters/Dockerfile").read_text()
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
