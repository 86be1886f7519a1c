"""`raygge doctor` and `raygge aws`, which check a cluster and an account."""

import shlex
from typing import Any

from raygge.cli.terminal import Json, TextTable, console, print_json
from raygge.errors import RunError
from raygge.options import AwsOptions, Options

_DEFAULTS = Options()
_STYLES = {"ok": None, "warning": "yellow", "failed": "red"}


def doctor(
    *, start_worker: bool = False, as_json: Json = False, options: Options = _DEFAULTS
) -> None:
    """Check this machine and the cluster: nodes, GPUs, versions, storage, data, disk and tracker.

    Give it the flags that the sweep will have.

    Args:
        start_worker: Also try one worker's GPU and storage. On a cloud, this rents a node.
    """
    from raygge.commands.checks import examine

    checks = examine(options, start_worker)
    failed = [check for check in checks if check.has_failed]
    if as_json:
        print_json({"ok": not failed, "checks": [vars(check) for check in checks]})
    else:
        table = TextTable(["check", "status", ""])
        for check in checks:
            table.add_row(check.name, check.status, check.detail, style=_STYLES[check.status])
        table.show("Checks")
    if failed:
        raise RunError(f"a sweep would not start: {failed[0].detail}")


def aws(*, options: AwsOptions, as_json: Json = False) -> None:
    """Check an AWS account, and write a cluster file for `ray up`. It starts no instance."""
    from raygge.commands.aws import prepare

    result = prepare(options)
    if as_json:
        print_json(result)
    else:
        _print(result)
    if failed := [check["name"] for check in result["checks"] if check["status"] == "failed"]:
        raise RunError(f"the account is not ready for `ray up`. See: {', '.join(failed)}.")


def _print(result: dict[str, Any]) -> None:
    out = console()
    # A table would fold the commands in the details, which then could not be pasted.
    for check in result["checks"]:
        style = _STYLES[check["status"]]
        out.print(f"{check['status']:8} {check['name']}: {check['detail']}", style=style)
    if result["granted"]:
        out.print("\nChanged in IAM:" + "".join(f"\n  {line}" for line in result["granted"]))
    instances, prices = result["instances"], result["usd_per_hour"]
    out.print(
        f"\nThe cluster runs at most 1 × {instances['head']} on demand and "
        f"{instances['max_workers']} × {instances['worker']} on spot."
    )
    for key, label in {
        "idle": "the head alone, until `ray down`",
        "spot": "with every worker, at today's spot price",
        "most": "at most, if spot rises to the on-demand price",
    }.items():
        if prices[key] is not None:
            out.print(f"  ${prices[key]:.2f} an hour: {label}")
    if prices["most"] is None:
        out.print("AWS did not give the price of that. Reading it takes pricing:GetProducts.")
    out.print("Disks, addresses, the bucket and traffic are billed besides.")
    if file := result["file"]:
        then = f" Next:\n  ray up {shlex.quote(file)}" if result["ok"] else ""
        out.print(f"\nWrote {file}.{then}")
