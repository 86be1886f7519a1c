"""What an MLflow run should hold, as plain values."""

import json
import math
import posixpath
import re
import struct
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from raygge import __version__, plugins
from raygge.files import digest
from raygge.results.experiment import Experiment, Outline
from raygge.results.folder import ResultsFolder
from raygge.results.ranking import Rule
from raygge.results.run import Epoch, Run, sign
from raygge.training.config_file import run_config_text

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


OBJECTIVE = "objective"
"""The metric that ranks a trial. Only a trial that can win has it."""
OBJECTIVE_SO_FAR = "objective_so_far"
"""The same metric after each epoch, which every trial has."""
FINALIST_MEAN = "finalist_mean"
ORDER = "raygge.order"
"""The tag by which the saved views sort, since MLflow itself breaks ties the other way."""


def view_key(what: str, folder_id: str) -> str:
    """Return the key of a folder's saved view. Several folders may share one experiment."""
    return f"{what}-{folder_id[:8]}"


@dataclass(frozen=True)
class Entry:
    key: str
    name: str
    state: str
    """A run's own state, or "interrupted" if its driver stopped before the run had ended."""
    parent: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    """MLflow refuses to change these, so each is listed only once it is certain."""
    history: tuple[Epoch, ...] = ()
    metrics: Mapping[str, float] = field(default_factory=dict)
    """The final values. They stand at the last epoch's step, in place of that epoch's own."""
    tags: Mapping[str, str] = field(default_factory=dict)
    artifacts: Mapping[str, str | Path] = field(default_factory=dict)
    """Texts or files, by their name in the run."""
    span: tuple[int, int] | None = None
    """When its first epoch began and its last ended, in milliseconds since 1970."""
    description: tuple[str, ...] = ()
    """Paragraphs of Markdown, with the most important first."""
    remark: str = ""
    """What the runs table should say beside the name, such as "best"."""

    @property
    def is_open(self) -> bool:
        return self.state in ("running", "paused")

    @property
    def title(self) -> str:
        """The name in MLflow, whose own status looks the same for a pruned and a failed run."""
        remark = self.remark if self.state in ("running", "complete") else self.state
        return f"{self.name} ({remark})" if remark else self.name

    def with_more(self, **more: Mapping[str, Any]) -> Self:
        """Return this entry with more `params`, `metrics`, `tags` or `artifacts`."""
        merged: dict[str, Any] = {
            name: {**getattr(self, name), **new} for name, new in more.items()
        }
        return replace(self, **merged)


def entry_of(run: Run, experiment: Experiment) -> Entry:
    """Return the entry of one model's training, with the settings and scores of the kept model."""
    history, settings = run.history, run.final_settings
    last = history[-1]["metrics"] if history else {}
    final = {
        name: value
        for name, value in run.metrics.items()
        if last.get(name) != value and not name.startswith("train/")
    }
    for name in final.keys() & last.keys():  # `best_val` or `inference` made the difference.
        final |= {f"selected/{name}": final[name], f"last_epoch/{name}": last[name]}
    undecided = () if run.has_ended or not run.inference else run.inference["grid"]
    may_change = run.inference or settings.get("train.checkpoint_selection") == "best_val"
    if may_change and not run.has_ended and len(history) >= settings["train.epochs"]:
        history = history[:-1]  # Its step is kept free for the final values.
    hosts = ", ".join(dict.fromkeys(epoch.get("host", "") for epoch in history))
    notes = {"raygge.error": run.error, "raygge.hosts": hosts, "raygge.source": run.source}
    notes |= {f"selected/{path}": param_text(value) for path, value in run.chosen.items()}
    return Entry(
        key=run.key,
        name=run.name,
        state="running" if run.state == "queued" else run.state,  # It waits for another attempt.
        parent=run.parent,
        params={path: value for path, value in settings.items() if path not in undecided},
        history=tuple(history),
        metrics=final,
        tags={name: note for name, note in notes.items() if note},
        artifacts={"config.yaml": run_config_text(run, experiment)},
        span=span_of(run),
    )


class Standing(NamedTuple):
    """A trial's rank in its search, and its mean objective over seeds if it is a finalist."""

    place: int | None = None
    mean: float | None = None


def trial_entry(run: Run, experiment: Experiment, standing: Standing) -> Entry:
    rule = experiment.rule
    entry, objective, is_best = entry_of(run, experiment), rule.objective, standing.place == 0
    history = (
        epoch | {"metrics": epoch["metrics"] | _renamed(epoch["metrics"], objective)}
        for epoch in entry.history
    )
    final = {}
    if run.state == "complete" and not rule.unmet(run):
        final[OBJECTIVE] = run.metrics[objective]
    tags = {
        "raygge.role": "trial",
        "raygge.trial": str(run.number),
        "raygge.best": json.dumps(is_best),
        "raygge.objective": objective,
        ORDER: _rank(run, rule, standing),
    }
    if unmet := rule.unmet(run):
        tags["raygge.unmet"] = ", ".join(map(str, unmet))
    if standing.mean is not None:
        final[FINALIST_MEAN] = standing.mean
    remark = "best" if is_best else ""
    if unmet:
        remark = "infeasible"
    entry = replace(entry, history=tuple(history), remark=remark)
    axes = {
        name: plugins.short_name(param_text(entry.params[path]))
        for path, name in axis_names(searched(experiment)).items()
        if path in entry.params and name not in entry.params
    }
    return entry.with_more(metrics=final, tags=tags, params=axes)


def searched(experiment: Experiment) -> list[str]:
    """Return each setting that a search draws or tries on a trained model."""
    paths = ["method.name"] if len(experiment.searches) > 1 else []
    for search in experiment.searches.values():
        paths += [*search.params, *search.inference]
    return list(dict.fromkeys(paths))


def span_of(*runs: Run) -> tuple[int, int] | None:
    if not (begun := [run.history for run in runs if run.history]):
        return None
    starts = (history[0]["ended"] - int(1000 * history[0]["seconds"]) for history in begun)
    return min(starts), max(history[-1]["ended"] for history in begun)


def param_text(value: Any) -> str:
    """Return a value as `--set` would take it."""
    return value if isinstance(value, str) else json.dumps(value)


def _renamed(metrics: Mapping[str, float], objective: str) -> dict[str, float]:
    return {OBJECTIVE_SO_FAR: metrics[objective]} if objective in metrics else {}


def _rank(run: Run, rule: Rule, standing: Standing) -> str:
    """Return digits that sort as the terminal ranks, and seldom change when another trial ends.

    Finalists come first, and then complete trials, by the better objective and the earlier number.
    """
    if standing.mean is not None:
        return f"0{standing.place:026}"
    objective = rule.objective
    group = {"complete": 2 if rule.unmet(run) else 1, "pruned": 4, "failed": 5}.get(run.state, 3)
    cost = -sign(objective) * run.latest[objective] if objective in run.latest else math.inf
    (bits,) = struct.unpack(">q", struct.pack(">d", cost + 0.0))
    ordered = bits + 2**63 if bits >= 0 else ~bits  # A float's bits sort backwards below zero.
    return f"{group}{ordered:020}{run.number:06}"


def stamp_of(
    folder: ResultsFolder, work: Experiment, outline: Outline | None, runs: Iterable[Run]
) -> str:
    """Return a hash that changes with anything that MLflow shows of a folder."""
    begun = {
        run.key: [run.state, run.history[-1:], run.metrics]
        for run in runs
        if run.history or run.state != "queued"
    }
    table = outline and [(row.name, row.keys) for row in (*outline.rows, *outline.controls)]
    return digest([__version__, str(folder.path), work.starts, table, begun], 16)
