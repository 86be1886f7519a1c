"""The instance types, image and zones that a cluster can use, with their quotas and prices."""

import contextlib
import json
import string
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from raygge.aws.account import Account, AwsError, filters
from raygge.errors import Check, InputError

_IMAGE_PARAMETER = (
    "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
)
_BEFORE_TURING = ("K520", "K80", "M60", "V100")
"""CUDA 13, which the nodes' torch is built with, does not run on these cards."""


@dataclass(frozen=True)
class InstanceType:
    name: str
    cpus: int
    gpus: int = 0


@dataclass(frozen=True)
class Image:
    id: str
    name: str
    root_device: str
    gigabytes: int


@dataclass(frozen=True)
class Instance:
    id: str
    cluster: str
    is_head: bool
    is_stopped: bool
    zone: str
    image: str
    key: str | None
    """The name of its SSH key pair."""


def head_type(account: Account, name: str) -> InstanceType:
    """Return the instance type, or refuse one that the region lacks."""
    return InstanceType(name, _describe(account, name)["VCpuInfo"]["DefaultVCpus"])


def worker_type(account: Account, name: str) -> InstanceType:
    """Return the instance type, or refuse one on which the nodes' torch could not train."""
    found = _describe(account, name)
    cards = found.get("GpuInfo", {}).get("Gpus", [])
    card = next((c for c in cards if c["Manufacturer"] == "NVIDIA" and c.get("Count")), None)
    if card is None:
        problem = "has no whole NVIDIA GPU"
    elif card["Name"] in _BEFORE_TURING:
        problem = f"has {card['Name']} cards, which are too old for torch's CUDA 13 build"
    elif "x86_64" not in found["ProcessorInfo"]["SupportedArchitectures"]:
        problem = "is not an x86 machine, as the head and the image are"
    elif "spot" not in found["SupportedUsageClasses"]:
        problem = "is not sold as a spot instance"
    else:
        return InstanceType(name, found["VCpuInfo"]["DefaultVCpus"], card["Count"])
    raise InputError(f"{name} {problem}. Give an --instance-type of the g4dn, g5 or g6 family.")


def _describe(account: Account, name: str) -> dict[str, Any]:
    found = account.find(
        "ec2", "describe_instance_types", "InvalidInstanceType", InstanceTypes=[name]
    )
    if not found.get("InstanceTypes"):
        raise InputError(
            f"{account.region} has no instance type {name}. Check its spelling, or choose "
            "another --instance-type or --region."
        )
    return found["InstanceTypes"][0]


def image(account: Account, in_use: str | None) -> Image:
    """Return Amazon's current image with NVIDIA's driver, or the release of it that is in use."""
    latest = account.call("ssm", "get_parameter", Name=_IMAGE_PARAMETER)["Parameter"]["Value"]
    current = _image(account, latest)
    with contextlib.suppress(AwsError):
        # A release's name is its series and then its date.
        series = current.name.rstrip(string.digits)
        if in_use and (own := _image(account, in_use)).name.startswith(series):
            return own
    return current


def _image(account: Account, chosen: str) -> Image:
    images = account.call("ec2", "describe_images", ImageIds=[chosen])["Images"]
    if not images:
        raise AwsError(f"the account may not use the image {chosen}")
    found, root = images[0], images[0]["RootDeviceName"]
    sizes = [
        disk["Ebs"]["VolumeSize"]
        for disk in found["BlockDeviceMappings"]
        if disk["DeviceName"] == root
    ]
    return Image(found["ImageId"], found["Name"], root, max(sizes, default=0))


def zones(account: Account, types: list[InstanceType]) -> list[str]:
    """Return the zones that offer all of `types`, and have a subnet that Ray would take."""
    subnets = account.call("ec2", "describe_subnets")["Subnets"]
    usable = {
        subnet["AvailabilityZone"]
        for subnet in subnets
        if subnet["State"] == "available" and subnet["MapPublicIpOnLaunch"]
    }
    for kind in types:
        offers = account.call(
            "ec2",
            "describe_instance_type_offerings",
            LocationType="availability-zone",
            Filters=filters({"instance-type": [kind.name]}),
        )
        usable &= {offer["Location"] for offer in offers["InstanceTypeOfferings"]}
    return sorted(usable)


def billed(account: Account, clusters: list[str]) -> list[Instance]:
    """Return the instances of the clusters that these patterns name. A stopped one has a disk."""
    states = ["pending", "running", "stopping", "stopped"]
    wanted = {"tag:ray-cluster-name": clusters, "instance-state-name": states}
    found = account.call("ec2", "describe_instances", Filters=filters(wanted))
    return [_instance(one) for group in found["Reservations"] for one in group["Instances"]]


