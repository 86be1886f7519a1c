"""Checks that a bucket can hold a cluster's storage."""

import contextlib
import json
from collections.abc import Iterator

from raygge.aws.account import Account, AwsError
from raygge.errors import Check
from raygge.storage import Location

_EXPIRY = {
    "Status": "Enabled",
    "Filter": {"Prefix": "raygge/"},
    "NoncurrentVersionExpiration": {"NoncurrentDays": 1},
    "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 1},
}


def check_bucket(account: Account, name: str) -> Check:
    """Check that the bucket is the account's own, and is in the cluster's region."""
    try:
        found = account.find(
            "s3", "head_bucket", "404", Bucket=name, ExpectedBucketOwner=account.id
        )
    except AwsError as error:
        return Check(
            "bucket",
            "failed",
            f"s3://{name} belongs to another account, or you may not list it ({error}). Choose "
            "another name, or ask for s3:ListBucket on it.",
        )
    if not found:
        make = f"aws s3 mb s3://{name} --region {account.region}"
        return Check("bucket", "failed", f"s3://{name} does not exist. Make it:\n  {make}")
    region = found["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", account.region)
    if region != account.region:
        return Check(
            "bucket",
            "failed",
            f"s3://{name} is in {region}, so every copy of the data and every checkpoint would be "
            f"billed as traffic between regions. Give --region {region}, or another bucket.",
        )
    if key := _own_key(account, name):
        return Check(
            "bucket",
            "warning",
            f"s3://{name} is encrypted with the key {key}. Unless AWS manages that key, allow both "
            "roles kms:Decrypt and kms:GenerateDataKey on it.",
        )
    return Check("bucket", "ok", f"s3://{name} is in {region}.")


def check_use(account: Account, name: str) -> Iterator[Check]:
    """Yield a warning for each thing that would go wrong once the bucket holds results."""
    if _keeps_old_versions(account, name):
        rules = json.dumps({"Rules": [_EXPIRY]})
        yield Check(
            "versions",
            "warning",
            f"s3://{name} keeps every version, so each replaced snapshot and deleted checkpoint "
            "stays billed. This lets them expire, and replaces any lifecycle rules that it has:\n"
            f"  aws s3api put-bucket-lifecycle-configuration --bucket {name} "
            f"--lifecycle-configuration '{rules}'",
        )
    try:
        Location(f"s3://{name}/raygge?region={account.region}").names()
    except OSError as error:
        yield Check(
            "reading",
            "warning",
            f"`raygge status` and `report` read s3://{name} through pyarrow, which failed here "
            f"({error}). It may not understand your profile. If so, first run:\n"
            '  eval "$(aws configure export-credentials --format env)"',
        )


def _keeps_old_versions(account: Account, name: str) -> bool:
    try:
        if account.call("s3", "get_bucket_versioning", Bucket=name).get("Status") != "Enabled":
            return False
        lifecycle = account.find(
            "s3", "get_bucket_lifecycle_configuration", "NoSuchLifecycleConfiguration", Bucket=name
        )
    except AwsError:
        return False
    return not any(
        "raygge/".startswith(rule.get("Filter", rule).get("Prefix", ""))
        for rule in lifecycle.get("Rules", [])
        if rule["Status"] == "Enabled" and "NoncurrentVersionExpiration" in rule
    )


def _own_key(account: Account, name: str) -> str | None:
    with contextlib.suppress(AwsError):
        found = account.call("s3", "get_bucket_encryption", Bucket=name)
        for rule in found.get("ServerSideEncryptionConfiguration", {}).get("Rules", []):
            return rule.get("ApplyServerSideEncryptionByDefault", {}).get("KMSMasterKeyID")
    return None
