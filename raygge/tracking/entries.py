"""What each MLflow run of a results folder should hold, as plain values.

Trials nest under their search, seeds under their row, and all under one top run.
"""

import json
import math
import struct
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from raygge import __version__, plugins
from raygge.analysis.searches import selection_rule
from raygge.analysis.statistics import summarize
from raygge.config import flatten
from raygge.files import digest
from raygge.results.experiment import Experiment, PlannedRow
from raygge.results.folder import ResultsFolder
from raygge.results.ranking import Rule
from raygge.results.run import Epoch, Run, sign
from raygge.tracking import names
from raygge.tracking.names import ORDER, VIEW, view_key
from raygge.training.config_file import run_config_text

PlannedRows = Sequence[PlannedRow] | None
"""The rows and the controls that a folder now has, or None if it has no outline."""

_RUNNING = ("This work is running. Its tables appear here when it ends.",)
_STOPPED = ("This work stopped before its end. `raygge resume` goes on with it.",)


@dataclass(frozen=True)
class Entry:
    """The contents of one MLflow run."""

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

    def stopped(self) -> Self:
        """Return this entry as it is once its driver has gone."""
        if not self.is_open:
            return self
        return replace(self, state="interrupted", description=self.description and _STOPPED)


class Rank(NamedTuple):
    """A trial's place in its search, and its mean objective over seeds if it is a finalist."""

    place: int | None = None
    mean: float | None = None


def ranks(experiment: Experiment, runs: Mapping[str, Run]) -> dict[str, Rank]:
    """Return the rank of each search's finalists, or else of its leader, by key."""
    found = {}
    for search in experiment.searches:
        rule = experiment.rule
        if leader := rule.winner(search, runs):
            found[leader.key] = Rank(0)
        for place, finalist in enumerate(rule.standings(search, runs)):
            found[finalist.trial.key] = Rank(place, finalist.mean(rule.objective))
    return found


def top_entries(name: str, experiment: Experiment, runs: Collection[Run]) -> list[Entry]:
    """Return the top run, and in a comparison the run above each search's trials."""
    if experiment.top is None:
        return []
    about: dict[str, Any] = {"data": experiment.fingerprint, "presets": experiment.presets}
    about |= {part: experiment.request.get(part) for part in ("set", "study", "require", "code")}
    params = flatten({part: value for part, value in about.items() if value})
    artifacts, role, groups = _code_files(experiment), "study", []
    if experiment.searches:
        params |= {"objectives": experiment.objectives, "oracle": experiment.marks.oracle}
    if experiment.study:
        params["study"], artifacts["study.yaml"] = experiment.study
    for search_name, search in experiment.searches.items():
        space_file = {"space.yaml": search.text} if search.text else {}
        if search.parent == experiment.top:
            params |= flatten(search.describe(), "space.") | {"space": search.space}
            artifacts, role = artifacts | space_file, "sweep"
            continue
        params |= flatten(search.describe(), f"spaces.{search_name}.")
        group = Entry(
            key=search.parent,
            name=f"{search_name} (search)",
            state="running",
            parent=experiment.top,
            params={"space": search_name},
            tags={"raygge.role": "sweep"},
            artifacts=space_file,
            span=_span(run for run in runs if run.search == search_name),
        )
        groups.append(group)
    top = Entry(
        key=experiment.top,
        name=name,
        state="running",
        params=params,
        tags={"raygge.role": role, ORDER: "0", VIEW: view_key("results", experiment)},
        artifacts=artifacts,
        span=_span(run for run in runs if not run.source),
        description=_RUNNING,
    )
    return [top, *groups]


def row_entry(key: str, experiment: Experiment, runs: Iterable[Run], table: PlannedRows) -> Entry:
    """Return the run above a row's seeds, with the mean and sd of those in the table."""
    seeds = [run for run in runs if run.parent == key]
    current = [run for run in seeds if not _is_earlier(run, table)]
    counted = current or [run for run in seeds if run.state != "abandoned"]
    keys = {run.key for run in current}
    places = {n: row.name for n, row in enumerate(table or (), 1) if keys.intersection(row.keys)}
    row = summarize(seeds[0].row, counted or seeds, {})
    entry = Entry(
        key=key,
        # Rows with the same settings are one run, as when the defaults win a search.
        name=" = ".join(places.values()) or row["name"],
        state="running" if counted else "abandoned",
        parent=experiment.top,
        params={path: value for path, value in seeds[0].settings.items() if path != "seed"},
        tags={
            "raygge.role": "row",
            ORDER: f"{min(places, default=1):06}",
            VIEW: view_key("results" if current else "earlier", experiment),
        },
        span=_span(seeds),
        remark="" if current else "earlier",
    )
    if row["unfinished"]:
        return entry if current else entry.stopped()
    metrics = {f"{name}_sd": m["sd"] for name, m in row["metrics"].items() if m["sd"] is not None}
    metrics |= {name: found["mean"] for name, found in row["metrics"].items()}
    state = "complete" if row["n"] else "failed"
    return replace(entry, state=state, metrics=metrics | {"seeds": row["n"]})


