"""A search's failed trials, grouped by their causes."""

import re
from typing import NamedTuple

from raygge.analysis.searches import SearchOutcome


class Cause(NamedTuple):
    text: str
    trials: list[int]


def causes(search: SearchOutcome) -> list[Cause]:
    """Return the commonest first. Errors that differ only in their numbers are one cause."""
    found: dict[str, Cause] = {}
    for trial in (trial for trial in search.trials if trial["state"] == "failed"):
        line = (trial["error"] or "").strip().partition("\n")[0] or "no cause was recorded"
        # What follows the first sentence is advice or detail.
        text = re.sub(r" in epoch \d+", "", re.split(r"\.(?: (?=[A-Z])|$)", line)[0])
        cause = found.setdefault(re.sub(r"\d[\d.]*", "0", text), Cause(text, []))
        cause.trials.append(trial["number"])
    return sorted(found.values(), key=lambda cause: -len(cause.trials))
