"""This module checks that the account may run as many vCPUs as the cluster has."""

import contextlib

from raygge.cluster.aws.account import Account, AwsError
from raygge.cluster.aws.machines import InstanceType
from raygge.cluster.checks import Check

# AWS has one quota for each group of families, which the first letter of a type's name tells.
_STANDARD_ON_DEMAND = "L-1216C47A"
_SPOT = {"g": "L-3819A6DF", "p": "L-7212CCBC"}
_ON_DEMAND = {"g": "L-DB2E81BA", "p": "L-417A185B"}


def check_head(account: Account, head: InstanceType) -> Check:
    """Check the quota of standard on-demand instances."""
    return _check(account, "on-demand quota", _STANDARD_ON_DEMAND, head, 1)


def check_workers(account: Account, worker: InstanceType, count: int) -> Check:
    """Check the spot quota of the workers' family. It fails only if not one worker could start."""
    family = worker.name[0]
    if family not in _SPOT:
        return Check("spot quota", "warning", f"Look up {worker.name}'s in Service Quotas.")
    check = _check(account, "spot quota", _SPOT[family], worker, count)
    if check.status == "failed":
        with contextlib.suppress(AwsError):
            if fit := _vcpus(account, _ON_DEMAND[family]) // worker.cpus:
                other = (
                    f"\nMeanwhile {fit} may run on demand, if you delete the file's "
                    "InstanceMarketOptions line."
                )
                return Check(check.name, check.status, check.detail + other)
    return check


def _check(account: Account, name: str, code: str, kind: InstanceType, count: int) -> Check:
    needed = kind.cpus * count
    need = f"{count} × {kind.name} takes {needed} vCPUs"
    try:
        allowed = _vcpus(account, code)
    except AwsError as error:
        return Check(name, "warning", f"{need}. Look up {code} in Service Quotas, as {error}.")
    if allowed >= needed:
        return Check(name, "ok", f"{need} of the {allowed} that the account may run.")
    fit = allowed // kind.cpus
    return Check(
        name,
        "warning" if fit else "failed",
        f"{need}, and the account may run {allowed}, so {f'only {fit}' if fit else 'none'} can "
        f"start. Ask AWS for more:\n  aws service-quotas request-service-quota-increase --region "
        f"{account.region} --service-code ec2 --quota-code {code} --desired-value {needed}",
    )


def _vcpus(account: Account, code: str) -> int:
    quota = {"ServiceCode": "ec2", "QuotaCode": code}
    own = account.find("service-quotas", "get_service_quota", "NoSuchResourceException", **quota)
    found = own or account.call("service-quotas", "get_aws_default_service_quota", **quota)
    return int(found["Quota"]["Value"])
