"""Shows an experiment in MLflow. This is the only code that decides what an MLflow run holds."""

import contextlib
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from raygge import plugins
from raygge.analysis.findings import Findings
from raygge.analysis.rows import summarize
from raygge.analysis.selection import selection_rule
from raygge.config import CLASS_PATHS, flatten
from raygge.driver.callback import Callback
from raygge.errors import InputError
from raygge.experiments.experiment import Experiment
from raygge.files import digest
from raygge.reporting import markdown, tables
from raygge.reporting.files import FILE_NAMES
from raygge.results.folder import ResultsFolder
from raygge.results.manifest import Manifest
from raygge.results.provenance import Provenance
from raygge.results.run import Run, search_key, top_key
from raygge.tracking.address import TrackerAddress
from raygge.tracking.entries import Entry, entry_of
from raygge.tracking.model import save_model
from raygge.tracking.tracker import Tracker
from raygge.tracking.writer import Writer

_DESCRIPTION_LIMIT = 5000  # characters of an MLflow tag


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
        say: Callable[[str], None],
    ) -> None:
        """`report_files` is read at the end, when the report's callback has filled it."""
        self._address, self._folder = address, folder
        self._report_files, self._say = report_files, say
        self._tracker: Tracker | None = None
        self._open: dict[str, Entry] = {}
        self._scratch = contextlib.ExitStack()

    @property
    def run_ids(self) -> Mapping[str, str]:
        """MLflow's id of each run that has been written, by key."""
        return self._tracker.run_ids if self._tracker else {}

    @property
    def experiment_id(self) -> str | None:
        return self._tracker.experiment_id if self._tracker else None

    def on_experiment_start(self, experiment: Experiment, runs: Mapping[str, Run]) -> None:
        self.follow(runs)

    def follow(self, runs: Mapping[str, Run]) -> None:
        """Begin to write, starting with all that the folder holds."""
        folder, manifest = self._folder, self._folder.manifest()
        assert manifest
        self._kind, self._runs, self._provenance = manifest.kind, runs, folder.provenance()
        self._parents = {entry.key: entry for entry in self._top_runs(manifest)}
        tags = {
            "raygge.data_fingerprint": manifest.setup["data"],
            "raygge.directory": str(folder.path),
            **{f"version.{name}": version for name, version in self._provenance.versions.items()},
        }
        if manifest.kind == "tune":
            tags["raygge.oracle"] = json.dumps(bool(manifest.setup.get("oracle")))
        if manifest.kind == "train":
            rule = selection_rule([], manifest.setup["settings"])
            tags |= {"raygge.role": "run", "raygge.selection": rule}
        begun = [run for run in runs.values() if run.history or run.state != "queued"]
        rows = {run.parent: run for run in begun if run.parent and not run.search}
        entries = [*self._parents.values(), *map(self._row, rows.values()), *map(self._own, begun)]
        if not any(run.state == "running" for run in begun):  # An earlier driver left these open.
            entries = [replace(e, state="interrupted") if e.is_open else e for e in entries]
        where = self._address, folder.path.name, manifest.id, folder.artifacts
        self._tracker = Tracker(
            lambda: Writer(*where, tags),
            entries,
            lambda message: self._say(f"Warning: {message}"),
            # A snapshot brings MLflow's store, but not its artifacts.
            again=not self._address.is_server and not folder.artifacts.exists(),
        )

    def on_run_update(self, run: Run) -> None:
        above = (e for e in self._parents.values() if e.parent is None or e.key == run.parent)
        self._record(entry for entry in above if entry.key not in self._open)
        if run.parent and not run.search:
            self._record([self._row(run)])
        self._record([self._own(run)])

    def on_experiment_end(self, findings: Findings) -> None:
        parents = dict(self._parents)
        for search in findings.searches:
            key = search_key(self._kind, search.name)
            assert key
            if (best := search.winner) is None:
                parents[key] = replace(parents[key], state="failed")
                continue
            self._record([self._own(best, is_best=True)])
            config = self._folder.best_config(search.name if self._kind == "compare" else None)
            parents[key] = parents[key].ended(
                metrics={f"best/{name}": best.metrics[name] for name in search.objectives},
                tags={
                    "raygge.best_trial": str(best.number),
                    "raygge.trials": str(len(search.trials)),
                },
                artifacts={"best.yaml": config, **self._model_files(best)},
            )
        if (key := top_key(self._kind)) and findings.failure:
            parents[key] = replace(parents[key], state="failed")
        elif key:
            tags = {"raygge.selection": findings.selection}
            if text := self._report_files.get(FILE_NAMES["md"]):
                # The writer sees a change of tags, but not of an artifact's content.
                tags["raygge.report"] = digest(text.read_text(encoding="utf-8"))
                tags["mlflow.note.content"] = _description(findings)
            parents[key] = parents[key].ended(tags=tags, artifacts=self._report_files)
        self._record(parents.values())

    def close(self, error: BaseException | None) -> None:
        # The wait for MLflow is short after Ctrl-C, and not long after an error that it may share.
        seconds = float("inf") if error is None else 20 if isinstance(error, Exception) else 3
        with self._scratch:
            if self._tracker:
                self._record([replace(e, state="interrupted") for e in self._open.values()])
                self._tracker.close(seconds)

    def _record(self, entries: Iterable[Entry]) -> None:
        assert self._tracker
        for entry in entries:
            self._tracker.record(entry)
            if entry.is_open:
                self._open[entry.key] = entry
            else:
                self._open.pop(entry.key, None)

    def _own(self, run: Run, is_best: bool = False) -> Entry:
        if run.search:
            about = {"raygge.trial": str(run.number), "raygge.best": json.dumps(is_best)}
            return entry_of(run, {"raygge.role": "trial", **about})
        entry = entry_of(run)
        code = {} if run.parent else _code_files(self._provenance)
        return replace(entry, artifacts={**entry.artifacts, **code})

    def _row(self, member: Run) -> Entry:
        """Return the MLflow run of `member`'s row, which holds the mean and sd of its seeds."""
        assert member.parent
        seeds = [run for run in self._runs.values() if run.parent == member.parent]
        counted = [run for run in seeds if run.state != "abandoned"]
        row = summarize(member.row, counted or seeds, {})
        metrics = {
            f"{name}_sd": m["sd"] for name, m in row["metrics"].items() if m["sd"] is not None
        }
        metrics |= {name: found["mean"] for name, found in row["metrics"].items()}
        entry = Entry(
            key=member.parent,
            name=row["name"],
            state="running" if counted else "abandoned",
            parent=top_key(self._kind),
            params={path: value for path, value in member.settings.items() if path != "seed"},
            tags={"raygge.role": "row"},
        )
        if row["unfinished"]:
            return entry
        ended = entry.ended(metrics={**metrics, "seeds": row["n"]})
        return ended if row["n"] else replace(ended, state="failed")

    def _model_files(self, best: Run) -> dict[str, Path]:
        """Return a sweep's winner in MLflow's own form, by the files' names among the artifacts."""
        if self._kind != "tune" or not self._folder.best_model.exists():
            return {}
        scratch = Path(self._scratch.enter_context(tempfile.TemporaryDirectory(prefix="raygge-")))
        names = [best.settings[path] for path in CLASS_PATHS]
        try:
            save_model(self._folder.best_model, names, scratch / "model", self._provenance.code)
        except InputError as error:
            self._say(f"Warning: MLflow gets no model of the winner: {error}")
        files = (path for path in sorted(scratch.rglob("*")) if path.is_file())
        return {path.relative_to(scratch).as_posix(): path for path in files}

    def _top_runs(self, manifest: Manifest) -> list[Entry]:
        """Return the top run, and in a comparison the run above each search's trials."""
        if (key := top_key(manifest.kind)) is None:
            return []
        files, is_comparison = self._provenance.files, manifest.kind == "compare"
        params, artifacts = flatten(manifest.setup), _code_files(self._provenance)
        what = "space" if manifest.kind == "tune" else "study"
        for stem, text in () if is_comparison else files.values():
            params[what], artifacts[f"{what}.yaml"] = stem, text
        role = {"raygge.role": "sweep" if manifest.kind == "tune" else "study"}
        top = Entry(key, self._folder.path.name, "running", None, params, tags=role)
        groups = (
            Entry(
                key=str(search_key(manifest.kind, name)),
                name=f"{name} (search)",
                state="running",
                parent=key,
                params={"space": name},
                tags={"raygge.role": "sweep"},
                artifacts={"space.yaml": files[name][1]} if name in files else {},
            )
            for name in manifest.setup.get("spaces", ())
        )
        return [replace(top, artifacts=artifacts), *groups]


def _code_files(provenance: Provenance) -> dict[str, str]:
    return {f"code/{name}": text for name, text in plugins.as_tree(provenance.code).items()}


def _description(found: Findings) -> str:
    """Return Markdown for the run's overview page: as many whole tables as fit, then the notes."""
    section, text = tables.section(found), "Open `report.html` under Artifacts for the plots."
    # MLflow puts no space between columns, so neighbouring numbers would run together.
    spaced = (re.sub(r" \| (?!---)", " | &emsp;", markdown.table_text(t)) for t in section.tables)
    for block in (*spaced, markdown.notes_text(section.notes)):
        if len(text) + len(block) + 2 <= _DESCRIPTION_LIMIT:
            text += f"\n\n{block}"
    return text
