from dataclasses import replace

import pytest

from raygge.errors import InputError
from raygge.results.run import Run
from raygge.tracking.address import TrackerAddress, hide_secrets
from raygge.tracking.background import BackgroundWriter
from raygge.tracking.entries import Entry, run_entry
from raygge.tracking.store import check_reachable, connect
from tests.commands import free_port
from tests.tracking.support import EXPERIMENT, writer_for

PARENT = Entry("sweep", "my sweep", "complete")


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    return TrackerAddress.choose(None, tmp_path_factory.mktemp("odd ?% folder"))


@pytest.fixture
def write(address, tmp_path, request, said):
    """Each call is a new driver, which writes its entries and stops."""

    def write(*entries):
        def make_writer():
            return writer_for(address, tmp_path / request.node.name)

        background = BackgroundWriter(make_writer)
        background.record(entries)
        background.close()
        assert not said
        return background

    return write


def trial(epochs, state="running", **fields):
    history = [
        {"metrics": {"val/a@b": float(n)}, "seconds": 1.0, "host": "", "ended": n}
        for n in range(epochs)
    ]
    settings = {"method.ratios": [0.5, 1], "train.clip": None}
    return run_entry(
        Run("trial-0", "trial-0", settings, "never", "sweep", state, history, **fields), EXPERIMENT
    )


def test_a_resumed_run_is_reopened_and_gets_each_step_once(write, address):
    client = connect(address)
    assert address.file.exists()
    run_id = write(PARENT, replace(trial(2), state="interrupted")).run_ids["trial-0"]
    assert client.get_run(run_id).info.status == "KILLED"
    write(PARENT, trial(3))
    assert client.get_run(run_id).info.status == "RUNNING"
    for _ in range(2):
        last = write(PARENT, trial(4, "complete", metrics={"test/accuracy": 5.0}))

    run = client.get_run(run_id)
    assert len(client.search_runs([last.experiment_id])) == 2
    assert run.info.status == "FINISHED"
    assert run.data.params == {"method.ratios": "[0.5, 1]", "train.clip": "null"}
    assert run.data.tags["mlflow.parentRunId"] == last.run_ids["sweep"]
    assert [m.step for m in client.get_metric_history(run_id, "val/a_b")] == [1, 2, 3, 4]
    assert [m.step for m in client.get_metric_history(run_id, "test/accuracy")] == [4]
    assert [artifact.path for artifact in client.list_artifacts(run_id)] == ["config.yaml"]


def test_an_open_run_that_the_study_has_forgotten_is_ended(write, address):
    run_id = write(PARENT, trial(1)).run_ids["trial-0"]
    write(PARENT)
    assert connect(address).get_run(run_id).info.status == "KILLED"


def test_a_deleted_experiment_is_written_again_under_a_new_name(write, address):
    first = write(PARENT, trial(2, "pruned"))
    connect(address).delete_experiment(first.experiment_id)
    second = write(PARENT, trial(2, "pruned"))
    assert second.experiment_id != first.experiment_id
    assert connect(address).get_run(second.run_ids["trial-0"]).data.tags["raygge.state"] == "pruned"


def test_an_unreachable_server_is_named_without_its_password():
    address = TrackerAddress(f"http://ada:hunter2@127.0.0.1:{free_port()}")
    with pytest.raises(InputError, match=r"cannot reach .* http://127\.0\.0\.1") as raised:
        check_reachable(address)
    assert "hunter2" not in str(raised.value)


def test_secrets_are_hidden_wherever_they_stand(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "abc123")
    text = "postgresql://u:p@ss@db/x?password=pw&a=1 said abc123"
    assert hide_secrets(text) == "postgresql://db/x?password=***&a=1 said ***"
