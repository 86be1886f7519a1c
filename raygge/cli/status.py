"""`raygge status`."""

from collections.abc import Iterator, Mapping
from typing import Any

from raygge.cli.flags import Json
from raygge.cli.terminal import console, print_json
from raygge.reporting.document import duration, one_line, setting

_SHOWN_RUNS = 16
_STATES = {
    "running": "is running",
    "stopped": "has stopped, and no driver is alive. The same command resumes it",
    "finished": "has finished",
}


def status(directory: str = "runs", /, *, as_json: Json = False) -> None:
    """Show what is done, running and left, the best trial so far, and whether the driver is alive.

    Args:
        directory: A results folder, such as runs/NAME or s3://BUCKET/raygge/NAME. One that holds
            several stands for the newest.
    """
    from raygge.commands.status import status_of

    found = status_of(directory)
    if as_json:
        print_json(found)
        return
    out = console()
    out.print(one_line(f"{found['name']} ({found['kind']}) {_STATES[found['state']]}.\n"))
    for label, text in _lines(found):
        out.print(f"{label:<9}{one_line(text)}")


def _lines(found: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for label, counts in (("Trials", found["trials"]), ("Runs", found["runs"])):
        begun = [f"{n} {state}" for state, n in counts.items() if n and state != "wanted"]
        if counts["wanted"]:
            yield label, f"{', '.join(begun) or 'none begun'}, of {counts['wanted']}"
    if found["seconds"] is not None:
        left = found["seconds_left"]
        more = "" if left is None else f", and about {duration(left)} left"
        yield "Time", f"{duration(found['seconds'])}{more}"
    leaders = found["searches"] or ({"": found["best"]} if found["best"] else {})
    for search, best in leaders.items():
        name = f"{search}, " * bool(search) + f"trial {best['number']}"
        yield "Best", f"{name}: {found['objective']} {best['values'][0]:.2f}"
        for path, value in {} if search else (best["params"] | best["inference"]).items():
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
