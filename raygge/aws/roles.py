"""The rights that the head and the workers need, and what their roles lack.

Only `grant` changes the account. Ray's own role for a head, `ray-autoscaler-v1`, is left alone. It
has all of EC2 and S3, every Ray cluster of the account shares it, and Ray gives it no rights at all
if it exists already.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from raygge.aws.account import Account, AwsError
from raygge.errors import Check

Policy = dict[str, Any]

HEAD, WORKER = "raygge-head", "raygge-worker"
PREFIX = "raygge"
"""A head may end the instances of any cluster whose name starts with this."""
_EC2 = "ec2.amazonaws.com"


def _needed(account: Account, bucket: str) -> dict[str, dict[str, Policy]]:
    """Return each role's policies by name.

    The names hold the bucket or the region, so that granting for another cluster takes nothing
    from this one.
    """
    storage = {f"bucket-{bucket}": _storage(f"arn:{account.partition}:s3:::{bucket}")}
    return {WORKER: storage, HEAD: storage | {f"workers-{account.region}": _scaling(account)}}


def _storage(bucket: str) -> Policy:
    objects = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
    return _policy(
        {"Action": ["s3:ListBucket", "s3:GetBucketLocation"], "Resource": bucket},
        {"Action": objects, "Resource": f"{bucket}/*"},
    )


def _scaling(account: Account) -> Policy:
    instances = f"arn:{account.partition}:ec2:{account.region}:{account.id}:instance/*"
    return _policy(
        {
            "Action": ["ec2:Describe*", "ec2:RunInstances"],
            "Resource": "*",
            "Condition": {"StringEquals": {"aws:RequestedRegion": account.region}},
        },
        {
            "Action": ["ec2:CreateTags"],
            "Resource": instances,
            "Condition": {"StringEquals": {"ec2:CreateAction": "RunInstances"}},
        },
        {
            "Action": ["ec2:CreateTags", "ec2:TerminateInstances"],
            "Resource": instances,
            "Condition": {"StringLike": {"ec2:ResourceTag/ray-cluster-name": f"{PREFIX}*"}},
        },
        {
            "Action": ["iam:PassRole"],
            "Resource": f"arn:{account.partition}:iam::{account.id}:role/{WORKER}",
        },
    )


def _policy(*allowed: dict[str, Any]) -> Policy:
    return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow"} | each for each in allowed]}


_SPOT_ROLE = "AWSServiceRoleForEC2Spot"
_NAMES = {WORKER: "worker role", HEAD: "head role", _SPOT_ROLE: "spot role"}


@dataclass(frozen=True)
class _Change:
    """One request to IAM, and what the user is told of it."""

    summary: str
    operation: str
    arguments: dict[str, str]


class _ConflictError(Exception):
    """Something that raygge did not make has the name, and is not raygge's to change."""


def check_roles(account: Account, bucket: str) -> Iterator[Check]:
    """Yield a check of each role, which lists the changes that `grant` would make to it."""
    for role, name in _NAMES.items():
        try:
            changes = _missing(account, bucket, role)
        except _ConflictError as error:
            yield Check(name, "failed", str(error))
        except AwsError as error:
            yield Check(name, "warning", f"{role} could not be checked: {error}.")
        else:
            if changes:
                steps = "; ".join(change.summary for change in changes)
                yield Check(name, "failed", f"Run this again with --grant, which will {steps}.")
            else:
                yield Check(name, "ok", f"{role} has what it needs.")


def grant(account: Account, bucket: str) -> Iterator[str]:
    """Make each missing change, and then yield its summary. Raise `AwsError` if one is refused."""
    try:
        changes = [change for role in _NAMES for change in _missing(account, bucket, role)]
    except _ConflictError:
        return  # the checks will name it
    for change in changes:
        account.call("iam", change.operation, **change.arguments)
        yield change.summary


def _missing(account: Account, bucket: str, name: str) -> list[_Change]:
    role = _get(account, "get_role", RoleName=name).get("Role")
    if name == _SPOT_ROLE:
        # A first spot request makes this role, but only for a caller with more rights than a head.
        service = {"AWSServiceName": "spot.amazonaws.com"}
        summary = f"create {name}, which EC2 needs for any spot instance"
        return [] if role else [_Change(summary, "create_service_linked_role", service)]
    changes = []
    if not role:
        trust = _policy({"Action": "sts:AssumeRole", "Principal": {"Service": _EC2}})
        made = {"RoleName": name, "AssumeRolePolicyDocument": json.dumps(trust)}
        changes.append(_Change(f"create the role {name}", "create_role", made))
    elif _EC2 not in json.dumps(role["AssumeRolePolicyDocument"]):
        raise _ConflictError(
            f"Instances cannot take on the role {name}. Add {_EC2} to its trust policy, "
            "or delete it and run this with --grant."
        )
    for title, policy in _needed(account, bucket)[name].items():
        if not (role and _allows(account, role, title, policy)):
            given = {"RoleName": name, "PolicyName": title, "PolicyDocument": json.dumps(policy)}
            changes.append(_Change(f"give {name} the policy {title}", "put_role_policy", given))
    return [*changes, *_missing_profile(account, name)]


def _missing_profile(account: Account, name: str) -> Iterator[_Change]:
    """Yield what it takes to have an instance profile that holds the role of the same name."""
    named = {"InstanceProfileName": name}
    profile = _get(account, "get_instance_profile", **named).get("InstanceProfile")
    if not profile:
        yield _Change(f"create the instance profile {name}", "create_instance_profile", named)
    held = [role["RoleName"] for role in profile["Roles"]] if profile else []
    if not held:
        joined = named | {"RoleName": name}
        yield _Change(f"put {name} in its profile", "add_role_to_instance_profile", joined)
    elif held != [name]:
        raise _ConflictError(
            f"The instance profile {name} holds the role {held[0]}. Remove that from it, and run "
            "this with --grant."
        )


def _allows(account: Account, role: dict[str, Any], title: str, policy: Policy) -> bool:
    """Return whether the role has this very policy, or its rights from policies of its own."""
    own = _get(account, "get_role_policy", RoleName=role["RoleName"], PolicyName=title)
    if own.get("PolicyDocument") == policy:
        return True
    try:
        return all(_simulate(account, role["Arn"], each) for each in policy["Statement"])
    except AwsError:
        return False


def _simulate(account: Account, role: str, statement: dict[str, Any]) -> bool:
    """Return whether IAM's simulator lets the role do all that the statement allows."""
    context = {"aws:RequestedRegion": account.region, "iam:PassedToService": _EC2}
    for values in statement.get("Condition", {}).values():
        context |= {key: value.rstrip("*") for key, value in values.items()}
    results = account.call(
        "iam",
        "simulate_principal_policy",
        PolicySourceArn=role,
        ActionNames=[action.replace("*", "Instances") for action in statement["Action"]],
        ResourceArns=[statement["Resource"]],
        ContextEntries=[
            {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}
            for key, value in context.items()
        ],
    )["EvaluationResults"]
    return all(result["EvalDecision"] == "allowed" for result in results)


def _get(account: Account, operation: str, **arguments: str) -> dict[str, Any]:
    return account.find("iam", operation, "NoSuchEntity", **arguments)
