"""The fields of a split that are text: the questions, and whatever else the import kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from raygge.data.encoding import positions


@dataclass(frozen=True)
class Columns:
    texts: np.ndarray  # (N,)
    kept: dict[str, np.ndarray]  # (N,) each, with None where a question lacks the field

    @classmethod
    def of(cls, texts: Sequence[str], kept: Mapping[str, Sequence[str | None]]) -> Self:
        return cls(np.array(texts, object), {n: np.array(own, object) for n, own in kept.items()})

    @cached_property
    def values(self) -> dict[str, list[str]]:
        """The distinct values of each kept field, in order."""
        return {name: sorted(set(own) - {None}) for name, own in self.kept.items()}

    @cached_property
    def codes(self) -> dict[str, np.ndarray]:
        """Each question's place in `values`, or -1."""
        places = {name: positions(values) for name, values in self.values.items()}
        return {
            name: np.array([places[name].get(value, -1) for value in own], np.int64)
            for name, own in self.kept.items()
        }

    def field(self, name: str) -> np.ndarray:
        return self.kept[name] if name in self.kept else np.full(len(self.texts), None)

    def select(self, rows: np.ndarray | slice) -> "Columns":
        return Columns(self.texts[rows], {name: own[rows] for name, own in self.kept.items()})

    def followed_by(self, other: "Columns") -> "Columns":
        kept = {n: np.append(self.field(n), other.field(n)) for n in self.kept | other.kept}
        return Columns(np.append(self.texts, other.texts), kept)
