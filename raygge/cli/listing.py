"""`raygge list`."""

import time
from pathlib import Path
from typing import Any

from raygge.cli import tables
from raygge.cli.flags import Json
from raygge.cli.terminal import print_json
from raygge.reporting.document import one_line
from raygge.shipped import shipped
from raygge.storage import Location


def list_names(*, out: str = "runs", as_json: Json = False) -> None:
    """Name the methods, backbones, search spaces and studies, and show the results folders.

    Args:
        out: The folder that holds the results folders, or a --storage such as s3://BUCKET/raygge.
    """
    from raygge.backbones import BACKBONES, backbone_class
    from raygge.commands.status import statuses_in
    from raygge.methods import METHODS, method_class

    results = statuses_in(Location.parse(out, "--out"))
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
        table = tables.new_table(["name", ""])
        for name, summary in names.items():
            table.add_row(name, summary)
        if names:
            tables.print_table(kind.capitalize(), table)
    if results:
        _print_results(out, results)


def _print_results(out: str, results: list[dict[str, Any]]) -> None:
    table = tables.new_table(["name", "state", "command", "updated"], ["trials", "runs", "best"])
    for found in results:
        cells = [one_line(found["name"]), found["state"]]
        if found["state"] != "damaged":
            cells += [found["kind"], time.strftime("%F %R", time.localtime(found["updated"]))]
            cells += [_ended(found["trials"]), _ended(found["runs"])]
            if best := found["best"]:
                cells.append(f"{one_line(found['objective'])} {best['values'][0]:.2f}")
        table.add_row(*cells)
    tables.print_table(f"Results in {out}", table)


def _ended(counts: dict[str, int]) -> str:
    ended = counts["complete"] + counts["pruned"] + counts["failed"]
    return f"{ended}/{counts['wanted']}" if counts["wanted"] else ""


def _first_line(text: str | None) -> str:
    return (text or "").strip().partition("\n")[0]


def _heading(path: Path) -> str:
    return _first_line(path.read_text(encoding="utf-8")).lstrip("# ")
