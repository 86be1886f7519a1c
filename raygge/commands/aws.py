"""`raygge aws` checks an account, grants rights if asked, and writes a cluster file for it."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from raygge.cluster.aws import cluster_file, machines, prices, quotas, roles
from raygge.cluster.aws.account import Account, AwsError, Check
from raygge.cluster.aws.bucket import check_bucket
from raygge.cluster.aws.machines import Image, Instance, InstanceType
from raygge.errors import InputError, RunError


@dataclass
class Outcome:
    """This is what the command found and did. `file` is None if no image or zone was found."""

    head: InstanceType
    worker: InstanceType
    cost: prices.Cost
    checks: list[Check]
    granted: list[str] = field(default_factory=list)
    file: Path | None = None


def prepare(
    region: str,
    bucket: str,
    instance_type: str,
    max_workers: int,
    out: Path,
    *,
    grant: bool,
    overwrite: bool,
) -> Outcome:
    bucket, out = bucket.removeprefix("s3://").removesuffix("/"), out.expanduser().absolute()
    _validate(region, bucket, instance_type, max_workers)
    template = cluster_file.Template()
    cluster_file.require_replaceable(out, overwrite)
    account = Account(region)
    try:
        head = machines.head_type(account, template.head_type)
        worker = machines.worker_type(account, instance_type)
        zones = machines.zones(account, [head, worker])
        running = machines.running(account, template.cluster_name)
    except AwsError as error:
        raise RunError(
            f"{error}. {account.caller} must be able to read EC2 (ec2:Describe*), as `ray up` does."
        ) from None

    # `ray up` would replace a running head whose image or zone differs from the file's.
    kept = next((instance for instance in running if instance.is_head), None)
    spot = prices.spot_prices(account, worker.name)
    zones.sort(key=lambda zone: (not kept or zone != kept.zone, zone not in spot, spot.get(zone)))
    zone = zones[0] if zones else None
    image, image_check = _image(account, kept)
    bucket_check = check_bucket(account, bucket)
    outcome = Outcome(
        head,
        worker,
        prices.cost(account, head.name, worker.name, max_workers, spot.get(zone or "")),
        [
            Check("credentials", "ok", account.caller),
            bucket_check,
            image_check,
            _check_zone(zones, region, head, worker),
            quotas.check_head(account, head),
            quotas.check_workers(account, worker, max_workers),
        ],
    )
    if image and zone:
        text = template.filled(region, zone, bucket, image, worker, max_workers)
        cluster_file.write(out, text, overwrite)
        outcome.file = out
    if grant:
        _grant(account, bucket, bucket_check, outcome)
    outcome.checks += [*roles.check_roles(account, bucket), _check_running(running, region)]
    return outcome


def _validate(region: str, bucket: str, instance_type: str, max_workers: int) -> None:
    if not re.fullmatch(r"[a-z]+(-[a-z]+)+-[0-9]+", region):
        raise InputError(f"--region {region!r}: give a region's code, such as us-east-1.")
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", bucket):
        raise InputError(
            f"--bucket {bucket!r}: give a bucket's name alone, which is 3 to 63 lower-case "
            "letters, digits, dots and hyphens."
        )
    if not re.fullmatch(r"[a-z0-9-]+\.[a-z0-9-]+", instance_type):
        raise InputError(f"--instance-type {instance_type!r}: give a type such as g5.4xlarge.")
    if max_workers < 1:
        raise InputError("--max-workers must be 1 or more.")


def _image(account: Account, head: Instance | None) -> tuple[Image | None, Check]:
    try:
        image = machines.image(account, head.image if head else None)
    except AwsError as error:
        cure = "You need ssm:GetParameter and ec2:DescribeImages, in a region that has the image."
        return None, Check("image", "failed", f"No GPU image was found: {error}. {cure}")
    why = ", which the running head has" if head and head.image == image.id else ""
    return image, Check("image", "ok", f"{image.id}, {image.name}{why}.")


def _check_zone(zones: list[str], region: str, head: InstanceType, worker: InstanceType) -> Check:
    if zones:
        others = f" So do {', '.join(sorted(zones[1:]))}." if zones[1:] else ""
        return Check("zone", "ok", f"{zones[0]} offers {head.name} and {worker.name}.{others}")
    return Check(
        "zone",
        "failed",
        f"No zone of {region} has {head.name}, {worker.name} and a subnet that gives public "
        "addresses. Choose another --instance-type or --region, or make the default subnets:\n"
        f"  aws ec2 create-default-vpc --region {region}",
    )


def _grant(account: Account, bucket: str, bucket_check: Check, outcome: Outcome) -> None:
    if bucket_check.status == "failed":
        detail = "Nothing was granted, since the rights are for the bucket. Mend that first."
        outcome.checks.append(Check("grant", "failed", detail))
        return
    try:
        for summary in roles.grant(account, bucket):
            outcome.granted.append(summary)
    except AwsError as error:
        detail = f"{error}. Have someone who may change IAM run this command once."
        outcome.checks.append(Check("grant", "failed", detail))


def _check_running(running: list[Instance], region: str) -> Check:
    if not running:
        return Check("instances", "ok", f"The cluster has none in {region}, so none is billed.")
    detail = f"The cluster has {len(running)} in {region}, billed until `ray down` ends them."
    return Check("instances", "warning", detail)
