"""From results to what a reviewer gets: an oracle's sweep of one's own method, and a single run."""

import csv
import io
import os
import shutil
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from raygge import api
from tests.commands import raygge_here, result_here
from tests.data.samples import single_answer_records, write_json
from tests.support import ROOT

SPACE = """
base: {method: {name: "PROJECT/mine.py:Reweight"}, train: {epochs: 2}, backbone: {hidden_size: 8}}
params: {train.learning_rate: {log: [1e-3, 1e-2]}}
"""
WITHOUT_RAY = f"""#!{sys.executable}
import sys
from raygge.cli import main

if sys.argv[1] == "resume":
    from raygge.commands import launch

    launch.runs_in_process = lambda *arguments: True
main()
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Every path is given in full, and has the author's name in it."""
    (raw := (project := tmp_path_factory.mktemp("ada lovelace")) / "raw").mkdir()
    write_json(raw / "train.json", single_answer_records(range(40)))
    write_json(raw / "test.json", test := single_answer_records(range(40, 52)))
    (raw / "half").mkdir()
    write_json(raw / "half/ids.json", [record["question_id"] for record in test[:24]])
    (raw / "features").mkdir()
    for image in range(52):
        np.save(raw / f"features/{image}.npy", np.random.default_rng(image).random((3, 8), "f"))
    files = {"train": raw / "train.json", "test": raw / "test.json", "features": raw / "features"}
    flags = [f"--{flag}={file}" for flag, file in files.items()]
    flags += [f"--test-set=half={raw}/half/ids.json", "--seed=3"]
    raygge_here("data", "import", *flags, "--out", project / "toy")
    shutil.copy(ROOT / "examples/reweight.py", project / "mine.py")
    (project / "mine.yaml").write_text(SPACE.replace("PROJECT", str(project)))
    return project


@pytest.fixture(scope="module")
def sweep(project):
    flags = ["--data", project / "toy", "--out", project / "runs"]
    with pytest.MonkeyPatch.context() as patch:
        # Plots are slow.
        patch.setattr("raygge.reporting.report_files._plots", lambda *arguments: [])
        command = ["tune", "--space", project / "mine.yaml", "--trials=2", "--seeds=2", *flags]
        found = result_here(*command, "--oracle", "--objective=test/accuracy", "--name=sweep")
        start = f"--set=train.init_from={found['checkpoint']}"
        config = project / "runs/sweep/best.yaml"
        result_here("train", "--config", config, start, "--name=more", *flags)
        found["export"] = api.export(
            project / "runs",
            out=project / "results.zip",
            label={"Reweight (tuned)": r"Ours ($\alpha$)"},
        )
    return found


@pytest.fixture(scope="module")
def archive(sweep):
    with zipfile.ZipFile(sweep["export"]["archive"]) as file:
        assert file.namelist() == sweep["export"]["files"]
        return {name: file.read(name).decode() for name in file.namelist()}


def test_the_archive_has_the_code_the_settings_and_each_seeds_score(archive, sweep, project):
    assert archive["work/sweep/mine.py"] == (project / "mine.py").read_text()
    assert archive["work/sweep/mine.yaml"] == SPACE.replace("PROJECT/", "")
    assert "name: ../mine.py:Reweight" in archive["work/sweep/configs/Reweight_tuned_.yaml"]
    assert "torch==" in archive["requirements.txt"]
    assert "--train=data/toy/train.json" in archive["reproduce.sh"]
    assert any(r"Ours ($\alpha$)" in text for name, text in archive.items() if "tables/" in name)
    lines, row = [*csv.reader(io.StringIO(archive["scores.csv"]))], sweep["results"][0]
    for seed, score in zip(row["seeds"], row["values"]["test/half/accuracy"], strict=True):
        assert [
            "sweep",
            row["name"],
            "test/half/accuracy",
            str(seed),
            str(round(score, 4)),
        ] in lines


def test_neither_the_archive_nor_a_report_tells_who_made_it_or_where(archive, project):
    reports = (file for file in project.glob("runs/sweep/report/**/*") if file.is_file())
    texts = archive | {str(file): file.read_text(encoding="utf-8") for file in reports}
    assert len(texts) > len(archive) + 4
    for name, text in texts.items():
        for secret in ("lovelace", str(project.parent), str(ROOT), f"{Path.home()}/"):
            assert secret not in text, name
        assert socket.gethostname() not in text.replace('"', " ").split(), name


@pytest.mark.parametrize("name", ["report.md", "report.html", "report.tex"])
def test_a_report_marks_the_oracle_and_has_the_further_test_set(sweep, name):
    text = Path(sweep["directory"], "report", name).read_text(encoding="utf-8")
    assert "ORACLE" in text
    assert "half" in text
    assert f"{sweep['results'][0]['metrics']['test/half/accuracy']['mean']:.2f}" in text


@pytest.mark.slow
def test_the_script_gives_every_score_again_from_the_raw_data(archive, sweep, project, tmp_path):
    shutil.unpack_archive(project / "results.zip", fresh := tmp_path / "a reviewer's folder")
    shutil.copytree(project / "raw", fresh / "data/toy")
    (fresh / "files").mkdir()
    shutil.copy(sweep["checkpoint"], fresh / "files")
    (tmp_path / "raygge").write_text(WITHOUT_RAY)
    (tmp_path / "raygge").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    hidden = project.rename(project.with_name("hidden"))
    try:
        done = subprocess.run(
            ["sh", fresh / "reproduce.sh"],
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
        )
    finally:
        hidden.rename(project)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    assert "another fingerprint" not in done.stdout
    assert (fresh / "reproduced/scores.csv").read_text() == archive["scores.csv"]


def test_a_bad_target_or_work_without_a_table_is_refused(sweep, project, tmp_path):
    done = raygge_here("export", sweep["directory"], "--out", project / "mine.py", status=2)
    assert "ends in .zip" in done.stderr
    (begun := tmp_path / "begun").mkdir()
    shutil.copy(Path(sweep["directory"], "experiment.json"), begun)
    done = raygge_here("export", begun, "--out", tmp_path / "a.zip", status=2)
    assert "begun has no finished table" in done.stderr
    assert not (tmp_path / "a.zip").exists()


def test_a_notebook_loads_any_seed_of_any_row(sweep, project):
    folder, (tuned, baseline, _) = sweep["directory"], sweep["results"]
    model = api.load_model(folder, row="baseline", seed=baseline["seeds"][1])
    assert model.settings["seed"] == baseline["seeds"][1]
    scores = model.evaluate(project / "toy")
    assert scores["test/accuracy"] == baseline["values"]["test/accuracy"][1]
    with pytest.warns(UserWarning, match="ORACLE"):
        model = api.load_model(folder, row=tuned["name"], code=project / "mine.py")
    assert model.settings["seed"] == tuned["seeds"][0]
    for wrong, cause in [
        ({"row": "basline"}, "baseline"),
        ({"seed": 1}, "name the row too"),
        ({"row": "baseline", "seed": 99}, "has no seed 99"),
    ]:
        with pytest.raises(api.InputError, match=cause):
            api.load_model(folder, **wrong)
