"""`raygge status`, `logs`, `stop`, `list` and `delete`."""

import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from rich.prompt import Confirm

from raygge.cli.terminal import Directory, Json, TextTable, console, print_json
from raygge.errors import InputError, RunError, some
from raygge.installation import shipped
from raygge.reporting.wording import duration, one_line, setting

Newest = Annotated[
    str,
    Parameter(
        help="A results folder, such as runs/NAME or s3://BUCKET/raygge/NAME. One that holds "
        "several stands for the newest."
    ),
]

_SHOWN_RUNS = 16
_STATES = {
    "running": "is running",
    "stopped": "has stopped, and no driver is alive",
    "finished": "has finished",
    "failed": "has failed, since none of its runs succeeded",
}


def status(directory: Newest = "runs", /, *, as_json: Json = False) -> None:
    """Show what is done, running and left, the best trial, and whether the driver is alive."""
    from raygge.commands.status import status

    found = status(directory)
    if as_json:
        print_json(found)
        return
    out = console()
    out.print(one_line(f"{found['name']} ({found['kind']}) {_STATES[found['state']]}.\n"))
    for label, text in _lines(found):
        out.print(f"{label:<9}{one_line(text)}")


def _lines(found: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each line of a status."""
    yield "Command", shlex.join(["raygge", *found["command"]])
    if found["data"]:
        yield "Data", found["data"]
    if found["methods"]:
        yield "Methods", ", ".join(found["methods"])
    for label, counts in (("Trials", found["trials"]), ("Runs", found["runs"])):
        begun = [f"{n} {state}" for state, n in counts.items() if n and state != "wanted"]
        if counts["wanted"]:
            yield label, f"{', '.join(begun) or 'none begun'}, of {counts['wanted']}"
    if found["seconds"] is not None:
        left = found["seconds_left"]
        more = "" if left is None else f", and about {duration(left)} left"
        yield "Time", f"{duration(found['seconds'])}{more}"
    for search, best in found["searches"].items():
        yield "Best", f"{search}, trial {best['number']}: {_score(found, best)}"
    if not found["searches"] and (best := found["best"]):
        yield "Best", f"trial {best['number']}: {_score(found, best)}"
        for path, value in (best["params"] | best["inference"]).items():
            yield "", f"  {path} = {setting(value)}"
    if found["trials"]["complete"] and not found["best"]:
        yield "Best", "no trial meets the requirements"
    for run in found["running"][:_SHOWN_RUNS]:
        seconds = run["silent_seconds"]
        heard = "waiting for a worker" if seconds is None else f"heard {duration(seconds)} ago"
        yield "Running", f"{run['name']}: epoch {run['epoch']}/{run['epochs']}, {heard}"
    if (hidden := len(found["running"]) - _SHOWN_RUNS) > 0:
        yield "", f"and {hidden} more"
    for cause in found["failures"]:
        yield "Failed", f"{cause['count']}, first {cause['first']}: {cause['cause']}"
    if found["reason"]:
        yield "Reason", found["reason"]
    if found["state"] == "stopped":
        yield "Resume", shlex.join(["raygge", "resume", found["directory"]])


def _score(found: Mapping[str, Any], trial: Mapping[str, Any]) -> str:
    return f"{found['objective']} {trial['values'][0]:.2f}"


def logs(directory: Newest = "runs", /, *, follow: bool = False, as_json: Json = False) -> None:
    """Print the progress of work that was started with --detach.

    Args:
        follow: Go on until the work ends. Ctrl-C ends only this command.
    """
    from raygge.commands import detaching

    parts = detaching.logs(directory, follow)
    if as_json:
        print_json({"lines": "".join(parts).splitlines()})
        return
    for part in parts:
        print(part, end="", flush=True)


def stop(directory: Newest = "runs", /, *, as_json: Json = False) -> None:
    """Stop running work as Ctrl-C would, and return when it has stopped."""
    from raygge.commands import detaching

    found = detaching.stop(directory)
    if as_json:
        print_json(found)
    elif found["was_running"]:
        resume = shlex.join(["raygge", "resume", found["directory"]])
        console().print(f"Stopped {one_line(found['name'])}. To go on:\n  {resume}")
    else:
        console().print(f"{one_line(found['name'])} is not running.")


def list_names(*, out: str = "runs", as_json: Json = False) -> None:
    """Name the methods, backbones, search spaces and studies, and show the results folders.

    Args:
        out: The folder that holds the results folders, or a --storage such as s3://BUCKET/raygge.
    """
    from raygge.backbones import BACKBONES, backbone_class
    from raygge.commands.status import list_results
    from raygge.methods import METHODS, method_class

    results = list_results(out)
    groups = {
        "methods": {name: _first_line(method_class(name).__doc__) for name in METHODS},
        "backbones": {name: _first_line(backbone_class(name).__doc__) for name in BACKBONES},
        "spaces": {name: _heading(path) for name, path in shipped().items()},
        "studies": {name: _heading(path) for name, path in shipped("studies").items()},
    }
    if as_json:
        print_json({kind: list(names) for kind, names in groups.items()} | {"results": results})
        return
    for kind, names in groups.items():
        table = TextTable(["name", ""])
        for name, summary in names.items():
            table.add_line(name, summary)
        table.show(kind.capitalize())
    if results:
        _print_results(out, results)


def _print_results(out: str, results: list[dict[str, Any]]) -> None:
    labels = ["name", "state", "command", "data", "methods", "updated"]
    table = TextTable(labels, ["trials", "runs", "best"])
    for found in results:
        cells = [found["name"], found["state"]]
        if found["state"] != "damaged":
            cells += [
                found["kind"],
                found["data"] or "",
                some(found["methods"]),
                time.strftime("%F %R", time.localtime(found["updated"])),
                _ended(found["trials"]),
                _ended(found["runs"]),
                _score(found, found["best"]) if found["best"] else "",
            ]
        table.add_line(*cells)
    table.show(f"Results in {out}")


def _ended(counts: dict[str, int]) -> str:
    ended = counts["complete"] + counts["pruned"] + counts["failed"]
    return f"{ended}/{counts['wanted']}" if counts["wanted"] else ""


def _first_line(text: str | None) -> str:
    return (text or "").strip().partition("\n")[0]


def _heading(path: Path) -> str:
    return _first_line(path.read_text(encoding="utf-8")).lstrip("# ")


def delete(
    directory: Directory,
    /,
    *,
    yes: bool = False,
    storage: str | None = None,
    tracking_uri: str | None = None,
    as_json: Json = False,
) -> None:
    """Remove one results folder, its checkpoints and its MLflow runs. Your own files stay.

    Args:
        yes: Do not ask first.
        storage: The --storage of its command. The default is the one that the folder recorded.
        tracking_uri: Its MLflow server or database. The default is the one that it recorded.
    """
    from raygge.commands.delete import plan

    deletion = plan(directory, storage, tracking_uri)
    console(stderr=True).print(deletion.describe())
    if not yes:
        try:
            is_agreed = Confirm.ask("Go on?", console=console(stderr=True), default=False)
        except EOFError:
            print(file=sys.stderr)
            raise InputError("nobody answered, so nothing was deleted. Add --yes.") from None
        if not is_agreed:
            raise RunError("nothing was deleted.")
    result = deletion.carry_out()
    if as_json:
        print_json(result)
    else:
        console().print(f"Deleted {directory}.")
        if result["kept"]:
            console().print(f"raygge did not make these, and kept them: {some(result['kept'], 20)}")
