"""This module checks that a bucket can hold a cluster's storage."""

import contextlib

from raygge.cluster.aws.account import Account, AwsError
from raygge.cluster.checks import Check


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


def _own_key(account: Account, name: str) -> str | None:
    with contextlib.suppress(AwsError):
        found = account.call("s3", "get_bucket_encryption", Bucket=name)
        for rule in found.get("ServerSideEncryptionConfiguration", {}).get("Rules", []):
            return rule.get("ApplyServerSideEncryptionByDefault", {}).get("KMSMasterKeyID")
    return None
