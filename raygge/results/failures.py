"""Failed runs, grouped by their causes."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from raygge.results.run import Run


class Cause(NamedTuple):
    text: str
    runs: list[Run]


def causes(runs: Iterable[Run]) -> list[Cause]:
    """Return the commonest first. Errors that differ only in their numbers are one cause."""
    found: dict[str, Cause] = {}
    for run in (run for run in runs if run.state == "failed"):
        line = (run.error or "").strip().partition("\n")[0] or "no cause was recorded"
        # What follows the first sentence is advice or detail.
        text = re.sub(r" in epoch \d+", "", re.split(r"\.(?: (?=[A-Z])|$)", line)[0])
        found.setdefault(re.sub(r"\d[\d.]*", "0", text), Cause(text, [])).runs.append(run)
    return sorted(found.values(), key=lambda cause: -len(cause.runs))
