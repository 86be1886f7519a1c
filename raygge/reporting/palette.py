"""One look for each row, which all the plots of a report share."""

from collections.abc import Sequence
from typing import NamedTuple

from raygge.analysis.findings import Findings

# Okabe and Ito's colours, then four of Tol's. Both sets suit readers with colour blindness.
_COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#882255", "#999933", "#332288", "#44AA99"),
)
_MARKERS = "osD^vP"
BASELINES = ("baseline", "Baseline", "plain baseline")


class Look(NamedTuple):
    colour: str
    marker: str
    is_hollow: bool
    """A sweep's untuned row has its method's colour, and is drawn hollow."""

    @property
    def face(self) -> str:
        return "white" if self.is_hollow else self.colour


class Palette:
    def __init__(self, folders: Sequence[Findings]) -> None:
        """Give the baseline the first colour, and other methods the rest as they first appear."""
        names = [method_of(row["name"]) for found in folders for row in found.results]
        names += [self._searched(s.name, found) for found in folders for s in found.searches]
        others = dict.fromkeys(name for name in names if name not in BASELINES)
        self._places = dict.fromkeys(BASELINES, 0) | {n: i for i, n in enumerate(others, start=1)}

    def of_row(self, name: str) -> Look:
        """Colours change fastest, so the first 60 methods all look different."""
        turn, place = divmod(self._places[method_of(name)], len(_COLOURS))
        return Look(_COLOURS[place], _MARKERS[turn % len(_MARKERS)], name.endswith(" (defaults)"))

    def of_search(self, name: str, found: Findings) -> Look:
        """Return the look of the row that the search's winner becomes."""
        return self.of_row(self._searched(name, found))

    @staticmethod
    def _searched(name: str, found: Findings) -> str:
        if found.kind == "compare":
            return method_of(name)
        return next(
            (method_of(r["name"]) for r in found.results if "search" in r), method_of(found.name)
        )


def method_of(name: str) -> str:
    """Return a row's name without the word that a sweep adds to its method's."""
    while name.endswith((" (tuned)", " (defaults)")):
        name = name.rpartition(" (")[0]
    return name
