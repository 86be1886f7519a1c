"""What every layout of features offers: a list of its images, then their arrays."""

import abc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from raygge.data.importing.reporting import Reporter


@dataclass(frozen=True, slots=True)
class Entry:
    """One image in one source."""

    key: str
    """Its `image_name`, with the capitals and zeros that the source gives it."""
    path: Path
    position: int = 0
    """Its line or row, in a file of many images."""
    regions: int = 0
    feature_size: int = 0
    has_boxes: bool = False
    box_path: Path | None = None
    """The file with its boxes, if they have one of their own."""
    damage: str = ""
    """Why it cannot be read, if it cannot."""
    classes: tuple[str, ...] = ()
    """The name of each region's class, if the source has them."""


class Regions(NamedTuple):
    features: np.ndarray  # (K, D)
    boxes: np.ndarray | None  # (K, 4): x1, y1, x2, y2 as fractions of the image


class Source(abc.ABC):
    recipe = ""
    """Whatever decides the features besides the files. Work is resumed only under the same one."""

    @abc.abstractmethod
    def scan(self, is_wanted: Callable[[str], bool], reporter: Reporter) -> Iterator[Entry]:
        """An entry for every image whose key is wanted."""

    @abc.abstractmethod
    def read(self, entries: Sequence[Entry]) -> Iterator[Regions | str]:
        """For each entry, its arrays or why they are unusable. Entries come sorted by position."""
