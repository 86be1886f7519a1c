"""Shows an experiment in MLflow: it decides which runs there are, and what each of them holds."""

import contextlib
import logging
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raygge import plugins
from raygge.analysis.findings import Findings
from raygge.analysis.searches import selection_rule
from raygge.analysis.statistics import summarize
from raygge.config import CLASS_PATHS, flatten
from raygge.driver import Callback
from raygge.errors import InputError
from raygge.files import digest
from raygge.reporting.report_files import FILE_NAMES
from raygge.results.experiment import Experiment, Outline, PlannedRow, Search
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run
from raygge.tracking import description
from raygge.tracking.address import TrackerAddress
from raygge.tracking.entries import (
    ORDER,
    Entry,
    Standing,
    entry_of,
    span_of,
    stamp_of,
    trial_entry,
    view_key,
)
from raygge.tracking.model import model_tag, save_model
from raygge.tracking.views import VIEW

if TYPE_CHECKING:
    from raygge.tracking.background import Tracker

log = logging.getLogger(__name__)


class MlflowCallback(Callback):
    """Nests trials under their search and seeds under their row, and all under one top run.

    MLflow is only a view of the folder. Every start sends it every run again, and the writer adds
    whatever is missing. So it needs nothing but the folder, and can be rebuilt from that.
    """

    def __init__(
        self,
        address: TrackerAddress,
        folder: ResultsFolder,
        report_files: Mapping[str, Path],
    ) -> None:
        """`report_files` is read at the end, when the report's callback has filled it."""
        self._address, self._folder = address, folder
        self._report_files = report_files
        self._is_connected = False
        self._tracker: Tracker | None = None
        self._open: dict[str, Entry] = {}
        self._outline: Outline | None = None
        self._table: list[PlannedRow] | None = None
        self._scratch = contextlib.ExitStack()

    @property
    def run_ids(self) -> Mapping[str, str]:
        """MLflow's id of each run that has been written, by key."""
        return self._tracker.run_ids if self._tracker else {}

    @property
    def experiment_id(self) -> str | None:
        return self._tracker.experiment_id if self._tracker else None

    def connect(self) -> None:
        """Check that MLflow can be reached. Later calls do nothing."""
        from raygge.tracking.store import check_reachable  # loads MLflow, which takes seconds

        if not self._is_connected:
            check_reachable(self._address)
            self._is_connected = True

    def on_experiment_start(self, experiment: Experiment, runs: Mapping[str, Run]) -> None:
        """Nothing is written until a run changes or the work ends, which tells how it stands."""
        self._experiment, self._runs = self._folder.experiment(), runs
        self._read_table()
        self._standings = self._read_standings()

    def on_unfinished(self, is_running: bool) -> None:
        """Show work that has no driver here. It may be running on another machine."""
        entries = [*self._above(), *self._below()]
        self._record(entries if is_running else map(_stopped, entries))
        self._open.clear()

    def on_run_update(self, run: Run) -> None:
        if not self._tracker:
            self._record([*self._above(), *self._below()])
        changed = [run]
        if run.has_ended and not run.is_in_a_row:
            before, self._standings = self._standings, self._read_standings()
            changed += [self._runs[key] for key, _ in before.items() ^ self._standings.items()]
        if run.has_ended or run.key not in self._open:
            self._record(self._above())
            if self._read_table():
                self._record(self._below())
        if run.parent and run.role == "seed":
            self._record([self._row(run.parent)])
        self._record(map(self._own, changed))

    def on_experiment_end(self, findings: Findings) -> None:
        self._read_table()
        parents = {entry.key: replace(entry, state="complete") for entry in self._above()}
        for search in findings.searches:
            planned = self._experiment.searches[search.name]
            key = planned.parent
            if (best := search.winner) is None:
                parents[key] = replace(parents[key], state="failed")
                continue
            if planned.keeps_weights:
                parents[key] = self._with_model(parents[key], best)
            parents[key] = parents[key].with_more(
                metrics={f"best/{name}": best.metrics[name] for name in search.objectives},
                tags={
                    "raygge.best_trial": str(best.number),
                    "raygge.trials": str(len(search.trials)),
                },
                artifacts={"best.yaml": self._folder.path / planned.best_config},
            )
        if (top := self._experiment.top) and findings.failure:
            parents[top] = replace(parents[top], state="failed", description=(findings.failure,))
        elif top:
            tags = {"raygge.selection": findings.selection}
            if text := self._report_files.get(FILE_NAMES["md"]):
                # The writer sees a change of tags, but not of an artifact's content.
                tags["raygge.report"] = digest(text.read_text(encoding="utf-8"))
            ended = replace(parents[top], description=description.of_findings(findings))
            parents[top] = ended.with_more(tags=tags, artifacts=self._report())
        below = self._below()
        if self._tracker:  # The top run ends last.
            self._record([*below, *parents.values()])
        else:  # A run is made after its parent.
            self._record([*parents.values(), *below])

    def close(self, error: BaseException | None) -> None:
        # The wait for MLflow is short after Ctrl-C, and not long after an error that it may share.
        seconds = float("inf") if error is None else 20 if isinstance(error, Exception) else 3
        with self._scratch:
            if self._tracker:
                self._record([*map(_stopped, self._open.values())])
                self._tracker.close(seconds, None if error else self._stamp())

    def _stamp(self) -> str:
        return stamp_of(self._folder, self._experiment, self._outline, self._runs.values())

    def _report(self) -> dict[str, str | Path]:
        """Return the report's files. MLflow shows a page in a frame, where no link would work."""
        files: dict[str, str | Path] = dict(self._report_files)
        if page := self._report_files.get(FILE_NAMES["html"]):
            text = page.read_text(encoding="utf-8")
            files[FILE_NAMES["html"]] = re.sub("<nav>See also.*?</nav>", "", text)
        return files

    def _record(self, changed: Iterable[Entry]) -> None:
        """The first call must list every run, parents first."""
        # These load MLflow, which takes seconds.
        from raygge.tracking.background import Tracker
        from raygge.tracking.writer import Writer

        entries = list(changed)
        self._tracker = self._tracker or Tracker(
            lambda: Writer(self._address, self._folder, self._experiment), entries
        )
        for entry in entries:
            self._tracker.record(entry)
            if entry.is_open:
                self._open[entry.key] = entry
            else:
                self._open.pop(entry.key, None)

    def _read_standings(self) -> dict[str, Standing]:
        """Return the standing of each search's finalists, or else of its leader, by key."""
        found = {}
        for search in self._experiment.searches:
            rule = self._experiment.rule
            if leader := rule.winner(search, self._runs):
                found[leader.key] = Standing(0)
            for place, finalist in enumerate(rule.standings(search, self._runs)):
                found[finalist.trial.key] = Standing(place, finalist.mean(rule.objective))
        return found

    def _read_table(self) -> bool:
        """Read which rows the table has now, and return whether they have changed."""
        outline, before = self._folder.outline(), self._table
        self._outline = outline
        self._table = [*outline.rows, *outline.controls] if outline else None
        return self._table != before

    def _is_earlier(self, run: Run) -> bool:
        """Return whether a seed's run belongs to a table that another has since replaced."""
        return self._table is not None and all(run.key not in row.keys for row in self._table)

    def _view(self, what: str) -> dict[str, str]:
        return {VIEW: view_key(what, self._experiment.id)}

    def _below(self) -> list[Entry]:
        """Return the entries of the rows, and then of every trial and seed that has begun."""
        begun = [run for run in self._runs.values() if run.history or run.state != "queued"]
        rows = dict.fromkeys(run.parent for run in begun if run.parent and run.role == "seed")
        return [*map(self._row, rows), *map(self._own, begun)]

    def _own(self, run: Run) -> Entry:
        if run.search:
            entry = trial_entry(run, self._experiment, self._standings.get(run.key, Standing()))
            return entry.with_more(tags=self._view("trials"))
        entry = entry_of(run, self._experiment)
        if run.role == "seed":
            return replace(entry, remark="earlier" if self._is_earlier(run) else "")
        if run.role != "single":
            return entry.with_more(tags={"raygge.role": run.role})
        rule = selection_rule(run.settings)
        tags = {"raygge.role": "run", "raygge.selection": rule, **self._view("results")}
        return entry.with_more(tags=tags, artifacts=self._code_files())

    def _row(self, key: str) -> Entry:
        """Return the MLflow run of a row, with the mean and sd of the seeds in the table."""
        seeds = [run for run in self._runs.values() if run.parent == key]
        current = [run for run in seeds if not self._is_earlier(run)]
        counted = current or [run for run in seeds if run.state != "abandoned"]
        keys = {run.key for run in current}
        places = {n: row for n, row in enumerate(self._table or (), 1) if keys & {*row.keys}}
        row = summarize(seeds[0].row, counted or seeds, {})
        entry = Entry(
            key=key,
            # Rows with the same settings are one run, as when the defaults win a search.
            name=" = ".join(planned.name for planned in places.values()) or row["name"],
            state="running" if counted else "abandoned",
            parent=self._experiment.top,
            params={path: value for path, value in seeds[0].settings.items() if path != "seed"},
            tags={"raygge.role": "row", ORDER: f"{min(places, default=1):06}"},
            span=span_of(*seeds),
            remark="" if current else "earlier",
        ).with_more(tags=self._view("results" if current else "earlier"))
        if row["unfinished"]:
            return entry if current or not counted else _stopped(entry)
        metrics = {
            f"{name}_sd": m["sd"] for name, m in row["metrics"].items() if m["sd"] is not None
        }
        metrics |= {name: found["mean"] for name, found in row["metrics"].items()}
        ended = replace(entry, state="complete" if row["n"] else "failed")
        return ended.with_more(metrics={**metrics, "seeds": row["n"]})

    def _with_model(self, sweep: Entry, best: Run) -> Entry:
        """Return a sweep's entry with its winner in MLflow's own form among the artifacts."""
        if not self._folder.best_model.exists():
            return sweep
        scratch = Path(self._scratch.enter_context(tempfile.TemporaryDirectory(prefix="raygge-")))
        names = [best.settings[path] for path in CLASS_PATHS]
        try:
            save_model(self._folder.best_model, names, scratch / "model", self._experiment.code)
        except InputError as error:
            log.warning(f"MLflow gets no model of the winner: {error}")
            return sweep
        files = (path for path in sorted(scratch.rglob("*")) if path.is_file())
        artifacts = {path.relative_to(scratch).as_posix(): path for path in files}
        return sweep.with_more(artifacts=artifacts, tags=model_tag("model", best))

    def _above(self) -> list[Entry]:
        """Return the top run, and in a comparison the run above each search's trials."""
        experiment = self._experiment
        if (key := experiment.top) is None:
            return []
        about: dict[str, Any] = {"data": experiment.fingerprint, "presets": experiment.presets}
        about |= {
            part: experiment.request.get(part) for part in ("set", "study", "require", "code")
        }
        params = {name: value for name, value in about.items() if value}
        artifacts, role = self._code_files(), "study"
        if experiment.searches:
            params |= {"objectives": experiment.objectives, "oracle": experiment.marks.oracle}
        params = flatten(params)
        if experiment.study:
            params["study"], artifacts["study.yaml"] = experiment.study
        for name, search in experiment.searches.items():
            is_on_top = search.parent == key
            params |= flatten(search.describe(), "space." if is_on_top else f"spaces.{name}.")
            if is_on_top:
                role, params["space"] = "sweep", search.space
                artifacts |= _space_file(search)
        top = Entry(
            key=key,
            name=self._folder.path.name,
            state="running",
            params=params,
            tags={"raygge.role": role, ORDER: "0", **self._view("results")},
            artifacts=artifacts,
            span=span_of(*(run for run in self._runs.values() if not run.source)),
            description=description.RUNNING,
        )
        groups = (
            Entry(
                key=search.parent,
                name=f"{name} (search)",
                state="running",
                parent=key,
                params={"space": name},
                tags={"raygge.role": "sweep"},
                artifacts=_space_file(search),
                span=span_of(*(run for run in self._runs.values() if run.search == name)),
            )
            for name, search in experiment.searches.items()
            if search.parent != key
        )
        return [top, *groups]

    def _code_files(self) -> dict[str, str]:
        tree = plugins.as_tree(self._experiment.code)
        return {f"code/{name}": text for name, text in tree.items()}


def _space_file(search: Search) -> dict[str, str]:
    return {"space.yaml": search.text} if search.text else {}


def _stopped(entry: Entry) -> Entry:
    if not entry.is_open:
        return entry
    return replace(
        entry, state="interrupted", description=entry.description and description.STOPPED
    )
