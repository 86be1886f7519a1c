"""`--down-when-done` and `data import --out s3://`, on a head of moto's."""

import contextlib
import glob
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from raygge import api
from raygge.commands.teardown import Teardown
from raygge.driver.callbacks import StatusFile
from raygge.errors import HangUp, RunError
from raygge.files import cache_directory
from raygge.storage import Location
from tests.aws.by_hand import BUCKET, REGION
from tests.aws.cloud import error
from tests.cluster.recipes import recipe
from tests.commands import raygge_here, result_here, small
from tests.data.samples import download_vqa

pytestmark = pytest.mark.slow
STORAGE = f"s3://{BUCKET}/raygge"


@pytest.fixture
def head(cloud, tiny, monkeypatch, without_plots):
    """This process is on the head of a cluster with two workers, beside a colleague's."""
    config = {"cluster_name": "raygge-ada", "provider": {"type": "aws", "region": REGION}}
    Path("ray_bootstrap_config.yaml").write_text(json.dumps(config))
    monkeypatch.setenv("RAYGGE_STORAGE", STORAGE)
    flags = [*small(tiny, "runs"), "--name=first", "--set=train.epochs=1", "--down-when-done"]
    return SimpleNamespace(
        id=cloud.start("raygge-ada", "head"),
        workers={cloud.start("raygge-ada", "worker") for _ in range(2)},
        colleagues={cloud.start("raygge-ada-2", "head")},
        train=["train", "--method=baseline", *flags],
    )


def test_the_recipe_ends_the_workers_and_then_the_head_and_resumes_elsewhere(cloud, head):
    commands = [words[1:] for words in recipe("AWS", {"BUCKET": BUCKET}) if words[0] == "raygge"]
    grant, imported, _, tune, status, _, report, _, check = commands
    assert "Next:" in raygge_here(*grant).stdout
    download_vqa()
    raygge_here(*(path for word in imported for path in sorted(glob.glob(word)) or [word]))
    tune.remove("--detach")  # Another process would lack this one's record of requests.
    result = result_here(*tune, "--trials=1", "--seeds=1", "--set=train.epochs=1")

    ended = [set(r["InstanceIds"]) for r in cloud.sent("TerminateInstances") if not r.get("DryRun")]
    assert ended == [head.workers, {head.id}]
    assert cloud.alive() == head.colleagues
    assert "raygge-ada-2, has 1 in" in raygge_here(*check).stdout

    shutil.rmtree("runs")
    Path("elsewhere").mkdir()
    with contextlib.chdir("elsewhere"):
        assert result_here(*status)["state"] == "finished"
        assert "hqd_em" in raygge_here(*report).stdout
        again = result_here("resume", status[1], "--trials=2", "--seeds=0")
    assert again["trials"][0] == result["trials"][0]
    assert again["trials"][1]["state"] == "complete"


@pytest.mark.parametrize(
    ("fault", "status", "reason", "goes_down"),
    [
        (RunError("no GPU works."), 1, "no GPU works.", True),
        (HangUp(), 130, "its terminal was closed.", True),
        (KeyboardInterrupt(), 130, "it was interrupted.", False),
    ],
)
def test_work_that_stops_says_why_and_goes_down_unless_its_user_stopped_it(
    cloud, head, monkeypatch, fault, status, reason, goes_down
):
    def fail(*arguments):
        raise fault

    monkeypatch.setattr(StatusFile, "on_worker_start", fail)
    raygge_here(*head.train, status=status)
    assert (cloud.alive() == head.colleagues) is goes_down
    assert api.status(f"{STORAGE}/first")["reason"] == reason


def test_nothing_ends_while_the_bucket_lacks_the_results(cloud, head, monkeypatch):
    before, carry_out, place = cloud.alive(), Teardown.carry_out, Location(STORAGE) / "first"
    with monkeypatch.context() as patch:
        patch.setattr(Teardown, "carry_out", lambda self: teardowns.append(self))
        teardowns = []
        raygge_here(*head.train)
    ((key,), (teardown,)) = (place / "checkpoints").names(), teardowns
    files = {
        "the model's weights": place / "checkpoints" / key / "model.safetensors",
        "the predictions": place / "predictions" / f"{key}.parquet",
        "snapshot.zip": place / "snapshot.zip",
    }
    for what, file in files.items():
        content = file.read()
        file.delete()
        with pytest.raises(RunError, match=f"stays up.*lacks {what}"):
            carry_out(teardown)
        assert cloud.alive() == before
        file.write(content)
    carry_out(teardown)
    assert cloud.alive() == head.colleagues


def test_the_flag_is_refused_before_any_work_where_it_could_not_work(cloud, head, tmp_path):
    assert "s3://" in raygge_here(*head.train, "--storage", tmp_path, status=2).stderr
    cloud.answers["TerminateInstances"] = lambda request: error("UnauthorizedOperation")
    assert "could not end the cluster" in raygge_here(*head.train, status=2).stderr
    Path("ray_bootstrap_config.yaml").unlink()
    assert "only on the head" in raygge_here(*head.train, status=2).stderr
    assert not Path("runs/first").exists()


def test_an_import_into_a_bucket_is_the_same_dataset_and_leaves_no_copy(cloud):
    from raygge.data.staging import open_data

    for split, count in {"train": 40, "test": 9, "more": 5}.items():
        rows = [f"{split}{n},what is {split} {n}?,{n % 3}" for n in range(count)]
        Path(f"{split}.csv").write_text("\n".join(["image,question,answer", *rows]))
    command = ["data", "import", "--train=train.csv", "--test=test.csv", "--test-set=more=more.csv"]
    uri = f"s3://{BUCKET}/mine"
    here = result_here(*command, "--out", "mine")
    assert result_here(*command, "--out", uri)["fingerprint"] == here["fingerprint"]
    dataset = open_data(uri)
    assert (dataset.fingerprint, [*dataset.test_sets]) == (here["fingerprint"], ["more"])
    assert [*(cache_directory() / "imports").iterdir()] == []
    assert "--overwrite" in raygge_here(*command, "--out", uri, status=2).stderr
    assert "cannot write" in raygge_here(*command, "--out", "s3://absent/mine", status=2).stderr
