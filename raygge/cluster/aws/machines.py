"""This module asks EC2 for the instance types, the image and the zones that a cluster can use."""

import contextlib
import string
from dataclasses import dataclass
from typing import Any

from raygge.cluster.aws.account import Account, AwsError, filters
from raygge.errors import InputError

IMAGE_PARAMETER = (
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
    latest = account.call("ssm", "get_parameter", Name=IMAGE_PARAMETER)["Parameter"]["Value"]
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
