"""`raygge aws`, as a function."""

from pathlib import Path
from typing import Any

from raygge.api.commands import Where


def aws(
    *,
    region: str,
    bucket: str,
    name: str | None = None,
    instance_type: str = "g5.4xlarge",
    max_workers: int = 4,
    out: Where = "my-cluster.yaml",
    grant: bool = False,
) -> dict[str, Any]:
    """Check an AWS account, and write a cluster file for it. Only `grant` changes the account.

    It returns what `raygge aws --json` prints, in which "ok" says whether the account is ready.
    """
    from raygge.commands.aws import prepare

    return prepare(region, bucket, name, instance_type, max_workers, Path(out), grant)
