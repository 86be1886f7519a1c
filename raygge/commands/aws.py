"""`raygge aws` checks an account, grants rights if asked, and writes a cluster file for it."""

import getpass
import re
import secrets
from dataclasses import asdict
from pathlib import Path
from typing import Any

from raygge.aws import cluster_file, machines, roles
from raygge.aws.account import Account, AwsError
from raygge.aws.bucket import check_bucket, check_use
from raygge.aws.cluster_file import Place
from raygge.aws.machines import Image, Instance, InstanceType
from raygge.aws.roles import PREFIX
from raygge.errors import Check, InputError, RunError
from raygge.files import digest, read_text, write_text
from raygge.options import AwsOptions


def prepare(options: AwsOptions) -> dict[str, Any]:
    """Return what `--json` prints. An account that is not ready is a result, and not an error."""
    region, max_workers = options.region, options.max_workers
    bucket = options.bucket.removeprefix("s3://").removesuffix("/")
    out = Path(options.out).expanduser().absolute()
    _validate(region, bucket, options.name, options.instance_type, max_workers)
    template = cluster_file.Template()
    cluster_file.may_write(out)  # so that a user's own file is refused before any request
    before, account = cluster_file.place_in(out), Account(region)
    try:
        head = machines.head_type(account, template.head_type)
        worker = machines.worker_type(account, options.instance_type)
        offered = machines.zones(account, [head, worker])
        billed = machines.billed(account, [f"{PREFIX}*", *([before.name] if before else [])])
    except AwsError as error:
        raise RunError(
            f"{error}. {account.caller} must be able to read EC2 (ec2:Describe*), as `ray up` does."
        ) from None

    heads = {one.cluster: one for one in billed if one.is_head and not one.is_stopped}
    name = _name(options.name, before, heads, account)
    # `ray up` would replace a running head whose key, image or zones differ from the file's.
    own_head, spot = heads.get(name), machines.spot_prices(account, worker.name)
    zones = _zones(offered, spot, own_head, before)
    image, image_check = _image(account, own_head)
    name_check, bucket_check = _check_name(name, own_head), check_bucket(account, bucket)
    checks = [
        Check("credentials", "ok", account.caller),
        name_check,
        bucket_check,
        *(check_use(account, bucket) if not bucket_check.has_failed else ()),
        image_check,
        _check_zones(zones, region, head, worker),
        machines.check_head(account, head),
        machines.check_workers(account, worker, max_workers),
    ]
    written = False
    if image and zones and name_check.status == "ok":
        text = template.filled(Place(name, region, zones), bucket, image, worker, max_workers)
        written = cluster_file.write(out, text)
        if not written:
            detail = (
                f"{out} has your edits, so it stays as it is. The checks and the cost are those "
                "of the flags. For a new file, delete it or give another --out."
            )
            checks.append(Check("file", "warning", detail))
    granted, refusals = _grant(account, bucket, bucket_check) if options.grant else ([], [])
    checks += [*refusals, *roles.check_roles(account, bucket)]
    if image and not any(check.has_failed for check in checks):
        checks.append(_check_launch(account, head, image))
    checks.append(_check_billed(billed, name, region))
    price = spot.get(zones[0]) if zones else None
    return {
        "ok": not any(check.has_failed for check in checks),
        "checks": [asdict(check) for check in checks],
        "name": name,
        "file": str(out) if written else None,
        "granted": granted,
        "instances": {"head": head.name, "worker": worker.name, "max_workers": max_workers},
        "usd_per_hour": machines.usd_per_hour(account, head.name, worker.name, max_workers, price),
    }


def _validate(
    region: str, bucket: str, name: str | None, instance_type: str, max_workers: int
) -> None:
    if name is not None and not re.fullmatch(r"[A-Za-z0-9_-]{1,50}", name):
        raise InputError(
            f"--name {name!r}: give up to 50 letters, digits, hyphens and underscores."
        )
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


def _name(
    given: str | None, before: Place | None, heads: dict[str, Instance], account: Account
) -> str:
    """Return the name that is given, or else the file's, or else one that is this user's alone."""
    if given:
        return given if given.startswith(PREFIX) else f"{PREFIX}-{given}"
    # The bare prefix is a name that others have too, so it lasts only as long as its head.
    if before and (before.name != PREFIX or (PREFIX in heads and _has_key(heads[PREFIX]))):
        return before.name
    # Colleagues may share a login's name and credentials, and a laptop's host name changes.
    token = Path.home() / ".config/raygge/user-token"
    if not token.exists():
        write_text(token, secrets.token_hex(16))
    login = re.sub(r"[^a-z0-9]+", "-", getpass.getuser().lower())[:20]
    caller = re.sub(r"botocore-session-\d+", "", account.caller)
    return f"{PREFIX}-{login}-{digest([read_text(token), caller], 6)}"


