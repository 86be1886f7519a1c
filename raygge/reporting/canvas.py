"""What all plots share. They use no pyplot, so they need no display and leave no global state."""

import math
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raygge.reporting.document import one_line

GREY = "#767676"
STYLE = {
    "text.parse_math": False,  # a name may hold dollar signs
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
}


class Drawing(NamedTuple):
    title: str
    caption: str
    figure: Figure


def single(width: float = 5.5, height: float = 3) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.add_subplot()


def panels(count: int, height: float, below: float, above: float) -> tuple[Figure, list[Axes]]:
    """Up to four across. Margins are fixed, in inches: fitting many panels' labels is slow."""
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


def label(text: str, limit: int = 40) -> str:
    text = one_line(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"
