"""The region features of a dataset's images."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Images:
    """The regions of all images, mapped from disk: processes on a node share one copy."""

    offsets: np.ndarray  # (images + 1,)
    features: np.ndarray  # (all regions, D)
    boxes: np.ndarray | None  # (all regions, 4)

    @cached_property
    def regions(self) -> int:
        """The most that one image has."""
        return int(np.diff(self.offsets).max())

    @cached_property
    def ragged(self) -> bool:
        return int(np.diff(self.offsets).min()) != self.regions

    def followed_by(self, other: "Images") -> "Images":
        """Return the images of both for a loader, with no copy of either's features."""

        def stacked(first: np.ndarray | None, second: np.ndarray | None) -> Any:
            return None if first is None or second is None else _Stacked(first, second)

        return Images(
            np.concatenate([self.offsets, self.offsets[-1] + other.offsets[1:]]),
            stacked(self.features, other.features),
            stacked(self.boxes, other.boxes),
        )


class _Stacked:
    """Two arrays, from which rows are taken as if the second followed the first."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        self._first, self._second = first, second
        self.shape, self.dtype = (len(first) + len(second), first.shape[1]), first.dtype

    def take(self, rows: np.ndarray, out: np.ndarray | None = None, **_: object) -> np.ndarray:
        found = self._first.take(rows, axis=0, out=out, mode="clip")
        later = rows >= len(self._first)
        found[later] = self._second[rows[later] - len(self._first)]
        return found