def _has_key(head: Instance) -> bool:
    return head.key is None or Path.home().joinpath(".ssh", f"{head.key}.pem").exists()


def _check_name(name: str, head: Instance | None) -> Check:
    if head is None or _has_key(head):
        return Check("name", "ok", name)
    return Check(
        "name",
        "failed",
        f"The head of {name} is running, and this machine lacks its key, ~/.ssh/{head.key}.pem. "
        "`ray up` from here would terminate it, so no file was written. Give another --name, or "
        "copy the key if the cluster is yours.",
    )


def _zones(
    offered: list[str], spot: dict[str, float], head: Instance | None, before: Place | None
) -> list[str]:
    """Return the zones in the order to try: the cheapest first, unless a head is running."""
    if head and before and before.name == head.cluster and {*before.zones} & {*offered}:
        return before.zones
    if head:
        first = head.zone
    else:
        first = min(offered, key=lambda zone: spot.get(zone, float("inf")), default="")
    return sorted(offered, key=lambda zone: zone != first)


def _image(account: Account, head: Instance | None) -> tuple[Image | None, Check]:
    try:
        image = machines.image(account, head.image if head else None)
    except AwsError as error:
        cure = "You need ssm:GetParameter and ec2:DescribeImages, in a region that has the image."
        return None, Check("image", "failed", f"No GPU image was found: {error}. {cure}")
    why = ", which the running head has" if head and head.image == image.id else ""
    return image, Check("image", "ok", f"{image.id}, {image.name}{why}.")


def _check_zones(zones: list[str], region: str, head: InstanceType, worker: InstanceType) -> Check:
    if zones:
        return Check(
            "zone", "ok", f"Each instance goes to the first of {', '.join(zones)} with room."
        )
    return Check(
        "zone",
        "failed",
        f"No zone of {region} has {head.name}, {worker.name} and a subnet that gives public "
        "addresses. Choose another --instance-type or --region, or make the default subnets:\n"
        f"  aws ec2 create-default-vpc --region {region}",
    )


def _grant(account: Account, bucket: str, bucket_check: Check) -> tuple[list[str], list[Check]]:
    """Return the changes that were made, and a failed check if some could not be."""
    if bucket_check.has_failed:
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


def _check_launch(account: Account, head: InstanceType, image: Image) -> Check:
    """Ask whether the head could start. Only this meets PassRole and an organisation's policies."""
    request = {"ImageId": image.id, "InstanceType": head.name, "MinCount": 1, "MaxCount": 1}
    try:
        account.rehearse("run_instances", IamInstanceProfile={"Name": roles.HEAD}, **request)
    except AwsError as error:
        if error.code == "UnauthorizedOperation":
            cure = f"You need ec2:RunInstances, and iam:PassRole on {roles.HEAD}."
            return Check("launch", "failed", f"{error}. {cure}")
        return Check("launch", "warning", f"{error}. A new role takes a minute to become known.")
    return Check("launch", "ok", f"EC2 would let you start the head, a {head.name}.")


def _check_billed(billed: list[Instance], own: str, region: str) -> Check:
    if not billed:
        detail = f"No {PREFIX}* cluster has any in {region}, so none is billed."
        return Check("instances", "ok", detail)
    lines = []
    for name in sorted({one.cluster for one in billed}):
        its = [one for one in billed if one.cluster == name]
        who = f"The cluster {name}" if name == own else f"Another cluster, {name},"
        if running := sum(not one.is_stopped for one in its):
            lines.append(f"{who} has {running} in {region}, billed until `ray down` ends them.")
        if stopped := [one.id for one in its if one.is_stopped]:
            lines.append(
                f"{who} has {len(stopped)} stopped, whose disks are billed, and which `ray down` "
                f"leaves:\n  aws ec2 terminate-instances --region {region} --instance-ids "
                f"{' '.join(stopped)}"
            )
    return Check("instances", "warning", "\n".join(lines))
