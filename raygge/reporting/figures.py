"""What all plots share: their panels, and the colour and marker of each row."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raygge.analysis.findings import Findings
from raygge.analysis.searches import SearchOutcome
from raygge.reporting.terms import BASELINES, method_of
from raygge.reporting.wording import one_line

# Okabe and Ito's colours, then four of Tol's. Both sets suit readers with colour blindness.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#882255", "#999933", "#332288", "#44AA99"),
)
GREY = "#767676"
_MARKERS = "osD^vP"


class Drawing(NamedTuple):
    title: str
    caption: str
    figure: Figure


def one_panel(width: float = 5.5, height: float = 3) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.add_subplot()


def panels(count: int, height: float, below: float, above: float) -> tuple[Figure, list[Axes]]:
    """Return up to four panels across. Margins are fixed, in inches, as fitting them is slow."""
    columns = min(count, 4)
    rows = math.ceil(count / columns)
    width, total = max(0.8 + 2.3 * columns, 4.5), rows * (height + below) + above
    figure = Figure((width, total))
    grid = figure.add_gridspec(
        rows,
        columns,
        left=0.7 / width,
        right=1 - 0.2 / width,
        top=1 - above / total,
        bottom=below / total,
        hspace=below / height,
        wspace=0.12,
    )
    axes = [figure.add_subplot(grid[divmod(index, columns)]) for index in range(count)]
    for index, axis in enumerate(axes):
        axis.tick_params(labelleft=index % columns == 0)
    return figure, axes


def shortened(text: str, limit: int = 40) -> str:
    text = one_line(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


class Look(NamedTuple):
    colour: str
    marker: str = "o"
    is_hollow: bool = False
    """A sweep's untuned row has its method's colour, and is drawn hollow."""

    @property
    def face(self) -> str:
        return "white" if self.is_hollow else self.colour


class Palette:
    def __init__(self, folders: Sequence[Findings]) -> None:
        """Give the baseline the first colour, and other methods the rest as they first appear."""
        names = [row["name"] for found in folders for row in found.results]
        names += [row_of(search, found) for found in folders for search in found.searches]
        others = dict.fromkeys(name for name in map(method_of, names) if name not in BASELINES)
        self._places = dict.fromkeys(BASELINES, 0) | {n: i for i, n in enumerate(others, start=1)}

    def look(self, row: str) -> Look:
        """Return a row's look. Colours change fastest, and the first 60 methods all differ."""
        turn, place = divmod(self._places[method_of(row)], len(COLOURS))
        return Look(COLOURS[place], _MARKERS[turn % len(_MARKERS)], row.endswith(" (defaults)"))


def row_of(search: SearchOutcome, found: Findings) -> str:
    """Return the name of the row that a search's winner becomes, whose colour its plots have."""
    if len(found.searches) > 1:
        return search.name
    return next((row["name"] for row in found.results if "search" in row), found.name)
