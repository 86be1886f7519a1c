"""The names of splits and of metrics, and what each split is for.

| split | role |
|---|---|
| `train` | Models learn from it. |
| `val` | It is held out from train, so it has train's priors. A search may see it. |
| `dev` | It is a validation set with shifted priors. A search may see it. |
| `test`, `test/NAME` | No search may see them, unless it is an oracle's. |
"""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from raygge.errors import InputError

ROLES = ("train", "val", "dev", "test")
# These follow a split's name in some metrics, so a test set cannot be named after them.
_METRIC_GROUPS = ("official", "question_type")


class Metric(NamedTuple):
    """A metric's name in two parts: `test/tail/accuracy` is the `accuracy` of `test/tail`."""

    split: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Metric":
        split, _, name = text.partition("/")
        test_set, slash, rest = name.partition("/")
        if split == "test" and slash and test_set not in _METRIC_GROUPS:
            return cls(f"test/{test_set}", rest)
        return cls(split, name)

    @property
    def is_test(self) -> bool:
        return is_test(self.split)

    def __str__(self) -> str:
        return f"{self.split}/{self.name}"


def is_test(split: str) -> bool:
    return split.partition("/")[0] == "test"


def in_order(splits: Iterable[str]) -> list[str]:
    """Sort splits by their roles, and test sets by their names."""
    return sorted(splits, key=lambda split: (ROLES.index(split.partition("/")[0]), split))


def shuffled(names: Iterable[str], seed: object) -> list[str]:
    """Return the order in which names are held out. It does not depend on the order given."""
    return sorted(names, key=lambda name: hashlib.sha256(ascii(f"{seed} {name}").encode()).digest())


def check_test_set_name(name: str) -> None:
    """Refuse a name that could not be part of a metric's name and of a file's."""
    if name in _METRIC_GROUPS or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name):
        raise InputError(
            f"{name!r} cannot name a test set. Use up to 60 letters, digits, _ and -, and neither "
            f"{' nor '.join(_METRIC_GROUPS)}."
        )
