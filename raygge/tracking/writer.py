"""Makes MLflow match a list of entries. Writing one again, even after a crash, adds nothing.

Whatever a person has typed into a run's name or description stays.
"""

import contextlib
import difflib
import json
import logging
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunTag
from mlflow.entities import Run as MlflowRun

from raygge.files import digest
from raygge.migrations import files as migrations
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.tracking import store
from raygge.tracking.address import TrackerAddress, cause_of
from raygge.tracking.entries import Entry, param_text
from raygge.tracking.experiment import TrackedFolder
from raygge.tracking.names import VIEW, acceptable

log = logging.getLogger(__name__)

_STATUS = {
    "running": "RUNNING",
    "paused": "SCHEDULED",
    "complete": "FINISHED",
    "failed": "FAILED",
    "pruned": "KILLED",
    "interrupted": "KILLED",
    "abandoned": "KILLED",
}
_TITLE = "mlflow.runName.raygge"
"""The name that raygge last gave a run. Any other is a person's, and stays."""
_REMARK = re.compile(rf" \((best|earlier|infeasible|{'|'.join(_STATUS)})\)")
_NOTE = "mlflow.note.content"
_OWN_NOTE = "mlflow.note.raygge.text"
"""The description that raygge last gave a run. MLflow does not show a tag with this prefix."""
_FEWEST_WORDS = 4  # A shorter run of raygge's words may stand in anyone's sentence.
_LONGEST_NOTE = 8000  # characters of an MLflow tag


class _Written:
    """What MLflow has of one run, as far as this writer knows."""

    def __init__(self, run: MlflowRun) -> None:
        self.run_id, self.status = run.info.run_id, run.info.status
        self.started = run.info.start_time
        self.params, self.tags = dict(run.data.params), dict(run.data.tags)
        self.epochs = int(run.data.metrics.get("epoch", 0))
        self.has_dataset = bool(run.inputs and run.inputs.dataset_inputs)
        self.version = self.tags.get("raygge.version")
        """A hash of the last entry that was written whole."""
        self.wording: tuple[str, tuple[str, ...]] | None = None
        """The name and the description that this writer last gave."""


