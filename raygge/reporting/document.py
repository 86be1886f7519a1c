"""The parts of a report, before any format."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Cell(NamedTuple):
    """A cell in two parts, so that a format can line means up and make them bold."""

    text: str
    spread: str
    """What follows a mean, such as " ± 0.20"."""
    is_number: bool
    is_best: bool
    room: int
    """The length of the longest sd in its column, which every mean there leaves room for."""


@dataclass(frozen=True)
class Table:
    key: str
    """A short name, from which LaTeX's label is made."""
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

    @property
    def full_caption(self) -> str:
        """The caption in a format that has bold type."""
        if not self.best:
            return self.caption
        has_controls = any(line >= len(self.groups[0]) for line, _ in self.best)
        rest = ", and any control that beats it" * has_controls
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
            mean, space, rest = text.partition(" ± " if " ± " in text else " (")
            return Cell(mean, space + rest, True, (line, column) in self.best, room[column])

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
    pdf: bytes | None = None


@dataclass(frozen=True)
class Section:
    title: str
    subtitle: str
    finding: Sequence[str]
    """The sentences that open the section."""
    tables: Sequence[Table]
    notes: Sequence[str] = ()
    terms: Sequence[tuple[str, str]] = ()
    """Each metric and control in the tables, with what it means."""
    details: Sequence[Table] = ()
    """Tables that come after the notes, and that a terminal leaves out."""
    plots: Sequence[Plot] = ()


def one_line(text: str) -> str:
    """Line breaks, control characters and unpaired surrogates become spaces."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]+", " ", text)


def setting(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list):
        return f"[{', '.join(map(setting, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def counted(count: int, noun: str) -> str:
    """Return "1 seed" or "3 seeds"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def joined(texts: Sequence[str], word: str = "and") -> str:
    """Return "a, b and c"."""
    return f" {word} ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def duration(seconds: float) -> str:
    if seconds < 600:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