def _instance(about: dict[str, Any]) -> Instance:
    tags = {tag["Key"]: tag["Value"] for tag in about["Tags"]}
    return Instance(
        id=about["InstanceId"],
        cluster=tags["ray-cluster-name"],
        is_head=tags.get("ray-node-type") == "head",
        is_stopped=about["State"]["Name"].startswith("stop"),
        zone=about["Placement"]["AvailabilityZone"],
        image=about["ImageId"],
        key=about.get("KeyName"),
    )


# AWS has one quota for each group of families, which the first letter of a type's name tells.
_STANDARD_ON_DEMAND = "L-1216C47A"
_SPOT = {"g": "L-3819A6DF", "p": "L-7212CCBC"}
_ON_DEMAND = {"g": "L-DB2E81BA", "p": "L-417A185B"}


def check_head(account: Account, head: InstanceType) -> Check:
    """Check the quota of standard on-demand instances."""
    return _check_quota(account, "on-demand quota", _STANDARD_ON_DEMAND, head, 1)


def check_workers(account: Account, worker: InstanceType, count: int) -> Check:
    """Check the spot quota of the workers' family. It fails only if not one worker could start."""
    family = worker.name[0]
    if family not in _SPOT:
        return Check("spot quota", "warning", f"Look up {worker.name}'s in Service Quotas.")
    check = _check_quota(account, "spot quota", _SPOT[family], worker, count)
    with contextlib.suppress(AwsError):
        if check.has_failed and (fit := _vcpus(account, _ON_DEMAND[family]) // worker.cpus):
            other = f"{fit} may run on demand, if you delete the file's InstanceMarketOptions line."
            return replace(check, detail=f"{check.detail}\nMeanwhile {other}")
    return check


def _check_quota(account: Account, name: str, code: str, kind: InstanceType, count: int) -> Check:
    needed = kind.cpus * count
    need = f"{count} × {kind.name} takes {needed} vCPUs"
    try:
        allowed = _vcpus(account, code)
    except AwsError as error:
        return Check(name, "warning", f"{need}. Look up {code} in Service Quotas, as {error}.")
    if allowed >= needed:
        return Check(name, "ok", f"{need} of the {allowed} that the account may run.")
    fit = allowed // kind.cpus
    how_many = f"only {fit}" if fit else "none"
    return Check(
        name,
        "warning" if fit else "failed",
        f"{need}, and the account may run {allowed}, so {how_many} can "
        f"start. Ask AWS for more:\n  aws service-quotas request-service-quota-increase --region "
        f"{account.region} --service-code ec2 --quota-code {code} --desired-value {needed}",
    )


def _vcpus(account: Account, code: str) -> int:
    quota = {"ServiceCode": "ec2", "QuotaCode": code}
    own = account.find("service-quotas", "get_service_quota", "NoSuchResourceException", **quota)
    found = own or account.call("service-quotas", "get_aws_default_service_quota", **quota)
    return int(found["Quota"]["Value"])


def usd_per_hour(
    account: Account, head: str, worker: str, count: int, spot: float | None
) -> dict[str, float | None]:
    """Return the cost of the head alone, and with `count` workers. It is None where unknown.

    `spot` is a worker's present price. The on-demand price is the most that it can rise to.
    """
    idle = _on_demand(account, head)

    def with_workers(price: float | None) -> float | None:
        return None if idle is None or price is None else round(idle + count * price, 4)

    most = with_workers(_on_demand(account, worker))
    return {"idle": idle, "spot": with_workers(spot), "most": most}


def spot_prices(account: Account, instance_type: str) -> dict[str, float]:
    """Return the present price in each zone that has one."""
    if account.partition == "aws-cn":  # its prices are not in dollars
        return {}
    try:
        history = account.call(
            "ec2",
            "describe_spot_price_history",
            InstanceTypes=[instance_type],
            ProductDescriptions=["Linux/UNIX"],
            StartTime=datetime.now(UTC),
        )["SpotPriceHistory"]
    except AwsError:
        return {}
    history.sort(key=lambda entry: entry["Timestamp"])
    return {entry["AvailabilityZone"]: float(entry["SpotPrice"]) for entry in history}


def _on_demand(account: Account, instance_type: str) -> float | None:
    wanted = {
        "instanceType": instance_type,
        "regionCode": account.region,
        "operatingSystem": "Linux",
        "preInstalledSw": "NA",
        "tenancy": "Shared",
        "capacitystatus": "Used",
    }
    try:
        products = account.call(
            "pricing",
            "get_products",
            ServiceCode="AmazonEC2",
            Filters=[{"Type": "TERM_MATCH", "Field": k, "Value": v} for k, v in wanted.items()],
        )["PriceList"]
    except AwsError:
        return None
    prices = [
        float(rate["pricePerUnit"].get("USD", 0))
        for product in products
        for term in json.loads(product)["terms"].get("OnDemand", {}).values()
        for rate in term["priceDimensions"].values()
        if rate["unit"] == "Hrs"
    ]
    # Capacity that was paid for ahead is listed too, at no price.
    return max(prices, default=0) or None
