"""`raygge aws` checks an account, grants rights if asked, and writes a cluster file for it."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from raygge.cluster.aws import cluster_file, machines, prices, quotas, roles
from raygge.cluster.aws.account import Account, AwsError
from raygge.cluster.aws.bucket import check_bucket
from raygge.cluster.aws.machines import Image, Instance, InstanceType
from raygge.cluster.checks import Check
from raygge.errors import InputError, RunError


def prepare(
    region: str, bucket: str, instance_type: str, max_workers: int, out: Path, grant: bool
) -> dict[str, Any]:
    """Return what `--json` prints. An account that is not ready is a result, and not an error."""
    bucket, out = bucket.removeprefix("s3://").removesuffix("/"), out.expanduser().absolute()
    _validate(region, bucket, instance_type, max_workers)
    template = cluster_file.Template()
    cluster_file.may_write(out)  # so that a user's own file is refused before any request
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
    checks = [
        Check("credentials", "ok", account.caller),
        bucket_check,
        image_check,
        _check_zone(zones, region, head, worker),
        quotas.check_head(account, head),
        quotas.check_workers(account, worker, max_workers),
    ]
    written = False
    if image and zone:
        text = template.filled(region, zone, bucket, image, worker, max_workers)
        if not (written := cluster_file.write(out, text)):
            detail = (
                f"{out} has your edits, so it stays as it is. The checks and the cost are those "
                "of the flags. For a new file, delete it or give another --out."
            )
            checks.append(Check("file", "warning", detail))
    granted, refusals = _grant(account, bucket, bucket_check) if grant else ([], [])
    checks += [*refusals, *roles.check_roles(account, bucket), _check_running(running, region)]
    cost = prices.cost(account, head.name, worker.name, max_workers, spot.get(zone or ""))
    return {
        "ok": all(check.status != "failed" for check in checks),
        "checks": [asdict(check) for check in checks],
        "file": str(out) if written else None,
        "granted": granted,
        "instances": {"head": head.name, "worker": worker.name, "max_workers": max_workers},
        "usd_per_hour": asdict(cost),
    }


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
    if type(max_workers) is not int or max_workers < 1:
        raise InputError(f"--max-workers {max_workers!r}: give a whole number, 1 or more.")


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


def _grant(account: Account, bucket: str, bucket_check: Check) -> tuple[list[str], list[Check]]:
    """Return the changes that were made, and a failed check if some could not be."""
    if bucket_check.status == "failed":
        detail = "Nothing was granted, since the rights are for the bucket. Mend that first."
        return [], [Check("grant", "failed", detail)]
    granted: list[str] = []
    try:
        for summary in roles.grant(account, bucket):
            granted.append(summary)
    except AwsError as error:
        detail = f"{error}. Have someone who may change IAM run this command once."
        return granted, [Check("grant", "failed", detail)]
    return granted, []


def _check_running(running: list[Instance], region: str) -> Check:
    if not running:
        return Check("instances", "ok", f"The cluster has none in {region}, so none is billed.")
    detail = f"The cluster has {len(running)} in {region}, billed until `ray down` ends them."
    return Check("instances", "warning", detail)
