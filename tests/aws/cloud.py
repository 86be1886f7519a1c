"""An AWS account on moto's server, which records requests and answers those that moto cannot."""

import copy
import json
from datetime import UTC, datetime
from types import SimpleNamespace

import boto3

from tests.aws.by_hand import BUCKET, REGION

ACCOUNT = "123456789012"
SERIES = "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)"
READS = ("Get", "Describe", "Head", "List", "Simulate")


def error(code):
    return {"Error": {"Code": code, "Message": "The test says so."}}


class Cloud:
    """It has a bucket, enough quota and no roles. Its prices are made up."""

    def __init__(self):
        self.requests = []
        self.images = {}
        self.quotas = {"L-1216C47A": 5, "L-3819A6DF": 64}
        self.prices = {"m6i.xlarge": 0.25, "g5.4xlarge": 2.0}
        self.spot = {"us-east-1a": 0.75, "us-east-1b": 0.5}
        # An answer of None leaves the request to moto.
        self.answers = {
            "GetParameter": self._parameter,
            "DescribeImages": self._describe_images,
            "GetServiceQuota": self._quota,
            "GetAWSDefaultServiceQuota": lambda request: {"Quota": {"Value": 0.0}},
            "GetProducts": self._products,
            "DescribeSpotPriceHistory": self._spot_history,
            "SimulatePrincipalPolicy": self.simulation("implicitDeny"),
        }
        self.image = self.release_image("20261002")

    def client(self, service, region=REGION):
        return boto3.client(service, region)

    def start(self, cluster, kind, zone="us-east-1a", image=None, **more):
        """Start an instance with Ray's tags, and return its id."""
        tags = {"ray-cluster-name": cluster, "ray-node-type": kind}
        tags = [{"Key": key, "Value": value} for key, value in tags.items()]
        return self.client("ec2").run_instances(
            ImageId=image or self.image,
            MinCount=1,
            MaxCount=1,
            Placement={"AvailabilityZone": zone},
            TagSpecifications=[{"ResourceType": "instance", "Tags": tags}],
            **more,
        )["Instances"][0]["InstanceId"]

    def alive(self):
        found = self.client("ec2").describe_instances()["Reservations"]
        instances = [one for group in found for one in group["Instances"]]
        return {one["InstanceId"] for one in instances if one["State"]["Name"] != "terminated"}

    def make_bucket(self):
        self.client("s3").create_bucket(Bucket=BUCKET)

    def release_image(self, date, root="/dev/sda1", gigabytes=75, series=SERIES):
        self.image = f"ami-{len(self.images):09}{date}"
        self.images[self.image] = {
            "ImageId": self.image,
            "Name": f"{series} {date}",
            "RootDeviceName": root,
            "BlockDeviceMappings": [{"DeviceName": root, "Ebs": {"VolumeSize": gigabytes}}],
        }
        return self.image

    def refuse(self, *operations):
        self.answers |= dict.fromkeys(operations, lambda request: error("AccessDenied"))

    def sent(self, operation):
        return [request for _, name, request in self.requests if name == operation]

    def changes(self):
        real = [(service, name) for service, name, sent in self.requests if not sent.get("DryRun")]
        return [(service, name) for service, name in real if not name.startswith(READS)]

    def policies(self, role):
        iam = self.client("iam")
        assert iam.list_attached_role_policies(RoleName=role)["AttachedPolicies"] == []
        return {
            name: iam.get_role_policy(RoleName=role, PolicyName=name)["PolicyDocument"]["Statement"]
            for name in iam.list_role_policies(RoleName=role)["PolicyNames"]
        }

    def record(self, params, model, context, **_):
        context["request"] = copy.deepcopy(params)
        self.requests.append((model.service_model.service_name, model.name, context["request"]))

    def answer(self, model, context, **_):
        """This runs after botocore has checked the request against AWS's description of it."""
        found = self.answers.get(model.name, lambda request: None)(context["request"])
        return found and (SimpleNamespace(status_code=400 if "Error" in found else 200), found)

    @staticmethod
    def simulation(decision):
        return lambda request: {
            "EvaluationResults": [{"EvalDecision": decision} for _ in request["ActionNames"]]
        }

    def _parameter(self, request):
        assert request["Name"].startswith("/aws/service/deeplearning/ami/x86_64/base-oss-nvidia")
        return {"Parameter": {"Value": self.image}}

    def _describe_images(self, request):
        return {"Images": [self.images[id] for id in request["ImageIds"] if id in self.images]}

    def _quota(self, request):
        if request["QuotaCode"] not in self.quotas:
            return error("NoSuchResourceException")
        return {"Quota": {"Value": float(self.quotas[request["QuotaCode"]])}}

    def _products(self, request):
        wanted = {each["Field"]: each["Value"] for each in request["Filters"]}
        price = self.prices.get(wanted["instanceType"])
        rates = [{"unit": "Hrs", "pricePerUnit": {"USD": str(usd)}} for usd in (0.0, price)]
        products = [{"terms": {"OnDemand": {"a": {"priceDimensions": {"b": r}}}}} for r in rates]
        return {"PriceList": [*map(json.dumps, products)] if price else []}

    def _spot_history(self, request):
        history = [
            {"AvailabilityZone": zone, "SpotPrice": str(price), "Timestamp": datetime.now(UTC)}
            for zone, price in self.spot.items()
        ]
        return {"SpotPriceHistory": history}
