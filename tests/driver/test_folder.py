"""The results folder by itself."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

from raygge.cli import run
from raygge.errors import InputError
from raygge.results.claim import claim
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run, State
from tests.commands import small
from tests.support import ROOT
from tests.tracking.support import EXPERIMENT

STORED = ROOT / "tests/release/stored/2/sweep"
RUN = Run("run-1", "é", {"seed": 1}, "at_end", row="row", code="abc", chosen={"a": [1]})


@pytest.mark.parametrize("state", get_args(State))
def test_a_run_is_read_as_it_was_saved(tmp_path, state):
    folder = ResultsFolder(tmp_path)
    with claim(folder, EXPERIMENT):
        folder.save(saved := replace(RUN, state=state))
        assert ResultsFolder(tmp_path).runs() == [saved]


def test_reading_a_folder_imports_no_torch_ray_or_mlflow():
    program = f"""
import pathlib, sys
sys.modules.update(torch=None, ray=None, mlflow=None)
from raygge.analysis.findings import read_findings
from raygge.reporting.notes import notes
from raygge.results.folder import ResultsFolder
found = read_findings(ResultsFolder(pathlib.Path({str(STORED)!r})))
assert found.results and found.searches[0].winner and notes(found)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_second_driver_is_refused_and_takes_nothing_from_the_first(tmp_path):
    first, second = ResultsFolder(tmp_path / "work"), ResultsFolder(tmp_path / "work")
    with claim(first, EXPERIMENT):
        with pytest.raises(InputError, match="is in use by"), claim(second, EXPERIMENT):
            pass
        assert second.has_driver
        assert second.experiment().starts == 1
    assert not second.has_driver


def test_a_folder_with_other_files_is_not_taken(tmp_path):
    for name in (".lock", "study.db"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="not raygge's"):
        claim(ResultsFolder(tmp_path), EXPERIMENT).__enter__()
    assert (tmp_path / "study.db").read_text() == "mine"


def test_rays_log_outlives_a_start_that_failed_and_the_name_stays_free(
    tiny, tmp_path, monkeypatch, capsys
):
    def fail(*arguments, **keywords):
        print("the raylet's last words")
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr("ray.init", fail)
    common = [*small(tiny, tmp_path), "--name", "work"]
    assert run(["tune", "--space", "gge", *common, "--address", "local"]) == 1
    log = Path(tmp_path, "work", "ray.log")
    assert "last words" in log.read_text()
    assert str(log) in capsys.readouterr().err
    assert run(["train", "--method", "baseline", "--set", "train.epochs=1", *common]) == 0
