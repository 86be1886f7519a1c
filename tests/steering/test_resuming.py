"""A folder holds its experiment, knows code by its text, and goes on whatever has changed since."""

import json
import shutil
from pathlib import Path

import pytest

from raygge import api
from raygge.cluster import job
from raygge.methods.gge import GGE
from raygge.results.folder import ResultsFolder
from raygge.training.loop import fit
from tests.commands import raygge_here, result_here
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("without_plots")

METHOD = (ROOT / "examples/reweight.py").read_text()
SPACE = "base: {method: {name: 'mine.py:Reweight'}}\nparams: {method.power: {uniform: [0, 2]}}"
STUDY = "base: {method: {name: 'mine.py:Reweight'}}\nrows: {mine: {}, flat: {method.power: 0}}"
FAST = ["--data=data", "--set=train.epochs=1", "--set=backbone.hidden_size=8", "--preset=small"]
TUNE = ["tune", "--space=mine.yaml", "--trials=1", "--seeds=0", *FAST]


@pytest.fixture(autouse=True)
def project(tiny, tmp_path, monkeypatch):
    (path := tmp_path / "project").mkdir()
    monkeypatch.chdir(path)
    shutil.copytree(tiny.path.parent, "data")
    for name, text in {"mine.py": METHOD, "mine.yaml": SPACE, "study.yaml": STUDY}.items():
        Path(name).write_text(text)
    return path


def edit_the_method():
    Path("mine.py").write_text(METHOD.replace("(1 - prior)", "(1.5 - prior)"))


def change_a_default(monkeypatch):
    monkeypatch.setattr(GGE, "paper", GGE.paper | {"train.grad_clip_norm": 7})


def test_resume_needs_only_the_folder_and_runs_the_code_that_it_began_with(project, monkeypatch):
    first = result_here(*TUNE)
    edit_the_method()
    Path("mine.yaml").unlink()
    monkeypatch.chdir(project.parent)

    done = raygge_here("resume", first["directory"], "--trials=2", "--seeds=1", "--json")

    result = json.loads(done.stdout)
    assert f"Loading your code in {first['directory']}/code/mine.py" in done.stderr
    assert result["trials"][0] == first["trials"][0]
    assert [row["n"] for row in result["results"]] == [1, 1, 1]
    status = api.status(first["directory"])
    assert status["command"] == [*TUNE, "--json"]
    assert (status["data"], status["methods"]) == ("data", ["mine.py:Reweight"])
    assert "--space=mine.yaml" in Path(first["directory"], "report/report.md").read_text()
    assert api.resume(first["directory"], quiet=True)["trials"] == result["trials"]
    plan = result_here("resume", first["directory"], "--dry-run", "--address=local")
    assert (plan["runs"], plan["estimate"]["seconds"]) == (0, 0)

    Path(first["directory"], "code/mine.py").write_text("open('ran', 'w')")
    assert "is not the code that" in raygge_here("resume", first["directory"], status=2).stderr
    assert not Path("ran").exists()


def test_a_search_keeps_its_defaults_and_says_which_are_newer(monkeypatch, fitted):
    command = ["tune", "--space=gge", *FAST, "--json"]
    first = json.loads(raygge_here(*command, "--trials=1", "--seeds=0").stdout)
    change_a_default(monkeypatch)
    monkeypatch.setattr("raygge.experiments.sweep.default_objective", lambda _: "val/balanced")

    done = raygge_here(*command, "--trials=2", "--seeds=1")

    second = json.loads(done.stdout)
    assert (second["directory"], second["objectives"]) == (first["directory"], first["objectives"])
    assert {settings["train.grad_clip_norm"] for settings in fitted} == {0.25}
    assert "train.grad_clip_norm 0.25 (now 7.0)" in done.stderr
    assert "val/balanced" in done.stderr
    afresh = result_here(*command[:-1], "--name=new", "--dry-run", "--address=local")
    assert afresh["settings"]["train.grad_clip_norm"] == 7


def test_a_new_row_and_a_single_run_keep_the_older_defaults_too(monkeypatch, fitted):
    Path("gge.yaml").write_text(rows := "base: {method: {name: gge}}\nrows:\n  both: {}\n")
    commands = [["ablate", "--study=gge.yaml", "--seeds=1"], ["train", "--method=gge"]]
    before = [result_here(*command, *FAST)["directory"] for command in commands]
    change_a_default(monkeypatch)
    Path("gge.yaml").write_text(rows + "  d: {method.biases: d}\n")
    fitted.clear()
    assert [result_here(*command, *FAST)["directory"] for command in commands] == before
    assert [(run["method.biases"], run["train.grad_clip_norm"]) for run in fitted] == [("d", 0.25)]


def test_the_same_work_in_other_words_finds_its_folder():
    first = result_here(*TUNE)
    Path("mine.py").write_bytes(METHOD.replace("\n", "\r\n").encode("utf-8-sig"))
    Path("mine.yaml").write_text(f"# A comment.\n{SPACE}")
    again = result_here(*TUNE, "--objective", first["objectives"][0])
    assert (again["directory"], again["trials"]) == (first["directory"], first["trials"])


