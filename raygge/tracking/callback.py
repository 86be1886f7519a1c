"""Follows an experiment, and sends MLflow each run that changes."""

import contextlib
import logging
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from raygge.analysis.findings import Findings
from raygge.analysis.searches import SearchOutcome
from raygge.driver import Callback
from raygge.errors import InputError
from raygge.files import digest
from raygge.reporting import markdown, tables
from raygge.reporting.report_files import FILE_NAMES
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run
from raygge.tracking import entries
from raygge.tracking.address import TrackerAddress
from raygge.tracking.background import BackgroundWriter
from raygge.tracking.entries import Entry, Rank
from raygge.tracking.model import model_tag, save_model

if TYPE_CHECKING:
    from raygge.tracking.writer import Writer

log = logging.getLogger(__name__)


class MlflowCallback(Callback):
    """Shows a results folder in MLflow.

    MLflow is only a view of the folder. Every start sends it every run again, and the writer adds
    whatever is missing. So it needs nothing but the folder, and can be rebuilt from that.
    """

    def __init__(
        self, address: TrackerAddress, folder: ResultsFolder, report_files: Mapping[str, Path]
    ) -> None:
        """`report_files` is read at the end, when the report's callback has filled it."""
        self._address, self._folder, self._report_files = address, folder, report_files
        self._is_connected = False
        self._background = BackgroundWriter(self._make_writer)
        self.run_ids = self._background.run_ids
        """MLflow's id of each run that has been written, by key."""
        self._open: dict[str, Entry] = {}
        self._scratch = contextlib.ExitStack()

    @property
    def experiment_id(self) -> str | None:
        return self._background.experiment_id

    def connect(self) -> None:
        """Check that MLflow can be reached. Later calls do nothing."""
        from raygge.tracking.store import check_reachable  # loads MLflow, which takes seconds

        if not self._is_connected:
            check_reachable(self._address)
            self._is_connected = True

    def on_experiment_start(self, experiment: Experiment, runs: Mapping[str, Run]) -> None:
        """Nothing is written until a run changes or the work ends, which tells how it stands."""
        self._experiment, self._runs = self._folder.experiment(), runs
        self._table = entries.table_of(self._folder)
        self._ranks = entries.ranks(self._experiment, runs)

    def on_unfinished(self, is_running: bool) -> None:
        """Show work that has no driver here. It may be running on another machine."""
        every = [*self._above(), *self._below()]
        self._record(every if is_running else map(Entry.stopped, every))
        self._open.clear()

    def on_run_update(self, run: Run) -> None:
        if not self._background.has_started:
            self._record([*self._above(), *self._below()])
        changed = [run]
        if run.has_ended and not run.is_in_a_row:
            before, self._ranks = self._ranks, entries.ranks(self._experiment, self._runs)
            changed += [self._runs[key] for key, _ in before.items() ^ self._ranks.items()]
        if run.has_ended or run.key not in self._open:
            self._record(self._above())
            table, self._table = self._table, entries.table_of(self._folder)
            if table != self._table:
                self._record(self._below())
        if run.parent and run.role == "seed":
            self._record([self._row(run.parent)])
        self._record(map(self._entry, changed))

    def on_experiment_end(self, findings: Findings) -> None:
        self._table = entries.table_of(self._folder)
        parents = {entry.key: replace(entry, state="complete") for entry in self._above()}
        for search in findings.searches:
            key = self._experiment.searches[search.name].parent
            parents[key] = self._with_winner(parents[key], search)
        if top := self._experiment.top:
            parents[top] = self._with_report(parents[top], findings)
        if self._background.has_started:  # The top run ends last.
            self._record([*self._below(), *parents.values()])
        else:  # A run is made after its parent.
            self._record([*parents.values(), *self._below()])

    def close(self, error: BaseException | None) -> None:
        with self._scratch:
            if not self._background.has_started:
                return
            self._record(map(Entry.stopped, self._open.values()))
            if error is None:
                runs = self._runs.values()
                stamp = entries.stamp_of(self._folder, self._experiment, self._table, runs)
                self._background.close(stamp=stamp)
            else:  # The wait is short after Ctrl-C, and not long after an error that it may share.
                self._background.close(20 if isinstance(error, Exception) else 3)

    def _make_writer(self) -> "Writer":
        from raygge.tracking.writer import Writer  # loads MLflow

        return Writer(self._address, self._folder, self._experiment)

    def _record(self, changed: Iterable[Entry]) -> None:
        changed = list(changed)
        self._background.record(changed)
        for entry in changed:
            if entry.is_open:
                self._open[entry.key] = entry
            else:
                self._open.pop(entry.key, None)

    def _above(self) -> list[Entry]:
        return entries.top_entries(self._folder.path.name, self._experiment, self._runs.values())

    def _below(self) -> list[Entry]:
        """Return the entries of the rows, and then of every trial and seed that has begun."""
        begun = [run for run in self._runs.values() if entries.has_begun(run)]
        rows = dict.fromkeys(run.parent for run in begun if run.parent and run.role == "seed")
        return [*map(self._row, rows), *map(self._entry, begun)]

    def _row(self, key: str) -> Entry:
        return entries.row_entry(key, self._experiment, self._runs.values(), self._table)

    def _entry(self, run: Run) -> Entry:
        if run.search:
            return entries.trial_entry(run, self._experiment, self._ranks.get(run.key, Rank()))
        return entries.run_entry(run, self._experiment, self._table)

    def _with_winner(self, entry: Entry, search: SearchOutcome) -> Entry:
        """Return the entry above the trials of a search that has ended."""
        planned, best = self._experiment.searches[search.name], search.winner
        if best is None:
            return replace(entry, state="failed")
        if planned.keeps_weights and self._folder.best_model.exists():
            entry = self._with_model(entry, best)
        return entry.with_more(
            metrics={f"best/{name}": best.metrics[name] for name in search.objectives},
            tags={"raygge.best_trial": str(best.number), "raygge.trials": str(len(search.trials))},
            artifacts={"best.yaml": self._folder.path / planned.best_config},
        )

    def _with_model(self, sweep: Entry, best: Run) -> Entry:
        """Return a sweep's entry with its winner in MLflow's own form among the artifacts."""
        scratch = Path(self._scratch.enter_context(tempfile.TemporaryDirectory(prefix="raygge-")))
        weights, code = self._folder.best_model, self._experiment.code
        try:
            save_model(weights, best.settings, scratch / "model", code)
        except InputError as error:
            log.warning(f"MLflow gets no model of the winner: {error}")
            return sweep
        files = (path for path in sorted(scratch.rglob("*")) if path.is_file())
        artifacts = {path.relative_to(scratch).as_posix(): path for path in files}
        return sweep.with_more(artifacts=artifacts, tags=model_tag("model", best))

    def _with_report(self, top: Entry, findings: Findings) -> Entry:
        """Return the top entry of work that has ended."""
        if findings.failure:
            return replace(top, state="failed", description=(findings.failure,))
        tags = {"raygge.selection": findings.selection}
        if text := self._report_files.get(FILE_NAMES["md"]):
            # The writer sees a change of tags, but not of an artifact's content.
            tags["raygge.report"] = digest(text.read_text(encoding="utf-8"))
        files: dict[str, str | Path] = dict(self._report_files)
        if page := self._report_files.get(FILE_NAMES["html"]):
            # MLflow shows a page in a frame, where no link would work.
            html = page.read_text(encoding="utf-8")
            files[FILE_NAMES["html"]] = re.sub("<nav>See also.*?</nav>", "", html)
        top = replace(top, description=_description(findings))
        return top.with_more(tags=tags, artifacts=files)


def _description(found: Findings) -> tuple[str, ...]:
    """Return the verdict, tables and notes of work that has ended, as paragraphs of Markdown."""
    section = tables.section(found)
    # MLflow puts no space between columns, so neighbouring numbers would run together.
    spaced = (re.sub(r" \| (?!---)", " | &emsp;", markdown.table_text(t)) for t in section.tables)
    pointer = "Open `report.html` under Artifacts for the plots."
    return markdown.list_text(section.verdict), pointer, *spaced, markdown.notes_text(section.notes)