def run_entry(run: Run, experiment: Experiment, table: PlannedRows = None) -> Entry:
    """Return the entry of a run that is no trial."""
    entry = _training_entry(run, experiment)
    if run.role == "seed":
        return replace(entry, remark="earlier" if _is_earlier(run, table) else "")
    if run.role != "single":
        return entry.with_more(tags={"raygge.role": run.role})
    tags = {
        "raygge.role": "run",
        "raygge.selection": selection_rule(run.settings),
        VIEW: view_key("results", experiment),
    }
    return entry.with_more(tags=tags, artifacts=_code_files(experiment))


def trial_entry(run: Run, experiment: Experiment, rank: Rank) -> Entry:
    entry, rule = _training_entry(run, experiment), experiment.rule
    objective, is_best = rule.objective, rank.place == 0
    history = []
    for epoch in entry.history:
        if objective in epoch["metrics"]:
            so_far = {names.OBJECTIVE_SO_FAR: epoch["metrics"][objective]}
            epoch = epoch | {"metrics": epoch["metrics"] | so_far}
        history.append(epoch)
    tags = {
        "raygge.role": "trial",
        "raygge.trial": str(run.number),
        "raygge.best": json.dumps(is_best),
        "raygge.objective": objective,
        ORDER: _order(run, rule, rank),
        VIEW: view_key("trials", experiment),
    }
    final, remark = {}, "best" if is_best else ""
    if unmet := rule.unmet(run):
        tags["raygge.unmet"], remark = ", ".join(map(str, unmet)), "infeasible"
    elif run.state == "complete":
        final[names.OBJECTIVE] = run.metrics[objective]
    if rank.mean is not None:
        final[names.FINALIST_MEAN] = rank.mean
    axes = {
        name: plugins.short_name(param_text(entry.params[path]))
        for path, name in names.axis_names(names.searched(experiment)).items()
        if path in entry.params and name not in entry.params
    }
    entry = replace(entry, history=tuple(history), remark=remark)
    return entry.with_more(metrics=final, tags=tags, params=axes)


def param_text(value: Any) -> str:
    """Return a value as `--set` would take it."""
    return value if isinstance(value, str) else json.dumps(value)


def table_of(folder: ResultsFolder) -> PlannedRows:
    outline = folder.outline()
    return [*outline.rows, *outline.controls] if outline else None


def stamp_of(
    folder: ResultsFolder, experiment: Experiment, table: PlannedRows, runs: Iterable[Run]
) -> str:
    """Return a hash that changes with anything that MLflow shows of a folder."""
    begun = {run.key: [run.state, run.history[-1:], run.metrics] for run in runs if has_begun(run)}
    rows = None if table is None else [(row.name, row.keys) for row in table]
    return digest([__version__, str(folder.path), experiment.starts, rows, begun], 16)


def has_begun(run: Run) -> bool:
    return bool(run.history) or run.state != "queued"


def _training_entry(run: Run, experiment: Experiment) -> Entry:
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
    hosts = ", ".join(dict.fromkeys(epoch["host"] for epoch in history))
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
        span=_span([run]),
    )


def _is_earlier(run: Run, table: PlannedRows) -> bool:
    """Return whether a seed's run belongs to a table that another has since replaced."""
    return table is not None and all(run.key not in row.keys for row in table)


def _code_files(experiment: Experiment) -> dict[str, str]:
    return {f"code/{name}": text for name, text in plugins.as_tree(experiment.code).items()}


def _span(runs: Iterable[Run]) -> tuple[int, int] | None:
    if not (begun := [run.history for run in runs if run.history]):
        return None
    starts = (history[0]["ended"] - int(1000 * history[0]["seconds"]) for history in begun)
    return min(starts), max(history[-1]["ended"] for history in begun)


def _order(run: Run, rule: Rule, rank: Rank) -> str:
    """Return digits that sort as the terminal ranks, and seldom change when another trial ends.

    Finalists come first, and then complete trials, by the better objective and the earlier number.
    """
    if rank.mean is not None:
        return f"0{rank.place:026}"
    objective = rule.objective
    group = {"complete": 2 if rule.unmet(run) else 1, "pruned": 4, "failed": 5}.get(run.state, 3)
    cost = -sign(objective) * run.latest[objective] if objective in run.latest else math.inf
    (bits,) = struct.unpack(">q", struct.pack(">d", cost + 0.0))
    ordered = bits + 2**63 if bits >= 0 else ~bits  # A float's bits sort backwards below zero.
    return f"{group}{ordered:020}{run.number:06}"
