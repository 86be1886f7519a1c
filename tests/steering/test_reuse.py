"""`--from`, the rows that neighbours have trained, and the first stage of HINT and SCR."""

import json
from pathlib import Path

import pytest
import torch

from raygge import api
from raygge.data.builtin import generate
from raygge.data.dataset import Dataset
from raygge.driver.run_results import Failed
from raygge.errors import InputError
from raygge.results.folder import ResultsFolder
from raygge.training.checkpoint import Checkpoint
from raygge.training.config import RunConfig
from raygge.training.loop import fit
from tests.commands import assert_recorded_once, assert_same_weights, raygge_here, small
from tests.driver.simulation import RATE, Lab
from tests.faults.sweeps import stored_trials

LR = "train.learning_rate"
FIRST = RATE + f"enqueue: [{{{LR}: 0.001}}, {{{LR}: 0.01}}, {{{LR}: 0.5}}]"


@pytest.fixture
def earlier(tiny, tmp_path):
    old = Lab(tiny, tmp_path / "earlier")
    old.run(old.sweep(FIRST, 3))
    return [str(old.folder.path)]


def test_trials_that_fit_count_as_done_and_the_others_are_explained(lab, earlier):
    experiment = lab.sweep(f"params: {{{LR}: {{log: [1e-6, 0.1]}}}}", 4, from_=earlier)
    runs = lab.run(experiment)
    assert lab.messages[0] == (
        f"Taking 2 of 3 trials from {earlier[0]}. Not taken: 1 because {LR} is out of range."
    )
    assert [run.params[LR] for run in runs[:2]] == [0.001, 0.01]
    assert {key for key, _ in lab.trained} == {run.key for run in runs[2:]}
    with lab.folder as folder:
        assert [t.value for t in folder.studies.load("search").trials] == [
            run.metrics["val/robust"] for run in runs
        ]
    assert lab.run(experiment) == lab.run(experiment.model_copy(update={"earlier": []}))
    assert lab.runs() == runs


def test_a_setting_that_is_searched_only_now_has_its_old_value(lab, earlier):
    space = f"params: {{{LR}: {{log: [1e-4, 1]}}, method.biases: {{choice: [d, q, dq]}}}}"
    runs = lab.run(lab.sweep(space, 3, from_=earlier))
    assert [run.params["method.biases"] for run in runs] == ["dq"] * 3
    assert not lab.trained


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"epochs": 5}, "train.epochs differs"),
        ({"method": "rubi"}, "method.name differs"),
        ({"objectives": ["val/tail"]}, "they have no val/tail"),
    ],
)
def test_other_effective_settings_are_not_taken(lab, earlier, change, reason):
    with lab.scheduler(lab.sweep(RATE, 3, from_=earlier, **change)) as scheduler:
        assert not scheduler.runs
    assert f"Not taken: 3 because {reason}." in lab.messages[0]


def test_other_data_other_code_and_failed_trials_are_not_taken(lab, earlier, tmp_path, monkeypatch):
    generate(tmp_path / "data", {"train": 300, "val": 100, "test": 100})
    other = Lab(Dataset(tmp_path / "data"), tmp_path / "other")
    faults = iter([Failed("it diverged")])
    other.run(other.sweep(RATE, 2), fault=lambda: next(faults, None))
    monkeypatch.setattr("raygge.commands.warm_start.training_code", lambda: "edited")
    with lab.scheduler(lab.sweep(RATE, 3, from_=[*earlier, str(other.folder.path)])) as scheduler:
        assert not scheduler.runs
    assert "3 because raygge's own training code has changed" in lab.messages[0]
    assert "2 because the dataset is another" in lab.messages[1]
    again = Lab(Dataset(tmp_path / "data"), tmp_path / "again")
    with again.scheduler(again.sweep(RATE, 3, from_=[str(other.folder.path)])):
        assert "1 because they failed" in again.messages[0]


