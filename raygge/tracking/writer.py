"""Makes MLflow match a list of entries. Writing one again, even after a crash, adds nothing."""

import contextlib
import itertools
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from mlflow.entities import Metric, Param, RunTag

from raygge.files import digest
from raygge.tracking.address import TrackerAddress
from raygge.tracking.entries import Entry, param_text
from raygge.tracking.names import acceptable
from raygge.tracking.store import connect, move_artifacts

_STATUS = {
    "running": "RUNNING",
    "paused": "SCHEDULED",
    "complete": "FINISHED",
    "failed": "FAILED",
    "pruned": "KILLED",
    "interrupted": "KILLED",
    "abandoned": "KILLED",
}


@dataclass
class _Written:
    run_id: str
    epochs: int = 0
    status: str = "RUNNING"
    version: str | None = None
    """A hash of the last entry that was written whole."""
    has_params: bool = False


class Writer:
    """The runs of one results folder, found by their tags."""

    def __init__(
        self,
        address: TrackerAddress,
        experiment: str,
        folder_id: str,
        artifacts: Path,
        tags: Mapping[str, str],
    ) -> None:
        self.client = connect(address)
        self._tags = {**tags, "raygge.folder_id": folder_id}
        # A server keeps artifacts itself. Otherwise MLflow would use ./mlruns, wherever that is.
        location = None if address.is_server else artifacts.as_uri()
        self.experiment_id = self._experiment(experiment, location)
        self.written = dict(self._find(folder_id))
        # MLflow records absolute paths, and the store may have moved together with the folder.
        stored = self.client.get_experiment(self.experiment_id).artifact_location
        file = address.file
        if file and address.is_default and self.written and stored != location:
            move_artifacts(file, self.experiment_id, stored, artifacts.as_uri())

    def write(self, entry: Entry, *, again: bool = False) -> None:
        """Bring one run up to date. With `again`, rewrite its artifacts even if it seems so."""
        version = digest(
            [entry.state, len(entry.history), entry.metrics, entry.tags, [*entry.artifacts]]
        )
        run = self.written.get(entry.key) or self._create(entry)
        if run.version == version and run.status == _STATUS[entry.state] and not again:
            return
        ended = entry.history[-1]["ended"] if entry.history else time.time_ns() // 10**6
        # `epoch` comes last, so a run that has it also has everything before it.
        metrics = [
            (name, value, epoch["ended"], step)
            for step, epoch in list(enumerate(entry.history, start=1))[run.epochs :]
            for name, value in {
                **epoch["metrics"],
                "seconds": epoch["seconds"],
                "epoch": step,
            }.items()
        ]
        metrics += [(n, value, ended, len(entry.history)) for n, value in entry.metrics.items()]
        # Metrics have always had an underscore for a colon, and scripts may look for that name.
        plain = {name: name.replace(":", "_") for name, *_ in metrics}
        accepted = acceptable(plain.values())
        metric_names = {name: accepted[without_colon] for name, without_colon in plain.items()}
        params = {} if run.has_params else entry.params
        if not run.has_params or not entry.is_open or again:
            self._log_artifacts(run.run_id, entry.artifacts)
        tags = {**entry.tags, "raygge.state": entry.state}
        self.client.log_batch(
            run.run_id,
            [Metric(metric_names[name], *rest) for name, *rest in metrics],
            [Param(new, param_text(params[name])) for name, new in acceptable(params).items()],
            [RunTag(new, tags[name][:5000]) for name, new in acceptable(tags).items()],
        )
        if run.status != (status := _STATUS[entry.state]):
            if entry.is_open:
                self.client.update_run(run.run_id, status=status)
            else:
                self.client.set_terminated(run.run_id, status)
        if not entry.is_open:
            self.client.set_tag(run.run_id, "raygge.version", version)
        run.epochs = max(run.epochs, len(entry.history))
        run.status, run.version, run.has_params = status, version, True

    def discard_unknown(self, keys: set[str]) -> None:
        """End the open runs that the folder does not know, since it came from an older snapshot."""
        for key, run in self.written.items():
            if key not in keys and run.status in ("RUNNING", "SCHEDULED"):
                self.client.set_tag(run.run_id, "raygge.state", "abandoned")
                self.client.set_terminated(run.run_id, "KILLED")
                run.status = "KILLED"

    def _experiment(self, name: str, location: str | None) -> str:
        # MLflow never frees the name of a deleted experiment.
        candidate, numbers = name, itertools.count(2)
        while found := self.client.get_experiment_by_name(candidate):
            if found.lifecycle_stage == "active":
                return str(found.experiment_id)
            candidate = f"{name} ({next(numbers)})"
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return self.client.create_experiment(candidate, location, tags)

    def _find(self, folder_id: str) -> Iterator[tuple[str, _Written]]:
        token = None
        while True:
            page = self.client.search_runs(
                [self.experiment_id],
                f"tags.`raygge.folder_id` = '{folder_id}'",
                max_results=200,
                page_token=token,
            )
            for run in page:
                yield (
                    run.data.tags["raygge.key"],
                    _Written(
                        run.info.run_id,
                        epochs=int(run.data.metrics.get("epoch", 0)),
                        status=run.info.status,
                        version=run.data.tags.get("raygge.version"),
                        has_params=bool(run.data.params),
                    ),
                )
            if not (token := page.token):
                return

    def _create(self, entry: Entry) -> _Written:
        tags = {**self._tags, "raygge.key": entry.key}
        if entry.parent in self.written:  # unless the user has just deleted it
            tags["mlflow.parentRunId"] = self.written[entry.parent].run_id
        first = entry.history[0] if entry.history else None
        started = first["ended"] - int(1000 * first["seconds"]) if first else None
        run = self.client.create_run(self.experiment_id, started, tags, entry.name)
        written = self.written[entry.key] = _Written(run.info.run_id)
        return written

    def _log_artifacts(self, run_id: str, artifacts: Mapping[str, str | Path]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in artifacts.items():
                path = Path(folder, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, str):
                    path.write_text(content, encoding="utf-8")
                else:
                    with contextlib.suppress(FileNotFoundError):
                        shutil.copyfile(content, path)
            if artifacts:
                self.client.log_artifacts(run_id, folder)
