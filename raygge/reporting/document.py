"""The parts of a report, before any format."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

ABOVE, BELOW = "*", "†"
"""What ends the cell of a mean that differs significantly from the reference's."""


class Cell(NamedTuple):
    """A cell in two parts, so that a format can line means up and make them bold."""

    text: str
    spread: str
    """What follows a mean, such as " ± 0.20"."""
    is_number: bool
    is_best: bool
    room: int
    """The length of the longest sd in its column, which every mean there leaves room for."""
    mark: str = ""
    """The sign of a significant difference from the reference."""


@dataclass(frozen=True)
class Table:
    key: str
    """A short name, from which LaTeX's label and file name are made."""
    title: str
    header: Sequence[str]
    groups: Sequence[Sequence[Sequence[str]]]
    """Groups of rows of cells, with a rule between groups."""
    caption: str = ""
    labels: int = 1
    """How many columns hold text. The rest hold numbers."""
    best: Collection[tuple[int, int]] = ()
    """The line and the column of each best score. Lines are counted through all the groups."""
    metrics: Sequence[str] = ()
    """The metrics that the table shows, which its section explains."""
    spans: Sequence[tuple[str, int]] = ()
    """The title of each group of columns of numbers, and how many columns it has."""

    @property
    def flat_header(self) -> list[str]:
        """The headings in a format that cannot group columns."""
        titles = [""] * self.labels + [title for title, count in self.spans for _ in range(count)]
        if not self.spans:
            return list(self.header)
        return [f"{a}: {b}" if a else b for a, b in zip(titles, self.header, strict=True)]

    @property
    def full_caption(self) -> str:
        """The caption in a format that has bold type."""
        if not self.best:
            return self.caption
        has_controls = any(line >= len(self.groups[0]) for line, _ in self.best)
        rest = ", and any control that beats it" if has_controls else ""
        return f"{self.caption} Bold marks the best row of a column{rest}.".strip()

    def cells(self) -> Iterator[list[list[Cell]]]:
        """Yield each group, as lines of cells."""

        lines = [texts for group in self.groups for texts in group]
        room = [
            max(map(len, re.findall(r" ± [\d.]+", "|".join(column))), default=0)
            for column in zip(*lines, strict=True)
        ]

        def cell(text: str, line: int, column: int) -> Cell:
            if column < self.labels:
                return Cell(text, "", is_number=False, is_best=False, room=0)
            mark = text[-1] if text.endswith((ABOVE, BELOW)) else ""
            text = text.removesuffix(mark)
            mean, space, rest = text.partition(" ± " if " ± " in text else " (")
            return Cell(mean, space + rest, True, (line, column) in self.best, room[column], mark)

        start = 0
        for group in self.groups:
            yield [
                [cell(text, line, column) for column, text in enumerate(texts)]
                for line, texts in enumerate(group, start)
            ]
            start += len(group)


@dataclass(frozen=True)
class Plot:
    name: str
    """Of its files, in `plots/`."""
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
