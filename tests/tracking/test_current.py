"""`raygge ui` shows a folder as it is now, whatever MLflow heard of it before."""

import shutil
import threading

import pytest

from raygge.commands.ui import keep_current
from raygge.driver import Callback
from raygge.files import digest
from raygge.results import layout
from raygge.results.lock import is_locked, locked
from raygge.tracking.names import axis_names
from raygge.tracking.writer import merged_tags
from tests.driver.simulation import RATE
from tests.tracking.support import Review

NOTE = "mlflow.note.content"
OLD = (
    "The winner is trial 3, with 41.20 on test.",
    "| row | test |\n| --- | --- |\n| gge | 41.20 |",
)
NEW = ("The winner is trial 9, with 45.00 on test.",)


@pytest.fixture
def review(lab, without_ray, without_plots):
    return Review(lab)


def names(runs):
    return [run.info.run_name for run in runs]


def test_a_newer_or_an_older_copy_replaces_the_winner(review, tmp_path, said):
    first = review.run(RATE, 2, seeds=1).searches[0].best
    review.open()
    assert not [text for text in said if "Recording" in text]
    shutil.copytree(folder := review.lab.folder.path, tmp_path / "older")
    later = review.extend_elsewhere(12)
    assert later["number"] != first["number"]

    def assert_shows(best, trials):
        review.open()
        assert len(shown := names(review.view("trials"))) == trials
        marked = [name for name in names(review.all().values()) if "(best)" in name]
        assert marked == shown[:1] == [f"trial-{best['number']} (best)"]

    assert_shows(later, 12)
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "older", folder)
    assert_shows(first, 2)


@pytest.mark.parametrize(("is_fetched", "status"), [(False, "KILLED"), (True, "RUNNING")])
def test_a_server_notices_a_killed_driver_but_cannot_see_a_remote_one(
    review, monkeypatch, is_fetched, status
):
    review.kill_driver()
    if is_fetched:
        (review.lab.folder.path / layout.FETCHED).touch()
    monkeypatch.setattr("raygge.commands.ui._LOOK_SECONDS", 0)
    keep_current(review.address, review.lab.request.out, None, iter([True, True, False]).__next__)
    assert review.all()["sweep"].info.status == status


def test_a_deleted_row_comes_back_above_its_seeds(review):
    review.run(RATE, 1, seeds=2)
    row = review.view("results")[1]
    review.client.delete_run(row.info.run_id)
    review.open()
    runs = review.all()
    back = runs[row.data.tags["raygge.key"]].info.run_id
    assert [run.data.tags.get("mlflow.parentRunId") for run in runs.values()].count(back) == 2


def test_ctrl_c_in_a_start_with_nothing_to_do_leaves_the_work_finished(review):
    class Interrupt(Callback):
        def on_experiment_start(self, experiment, runs):
            raise KeyboardInterrupt

    review.run(RATE, 1, seeds=1)
    with pytest.raises(KeyboardInterrupt):
        review.run(RATE, 1, seeds=1, callbacks=[Interrupt()])
    assert {run.info.status for run in review.all().values()} == {"FINISHED"}


def test_a_driver_waits_for_a_recording_which_does_not_count_as_running(tmp_path):
    def drive():
        with locked(tmp_path):
            order.append("driver")

    order, driver = [], threading.Thread(target=drive)
    with locked(tmp_path, is_driver=False):
        assert not is_locked(tmp_path)
        driver.start()
        driver.join(1.5)
        order.append("review")
    driver.join()
    assert order == ["review", "driver"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("41.20 |", "41.20 |\nAsk Kim about this."),
        ("on test.", "on test.\nAsk Kim about this."),
        ("on test.", "on test. Ask Kim about this."),
        ("trial 3, ", "trial 3, Ask Kim about this. "),
        ("The winner", "Ask Kim about this.\r\nThe winner"),
        ("\n\n".join(OLD), "Ask Kim about this."),
    ],
)
def test_a_note_anywhere_in_the_description_stays_and_the_old_claim_goes(old, new):
    tags = merged_tags({}, OLD)
    tags[NOTE] = tags[NOTE].replace(old, new)
    for _ in range(2):
        tags = merged_tags(tags, NEW)
        assert tags[NOTE] == f"Ask Kim about this.\n\n{NEW[0]}"


def test_a_note_in_a_description_of_the_first_release_stays():
    stored = {
        NOTE: f"{OLD[0]}\nMine.\n\n{OLD[1]}",
        "mlflow.note.raygge": " ".join(map(digest, OLD)),
    }
    assert merged_tags(stored, NEW)[NOTE] == f"Mine.\n\n{NEW[0]}"


def test_axes_get_short_names_that_tell_them_apart():
    paths = ["train.learning_rate", "method.name", "method.generator_distill_weight"]
    clashing = ["method.dropout", "backbone.dropout"]
    assert [*axis_names([*paths, *clashing]).values()] == [
        "lr",
        "method",
        "gene_dist_weigh",
        *clashing,
    ]
