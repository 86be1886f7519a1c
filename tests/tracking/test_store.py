"""MLflow's store under other releases of MLflow, and names that MLflow would refuse."""

import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygge.errors import InputError
from raygge.tracking import store
from raygge.tracking.address import TrackerAddress
from raygge.tracking.entries import Entry
from raygge.tracking.names import acceptable
from raygge.tracking.store import check_reachable
from tests.tracking.support import writer_for


def make_earlier_store(file):
    """As the MLflow of a few migrations ago made it, with an experiment of the user's."""
    from alembic import command
    from mlflow.store.db import utils

    engine = store._engine(store._uri(file))
    utils.InitialBase.metadata.create_all(engine)
    config = utils._get_alembic_config(str(engine.url))
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, store._revisions()[3])
    with sqlite3.connect(file) as connection:
        connection.execute(
            "INSERT INTO experiments (experiment_id, name, artifact_location, lifecycle_stage) "
            "VALUES (0, 'Default', '', 'active'), (1, 'mine', '', 'active')"
        )


def test_an_earlier_store_is_upgraded_and_its_original_kept(tmp_path, said):
    make_earlier_store(file := tmp_path / "mlflow.db")
    original = file.read_bytes()
    address = TrackerAddress.choose(None, tmp_path)
    check_reachable(address)
    assert store.connect(address).get_experiment_by_name("mine")
    (kept,) = tmp_path.glob("mlflow.db.*")
    assert kept.read_bytes() == original
    assert kept.name in said[0]


@pytest.mark.parametrize("name", ["mlflow.db", "shared.db"])
def test_a_later_store_is_set_aside_only_if_it_is_raygges_own(tmp_path, name):
    store.prepare(TrackerAddress.choose(f"sqlite:///{tmp_path / name}", tmp_path))
    with sqlite3.connect(tmp_path / name) as connection:
        connection.execute("UPDATE alembic_version SET version_num = 'unheard_of'")
    original = (tmp_path / name).read_bytes()
    address = TrackerAddress.choose(f"sqlite:///{tmp_path / name}", tmp_path)
    if name == "mlflow.db":
        check_reachable(address)
    else:
        with pytest.raises(InputError, match="schema"):
            check_reachable(address)
    assert original in [path.read_bytes() for path in tmp_path.glob(f"{name}*")]


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile", "Databricks-UC"])
def test_databricks_is_refused(uri, tmp_path):
    with pytest.raises(InputError, match="cannot record to Databricks"):
        TrackerAddress.choose(uri, tmp_path)


@given(st.lists(st.text("a_(+/. :é\n", max_size=5) | st.text("ab", min_size=249, max_size=252)))
def test_any_names_become_distinct_ones_that_mlflow_accepts(names):
    from mlflow.utils import validation

    found = acceptable(names)
    assert len(set(found.values())) == len(set(names))
    for name in found.values():
        validation._validate_param(name, "1")


def test_a_run_with_awkward_names_is_recorded(tmp_path):
    address = TrackerAddress.choose(None, tmp_path)
    values = {"spaces.gge (v2)+.lr": 1, "spaces.gge (v2)(.lr": 2, "test/a//b": 3}
    tags = {name: str(value) for name, value in values.items()}
    writer = writer_for(address, tmp_path / "work")
    writer.write(Entry("key", "name", "complete", params=values, metrics=values, tags=tags))
    data = writer.client.get_run(writer.written["key"].run_id).data
    assert sorted(data.metrics.values()) == sorted(map(int, data.params.values())) == [1, 2, 3]
    assert {"1", "2", "3"} <= set(data.tags.values())