class Writer:
    """Writes the runs of one results folder, which it finds by their tags."""

    def __init__(self, address: TrackerAddress, folder: ResultsFolder, work: Experiment) -> None:
        self._address, self._folder, self._work = address, folder, work
        self._tracked = TrackedFolder(address, folder, work)
        self._takes_artifacts = True
        self.client, self.experiment_id = self._tracked.client, self._tracked.open()
        found = {run.data.tags["raygge.key"]: run for run in self._tracked.runs(self.experiment_id)}
        self.written = {key: _Written(run) for key, run in found.items()}
        self._keep_artifacts_here(found)

    def write(self, entry: Entry) -> None:
        """Bring one run up to date."""
        run = self.written.get(entry.key) or self._create(entry)
        tags = {**self._origin(run.started), **entry.tags, "raygge.state": entry.state}
        tags |= self._parent_tag(entry)  # A parent that was deleted comes back under a new id.
        wording, status = (entry.title, entry.description), _STATUS[entry.state]
        version = digest([len(entry.history), entry.metrics, tags, [*entry.artifacts], wording])
        place = self._artifacts_of(entry.key, run.run_id)
        # A snapshot brings MLflow's store, but not its artifacts.
        is_lost = place is not None and not all((place / n).exists() for n in entry.artifacts)
        if run.version == version and run.status == status and not is_lost:
            return
        if not run.has_dataset:
            self.client.log_inputs(run.run_id, [DatasetInput(self._dataset())])
            run.has_dataset = True
        tags = {new: tags[name][:5000] for name, new in acceptable(tags).items()}
        if run.wording != wording:
            tags |= self._wording(run.run_id, entry)
        params = {new: param_text(entry.params[n]) for n, new in acceptable(entry.params).items()}
        # The driver of format 1 logged a trial's inference settings before it had chosen them.
        wrong = {n: value for n, value in params.items() if run.params.get(n, value) != value}
        if wrong and self._address.is_database:
            store.replace_params(self._address, run.run_id, wrong)
        self.client.log_batch(
            run.run_id,
            _metrics(entry, since=run.epochs),
            [Param(name, value) for name, value in params.items() if name not in run.params],
            [RunTag(name, value) for name, value in tags.items() if run.tags.get(name) != value],
        )
        if not entry.is_open:
            ended = max(run.started, entry.span[1]) if entry.span else None
            if ended or run.status != status:
                self.client.set_terminated(run.run_id, status, ended)
        elif run.status != status:
            self.client.update_run(run.run_id, status=status)
        # These come last, since a tracker may take all but them.
        is_new = not run.params
        if is_new or is_lost or not entry.is_open:
            self._log_artifacts(run.run_id, place, entry.artifacts)
        if not entry.is_open and self._takes_artifacts:
            self.client.set_tag(run.run_id, "raygge.version", version)
        run.epochs = max(run.epochs, len(entry.history))
        run.status, run.version, run.wording = status, version, wording
        run.params, run.tags = run.params | params, run.tags | tags

    def mark_current(self, stamp: str) -> None:
        if self._takes_artifacts:
            self._tracked.mark_current(self.experiment_id, stamp)

    def discard_unknown(self, keys: set[str]) -> None:
        """Set aside the runs that the folder does not know, as when an older copy replaced it."""
        for key, run in self.written.items():
            if key not in keys and run.tags.get("raygge.state") != "abandoned":
                name = _REMARK.sub("", run.tags.get(_TITLE, run.tags["mlflow.runName"]))
                tags = self._wording(run.run_id, Entry(key, name, "abandoned"))
                tags |= {"raygge.state": "abandoned", "raygge.version": "", VIEW: "none"}
                if "raygge.best" in run.tags:
                    tags["raygge.best"] = "false"
                self.client.set_terminated(run.run_id, "KILLED")
                self.client.log_batch(run.run_id, tags=[RunTag(*tag) for tag in tags.items()])
                run.status, run.version, run.tags = "KILLED", None, run.tags | tags

    def _parent_tag(self, entry: Entry) -> dict[str, str]:
        parent = self.written.get(entry.parent or "")
        return {"mlflow.parentRunId": parent.run_id} if parent else {}

    def _create(self, entry: Entry) -> _Written:
        tags = {f"version.{name}": found for name, found in self._work.versions.items()}
        tags |= {"raygge.folder_id": self._work.id, "raygge.key": entry.key}
        tags |= {_TITLE: entry.title, **self._parent_tag(entry)}
        started = entry.span and entry.span[0]
        run = self.client.create_run(self.experiment_id, started, tags, entry.title)
        self._keep_artifacts_here({entry.key: run})
        written = self.written[entry.key] = _Written(run)
        written.wording = (entry.title, ())
        return written

    def _origin(self, started: int) -> dict[str, str]:
        """Return the tags that say where a run came from, in MLflow's own fields if it has any."""
        work = self._work
        tags = {
            "mlflow.source.name": f"raygge {work.kind}",
            "mlflow.source.type": "LOCAL",
            "raygge.data_fingerprint": work.fingerprint,
            "raygge.command": shlex.join(["raygge", *work.public_command]),
            "raygge.methods": ", ".join(work.methods),
            "raygge.oracle": json.dumps(work.marks.oracle),
            "raygge.directory": str(self._folder.path),
        }
        if commit := self._work.commit_at(started):
            tags["mlflow.source.git.commit"], _, dirty = commit.partition("-")
            tags["mlflow.source.git.dirty"] = json.dumps(bool(dirty))
        return tags

    def _dataset(self) -> Dataset:
        work = self._work
        source = json.dumps({"uri": work.data or "generated"})
        name = (work.data_name or "dataset")[:200]
        return Dataset(name, work.fingerprint[:32], "local", source)

    def _wording(self, run_id: str, entry: Entry) -> dict[str, str]:
        """Return the tags of a run's name and description, which a person may just have edited."""
        stored = self.client.get_run(run_id).data.tags
        tags = merged_tags(stored, entry.description) if entry.description else {}
        name, given = stored["mlflow.runName"], stored.get(_TITLE, entry.name)
        if name in (given, entry.title):
            name = entry.title
        elif given != entry.title:  # A person's name stays, but the remark in it is raygge's.
            name = _REMARK.sub("", name) + entry.title.removeprefix(entry.name)
        tags |= {"mlflow.runName": name, _TITLE: entry.title}
        self.written[entry.key].tags = stored
        return tags

    def _artifacts_of(self, key: str, run_id: str) -> Path | None:
        """Return the folder of a run's artifacts, unless a server keeps them.

        It is named by the run's key, so that a new store finds what an old one left.
        """
        if not self._address.is_database:
            return None
        as_mlflow_names_it = self._folder.artifacts / run_id / "artifacts"
        return as_mlflow_names_it if as_mlflow_names_it.exists() else self._folder.artifacts / key

    def _keep_artifacts_here(self, runs: Mapping[str, MlflowRun]) -> None:
        """Point runs into the folder. MLflow records absolute paths, and the folder may move."""
        moved = {}
        for key, run in runs.items():
            place = self._artifacts_of(key, run.info.run_id)
            if place and place.as_uri() != run.info.artifact_uri:
                moved[run.info.run_id] = place.as_uri()
        if moved:
            store.move_artifacts(self._address, self.experiment_id, self._folder.artifacts, moved)

    def _log_artifacts(
        self, run_id: str, place: Path | None, artifacts: Mapping[str, str | Path]
    ) -> None:
        with contextlib.nullcontext(place) if place else tempfile.TemporaryDirectory() as folder:
            for name, content in artifacts.items():
                path = Path(folder, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, str):
                    path.write_text(content, encoding="utf-8")
                else:
                    with contextlib.suppress(FileNotFoundError):
                        shutil.copyfile(content, path)
            if artifacts and not place and self._takes_artifacts:
                self._upload(run_id, str(folder))

    def _upload(self, run_id: str, folder: str) -> None:
        with contextlib.suppress(Exception):  # Each backend raises its own kinds.
            self.client.log_artifacts(run_id, folder)
            return
        self.client.get_run(run_id)  # If this fails too, the tracker is down, and all is retried.
        try:
            self.client.log_artifacts(run_id, folder)
        except Exception as error:
            self._takes_artifacts = False
            log.warning(
                f"MLflow takes no artifacts from here ({cause_of(error)}), so its runs get all but "
                "their files. Once it does, `raygge resume` adds them."
            )


