"""Connects to MLflow, and looks after the SQLite store that raygge makes for it."""

import functools
import glob
import logging
import shutil
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import sqlalchemy
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from mlflow import MlflowClient, db
from mlflow.store import db_migrations

from raygge.errors import InputError
from raygge.files import atomic
from raygge.tracking.address import TrackerAddress, cause_of

log = logging.getLogger(__name__)


def connect(address: TrackerAddress) -> MlflowClient:
    prepare(address)
    return MlflowClient(address.uri)


def check_reachable(address: TrackerAddress) -> None:
    """Refuse a tracker that does not answer."""
    try:
        connect(address).search_experiments(max_results=1)
    except Exception as error:  # each backend raises its own kinds
        raise InputError(
            f"cannot reach the MLflow tracker at {address}: {cause_of(error)}. Check "
            "--tracking-uri and MLFLOW_TRACKING_URI."
        ) from None


def artifact_problem(address: TrackerAddress) -> str | None:
    """Return why a tracker takes no artifact from here. It tries one, in a passing experiment."""
    client = connect(address)
    try:
        experiment = client.create_experiment(f"raygge-doctor-{uuid.uuid4().hex[:8]}")
        try:
            client.log_text(client.create_run(experiment).info.run_id, "raygge", "probe.txt")
        finally:
            client.delete_experiment(experiment)
    except Exception as error:  # each backend raises its own kinds
        return cause_of(error)
    return None


def prepare(address: TrackerAddress) -> None:
    """Make a store that is a file fit for this release of MLflow.

    Only raygge's own store is upgraded or remade for its version, since others may share any other.
    """
    if (file := address.file) is None:
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    # Two sweeps that start together would both try to create it.
    with FileLock(file.with_name(f".{file.name}.lock")):
        if not file.exists() or _is_half_made(address.uri):
            _create(file, "half-made")
            return
        revisions = _revisions() if address.is_default else []
        with _engine(address.uri).connect() as connection:
            found = MigrationContext.configure(connection).get_current_revision()
        if not revisions or found == revisions[0]:
            return
        if found in revisions:
            kept = _upgrade(file).name
            log.info(f"Upgraded {file} for this MLflow. The old store is kept as {kept}.")
            return
        kept = _create(file, "later").name
        log.info(
            f"Note: a later MLflow made {file}. It is kept as {kept}, and a new one is filled in."
        )


def move_artifacts(
    address: TrackerAddress, experiment_id: str, root: Path, uris: Mapping[str, str]
) -> None:
    """Point an experiment at `root`, and each run at its URI. MLflow has no call for this."""
    with _engine(address.uri).begin() as connection:
        where = {"experiment_id": int(experiment_id)}
        connection.execute(_update("experiments", where, artifact_location=root.as_uri()))
        for run_id, uri in uris.items():
            connection.execute(_update("runs", {"run_uuid": run_id}, artifact_uri=uri))


def replace_params(address: TrackerAddress, run_id: str, params: Mapping[str, str]) -> None:
    """Change the values of a run's parameters. MLflow has no call for this."""
    with _engine(address.uri).begin() as connection:
        for key, value in params.items():
            connection.execute(_update("params", {"run_uuid": run_id, "key": key}, value=value))


def _update(name: str, where: dict[str, Any], **values: str) -> sqlalchemy.Update:
    table = sqlalchemy.table(name, *map(sqlalchemy.column, where | values))
    return table.update().filter_by(**where).values(values)


@functools.cache
def _revisions() -> list[str]:
    """Return the versions of the schema that this MLflow knows, with its own first."""
    scripts = ScriptDirectory(str(Path(db_migrations.__file__).parent))
    return [script.revision for script in scripts.walk_revisions()]


def _create(file: Path, reason: str) -> Path:
    """Make a store under another name, since MLflow's many migrations cannot be resumed.

    Return the name under which any earlier file is kept.
    """
    for left in file.parent.glob(f".{glob.escape(file.name)}.????????.partial*"):
        left.unlink()  # A start that was killed left it.
    with atomic(file) as partial:
        MlflowClient(_uri(partial))
        return _keep(file, reason)


def _upgrade(file: Path) -> Path:
    """Migrate a copy and put that in the store's place. Return where the old store is kept."""
    with atomic(file) as partial:
        shutil.copyfile(file, partial)
        db.upgrade.main([_uri(partial)], standalone_mode=False)
        return _keep(file, "earlier")


def _keep(file: Path, reason: str) -> Path:
    kept = file.with_name(f"{file.name}.{reason}-{int(time.time())}")
    if file.exists() and file.stat().st_size:
        shutil.copyfile(file, kept)
    return kept


def _uri(file: Path) -> str:
    return TrackerAddress.choose(f"sqlite:///{quote(str(file))}", file.parent).uri


def _is_half_made(uri: str) -> bool:
    """Return whether MLflow never finished making this store, which it ends with an experiment."""
    with _engine(uri).connect() as connection:
        tables = sqlalchemy.inspect(connection).get_table_names()
        if "experiments" not in tables:
            return not tables
        return connection.scalar(sqlalchemy.text("SELECT 1 FROM experiments")) is None


def _engine(uri: str) -> sqlalchemy.Engine:
    return sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
