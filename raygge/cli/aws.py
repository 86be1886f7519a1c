"""`raygge aws`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from raygge.cli.flags import Json
from raygge.cli.terminal import console, print_json
from raygge.errors import RunError

if TYPE_CHECKING:
    from raygge.commands.aws import Outcome


def aws(
    *,
    region: str,
    bucket: str,
    instance_type: str = "g5.4xlarge",
    max_workers: int = 4,
    out: Path = Path("my-cluster.yaml"),
    overwrite: bool = False,
    grant: bool = False,
    as_json: Json = False,
) -> None:
    """Check an AWS account, and write a cluster file for `ray up`. It starts no instance.

    Args:
        region: The region of the cluster and the bucket, such as us-east-1.
        bucket: The name of an S3 bucket of yours, for checkpoints and snapshots.
        instance_type: The workers' type. They are spot instances.
        max_workers: The most workers that may run at once. This caps the bill.
        out: The file to write.
        overwrite: Replace that file even if you wrote or edited it.
        grant: Make the IAM roles that the cluster lacks. Without this, nothing in the account
            changes.
    """
    from raygge.commands.aws import prepare

    outcome = prepare(
        region, bucket, instance_type, max_workers, out, grant=grant, overwrite=overwrite
    )
    failed = [check.name for check in outcome.checks if check.status == "failed"]
    if as_json:
        print_json(
            {
                "ok": not failed,
                "file": outcome.file and str(outcome.file),
                "checks": [vars(check) for check in outcome.checks],
                "granted": outcome.granted,
                "instances": {
                    "head": outcome.head.name,
                    "worker": outcome.worker.name,
                    "max_workers": max_workers,
                },
                "usd_per_hour": vars(outcome.cost),
            }
        )
    else:
        _print(outcome, max_workers, ready=not failed)
    if failed:
        raise RunError(f"the account is not ready for `ray up`. See: {', '.join(failed)}.")


def _print(outcome: "Outcome", max_workers: int, ready: bool) -> None:
    out = console()
    # A table would fold the commands in the details, which then could not be pasted.
    for check in outcome.checks:
        style = {"ok": None, "warning": "yellow", "failed": "red"}[check.status]
        out.print(f"{check.status:8} {check.name}: {check.detail}", style=style)
    if outcome.granted:
        out.print("\nChanged in IAM:" + "".join(f"\n  {line}" for line in outcome.granted))
    out.print(
        f"\nThe cluster runs at most 1 × {outcome.head.name} on demand and {max_workers} × "
        f"{outcome.worker.name} on spot."
    )
    for label, price in {
        "the head alone, until `ray down`": outcome.cost.idle,
        "with every worker, at today's spot price": outcome.cost.spot,
        "at most, if spot rises to the on-demand price": outcome.cost.most,
    }.items():
        if price is not None:
            out.print(f"  ${price:.2f} an hour: {label}")
    if outcome.cost.most is None:
        out.print("AWS did not give the price of that. Reading it takes pricing:GetProducts.")
    out.print("Disks, addresses, the bucket and traffic are billed besides.")
    if outcome.file:
        then = f" Next:\n  ray up {shlex.quote(str(outcome.file))}" if ready else ""
        out.print(f"\nWrote {outcome.file}.{then}")
