"""The results folder, which is the only record of what has been done."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pydantic

from raygge.errors import DamagedFileError, InputError
from raygge.files import check_format, write_json
from raygge.migrations import folder as migrations
from raygge.results import layout, lock, status
from raygge.results.experiment import Experiment, Outline
from raygge.results.predictions import StoredPredictions, checksum
from raygge.results.run import Run
from raygge.results.status import Status
from raygge.storage import Location

if TYPE_CHECKING:
    from raygge.results.studies import Studies


class ResultsFolder:
    """`OUT/NAME`, together with `STORAGE/NAME`, where the checkpoints are.

    Anyone may read a folder at any time. Only the driver that holds it, through `results.claim`,
    may write. Each write is whole or absent, so a reader sees every run as it was at some moment.
    Use it as a context manager, or call `close`, if you read trials.
    """

    def __init__(self, path: Path, storage: Location | None = None) -> None:
        self.path = path
        self.storage = storage or Location(str(path))
        self._studies: Studies | None = None

        self.config = path / layout.CONFIG
        self.model = path / layout.MODEL
        self.best_model = path / layout.BEST_MODEL
        self.report = path / layout.REPORT
        self.code = path / layout.CODE
        self.artifacts = path / layout.ARTIFACTS
        self.ray_log = path / layout.RAY_LOG
        self.marker = self.storage / layout.MARKER
        """A file that the driver writes. A node that cannot see it does not share the storage."""

    @classmethod
    def inside(cls, parent: Path) -> list[Self]:
        """Return the results folders that `parent` holds."""
        return [cls(path) for path in sorted(parent.glob("*/")) if layout.is_results_folder(path)]

    @classmethod
    def find(cls, directories: Sequence[Path]) -> list[Self]:
        """Return the results folders that a user means: each directory, or those that it holds."""
        if not directories:
            raise InputError("name a results folder, such as runs/NAME, or runs for all of them.")
        found: dict[Path, Self] = {}
        for given in directories:
            path = given.expanduser().resolve()
            folders = [cls(path)] if layout.is_results_folder(path) else cls.inside(path)
            if not folders:
                raise InputError(
                    f"{given} {'holds no results' if path.is_dir() else 'is not a folder'}. Name a "
                    "folder that tune, ablate, compare or train made, such as runs/NAME."
                )
            found |= {folder.path: folder for folder in folders}
        return list(found.values())

    def with_recorded_storage(self) -> Self:
        """Return the folder with the storage that its last driver had, unless it was given one."""
        if self.has_separate_storage:
            return self
        uri = self.experiment().storage
        return type(self)(self.path, Location(uri)) if uri else self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection to the studies. A later call opens it again."""
        if self._studies:
            self._studies.close()
            self._studies = None

    @property
    def has_separate_storage(self) -> bool:
        own = self.storage.path
        return own is None or own.resolve() != self.path.resolve()

    @property
    def has_driver(self) -> bool:
        """Whether a driver that is alive holds the folder, here or through its storage."""
        return lock.is_locked(self.path) or (
            self.has_separate_storage and lock.is_leased(self.storage)
        )

    @property
    def last_started(self) -> float:
        """When a driver last took the folder, in seconds since 1970."""
        files = (self.path / name for name in (layout.EXPERIMENT, migrations.SETUP))
        return next(file.stat().st_mtime for file in files if file.exists())

    @property
    def exists(self) -> bool:
        """Whether it holds an experiment."""
        return layout.is_results_folder(self.path)

    @property
    def was_fetched(self) -> bool:
        return (self.path / layout.FETCHED).exists()

    def holds(self, experiment: Experiment) -> bool:
        """Return whether it is a folder of this experiment, which each copy of one is too."""
        with contextlib.suppress(InputError, OSError):
            return self.experiment().id == experiment.id
        return False

    def twins(self) -> list[Path]:
        """Return the other folders on this machine from which the same work has been run."""
        experiment = self.experiment()
        others = (path for path in map(Path, experiment.directories) if path != self.path.resolve())
        return [path for path in others if ResultsFolder(path).holds(experiment)]

    def experiment(self) -> Experiment:
        """Return the experiment in the newest format, whichever release stored it."""
        if not self.exists:
            raise InputError(f"{self.path} holds no results of raygge's.")
        is_newest = (self.path / layout.EXPERIMENT).exists()
        path = self.path / (layout.EXPERIMENT if is_newest else migrations.SETUP)
        with _reading(path, "Restore it, or choose another --name."):
            record = _versioned(path)
            return Experiment.model_validate(record if is_newest else self._migrated(record))

    def _migrated(self, setup: dict[str, Any]) -> dict[str, Any]:
        with self:
            runs = [run.to_record() for run in (*self.trials(), *self.seed_runs())]
        names = (migrations.PROVENANCE, layout.OUTLINE, layout.RESULT, layout.STATUS)
        logged = {
            file.relative_to(code).as_posix(): file.read_text(encoding="utf-8")
            for code in self.artifacts.glob("*/artifacts/code")
            for file in code.rglob("*.py")
        }
        provenance, outline, result, progress = map(self._rewritten, names)
        files = migrations.Files(setup, provenance, outline, result, progress, runs, logged)
        return migrations.experiment(self.path.name, files)

    def save_experiment(self, experiment: Experiment) -> None:
        write_json(self.path / layout.EXPERIMENT, experiment.model_dump(mode="json"))
        for name in (migrations.SETUP, migrations.PROVENANCE):  # It holds all that these did.
            (self.path / name).unlink(missing_ok=True)

    def runs(self) -> list[Run]:
        """Return every run that has begun, with the trials first."""
        runs = [*self.trials(), *self.seed_runs()]
        if any(run.state == "running" for run in runs) and not self.has_driver:
            return [replace(run, state="paused") if run.state == "running" else run for run in runs]
        return runs

    def trials(self) -> list[Run]:
        """Return the trials as they were saved."""
        return self.studies.runs() if self.has_studies else []

    def seed_runs(self) -> list[Run]:
        """Return the runs with fixed settings as they were saved."""
        # macOS leaves a hidden twin beside each file that it copies to a foreign disk.
        return [
            read_record(path) for path in sorted(self.path.glob(f"{layout.RECORDS}/[!.]*.json"))
        ]

    def seed_run(self, key: str) -> Run | None:
        path = self.path / layout.RECORDS / f"{key}.json"
        return read_record(path) if path.exists() else None

    def save(self, run: Run) -> None:
        if run.search:
            self.studies.save(run)
        else:
            write_json(self.path / layout.RECORDS / f"{run.key}.json", run.to_record())

    @property
    def has_studies(self) -> bool:
        path = self.path / layout.STUDY
        return path.exists() and path.stat().st_size > 0

    @property
    def studies(self) -> "Studies":
        from raygge.results.studies import Studies  # loads Optuna, which takes a second

        self._studies = self._studies or Studies(self.path / layout.STUDY)
        return self._studies

    def outline(self) -> Outline | None:
        """Return the table as far as it has been planned."""
        if not (path := self.path / layout.OUTLINE).exists():
            return None
        with _reading(path, "`raygge resume` writes it again, and trains nothing that is done."):
            return Outline.model_validate(_versioned(path))

    def save_outline(self, planned: Outline) -> None:
        write_json(self.path / layout.OUTLINE, planned.model_dump(mode="json"))

    def result(self) -> dict[str, Any]:
        """Return what `--json` printed when the command last ended, if that can be read."""
        return self._rewritten(layout.RESULT)

    def _rewritten(self, name: str) -> dict[str, Any]:
        """Return a file that every start writes afresh, or nothing if it is absent or damaged."""
        with contextlib.suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.path / name).read_bytes()))
        return {}

    def save_result(self, result: dict[str, Any]) -> None:
        write_json(self.path / layout.RESULT, result)

    def status(self) -> Status | None:
        """Return how far the work had come when its driver last said so."""
        with contextlib.suppress(OSError):
            return status.parse((self.path / layout.STATUS).read_bytes())
        return None

    def save_status(self, found: Status) -> None:
        write_json(self.path / layout.STATUS, found)

    def predictions(self, run: Run) -> StoredPredictions | None:
        """Return a run's answers on test, unless they are absent, damaged or not its record's."""
        path = self._predictions_path(run.key)
        try:
            found = StoredPredictions(content := path.read_bytes(), path)
        except (OSError, DamagedFileError):
            return None
        return found if checksum(content) == run.diagnostics.get("predictions") else None

    def stored_predictions(self, key: str) -> Location:
        """Return where a run's worker puts its predictions."""
        return self.storage / layout.PREDICTIONS / layout.predictions_file(key)

    def take_predictions(self, runs: Iterable[Run]) -> None:
        """Copy from the storage those predictions of `runs` that the folder lacks."""
        for run in runs:
            if (wanted := run.diagnostics.get("predictions")) and not self.predictions(run):
                content = self.stored_predictions(run.key).read()
                if content and checksum(content) == wanted:
                    Location(str(self._predictions_path(run.key).absolute())).write(content)

    def give_predictions(self, runs: Iterable[Run]) -> None:
        """Copy to the storage those predictions of `runs` that were made before it was in use."""
        there = (self.storage / layout.PREDICTIONS).names()
        for run in runs:
            if layout.predictions_file(run.key) not in there and self.predictions(run):
                self.stored_predictions(run.key).upload(self._predictions_path(run.key))

    def _predictions_path(self, key: str) -> Path:
        return self.path / layout.PREDICTIONS / layout.predictions_file(key)

    def checkpoints(self, key: str) -> Location:
        return self.storage / layout.CHECKPOINTS / key

    def final_checkpoint(self, key: str) -> Location:
        return self.checkpoints(key) / layout.MODEL

    def checkpoint_keys(self) -> list[str]:
        """Return the names in the folder of checkpoints, which may include the user's own."""
        return (self.storage / layout.CHECKPOINTS).names()

    def delete_checkpoints(self, keys: Iterable[str]) -> None:
        """Delete the checkpoints of these runs. Any other file beside them stays."""
        for folder in map(self.checkpoints, keys):
            for name in filter(layout.CHECKPOINT_FILE.fullmatch, folder.names()):
                (folder / name).delete()
            folder.delete_if_empty()


def read_record(path: Path) -> Run:
    with _reading(path, "Delete it, and that run is done again."):
        return Run.from_record(json.loads(path.read_bytes()))


def _versioned(path: Path) -> dict[str, Any]:
    record = dict(json.loads(path.read_bytes()))
    check_format(path, record.get("format_version"), layout.FORMAT_VERSION)
    return record


@contextlib.contextmanager
def _reading(path: Path, cure: str) -> Iterator[None]:
    """Turn whatever shows that a stored file is malformed into a `DamagedFileError`."""
    try:
        yield
    except InputError:
        raise
    except pydantic.ValidationError as errors:
        place = ".".join(map(str, errors.errors()[0]["loc"]))
        raise DamagedFileError(f"{path} is damaged ({place} is not valid). {cure}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DamagedFileError(f"{path} is damaged. {cure}") from None