def test_a_comparison_after_an_edit_trains_only_the_edited_method(fitted):
    command = ["compare", "--space=mine.yaml", "--space=rubi", "--trials=2", "--seeds=1", *FAST]
    first = result_here(*command)
    edit_the_method()
    fitted.clear()

    done = raygge_here(*command, "--json")

    second = json.loads(done.stdout)
    assert [settings["method.name"][-16:] for settings in fitted] == ["mine.py:Reweight"] * 3
    assert f"Reusing 2 trials of rubi, which {Path(first['directory']).name}" in done.stderr
    for name in ("baseline", "rubi"):
        old, new = (found["searches"][name]["trials"] for found in (first, second))
        assert [t["values"] for t in old] == [t["values"] for t in new]
    raygge_here("report", first["directory"], second["directory"], "--out=both")
    overview = Path("both/report.md").read_text().split("\n## ")[0:2]
    versions = [line for line in "".join(overview).splitlines() if line.startswith("| mine")]
    assert len({line.split("|")[1] for line in versions}) == 2


def test_ones_own_winner_is_ablated_under_its_own_preset_and_its_runs_are_reused(fitted):
    winner = result_here("tune", "--space=mine.yaml", "--trials=1", "--seeds=1", *FAST)
    fitted.clear()
    ablate = ["ablate", "--study=study.yaml", "--seeds=1", "--data=data", "--preset=paper"]
    result = result_here(*ablate, "--config", winner["config"])
    assert [settings["method.power"] for settings in fitted if "method.power" in settings] == [0]
    for name in ("report.md", "report.tex"):
        text = Path(result["directory"], "report", name).read_text()
        assert "preset small" in text
        assert "preset paper" not in text


def test_edited_code_is_never_run_unnoticed():
    result = result_here(*TUNE)
    own_copy = f"{result['directory']}/code/mine.py"
    evaluate = ["evaluate", result["directory"], "--data=data"]
    assert f"--code {own_copy}" in raygge_here(*evaluate, status=2).stderr
    assert "edited" not in raygge_here(*evaluate, "--code=mine.py").stderr
    edit_the_method()
    assert "mine.py has been edited since" in raygge_here(*evaluate, "--code=mine.py").stderr

    train = ["train", "--config", result["config"], "--data=data", "--dry-run"]
    assert f"Loading the code in {own_copy}" in raygge_here(*train).stderr
    Path(own_copy).write_text("open('ran', 'w')")
    assert "has been edited since" in raygge_here(*train, status=2).stderr
    assert not Path("ran").exists()


def test_code_from_a_storage_runs_only_if_the_user_names_it(project, monkeypatch):
    result_here(*TUNE, "--name=work", "--storage=../storage")
    (project.parent / "laptop").mkdir()
    monkeypatch.chdir(project.parent / "laptop")
    train = ["train", "--config=runs/work/best.yaml", f"--data={project}/data", "--dry-run"]
    for command in (["resume", "../storage/work"], ["resume", "runs/work"], train):
        assert "fetched from a storage" in raygge_here(*command, status=2).stderr
        raygge_here(*command, "--code=runs/work/code/mine.py")


def test_a_sweep_outlives_the_folder_that_it_took_trials_from(fitted):
    wide = "base: {method: {name: gge}}\nparams: {train.learning_rate: {log: [1e-9, 0.02]}}\n"
    first = "enqueue: [{train.learning_rate: 1e-9}, {train.learning_rate: 0.01}]"
    Path("wide.yaml").write_text(wide + first)
    Path("narrow.yaml").write_text(wide.replace("0.02", "1e-8"))
    flags = ["--seeds=0", "--objective=val/accuracy", *FAST]
    source = result_here("tune", "--space=wide.yaml", "--trials=2", "--name=a", *flags)
    assert source["best"]["number"] == 1
    command = ["tune", "--space=narrow.yaml", "--trials=1", "--name=b", "--from=runs/a", *flags]
    fitted.clear()

    result = result_here(*command)

    # The source kept no weights of this trial, so they are made again.
    scores = result_here("evaluate", result["checkpoint"], "--data=data", "--split=val")["metrics"]
    assert scores["val/accuracy"] == pytest.approx(result["best"]["values"][0])
    api.delete("runs/a")
    assert result_here(*command)["trials"] == result_here("resume", "runs/b")["trials"]
    assert len(fitted) == 1


def test_a_refusal_advises_from_only_where_that_can_take_trials():
    result_here(*TUNE, "--name=work")
    assert "--from" in raygge_here(*TUNE, "--name=work", "--seed=1", status=2).stderr
    edit_the_method()
    refusal = raygge_here(*TUNE, "--name=work", status=2).stderr
    assert "raygge resume" in refusal
    assert "--from" not in refusal


def test_a_run_that_never_had_a_finite_loss_has_failed_and_says_where():
    Path("mine.py").write_text(METHOD.replace(".sum(1).mean()", '.sum(1).mean() * float("nan")'))
    said = raygge_here("train", "--method=mine.py:Reweight", *FAST, status=1).stderr
    assert "epoch 1, step 1" in said
    assert "learning rate" not in said
    assert [found["state"] for found in api.list_results()] == ["failed"]


def test_status_knows_that_a_run_in_this_process_has_its_worker(monkeypatch):
    seen = []

    def look(*arguments, **keywords):
        seen.append(raygge_here("status").stdout)
        return fit(*arguments, **keywords)

    monkeypatch.setattr(job, "fit", look)
    result_here("train", "--method=baseline", *FAST)
    assert "epoch 0/1, heard" in seen[0]


def test_counts_that_do_not_apply_are_refused():
    folder = result_here("train", "--method=baseline", *FAST)["directory"]
    assert "does not apply" in raygge_here("resume", folder, "--trials=2", status=2).stderr
    shutil.move("data", "moved")
    assert "Name the dataset with --data" in raygge_here("resume", folder, status=2).stderr
    assert result_here("resume", folder, "--data=moved")["directory"] == folder
    assert ResultsFolder(Path(folder)).experiment().data == "moved"
