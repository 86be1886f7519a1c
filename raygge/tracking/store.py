"""Opens MLflow's store, and looks after the SQLite file that raygge makes for it."""

import glob
import time
from pathlib import Path
from urllib.parse import quote

import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.store.tracking.dbmodels.models import SqlExperiment, SqlRun

from raygge.files import atomic
from raygge.tracking.address import TrackerAddress


def connect(address: TrackerAddress) -> MlflowClient:
    """Return a client, and create the store first if it is a file that is absent or half made."""
    if (file := address.file) is None:
        return MlflowClient(address.uri)
    file.parent.mkdir(parents=True, exist_ok=True)
    # Two sweeps that start together would both try to create it.
    with FileLock(file.with_name(f".{file.name}.lock")):
        if not file.exists() or _is_half_made(file):
            _create(file)
        return MlflowClient(address.uri)


def newest_experiment(address: TrackerAddress) -> str:
    found = connect(address).search_experiments(max_results=1, order_by=["creation_time DESC"])
    return str(found[0].experiment_id) if found else "0"


def move_artifacts(file: Path, experiment_id: str, old: str, new: str) -> None:
    """Point an experiment and its runs at the folder's new place. MLflow has no call for this."""
    number = int(experiment_id)
    rest = sqlalchemy.func.substr(SqlRun.artifact_uri, len(old) + 1, type_=sqlalchemy.String)
    with _engine(file).begin() as connection:
        connection.execute(
            sqlalchemy.update(SqlRun)
            .where(
                SqlRun.experiment_id == number, SqlRun.artifact_uri.startswith(old, autoescape=True)
            )
            .values(artifact_uri=new + rest)
        )
        connection.execute(
            sqlalchemy.update(SqlExperiment)
            .where(SqlExperiment.experiment_id == number)
            .values(artifact_location=new)
        )


def _create(file: Path) -> None:
    """Make a store under another name, since MLflow's many migrations cannot be resumed."""
    if file.exists() and file.stat().st_size:
        file.rename(file.with_name(f"{file.name}.half-made-{int(time.time())}"))
    for left in file.parent.glob(f".{glob.escape(file.name)}.????????.partial*"):
        left.unlink()  # A start that was killed left it.
    with atomic(file) as partial:
        MlflowClient(TrackerAddress.choose(f"sqlite:///{quote(str(partial))}", file.parent).uri)


def _is_half_made(file: Path) -> bool:
    """Return whether MLflow never finished making this store, which it ends with an experiment."""
    with _engine(file).connect() as connection:
        tables = sqlalchemy.inspect(connection).get_table_names()
        if SqlExperiment.__tablename__ not in tables:
            return not tables
        return connection.scalar(sqlalchemy.select(SqlExperiment.experiment_id).limit(1)) is None


def _engine(file: Path) -> sqlalchemy.Engine:
    url = sqlalchemy.URL.create("sqlite", database=str(file))
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
