"""The command that began work under the first edition of the defaults still goes on with it."""

import json
import shutil
import zipfile
from pathlib import Path

import h5py
import pytest

from raygge.cli import run
from raygge.experiments.request import Options, Request
from raygge.files import digest
from raygge.results.folder import ResultsFolder
from raygge.shipped import find
from raygge.training.checkpoint import Checkpoint
from raygge.training.editions import without_unused_additions
from tests.commands import assert_recorded_once, result_of

HERE = Path(__file__).parent
# By space and presets, what the first release made of them: the folder's name, and a hash of the
# settings of trial 0 and of each choice.
FIRST = json.loads((HERE / "first_edition.json").read_text())
BEGUN = "hqd_em-769c479a"
TUNE = ["tune", "--space", "hqd_em", "--data", "dataset", "--preset", "small", "--out", "begun"]
TUNE += ["--set", "backbone.hidden_size=4", "--set", "backbone.embedding_size=4"]
TUNE += ["--set", "train.epochs=6", "--seeds", "1", "--concurrency", "1", "--address", "local"]


@pytest.fixture(autouse=True)
def _in_a_copy_that_counts_as_real_data(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / "stored" / "1", tmp_path / "copy"))
    with h5py.File("dataset/dataset.h5", "r+") as file:
        file.attrs["source"] = "{}"


def plan(capsys, *command):
    assert run([*command, "--dry-run", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("case", FIRST)
def test_each_shipped_space_is_as_it_was(case):
    name, *presets = case.split()
    request = Request(Options(data="dataset", presets=presets))
    request.edition = 1
    space = request.space(find("space", name), {})
    setup = request.setup(space=space.describe(), objectives=["val/robust"], oracle=False)
    settings = [without_unused_additions(config.settings()) for config in space.extremes()]
    assert [request.name(name, setup), digest(settings)] == FIRST[case]


def test_the_same_command_finds_its_folder_and_another_name_gets_todays_defaults(capsys):
    old, new = plan(capsys, *TUNE), plan(capsys, *TUNE, "--name", "afresh")
    assert (Path(old["directory"]).name, old["resumes"]) == (BEGUN, True)
    assert [found["objectives"] for found in (old, new)] == [["val/robust"], ["val/contrary"]]
    assert [found["settings"]["method.angular_scale"] for found in (old, new)] == [5, 16]
    ranges = [found["space"]["params"]["method.angular_scale"]["log"] for found in (old, new)]
    assert ranges == [[3, 8], [8, 64]]


def test_a_new_head_finds_it_in_the_storage(capsys):
    (remote := Path("storage", BEGUN)).mkdir(parents=True)
    with zipfile.ZipFile(remote / "snapshot.zip", "w") as archive:
        archive.write(Path("begun", BEGUN, "setup.json"), "setup.json")
    shutil.rmtree("begun")
    assert Path(plan(capsys, *TUNE, "--storage", "storage")["directory"]).name == BEGUN
    assert Path(plan(capsys, *TUNE)["directory"]).name != BEGUN


@pytest.mark.slow
def test_an_unfinished_sweep_resumes_and_extends():
    (saved,) = Path("begun").glob("*/checkpoints/trial-1-*/epoch-*")
    before = Checkpoint.load(saved).history
    result = result_of(*TUNE, "--trials", 4)
    assert (Path(result["directory"]).name, result["objectives"]) == (BEGUN, ["val/robust"])
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 4
    assert all(3 <= trial["params"]["method.angular_scale"] <= 8 for trial in result["trials"])
    assert [row["name"] for row in result["results"]] == ["hqd_em (tuned)", "baseline"]
    assert_recorded_once(result)

    with ResultsFolder(Path(result["directory"])) as folder:
        assert folder.trials()[1].history[:2] == before
