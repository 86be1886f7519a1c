"""`raygge aws`, against moto's server."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from raygge import api
from tests.aws.by_hand import BUCKET, REGION
from tests.aws.cloud import error
from tests.support import ROOT

pytestmark = pytest.mark.slow
FILE = Path("my-cluster.yaml")
ROLES = ("worker role", "head role", "spot role")


def written():
    return yaml.safe_load(FILE.read_text())


def comments(text):
    return re.findall(r"#.*", text)


def test_without_grant_it_changes_nothing_and_says_what_is_missing(cloud, aws):
    cloud.quotas = {"L-1216C47A": 5, "L-DB2E81BA": 32}  # as in a new account, no spot GPUs
    result, checks = aws(status=1)

    assert cloud.requests
    assert cloud.changes() == []
    assert (result["ok"], result["granted"]) == (False, [])
    assert all(re.match("failed.*--grant", checks[name]) for name in ROLES)
    assert "--quota-code L-3819A6DF --desired-value 64" in checks["spot quota"]
    assert "2 may run on demand" in checks["spot quota"]
    assert checks["on-demand quota"].startswith("ok")
    said = aws(status=1, as_json=False)
    assert "not ready for `ray up`. See: spot quota, worker role" in said
    assert "Next:" not in said


def test_grant_gives_the_bucket_to_two_roles_and_a_second_run_changes_nothing(cloud, aws):
    result, _ = aws("--grant")
    assert {service for service, _ in cloud.changes()} == {"iam"}
    assert len(result["granted"]) == len(cloud.changes())
    assert cloud.sent("CreateServiceLinkedRole") == [{"AWSServiceName": "spot.amazonaws.com"}]
    for request in cloud.sent("CreateRole"):
        (trusted,) = json.loads(request["AssumeRolePolicyDocument"])["Statement"]
        assert trusted["Principal"] == {"Service": "ec2.amazonaws.com"}

    (storage,) = cloud.policies("raygge-worker").values()
    assert {each["Resource"]: sorted(each["Action"]) for each in storage} == {
        f"arn:aws:s3:::{BUCKET}": ["s3:GetBucketLocation", "s3:ListBucket"],
        f"arn:aws:s3:::{BUCKET}/*": [
            "s3:AbortMultipartUpload",
            "s3:DeleteObject",
            "s3:GetObject",
            "s3:PutObject",
        ],
    }
    head = cloud.policies("raygge-head")
    assert head.pop(f"bucket-{BUCKET}") == storage
    (scaling,) = head.values()
    assert [each for each in scaling if "Condition" not in each] == [
        {
            "Effect": "Allow",
            "Action": ["iam:PassRole"],
            "Resource": "arn:aws:iam::123456789012:role/raygge-worker",
        }
    ]

    cloud.requests.clear()
    assert aws("--grant")[0]["granted"] == cloud.changes() == []

    cloud.client("s3").create_bucket(Bucket="second")
    assert len(aws("--grant", bucket="s3://second/")[0]["granted"]) == 2
    assert set(cloud.policies("raygge-worker")) == {f"bucket-{BUCKET}", "bucket-second"}


def test_roles_that_others_made_are_judged_by_their_rights(cloud, aws):
    iam = cloud.client("iam")
    cloud.refuse("PutRolePolicy")
    result, checks = aws("--grant", status=1)
    assert result["granted"] == ["create the role raygge-worker"]
    assert "iam:PutRolePolicy gave AccessDenied" in checks["grant"]

    cloud.answers["SimulatePrincipalPolicy"] = cloud.simulation("allowed")
    iam.create_instance_profile(InstanceProfileName="raygge-worker")
    iam.add_role_to_instance_profile(InstanceProfileName="raygge-worker", RoleName="raygge-worker")
    principal = {"Service": "lambda.amazonaws.com"}
    trust = {"Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal}]}
    iam.create_role(RoleName="raygge-head", AssumeRolePolicyDocument=json.dumps(trust))
    cloud.requests.clear()
    _, checks = aws("--grant", status=1)
    assert checks["worker role"].startswith("ok")
    assert "Add ec2.amazonaws.com to its trust policy" in checks["head role"]
    assert cloud.changes() == []


def test_the_file_keeps_its_comments_and_fits_the_image_and_the_cheapest_zone(cloud, aws):
    image = cloud.release_image("20261101", root="/dev/xvda", gigabytes=150)
    result, checks = aws("--grant", "--max-workers", 6, bucket=BUCKET)

    assert result["file"] == str(FILE.absolute())
    assert comments(FILE.read_text())[1:] == comments((ROOT / "cluster.yaml").read_text())
    assert "EDIT" not in FILE.read_text()
    config = written()
    assert config["provider"]["availability_zone"].startswith("us-east-1b,us-east-1a,us-east-1c")
    assert config["max_workers"] == config["available_node_types"]["gpu"]["max_workers"] == 6
    assert f"RAYGGE_STORAGE=s3://{BUCKET}/raygge'" in config["head_setup_commands"][0]
    for kind in config["available_node_types"].values():
        (disk,) = kind["node_config"]["BlockDeviceMappings"]
        assert kind["node_config"]["ImageId"] == image
        assert (disk["DeviceName"], disk["Ebs"]["VolumeSize"]) == ("/dev/xvda", 250)
    assert re.match("warning.*only 4 can start", checks["spot quota"])
    assert result["usd_per_hour"] == {"idle": 0.25, "spot": 0.25 + 6 * 0.5, "most": 0.25 + 6 * 2}
    said = aws(as_json=False)
    assert "$8.25 an hour: at most" in said
    assert f"ray up {FILE.absolute()}" in said


def test_a_zone_needs_both_types_and_a_public_subnet(cloud, aws):
    def offers(request):
        is_head = request["Filters"][0]["Values"] == ["m6i.xlarge"]
        zones = "acd" if is_head else "bcd"
        return {"InstanceTypeOfferings": [{"Location": REGION + zone} for zone in zones]}

    def make_private(zone):
        ec2 = cloud.client("ec2")
        for subnet in ec2.describe_subnets()["Subnets"]:
            if subnet["AvailabilityZone"] == zone:
                private = {"MapPublicIpOnLaunch": {"Value": False}}
                ec2.modify_subnet_attribute(SubnetId=subnet["SubnetId"], **private)

    cloud.answers["DescribeInstanceTypeOfferings"] = offers
    make_private("us-east-1c")
    aws(status=1)
    assert written()["provider"]["availability_zone"] == "us-east-1d"
    make_private("us-east-1d")
    result, checks = aws("--out", "other.yaml", status=1)
    assert "create-default-vpc" in checks["zone"]
    assert result["file"] is None
    assert not Path("other.yaml").exists()


@pytest.mark.parametrize("series", [None, "Deep Learning AMI (Ubuntu 18.04)"])
def test_a_running_head_keeps_its_zone_and_any_suitable_image(cloud, aws, series):
    old = cloud.release_image("20230101", series=series) if series else cloud.image
    cloud.start("raygge-ada", "head", "us-east-1c", old)
    new = cloud.release_image("20261201")
    aws("--name", "ada", status=1)
    assert (zones := written()["provider"]["availability_zone"]).startswith("us-east-1c,")
    cloud.spot = {"us-east-1d": 0.1}
    aws(status=1)
    assert (written()["cluster_name"], written()["provider"]["availability_zone"]) == (
        "raygge-ada",
        zones,
    )
    image = written()["available_node_types"]["head"]["node_config"]["ImageId"]
    assert image == (new if series else old)


def test_every_cluster_that_is_billed_is_named_with_its_stopped_instances(cloud, aws):
    cloud.start("another-project", "head")
    assert "none is billed" in aws("--grant")[1]["instances"]
    cloud.start("raygge-bob", "head")
    cloud.client("ec2").stop_instances(InstanceIds=[stopped := cloud.start("raygge", "head")])
    said = aws()[1]["instances"]
    assert re.match(f"warning.*raygge, has 1 stopped.*{stopped}.*raygge-bob, has 1 in", said, re.S)


def test_a_versioned_bucket_gets_a_rule_that_settles_the_warning(cloud, aws):
    assert not {"versions", "reading"} & aws("--grant")[1].keys()
    s3 = cloud.client("s3")
    s3.put_bucket_versioning(Bucket=BUCKET, VersioningConfiguration={"Status": "Enabled"})
    rules = json.loads(aws()[1]["versions"].split("'")[-2])
    s3.put_bucket_lifecycle_configuration(Bucket=BUCKET, LifecycleConfiguration=rules)
    assert "versions" not in aws()[1]


def test_a_launch_that_would_be_denied_fails_the_check(cloud, aws):
    assert aws("--grant")[1]["launch"].startswith("ok")
    assert cloud.alive() == set()
    cloud.answers["RunInstances"] = lambda request: error("UnauthorizedOperation")
    assert re.match("failed.*iam:PassRole", aws(status=1)[1]["launch"])


def test_what_cannot_be_read_is_said_and_no_price_is_made_up(cloud, aws):
    cloud.refuse("GetProducts", "DescribeSpotPriceHistory", "GetServiceQuota", "GetRole")
    result, checks = aws()
    assert result["usd_per_hour"] == {"idle": None, "spot": None, "most": None}
    for name in (*ROLES, "spot quota", "on-demand quota"):
        assert re.match("warning.*AccessDenied", checks[name])
    said = aws(as_json=False)
    assert "at most 1 × m6i.xlarge on demand and 4 × g5.4xlarge on spot" in said
    assert "$" not in said
    cloud.refuse("GetParameter")
    assert "ssm:GetParameter" in aws(status=1)[1]["image"]


def test_nothing_is_granted_on_a_bucket_that_is_absent_elsewhere_or_anothers(cloud, aws):
    cloud.client("s3", "eu-west-1").create_bucket(
        Bucket="far", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"}
    )
    cloud.requests.clear()
    assert "aws s3 mb s3://absent" in aws("--grant", bucket="absent", status=1)[1]["bucket"]
    assert "--region eu-west-1" in aws("--grant", bucket="far", status=1)[1]["bucket"]
    cloud.refuse("HeadBucket")
    assert "another account" in aws("--grant", status=1)[1]["bucket"]
    assert cloud.changes() == []


def test_only_its_own_unedited_file_is_replaced(cloud, aws):
    FILE.write_text("mine: 1\n")
    Path("link.yaml").symlink_to("absent.yaml")
    for taken in (FILE, "link.yaml", ".", ROOT / "cluster.yaml"):
        assert "was not written by `raygge aws`" in aws("--out", taken, "--grant", status=2)
    assert (FILE.read_text(), cloud.requests) == ("mine: 1\n", [])

    FILE.unlink()
    aws("--grant")
    aws("--max-workers", 2)
    assert written()["max_workers"] == 2
    FILE.write_text(edited := FILE.read_text().replace("minutes: 5", "minutes: 9"))
    result, checks = aws()
    assert re.match("warning.*has your edits", checks["file"])
    assert (result["file"], FILE.read_text()) == (None, edited)


def test_the_head_gets_the_laptops_releases_unless_no_index_has_them(aws, monkeypatch):
    laptop = {"ray": "2.61.7", "mlflow": "3.25.1", "optuna": "5.9.0.dev0", "torch": "2.99.0"}
    monkeypatch.setattr("raygge.installation.versions", lambda: laptop)
    aws(status=1)

    def pins(path):
        return dict(re.findall(r"(\w+)==(\S+)", path.read_text()))

    assert pins(FILE) == pins(ROOT / "cluster.yaml") | {"ray": "2.61.7", "mlflow": "3.25.1"}
    assert written()["docker"]["image"] == "rayproject/ray:2.61.7-py311-cpu"


def test_the_function_returns_what_the_command_prints(cloud, aws, tmp_path, monkeypatch):
    checkout = tmp_path / 'thèse #2: "vqa", {new}'
    checkout.mkdir()
    shutil.copy(ROOT / "cluster.yaml", checkout)
    monkeypatch.setattr("raygge.installation._PACKAGE", checkout / "raygge")

    result = api.aws(region=REGION, bucket=BUCKET)
    assert written()["file_mounts"]["~/raygge-source/raygge"] == str(checkout / "raygge")
    assert result == aws(status=1)[0]
    assert (result["ok"], cloud.changes()) == (False, [])
    assert api.aws(region=REGION, bucket=BUCKET, out="new/lab.yaml", grant=True)["ok"]
    assert Path("new/lab.yaml").read_text() == FILE.read_text()
    with pytest.raises(api.InputError, match="a whole number"):
        api.aws(region=REGION, bucket=BUCKET, max_workers=2.5)


def test_bad_input_is_refused_with_its_cause(cloud, aws, monkeypatch):
    for bucket in ("lab'; echo $HOME", "lab/prefix", "Lab", "lab\n"):
        assert "a bucket's name alone" in aws(bucket=bucket, status=2)
    assert "up to 50 letters" in aws("--name", "ada*", status=2)
    assert "1 or more" in aws("--max-workers", 0, status=2)
    assert cloud.requests == []
    for kind, cause in {
        "m6i.xlarge": "no whole NVIDIA GPU",
        "g5g.xlarge": "not an x86 machine",
        "g5.5xlarge": "has no instance type g5.5xlarge",
    }.items():
        assert cause in aws("--instance-type", kind, status=2)
    v100 = {"GpuInfo": {"Gpus": [{"Manufacturer": "NVIDIA", "Name": "V100", "Count": 1}]}}
    v100 |= {"VCpuInfo": {"DefaultVCpus": 8}}
    cloud.answers["DescribeInstanceTypes"] = lambda request: {"InstanceTypes": [v100]}
    assert "too old" in aws("--instance-type", "p3.2xlarge", status=2)

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert re.search("Unable to locate credentials.*aws configure", aws(status=2))
    monkeypatch.setenv("AWS_PROFILE", "absent")
    assert "(absent) could not be found" in aws(status=2)
    monkeypatch.setitem(sys.modules, "boto3", None)
    assert "pip install boto3" in aws(status=2)
    assert not FILE.exists()


def test_the_command_loads_neither_torch_nor_ray(cloud):
    code = (
        "import sys; from raygge.cli import run\n"
        f"print(run(['aws', '--region', 'us-east-1a', '--bucket', '{BUCKET}']))\n"
        "print(sorted({'torch', 'ray', 'mlflow', 'raygge.commands.aws'} & sys.modules.keys()))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout == "2\n['raygge.commands.aws']\n"
    assert "such as us-east-1" in done.stderr