def _metrics(entry: Entry, since: int) -> list[Metric]:
    """Return the epochs after `since` and the final values, at times that a repeat also gives."""
    last = len(entry.history)
    points: list[tuple[str, float, int, int]] = []
    for step, epoch in enumerate(entry.history[since:], start=since + 1):
        # `epoch` comes last, so a run that has it also has everything before it.
        for name, value in {**epoch["metrics"], "seconds": epoch["seconds"], "epoch": step}.items():
            if step < last or name not in entry.metrics:
                points.append((name, value, epoch["ended"], step))
    ended = entry.history[-1]["ended"] if last else time.time_ns() // 10**6
    # Of two values at one step MLflow shows the later, and the epoch's own may be there already.
    shadowed = entry.history[-1]["metrics"] if last else {}
    for name, value in entry.metrics.items():
        points.append((name, value, ended + 1 if name in shadowed else ended, last))
    # Metrics have always had an underscore for a colon, and scripts may look for that name.
    plain = {name: name.replace(":", "_") for name, *_ in points}
    accepted = acceptable(plain.values())
    return [Metric(accepted[plain[name]], value, at, step) for name, value, at, step in points]


def merged_tags(stored: Mapping[str, str], wanted: Sequence[str]) -> dict[str, str]:
    """Return the tags of a description: all that a person typed, then what fits of `wanted`."""
    note = stored.get(_NOTE, "")
    if _OWN_NOTE in stored:
        typed = _added(stored[_OWN_NOTE], note)
    else:
        typed = migrations.persons_text(note, stored, wanted)
    ours = ""
    for paragraph in wanted:
        if len(f"{typed}\n\n{ours}\n\n{paragraph}") <= _LONGEST_NOTE:
            ours = f"{ours}\n\n{paragraph}".strip()
    return {_NOTE: f"{typed}\n\n{ours}".strip(), _OWN_NOTE: ours}


def _added(ours: str, note: str) -> str:
    """Return what a person has put before, after or into raygge's text, a paragraph for each."""
    words = re.findall(r"\S+\s*", note)
    matcher = difflib.SequenceMatcher(None, ours.split(), note.split(), autojunk=False)
    pieces, start = [], 0
    for _, at, size in matcher.get_matching_blocks():
        if size >= _FEWEST_WORDS:
            pieces.append(words[start:at])
            start = at + size
    return "\n\n".join("".join(piece).strip() for piece in (*pieces, words[start:]) if piece)
