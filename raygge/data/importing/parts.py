"""Takes one split from a file, a zip or a folder that holds several."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from raygge.data.importing.reporting import Reporter
from raygge.errors import InputError, some

T = TypeVar("T")

_WORD = re.compile(
    r"(?<![a-z])(?:(?P<train>train(ing|val)?)|(?P<val>val(id|idate|idation)?)|(?P<dev>dev)"
    r"|(?P<test>test(ing|dev)?))(?![a-z])"
)
# Each flag takes the first of these parts that there is.
_CHOICES = {
    "train": ("train",),
    "val": ("val", "dev"),
    "dev": ("dev", "val"),
    "test": ("test", "val", "dev"),
}


@functools.lru_cache(maxsize=1024)
def role_of(name: str) -> str | None:
    """Return the split that a name speaks of. "data/validation-00000.parquet" gives "val"."""
    matches = (_WORD.search(piece) for piece in reversed(name.lower().split("/")))
    return next((match.lastgroup for match in matches if match), None)


class Divider:
    def __init__(self, reporter: Reporter) -> None:
        self.offered: dict[Path, set[str]] = defaultdict(set)
        """The splits found in each path that holds several."""
        self._reporter = reporter

    def take(self, path: Path, items: list[T], names: Sequence[str], role: str) -> list[T]:
        """Return the items whose names belong to `role`, or all if the names tell none apart."""
        roles = {name: role_of(name) for name in dict.fromkeys(names)}
        present = {own for own in roles.values() if own}
        if len(present) < 2:
            return items
        self.offered[path] |= present
        chosen = next((own for own in _CHOICES[role] if own in present), None)
        if chosen is None:
            raise InputError(f"{path} has no part for --{role}, only {some(map(repr, roles))}.")
        taken = [name for name, own in roles.items() if own == chosen]
        left = (repr(name) for name in roles if name not in taken)
        self._reporter.note(f"{path}: {role} takes {some(map(repr, taken))}, not {some(left)}.")
        return [item for item, name in zip(items, names, strict=True) if roles[name] == chosen]
