"""A tiny sweep on real Ray, Optuna and MLflow, read back through their own clients."""

import json
import shlex
import statistics
import subprocess
import sys
from pathlib import Path

import optuna
import pytest
import yaml

from raygge.cli import run
from tests.commands import (
    assert_recorded_once,
    assert_same_weights,
    mlflow_client,
    raygge_here,
    result_here,
    small,
)

SPACE = """
base:
  method: {name: hqd_em}
  train: {epochs: 2, batch_size: 100}
params:
  train.learning_rate: {choice: [1e-2, 3e-3, 1e30]}
  method.beta_schedule: {choice: [linear, step]}
search: {sampler: grid}
"""


@pytest.fixture(scope="module")
def command(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("my sweep [red]")
    (folder / "tiny.yaml").write_text(SPACE)
    return ["--space", str(folder / "tiny.yaml"), *small(tiny, folder / "runs"), "--seeds", "2"]


@pytest.fixture(scope="module")
def sweep(command):
    done = subprocess.run(
        [sys.executable, "-m", "raygge.tune", *command, "--trials", "5", "--json"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"stderr": done.stderr}


def test_the_best_trial_wins_and_a_diverged_one_fails(sweep):
    assert [t["state"] for t in sweep["trials"]] == ["complete"] * 4 + ["failed"]
    assert "diverged" in sweep["trials"][4]["error"]
    assert sweep["trials"][0]["params"] == {
        "train.learning_rate": 0.01,
        "method.beta_schedule": "linear",
    }
    assert sweep["best"] == max(sweep["trials"][:4], key=lambda trial: trial["values"])
    assert sweep["pareto"] == [sweep["best"]["number"]]
    assert (sweep["objectives"], sweep["oracle"]) == (["val/contrary"], False)


def test_the_terminal_is_spared_rays_logs(sweep):
    assert len(sweep["stderr"].splitlines()) < 20
    assert "pid=" not in sweep["stderr"]


def test_mlflow_has_each_trial_with_its_settings_and_no_test_score(sweep, tiny):
    assert_recorded_once(sweep)
    client = mlflow_client(sweep["tracking_uri"])
    assert client.get_run(sweep["run_id"]).info.status == "FINISHED"
    for trial in sweep["trials"][:4]:
        data = client.get_run(trial["run_id"]).data
        assert float(data.params["train.learning_rate"]) == trial["params"]["train.learning_rate"]
        assert data.metrics["val/contrary"] == trial["values"][0]
        assert {"train/loss_supcon", "train/pseudo_label"} <= data.metrics.keys()
        assert not [name for name in data.metrics if "test" in name]
        assert data.tags["raygge.data_fingerprint"] == tiny.fingerprint
        assert {"version.torch", "version.ray", "version.raygge"} <= data.tags.keys()
        config = yaml.safe_load(
            Path(client.download_artifacts(trial["run_id"], "config.yaml")).read_text()
        )
        assert config["method"]["beta_schedule"] == trial["params"]["method.beta_schedule"]


def test_optuna_opens_the_study(sweep):
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{sweep['directory']}/study.db")
    assert study.best_trial.number == sweep["best"]["number"]
    assert study.best_params == sweep["best"]["params"]


def test_the_winner_the_baseline_and_the_defaults_are_retrained_on_the_same_fresh_seeds(sweep):
    client = mlflow_client(sweep["tracking_uri"])
    assert [(row["method"], row["n"]) for row in sweep["results"]] == [
        ("hqd_em", 2),
        ("baseline", 2),
        ("hqd_em", 2),
    ]
    names = [row["name"] for row in sweep["results"]]
    assert names == ["hqd_em (tuned)", "baseline", "hqd_em (defaults)"]
    assert any("The baseline is untuned" in note for note in sweep["notes"])
    for row in sweep["results"]:
        runs = [client.get_run(run_id).data for run_id in row["run_ids"]]
        scores = [data.metrics["test/accuracy"] for data in runs]
        assert [data.params["seed"] for data in runs] == ["1", "2"]
        assert row["metrics"]["test/accuracy"]["mean"] == pytest.approx(statistics.mean(scores))
        assert row["metrics"]["test/accuracy"]["sd"] == pytest.approx(statistics.stdev(scores))


def test_best_yaml_trains_the_winners_weights_again(sweep, tiny, tmp_path, capsys):
    assert run(["train", "--config", sweep["config"], *small(tiny, tmp_path), "--json"]) == 0
    again = json.loads(capsys.readouterr().out)
    assert again["metrics"]["val/contrary"] == sweep["best"]["values"][0]
    assert_same_weights(again["checkpoint"], sweep["checkpoint"])
    recorded = mlflow_client(again["tracking_uri"]).get_run(again["run_id"])
    assert recorded.data.metrics["test/accuracy"] == again["metrics"]["test/accuracy"]


def test_only_the_winners_and_the_retrained_weights_are_kept(sweep):
    kept = sorted(path.parent.name for path in Path(sweep["directory"]).glob("checkpoints/*/*"))
    retrained = sorted({key for row in sweep["results"] for key in row["keys"]})
    assert kept[:-1] == retrained
    assert kept[-1].rpartition("-")[0] == f"trial-{sweep['best']['number']}"


def test_the_same_command_trains_nothing_and_ends_with_how_to_review(sweep, command, capsys):
    assert run(["tune", *command, "--trials", "5"]) == 0
    out, err = capsys.readouterr()
    assert "Starting Ray" not in err
    mean, sd = (sweep["results"][0]["metrics"]["test/accuracy"][key] for key in ("mean", "sd"))
    assert f"{mean:.2f} ± {sd:.2f}" in out
    assert shlex.split(out.splitlines()[-1])[-2:] == ["ui", sweep["directory"]]
    assert_recorded_once(sweep)


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (["--set", "train.epochs=3"], "set.train.epochs: was (absent), now 3"),
        (["--seed", "4"], "set.seed: was 0, now 4"),
        (["--objective", "val/tail"], "objectives: was ['val/contrary'], now ['val/tail']"),
    ],
)
def test_another_set_up_under_the_same_name_is_refused(sweep, command, capsys, change, shown):
    assert run(["tune", *command, "--name", Path(sweep["directory"]).name, *change]) == 2
    assert shown in capsys.readouterr().err


