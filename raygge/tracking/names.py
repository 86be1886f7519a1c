"""The names of raygge's own metrics and tags in MLflow, and of users' settings there."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable

from raygge.files import digest
from raygge.results.experiment import Experiment

OBJECTIVE = "objective"
"""The metric that ranks a trial. Only a trial that can win has it."""
OBJECTIVE_SO_FAR = "objective_so_far"
"""The same metric after each epoch, which every trial has."""
FINALIST_MEAN = "finalist_mean"
ORDER = "raygge.order"
"""The tag by which the saved views sort, since MLflow itself breaks ties the other way."""
VIEW = "raygge.view"
"""The tag that names the view in which a run appears."""

_LONGEST = 250
_AXIS = 15  # MLflow cuts the middle out of a longer label.
_REFUSED = re.compile(r"[^\w\-./ :]")


def view_key(what: str, experiment: Experiment) -> str:
    """Return the key of a folder's saved view. Several folders may share one MLflow experiment."""
    return f"{what}-{experiment.id[:8]}"


def acceptable(names: Iterable[str]) -> dict[str, str]:
    """Return MLflow's name for each name. Two different names never get the same."""
    found = {name: _cleaned(name) for name in names}
    counts = Counter(found.values())
    for name, cleaned in found.items():
        if cleaned != name and (counts[cleaned] > 1 or len(name) > _LONGEST):
            found[name] = f"{cleaned[: _LONGEST - 9]}_{digest(name)}"
    return found


def searched(experiment: Experiment) -> list[str]:
    """Return each setting that a search draws or tries on a trained model."""
    paths = ["method.name"] if len(experiment.searches) > 1 else []
    for search in experiment.searches.values():
        paths += [*search.params, *search.inference]
    return list(dict.fromkeys(paths))


def axis_names(paths: Iterable[str]) -> dict[str, str]:
    """Return a name for each setting that fits a chart's axis, or its path if two would clash."""
    short = {path: _shortened(new) for path, new in acceptable(paths).items()}
    counts = Counter(short.values())
    return {path: name if counts[name] == 1 else _cleaned(path) for path, name in short.items()}


def _shortened(path: str) -> str:
    words = path.removesuffix(".name").split(".", 1)[-1].replace("learning_rate", "lr").split("_")
    while len("_".join(words)) > _AXIS and max(map(len, words)) > 1:
        longest = max(words, key=len)
        words[words.index(longest)] = longest[:-1]
    return "_".join(words)


def _cleaned(name: str) -> str:
    name = _REFUSED.sub("_", name)[:_LONGEST]
    # MLflow refuses a name that would mean another place if it were a path.
    if posixpath.normpath(name) != name or name.startswith(("/", "..")) or name == ".":
        return re.sub(r"[/.]", "_", name) or "_"
    return name
