"""The parts of a report, before any format."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from raygge.results.run import sign

ABOVE, BELOW = "*", "†"
"""What ends the cell of a mean that differs significantly from the reference's."""


class Cell(NamedTuple):
    """A cell in its parts, so that a format can line means up and make them bold."""

    text: str
    is_number: bool = False
    is_best: bool = False
    spread: str = ""
    """What follows a mean, such as " ± 0.20"."""
    room: int = 0
    """The length of the longest sd in its column, which every mean there leaves room for."""
    mark: str = ""
    """The sign of a significant difference from the reference."""


class Column(NamedTuple):
    heading: str
    cell: Callable[[Any], str]
    """Gives the cell of one item, which may be a row, a trial or a point of a curve."""
    metric: str | None = None
    score: Callable[[Any], float | None] | None = None
    """Gives the value of `metric` with which an item competes to be the column's best."""


class Table:
    def __init__(
        self,
        key: str,
        title: str,
        columns: Sequence[Column],
        items: Sequence[Any],
        caption: str = "",
        *,
        controls: Sequence[Any] = (),
        text_columns: int = 1,
        spans: Sequence[tuple[str, int]] = (),
    ) -> None:
        """Make a table with a line for each item, and below a rule one for each control.

        Args:
            key: A short name, from which LaTeX's label and file name are made.
            text_columns: How many columns hold text. The rest hold numbers.
            spans: The title of each group of columns of numbers, and how many columns it has.
        """
        self.key, self.title, self.caption = key, title, caption
        self.text_columns, self.spans = text_columns, spans
        self.header = [column.heading for column in columns]
        self.metrics = [column.metric for column in columns if column.metric]
        self.lines = [[column.cell(item) for column in columns] for item in (*items, *controls)]
        self.rule = len(items) if items and controls else None
        """The number of the line above which a rule stands."""
        self.best = {
            (line, place)
            for place, column in enumerate(columns)
            for line in _best_lines(column, items, controls)
        }
        """The line and the column of each best score."""

    @property
    def flat_header(self) -> list[str]:
        """The headings in a format that cannot group columns."""
        header = list(self.header)
        titles = (title for title, count in self.spans for _ in range(count))
        for column, title in enumerate(titles, self.text_columns):
            header[column] = f"{title}: {header[column]}"
        return header

    @property
    def full_caption(self) -> str:
        """The caption in a format that has bold type."""
        if not self.best:
            return self.caption
        has_controls = self.rule and any(line >= self.rule for line, _ in self.best)
        rest = ", and any control that beats it" if has_controls else ""
        return f"{self.caption} Bold marks the best row of a column{rest}.".strip()

    @functools.cached_property
    def cells(self) -> list[list[Cell]]:
        """The lines, with each number in its parts."""
        cells = [[Cell(text) for text in line] for line in self.lines]
        for column in range(self.text_columns, len(self.header)):
            texts = [line[column] for line in self.lines]
            room = max(map(len, re.findall(r" ± [\d.]+", "|".join(texts))), default=0)
            for line, text in enumerate(texts):
                mark = text[-1] if text.endswith((ABOVE, BELOW)) else ""
                mean, space, rest = text.removesuffix(mark).partition(
                    " ± " if " ± " in text else " ("
                )
                is_best = (line, column) in self.best
                cells[line][column] = Cell(mean, True, is_best, space + rest, room, mark)
        return cells


def _best_lines(column: Column, items: Sequence[Any], controls: Sequence[Any]) -> list[int]:
    """Return the best of `items`, unless all tie, and any control that is better still.

    Scores are compared as they are printed.
    """
    if not (column.score and column.metric):
        return []
    scores = {
        line: sign(column.metric) * round(score, 2)
        for line, score in enumerate(map(column.score, (*items, *controls)))
        if score is not None
    }
    rivals = {line: score for line, score in scores.items() if line < len(items)}
    if not rivals:
        return []
    top = max(rivals.values())
    best = [line for line, score in rivals.items() if score == top]
    better = [line for line, score in scores.items() if score > top]
    return better if len(best) == len(rivals) else best + better


@dataclass(frozen=True)
class Plot:
    name: str
    """The stem of its files in `plots/`."""
    title: str
    caption: str
    inches: float
    """The figure's width."""
    png: bytes
    pdf: bytes


@dataclass(frozen=True)
class Section:
    title: str
    subtitle: str
    verdict: Sequence[str]
    """The points that open the section."""
    tables: Sequence[Table]
    notes: Sequence[str] = ()
    terms: Sequence[tuple[str, str]] = ()
    """Each metric and control in the tables, with what it means."""
    details: Sequence[Table] = ()
    """Tables that come after the notes, and that a terminal leaves out."""
    plots: Sequence[Plot] = ()
    labels: Collection[str] = ()
    """The names that the user gave to rows, which LaTeX takes as they are."""