def test_another_space_or_dataset_under_the_same_name_is_refused(sweep, command, capsys, tmp_path):
    (tmp_path / "other.yaml").write_text(SPACE.replace("3e-3", "4e-3"))
    out = Path(sweep["directory"])
    other = ["--space", str(tmp_path / "other.yaml"), "--out", str(out.parent), "--name", out.name]
    assert run(["tune", *other]) == 2
    err = capsys.readouterr().err
    assert "train.learning_rate.choice: was [0.01, 0.003, 1e+30], now [0.01, 0.004, 1e+30]" in err
    assert f"data: was {sweep['fingerprint']}" in err


def test_a_sweep_whose_trials_all_fail_exits_with_the_first_cause(tiny, tmp_path):
    flags = [
        "--set",
        "train.learning_rate=1e30",
        "--trials",
        2,
        "--concurrency",
        1,
        "--name",
        "bad",
    ]
    done = raygge_here("tune", "--space", "gge", *small(tiny, tmp_path), *flags, status=1)
    assert "in trial 0: training diverged" in done.stderr.splitlines()[-1]
    client = mlflow_client(f"sqlite:///{tmp_path}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("bad").experiment_id])
    assert [found.info.status for found in runs] == ["FAILED"] * 3


def test_an_oracle_sweep_is_stamped_on_every_output(tiny, tmp_path, capsys):
    command = ["tune", "--space", "gge", *small(tiny, tmp_path), "--set", "train.epochs=1"]
    command += ["--trials", "2", "--seeds", "0", "--concurrency", "1"]
    command += ["--objective", "test/accuracy", "--oracle"]
    result = result_here(*command)
    assert result["oracle"] is True
    assert result["results"] == []
    assert "oracle" in Path(result["directory"]).name
    assert "ORACLE" in Path(result["config"]).read_text()
    runs = mlflow_client(result["tracking_uri"]).search_runs([result["experiment_id"]])
    assert [found.data.tags["raygge.oracle"] for found in runs] == ["true"] * 3
    assert run(command) == 0
    assert "ORACLE" in capsys.readouterr().out
