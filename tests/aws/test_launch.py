"""cluster.yaml under Ray's own AWS provider and worker installer."""

from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from tests.aws.by_hand import BUCKET, PLACEHOLDERS, ZONE, edited_by_hand
from tests.aws.cloud import error
from tests.aws.machines import Autoscaler, Machine, ray_up
from tests.support import ROOT

pytestmark = pytest.mark.slow
SHIPPED = (ROOT / "cluster.yaml").read_text()


@pytest.fixture(autouse=True)
def _launcher(cloud, monkeypatch):
    """Ray keeps its clients and providers for good, and waits for AWS to settle."""
    from ray.autoscaler._private import providers, util
    from ray.autoscaler._private.aws import node_provider, utils

    utils.resource_cache.cache_clear()
    utils.client_cache.cache_clear()
    monkeypatch.setattr(providers, "_provider_instances", {})
    monkeypatch.setattr(util, "_hash_cache", {})
    monkeypatch.setattr(node_provider, "TAG_BATCH_DELAY", 0)
    # Ray lists every instance type that there is, which takes moto seconds.
    types = cloud.client("ec2").describe_instance_types(
        InstanceTypes=["m6i.xlarge", "g5.4xlarge", "g5.12xlarge"]
    )
    cloud.answers["DescribeInstanceTypes"] = lambda request: None if request else types


@pytest.fixture
def head(tmp_path):
    return Machine(tmp_path / "head")


@pytest.fixture
def by_hand(cloud, tmp_path, monkeypatch):
    """The shipped file after a user's edits, in an account that has the roles."""
    from raygge.aws import roles
    from raygge.aws.account import Account

    assert list(roles.grant(Account("us-east-1"), BUCKET))
    monkeypatch.chdir(ROOT)
    (tmp_path / "cluster.yaml").write_text(edited_by_hand(SHIPPED, cloud.image))
    return tmp_path / "cluster.yaml"


def on_the_head(head, monkeypatch):
    monkeypatch.setenv("HOME", str(head.home))
    return Autoscaler()


@pytest.mark.parametrize("left", PLACEHOLDERS)
def test_ray_up_refuses_a_placeholder_before_it_changes_anything(cloud, head, tmp_path, left):
    from jsonschema import ValidationError

    (tmp_path / "cluster.yaml").write_text(edited_by_hand(SHIPPED, cloud.image, leave=left))
    with pytest.raises(ValidationError, match=f"EDIT.*{left}"):
        ray_up(tmp_path / "cluster.yaml", head)
    assert cloud.changes() == []


def test_every_node_gets_the_current_gpu_image_and_a_full_zone_is_passed_over(
    cloud, by_hand, head, monkeypatch
):
    ray_up(by_hand, head)
    subnets = cloud.client("ec2").describe_subnets()["Subnets"]
    zones = {subnet["SubnetId"]: subnet["AvailabilityZone"] for subnet in subnets}
    first, second = ZONE.split(",")
    cloud.answers["RunInstances"] = lambda request: (
        error("InsufficientInstanceCapacity") if zones[request["SubnetId"]] == first else None
    )
    on_the_head(head, monkeypatch).launch()

    requests = cloud.sent("RunInstances")
    assert [zones[request["SubnetId"]] for request in requests] == [first, first, second]
    del requests[1]
    assert [request["ImageId"] for request in requests] == [cloud.image] * 2
    markets = [request.get("InstanceMarketOptions") for request in requests]
    assert markets == [None, {"MarketType": "spot"}]
    for request in requests:
        (disk,) = request["BlockDeviceMappings"]
        assert disk["Ebs"]["DeleteOnTermination"]
        assert disk["Ebs"]["Throughput"] > 125


def test_rays_installer_takes_a_worker_as_far_as_ray_start(by_hand, head, tmp_path, monkeypatch):
    ray_up(by_hand, head)
    autoscaler, worker = on_the_head(head, monkeypatch), Machine(tmp_path / "worker")
    autoscaler.install(autoscaler.launch(), worker)

    assert "ray start --address=$RAY_HEAD_IP:6379" in worker.commands[-1]
    assert "RAY_HEAD_IP=10.0.0.1" in worker.commands[-1]
    assert "--gpus all" in worker.command("docker run")
    assert "--gpus" not in head.command("docker run")
    assert worker.command("docker pull") == head.command("docker pull")
    assert (worker.home / "raygge-source/search_spaces/hqd_em.yaml").exists()
    assert (worker.home / ".ray/auth_token").read_text()


