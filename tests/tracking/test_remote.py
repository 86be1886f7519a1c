"""Trackers that other people run."""

from dataclasses import replace

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException, get_error_code

from raygge.errors import InputError
from raygge.tracking.address import TrackerAddress
from raygge.tracking.entries import Entry
from raygge.tracking.store import artifact_problem, connect
from tests.tracking.support import writer_for

ARN = "arn:aws:sagemaker:us-east-1:123456789012:mlflow-tracking-server/lab"
RUN = Entry("run", "run", "complete", params={"seed": 1}, artifacts={"config.yaml": "seed: 1"})


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return TrackerAddress.choose(None, tmp_path_factory.mktemp("store"))


@pytest.fixture
def remote(store, tmp_path, monkeypatch):
    """A store that keeps its own artifacts, under ./mlruns, as a server without a proxy does."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(TrackerAddress, "is_database", False)
    return replace(store)


def test_a_tracker_that_takes_no_artifacts_gets_the_rest_and_them_later(remote, tmp_path, said):
    client = connect(remote)
    (root := tmp_path / "root").write_text("No folder can be made here.")
    client.create_experiment("sweep", str(root))
    writer = writer_for(remote, tmp_path / "sweep")
    for key in ("first", "second"):
        writer.write(replace(RUN, key=key, metrics={"test/accuracy": 5.0}))
        run = client.get_run(writer.written[key].run_id)
        assert (run.info.status, run.data.params) == ("FINISHED", {"seed": "1"})
        assert run.data.metrics["test/accuracy"] == 5.0
    assert ["takes no artifacts" in line for line in said] == [True]

    root.unlink()
    writer_for(remote, tmp_path / "sweep").write(
        replace(RUN, key="second", metrics={"test/accuracy": 5.0})
    )
    assert [found.path for found in client.list_artifacts(run.info.run_id)] == ["config.yaml"]


def test_doctor_tries_an_artifact_and_leaves_no_experiment(remote, monkeypatch):
    def refuse(*arguments):
        raise PermissionError("Access Denied")

    client = connect(remote)
    before = len(client.search_experiments())
    monkeypatch.setattr(MlflowClient, "log_text", refuse)
    assert artifact_problem(remote) == "Access Denied"
    assert len(client.search_experiments()) == before


def test_another_users_experiment_of_the_same_name_is_passed_over(store, tmp_path, monkeypatch):
    theirs = connect(store).create_experiment("first")
    set_tag = MlflowClient.set_experiment_tag

    def as_a_server_with_logins(client, experiment, *tag):
        if experiment == theirs:
            raise MlflowException("Permission denied", get_error_code(403))
        set_tag(client, experiment, *tag)

    monkeypatch.setattr(MlflowClient, "set_experiment_tag", as_a_server_with_logins)
    ours = writer_for(store, tmp_path / "first").experiment_id
    assert connect(store).get_experiment(ours).name == "first (2)"
    assert writer_for(store, tmp_path / "first").experiment_id == ours


def test_the_uri_of_an_installed_plugin_is_let_through(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=f"{ARN}.*plug-in"):
        TrackerAddress.choose(ARN, tmp_path)
    (about := tmp_path / "plugin-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[mlflow.tracking_store]\narn = plugin:Store\n")
    monkeypatch.syspath_prepend(tmp_path)
    address = TrackerAddress.choose(ARN, tmp_path)
    assert (str(address), address.is_database, address.is_server) == (ARN, False, False)
