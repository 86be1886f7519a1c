"""`raygge doctor`."""

from raygge.cli import tables
from raygge.cli.flags import Json
from raygge.cli.terminal import print_json
from raygge.errors import RunError
from raygge.options import Options

_DEFAULTS = Options()


def doctor(
    *, start_worker: bool = False, as_json: Json = False, options: Options = _DEFAULTS
) -> None:
    """Check this machine and the cluster: nodes, GPUs, versions, storage, data, disk and tracker.

    Give it the flags that the sweep will have.

    Args:
        start_worker: Also ask for one worker, and try a CUDA product and a write to the storage on
            it. On a cloud this rents a node, until the autoscaler finds it idle.
    """
    from raygge.commands.doctor import examine

    checks = examine(options, start_worker)
    failed = [check for check in checks if check.status == "failed"]
    if as_json:
        print_json({"ok": not failed, "checks": [vars(check) for check in checks]})
    else:
        table = tables.new_table(["check", "status", ""])
        for check in checks:
            style = {"ok": None, "warning": "yellow", "failed": "red"}[check.status]
            table.add_row(check.name, check.status, check.detail, style=style)
        tables.print_table("Checks", table)
    if failed:
        raise RunError(f"a sweep would not start: {failed[0].detail}")