def test_the_storage_reaches_shells_and_jobs_and_workers_get_the_heads_versions(
    by_hand, head, tmp_path, monkeypatch
):
    from ray.autoscaler._private import commands, updater

    ray_up(by_hand, head)

    def recorded(**arguments):
        return updater.NodeUpdaterThread(**arguments, process_runner=head)

    # `ray attach` is `ray exec` of a shell.
    monkeypatch.setattr(commands, "NodeUpdaterThread", recorded)
    commands.exec_cluster(str(by_hand), cmd="raygge doctor", no_config_cache=True)
    *_, start, typed = calls = head.replay()
    assert typed == f"raygge doctor [s3://{BUCKET}/raygge]"
    assert start.startswith("ray start --head")
    assert start.endswith(f"[s3://{BUCKET}/raygge]")  # and so the jobs, which descend from it
    assert any(call.startswith("uv pip install --system --torch-backend=cpu") for call in calls)

    autoscaler, worker = on_the_head(head, monkeypatch), Machine(tmp_path / "worker")
    autoscaler.install(autoscaler.launch(), worker)
    (install,) = [call for call in worker.replay() if "--editable" in call]
    versions = Path(install.split("--constraint ")[1].split()[0])
    assert versions.is_relative_to(worker.home)
    assert versions.read_text() == "mlflow==3.18.2\ntorch==2.13.0\n"


def test_the_written_file_goes_up_and_down_within_the_granted_rights(
    cloud, aws, head, tmp_path, monkeypatch
):
    from ray.autoscaler._private import commands

    result, _ = aws("--grant", "--instance-type", "g5.12xlarge", "--max-workers", 1)
    statements = [each for policy in cloud.policies("raygge-head").values() for each in policy]
    cloud.requests.clear()
    ray_up(Path(result["file"]), head)  # away from the checkout
    assert cloud.sent("RunInstances")[0]["IamInstanceProfile"] == {"Name": "raygge-head"}
    assert "iam" not in {service for service, _ in cloud.changes()}

    cloud.requests.clear()
    with monkeypatch.context() as patch:
        autoscaler = on_the_head(head, patch)
        autoscaler.install(instance := autoscaler.launch(), Machine(tmp_path / "worker"))
        autoscaler.provider.terminate_nodes([instance])
    assert autoscaler.config.get_node_resources("gpu").items() >= {"CPU": 48, "GPU": 4}.items()
    assert autoscaler.config.get_max_num_worker_nodes() == 1

    # moto does not hold a caller to its policies, so this does.
    used = {f"{service}:{name}" for service, name, _ in cloud.requests}
    allowed = [action for each in statements for action in each["Action"]]
    assert {action for action in used if not any(fnmatchcase(action, a) for a in allowed)} == set()
    assert {a for a in allowed if a.startswith("ec2:")} - used == {"ec2:Describe*"}
    (launch,) = cloud.sent("RunInstances")
    (tagged,) = launch["TagSpecifications"]
    assert tagged["ResourceType"] == "instance"
    tags = {f"ec2:ResourceTag/{tag['Key']}": tag["Value"] for tag in tagged["Tags"]}
    (ending,) = [each for each in statements if "ec2:TerminateInstances" in each["Action"]]
    ((key, pattern),) = ending["Condition"]["StringLike"].items()
    assert fnmatchcase(tags[key], pattern)
    profile = cloud.client("iam").get_instance_profile(
        InstanceProfileName=launch["IamInstanceProfile"]["Name"]
    )
    passed = [each["Resource"] for each in statements if "iam:PassRole" in each["Action"]]
    assert passed == [role["Arn"] for role in profile["InstanceProfile"]["Roles"]]

    assert aws()[1]["instances"].startswith(f"warning: The cluster {result['name']} has 1 ")
    monkeypatch.setattr(commands, "POLL_INTERVAL", 0)
    monkeypatch.setattr(commands, "_exec", lambda *arguments, **options: "")  # no SSH
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # for Ray's cache of the config
    commands.teardown_cluster(result["file"], True, False, None, False)
    assert aws()[1]["instances"].startswith("ok")


def test_two_users_of_one_account_leave_each_others_clusters_alone(
    cloud, aws, tmp_path, monkeypatch
):
    from ray.autoscaler._private import commands

    monkeypatch.setattr(commands, "POLL_INTERVAL", 0)
    monkeypatch.setattr(commands, "_exec", lambda *arguments, **options: "")  # no SSH
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    results, alive = {}, {}
    for user in ("ada", "bob"):  # They share even their credentials and their login's name.
        (home := tmp_path / user).mkdir()
        monkeypatch.setenv("HOME", str(home))
        monkeypatch.chdir(home)
        results[user], _ = aws("--grant")
        ray_up(Path(results[user]["file"]), Machine(tmp_path / f"head of {user}"))
        alive[user] = cloud.alive()
    assert alive["ada"] < alive["bob"]
    assert aws("--out", "again.yaml")[0]["name"] == results["bob"]["name"]

    result, checks = aws("--name", results["ada"]["name"], status=1)
    assert "`ray up` from here would terminate it" in checks["name"]
    assert result["file"] is None
    commands.teardown_cluster(results["bob"]["file"], True, False, None, False)
    assert cloud.alive() == alive["ada"]
