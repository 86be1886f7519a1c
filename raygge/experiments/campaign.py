"""The runs behind one table: searches, their winners retrained, and rows with fixed settings.

`tune` has one search, `compare` several and `ablate` none.
"""

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from raygge.analysis.controls import blind_controls
from raygge.config import Settings
from raygge.errors import RunError
from raygge.experiments.outline import Outline, PlannedRow, write_outline
from raygge.experiments.seed_runs import SeedRuns, fresh_seeds
from raygge.experiments.session import Session
from raygge.results.run import Run
from raygge.search.study import Search, Trial
from raygge.tracking.entries import Entry, entry_of
from raygge.training.diagnostics import answer_shares
from raygge.training.evaluation import is_scorable


@dataclass(frozen=True)
class Design:
    """The table that a command asks for. Rows and controls are settings, by name."""

    master_seed: int
    seeds: int
    reference: str
    """The row that the others are compared with."""
    baseline: str
    """The row, or else the control, whose checkpoints give the prior curve."""
    selection: str
    """The rule that chooses among runs, in words."""
    rows: Mapping[str, Settings] = field(default_factory=dict)
    controls: Mapping[str, Settings] = field(default_factory=dict)
    objectives: Sequence[str] = ()
    published: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    published_source: str | None = None
    remarks: Sequence[str] = ()


class Campaign:
    """A source of runs. Only the seed runs score the test split, unless an objective does."""

    def __init__(
        self,
        session: Session,
        design: Design,
        parents: Sequence[Entry],
        searches: Mapping[str, Search],
    ) -> None:
        """`parents` are the MLflow runs above the trials, the top one first. `searches` are by
        their studies' names."""
        self._session, self._design = session, design
        self._dataset = session.work.example.train.view(session.request.dataset)
        self.parents, self.searches = list(parents), searches
        self._seed_runs = SeedRuns(session.directory, parents[0].key, self._dataset)
        self._planned_for: tuple[list[str], list[str]] | None = None
        if self._is_searching:
            self._save_outline([], [])
        self._queue_rows()

    @property
    def has_work(self) -> bool:
        self._queue_rows()
        return self._is_searching or self._seed_runs.has_work

    def next_run(self) -> Run | None:
        # In turns, so that an interrupted comparison has given each method the same so far.
        for name, search in sorted(self.searches.items(), key=lambda item: len(item[1].trials)):
            if run := search.next_run():
                if len(self.searches) > 1:
                    run.name = f"{name}, trial {search.trials[run.key].number}"
                return run
        self._queue_rows()
        return self._seed_runs.next_run()

    def update(self, run: Run) -> None:
        (self._search_of(run) or self._seed_runs).update(run)

    def entries(self) -> list[Entry]:
        trials = (trial for search in self.searches.values() for trial in search.trials.values())
        return [*self.parents, *map(trial_entry, trials), *self._seed_runs.entries()]

    def changed(self, run: Run) -> list[Entry]:
        if search := self._search_of(run):
            above = [p for p in self.parents if p.parent is None or p.key == run.parent]
            return [*above, trial_entry(search.trials[run.key])]
        return [self.parents[0], self._seed_runs.row_entry(run), entry_of(run)]

    def keys_to_keep(self) -> set[str]:
        self._queue_rows()
        searches = self.searches.values()
        # A longer search may replace a winner, but a row taken out of a study may come back.
        settled = bool(searches) and self._design.seeds > 0 and all(s.done for s in searches)
        return (
            {run.key for search in searches for run in search.runs if run.state == "running"}
            | {best.run.key for search in searches if (best := search.best())}
            | self._seed_runs.keys_to_keep(settled)
        )

    @property
    def _is_searching(self) -> bool:
        return any(search.has_more for search in self.searches.values())

    def _search_of(self, run: Run) -> Search | None:
        return next((s for s in self.searches.values() if run.key in s.trials), None)

    def _queue_rows(self) -> None:
        """Fixed rows do not wait for winners, so they fill the slots that last trials leave."""
        design, searches = self._design, self.searches
        leaders = {name: best for name, search in searches.items() if (best := search.best())}
        done = [name for name, search in searches.items() if search.done]
        if self._is_searching or self._planned_for == (done, [*leaders]):
            return
        self._planned_for = done, [*leaders]
        if not design.seeds or (searches and not leaders):
            self._save_outline([], [])
            return
        used = {run.settings["seed"] for search in searches.values() for run in search.runs}
        seeds = fresh_seeds(design.master_seed, design.seeds, used)

        def plan(name: str, settings: Settings, search: str | None = None) -> PlannedRow:
            runs = self._seed_runs.want(name, settings, seeds)
            return PlannedRow(name, settings, seeds, [run.key for run in runs], search)

        winners = [
            plan(self._row_name(name, leaders[name]), leaders[name].run.final_settings, name)
            for name in done
            if name in leaders
        ]
        rows = [*winners, *(plan(*row) for row in design.rows.items())]
        self._save_outline(rows, [plan(*row) for row in design.controls.items()])

    def _row_name(self, search: str, best: Trial) -> str:
        if self._session.work.kind == "compare":
            return search
        return row_name(best.run.settings, "tuned")

    def _save_outline(self, rows: list[PlannedRow], controls: list[PlannedRow]) -> None:
        design = self._design
        outline = Outline(
            objectives=list(design.objectives),
            searches=list(self.searches),
            is_searching=not all(search.done for search in self.searches.values()),
            rows=[dataclasses.replace(r, published=design.published.get(r.name)) for r in rows],
            controls=controls,
            reference=design.reference,
            baseline=design.baseline,
            published_source=design.published_source,
            remarks=list(design.remarks),
            selection=design.selection,
            dev_from_test=self._session.work.example.train.dev_from_test,
            **(self._from_labels if rows else {}),
        )
        write_outline(self._session.directory, outline)

    @functools.cached_property
    def _from_labels(self) -> dict[str, Any]:
        """This reads the test labels, so it waits until no trial is left to choose."""
        dataset = self._dataset
        splits = ("train", "test") if is_scorable(dataset, "test") else ()
        truth = {s: answer_shares(dataset, s, dataset.split(s).labels.top()) for s in splits}
        return {"blind_controls": blind_controls(dataset), "true_answers": truth}


def row_name(settings: Settings, kind: str) -> str:
    return f"{settings['method.name'].rpartition(':')[2]} ({kind})"


def trial_entry(trial: Trial, best: bool = False) -> Entry:
    tags = {
        "raygge.role": "trial",
        "raygge.trial": str(trial.number),
        "raygge.best": json.dumps(best),
    }
    return entry_of(trial.run, tags)


def winner(search: Search) -> Trial:
    if best := search.best():
        return best
    trials = list(search.trials.values())
    failed = next((trial for trial in trials if trial.run.error), None)
    cause = f" The first cause, in trial {failed.number}: {failed.run.error}" if failed else ""
    raise RunError(f"none of the {len(trials)} trials finished.{cause}")
