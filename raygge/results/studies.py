"""Optuna's SQLite storage, in which each trial carries its run as the user attribute `run`."""

from dataclasses import replace
from pathlib import Path

import optuna
import sqlalchemy
from optuna.trial import TrialState

from raygge.errors import DamagedFileError
from raygge.results.run import Run, State

OPTUNA_STATES: dict[State, TrialState] = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class Studies:
    """The studies of one file, which is created if it is absent."""

    def __init__(self, path: Path) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._path = path
        url = sqlalchemy.URL.create("sqlite", database=str(path)).render_as_string()
        try:
            self.storage = optuna.storages.RDBStorage(
                url, engine_kwargs={"connect_args": {"timeout": 60}}
            )
        except (sqlalchemy.exc.DBAPIError, optuna.exceptions.StorageInternalError) as error:
            raise self._explained(error) from None

    def close(self) -> None:
        self.storage.remove_session()
        self.storage.engine.dispose()

    def load(self, name: str) -> optuna.Study:
        return optuna.load_study(study_name=name, storage=self.storage)

    def names(self) -> list[str]:
        return optuna.get_all_study_names(self.storage)

    def runs(self) -> list[Run]:
        """Return the run of every trial that was handed out, in the order of their numbers."""
        try:
            trials = [(name, t) for name in self.names() for t in self.load(name).get_trials(False)]
        except (sqlalchemy.exc.DBAPIError, optuna.exceptions.StorageInternalError) as error:
            raise self._explained(error) from None
        ended = {theirs: ours for ours, theirs in OPTUNA_STATES.items()}
        runs = []
        for name, trial in trials:
            if "run" in trial.user_attrs:
                try:
                    run = Run.from_record(trial.user_attrs["run"], name, trial.number)
                except (ValueError, KeyError, TypeError):
                    raise DamagedFileError(
                        f"{self._path} is damaged (trial {trial.number} is not valid). Restore it, "
                        "or choose another --name."
                    ) from None
                # The user may have ended a trial through Optuna itself.
                runs.append(replace(run, state=ended.get(trial.state, run.state)))
        return runs

    def save(self, run: Run) -> None:
        assert run.search
        trial_id = self.trial_id(run.search, run.number)
        self.storage.set_trial_user_attr(trial_id, "run", run.to_record())

    def trial_id(self, name: str, number: int) -> int:
        study_id = self.storage.get_study_id_from_name(name)
        return self.storage.get_trial_id_from_study_id_trial_number(study_id, number)

    def _explained(self, error: BaseException) -> Exception:
        """Tell a damaged file from one that is locked, or whose disk is full."""
        while error.__cause__:
            error = error.__cause__
        if getattr(error, "sqlite_errorname", None) in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            return DamagedFileError(
                f"{self._path} is damaged ({error}). Restore it, or choose another --name."
            )
        return OSError(f"cannot read {self._path}: {error}")
