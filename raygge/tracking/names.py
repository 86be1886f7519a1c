"""Names that MLflow accepts, for parameters, metrics and tags that come from users' files."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable

from raygge.files import digest

_LONGEST = 250
_AXIS = 15  # MLflow cuts the middle out of a longer label.
_REFUSED = re.compile(r"[^\w\-./ :]")


def acceptable(names: Iterable[str]) -> dict[str, str]:
    """Return MLflow's name for each name. Two different names never get the same."""
    cleaned = {name: _cleaned(name) for name in names}
    counts = Counter(cleaned.values())
    return {
        name: new
        if new == name or (counts[new] == 1 and len(name) <= _LONGEST)
        else f"{new[: _LONGEST - 9]}_{digest(name)}"
        for name, new in cleaned.items()
    }


def axis_names(paths: Iterable[str]) -> dict[str, str]:
    """Return a name for each setting that fits a chart's axis, or its path if two would clash."""
    short = {path: _shortened(new) for path, new in acceptable(paths).items()}
    counts = Counter(short.values())
    return {path: name if counts[name] == 1 else _cleaned(path) for path, name in short.items()}


def _shortened(path: str) -> str:
    words = path.removesuffix(".name").split(".", 1)[-1].replace("learning_rate", "lr").split("_")
    while len("_".join(words)) > _AXIS and len(longest := max(words, key=len)) > 1:
        words[words.index(longest)] = longest[:-1]
    return "_".join(words)


def _cleaned(name: str) -> str:
    name = _REFUSED.sub("_", name)[:_LONGEST]
    # MLflow refuses a name that would mean another place if it were a path.
    if posixpath.normpath(name) != name or name.startswith(("/", "..")) or name == ".":
        return re.sub(r"[/.]", "_", name) or "_"
    return name
