"""Runs with fixed settings, grouped in rows by everything but their seed.

Each is stored as `records/KEY.json`. Asking for the same settings again, under any row's name,
gives the same run, so only what is missing is ever trained.
"""

import dataclasses
import json
from pathlib import Path
from typing import NamedTuple

from raygge import plugins
from raygge.analysis.rows import summarize
from raygge.config import CLASS_PATHS, Settings
from raygge.data.dataset import Dataset
from raygge.errors import InputError
from raygge.files import digest, write_json
from raygge.results.run import Run
from raygge.tracking.entries import Entry, entry_of
from raygge.training.config import MAX_SEED, RunConfig
from raygge.training.diagnostics import fingerprints_of_test_sets


def fresh_seeds(master: int, count: int, used: set[int]) -> list[int]:
    """The first `count` seeds after `master` that no trial has used."""
    following = ((master + n) % (MAX_SEED + 1) for n in range(1, count + len(used) + 1))
    return [seed for seed in following if seed not in used][:count]


class Record(NamedTuple):
    row: str
    """The name of the row that first asked for the run."""
    run: Run
    code: str | None
    """A hash of the user's own code behind it."""


def read_records(directory: Path) -> list[Record]:
    records = []
    for path in sorted(directory.glob("records/*.json")):
        try:
            found = json.loads(path.read_bytes())
            records.append(Record(found["row"], Run(**found["run"]), found.get("code")))
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged. Delete it, and that run is done again.") from None
    return records


class SeedRuns:
    def __init__(self, directory: Path, parent: str | None, dataset: Dataset) -> None:
        """In MLflow, runs nest under their row, and rows under `parent`."""
        self._test_sets = fingerprints_of_test_sets(dataset)
        self._folder, self._parent = directory / "records", parent
        records = read_records(directory)
        self._records = {record.run.key: record for record in records}
        self._runs = {
            _identity(_with_defaults(run.settings), code): run for _, run, code in records
        }
        self._wanted: dict[str, Run] = {}
        self._waiting: list[Run] = []

    @property
    def has_work(self) -> bool:
        return bool(self._waiting)

    def want(self, row: str, settings: Settings, seeds: list[int]) -> list[Run]:
        """The row's runs, queueing those that have not ended."""
        settings = _with_defaults(settings)  # a winner's come from the study, as they were stored
        sources = plugins.sources(settings[path] for path in CLASS_PATHS)
        code, runs = digest(sources, 12) if sources else None, []
        for seed in seeds:
            own = settings | {"seed": seed}
            if (run := self._runs.get(identity := _identity(own, code))) is None:
                parent = (
                    f"row-{_identity(settings | {'seed': None}, code)}" if self._parent else None
                )
                name = f"{row}, seed {seed}" if self._parent else row
                run = self._runs[identity] = Run(f"run-{identity}", name, own, "at_end", parent)
                self._records[run.key] = Record(row, run, code)
            if run.state == "complete" and run.diagnostics.get("test_sets", {}) != self._test_sets:
                run.state = "running"  # Its worker finds the finished model, and only scores it.
            if run.key not in self._wanted and run.state == "running":
                self._waiting.append(run)
            self._wanted[run.key] = run
            runs.append(run)
        return runs

    def keys_to_keep(self, all_wanted: bool) -> set[str]:
        """Until every row has been asked for, any stored run may be among them."""
        runs = self._wanted if all_wanted else self._runs
        return {run.key for run in runs.values() if run.state != "failed"}

    def retry(self, run: Run) -> None:
        run.state, run.error = "running", None
        self._waiting.append(run)

    def next_run(self) -> Run | None:
        if not self._waiting:
            return None
        self.update(run := self._waiting.pop(0))
        return run

    def update(self, run: Run) -> None:
        record = self._records[run.key]._asdict() | {"run": dataclasses.asdict(run)}
        write_json(self._folder / f"{run.key}.json", record)

    def entries(self) -> list[Entry]:
        """The rows and runs that have begun."""
        begun = [run for run in self._runs.values() if (self._folder / f"{run.key}.json").exists()]
        rows = {r.parent: r for r in sorted(begun, key=lambda r: r.state != "running") if r.parent}
        return [*map(self.row_entry, rows.values()), *map(entry_of, begun)]

    def row_entry(self, run: Run) -> Entry:
        """The MLflow run of `run`'s row, which holds the mean and sd of its seeds."""
        assert run.parent
        # A seed that was begun and is no longer asked for would keep the row open for good.
        runs = [
            other
            for other in self._runs.values()
            if other.parent == run.parent
            and (other is run or other.key in self._wanted or other.state != "running")
        ]
        states = {other.state for other in runs}
        state = (
            "running" if "running" in states else "complete" if "complete" in states else "failed"
        )
        row = summarize(self._records[run.key].row, runs, {})
        metrics = {
            f"{name}{suffix}": value
            for name, found in row["metrics"].items()
            for suffix, value in (("", found["mean"]), ("_sd", found["sd"]))
            if value is not None
        }
        return Entry(
            key=run.parent,
            name=row["name"],
            state=state,
            parent=self._parent,
            params={path: value for path, value in run.settings.items() if path != "seed"},
            metrics={} if state == "running" else {**metrics, "seeds": row["n"]},
            tags={"raygge.role": "row"},
        )


def _identity(settings: Settings, code: str | None) -> str:
    return digest([settings, code] if code else settings, 12)


def _with_defaults(settings: Settings) -> Settings:
    """In one form: 1 as 1.0, and with what a later release added. Old rows may no longer load."""
    try:
        return RunConfig.from_settings(settings).settings()
    except InputError:
        return settings