def test_a_refusal_to_resume_a_changed_space_suggests_it(lab):
    lab.run(lab.sweep(RATE, 1))
    with pytest.raises(InputError, match=f"--from {lab.folder.path}"):
        lab.run(lab.sweep(f"params: {{{LR}: {{log: [1e-6, 1]}}}}", 1))


def test_a_widened_sweep_keeps_the_winners_weights_and_the_tables_runs(tiny, tmp_path, fitted):
    def tune(high, *more):
        base = "base: {method: {name: gge}, train: {epochs: 1}}\n"
        (tmp_path / "space.yaml").write_text(base + f"params: {{{LR}: {{log: [1e-3, {high}]}}}}")
        flags = ["--space", tmp_path / "space.yaml", *small(tiny, tmp_path), "--trials", 2]
        return raygge_here("tune", *flags, "--seeds", 1, *more, "--json")

    first = json.loads(tune(0.02).stdout)
    assert f"add --from {first['directory']}" in tune(0.1, "--dry-run").stderr
    fitted.clear()

    second = json.loads(tune(0.1, "--from", first["directory"]).stdout)

    assert not fitted
    assert_same_weights(first["checkpoint"], second["checkpoint"])
    assert_recorded_once(second)
    assert [row["metrics"] for row in second["results"]] == [r["metrics"] for r in first["results"]]
    name = Path(first["directory"]).name
    assert [trial["source"] for trial in second["trials"]] == [name] * 2
    assert f"2 from {name}" in Path(second["directory"], "report", "report.md").read_text()
    assert len(api.load_predictions(second["directory"])) == 150


def test_an_ablation_takes_finished_runs_unless_anything_differs(
    tiny, tmp_path, fitted, without_ray, monkeypatch
):
    rows = "rows: {baseline: {method.name: baseline}, gge: {method.name: gge}}"
    (tmp_path / "study.yaml").write_text(rows)
    shared = {"data": tiny.path.parent, "preset": "small", "out": tmp_path, "quiet": True}

    def trained_by(name, epochs=1):
        fitted.clear()
        settings = {"train.epochs": epochs}
        result = api.ablate(
            tmp_path / "study.yaml", seeds=1, name=name, settings=settings, **shared
        )
        assert [row["n"] for row in result["results"]] == [1, 1]
        return sorted(settings["method.name"] for settings in fitted)

    api.train("gge", seed=1, settings={"train.epochs": 1}, **shared)
    assert trained_by("first") == ["baseline"]
    assert trained_by("second") == []
    api.delete(tmp_path / "first")
    second = ResultsFolder(tmp_path / "second")
    assert all(second.final_checkpoint(run.key).size() for run in second.seed_runs())
    assert trained_by("longer", epochs=2) == ["baseline", "gge"]
    monkeypatch.setattr("raygge.driver.reuse.training_code", lambda: "edited")
    assert trained_by("edited") == ["baseline", "gge"]


@pytest.mark.parametrize("method", ["hint", "scr"])
def test_trials_share_their_first_stage_and_end_as_they_would_alone(
    tiny, tmp_path, without_ray, method
):
    settings = {"train.epochs": 1, "method.baseline_epochs": 2}
    shared = {"data": tiny.path.parent, "preset": "small", "out": tmp_path, "quiet": True}
    result = api.tune(method, trials=3, seeds=0, settings=settings, **shared)
    trials = stored_trials(result["directory"])
    spent = [[bool(epoch["seconds"]) for epoch in trial.history[:3]] for trial in trials]
    assert spent == [[True, True, True], [False, False, True], [False, False, True]]
    for trial in trials:
        alone = fit(RunConfig.from_settings(trial.settings), tiny)
        assert [e["metrics"] for e in trial.history] == [e["metrics"] for e in alone.history]
        if trial.number == result["best"]["number"]:
            weights = Checkpoint.load(Path(result["checkpoint"])).weights
            torch.testing.assert_close(weights, alone.weights, rtol=0, atol=0)
