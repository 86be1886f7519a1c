"""These are the rights that the head and the workers need, as IAM policy documents.

Ray's own role for a head, `ray-autoscaler-v1`, is left alone. It has all of EC2 and S3, every Ray
cluster of the account shares it, and Ray gives it no rights at all if it exists already.
"""

from typing import Any

from raygge.cluster.aws.account import Account

Policy = dict[str, Any]

HEAD, WORKER = "raygge-head", "raygge-worker"
PREFIX = "raygge"
"""A head may end the instances of any cluster whose name starts with this."""
EC2 = "ec2.amazonaws.com"


def trust() -> Policy:
    """Return the policy that lets instances take on a role."""
    return _policy({"Action": "sts:AssumeRole", "Principal": {"Service": EC2}})


def needed(account: Account, bucket: str) -> dict[str, dict[str, Policy]]:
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
