"""Whatever the terminal says, MLflow says. The workers here make their scores up."""

import json
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygge.driver import Callback
from raygge.driver.run_results import Failed
from raygge.installation import git_commit
from raygge.results.ranking import Rule
from raygge.results.run import Run
from raygge.tracking import store
from raygge.tracking.address import TrackerAddress
from raygge.tracking.entries import Rank, trial_entry
from raygge.tracking.names import ORDER
from raygge.tracking.server import serve
from raygge.tracking.views import first_view
from raygge.yaml_files import read_yaml
from tests.commands import free_port, raygge_here, small
from tests.driver import simulation
from tests.driver.simulation import RATE, Lab
from tests.tracking.support import EXPERIMENT, Review

NOTE = "mlflow.note.content"
ALPHA = "method.inference_alpha"


@pytest.fixture
def review(tiny, tmp_path, without_ray):
    return Review(Lab(tiny, tmp_path))


def test_a_trial_shows_the_score_and_settings_that_were_chosen_after_training(review, monkeypatch):
    def completed(run, plain=simulation.completed):
        found = plain(run)
        gain = 100 * (run.number == 1)
        metrics = found.metrics | {"val/robust": found.metrics["val/robust"] + gain}
        return replace(found, metrics=metrics, chosen={ALPHA: 0.75 if gain else 0.5})

    monkeypatch.setattr(simulation, "completed", completed)
    (search,) = review.run(f"{RATE}inference: {{{ALPHA}: [0.75]}}", 3, method="hqd_em").searches
    first, *others = review.view("trials")
    assert first.info.run_id == search.best["run_id"]
    assert first.info.run_name == "trial-1 (best)"
    assert [run.info.run_name for run in others if "best" in run.info.run_name] == []
    for name in ("objective", "val/robust", "selected/val/robust"):
        assert [first.data.metrics[name]] == search.best["values"]
    assert first.data.metrics["last_epoch/val/robust"] == search.best["values"][0] - 100
    for name in ("objective_so_far", "val/robust"):
        steps = [m.step for m in review.client.get_metric_history(first.info.run_id, name)]
        assert sorted(steps) == [1, 2, 3, 4]
    assert first.data.params[ALPHA] == "0.75"
    config = review.lab.folder.artifacts / first.data.tags["raygge.key"] / "config.yaml"
    assert read_yaml(config)["method"]["inference_alpha"] == 0.75
    assert "objective" not in review.all()["sweep"].data.metrics

    # The first release logged the value that the trial began with.
    store.replace_params(review.address, first.info.run_id, {ALPHA: "0.5"})
    review.client.delete_tag(first.info.run_id, "raygge.version")
    review.run(f"{RATE}inference: {{{ALPHA}: [0.75]}}", 3, method="hqd_em")
    assert review.view("trials")[0].data.params[ALPHA] == "0.75"


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["complete", "pruned", "running", "failed"]),
            st.sampled_from([0.0, -0.0, 1.0]) | st.floats(allow_nan=False),
        ),
        min_size=1,
    ),
    st.sampled_from(["val/accuracy", "val/cgw"]),
)
def test_the_order_is_the_terminals_with_ties_and_in_either_direction(outcomes, objective):
    left = [
        Run(f"{n}", "", {}, "never", state=state, metrics={objective: value}, number=n)
        for n, (state, value) in enumerate(outcomes)
    ]
    rule, experiment = Rule(objective), EXPERIMENT.model_copy(update={"objectives": [objective]})
    for run in sorted(left, key=lambda run: trial_entry(run, experiment, Rank()).tags[ORDER]):
        assert rule.leaders(None, left)[:1] in ([run], [])
        left.remove(run)


def test_pruned_failed_and_interrupted_runs_say_so_and_have_no_objective(review):
    class Stop(Callback):
        def on_run_update(self, run):
            if run.number == 9:
                raise InterruptedError

    faults = iter([None, None, Failed("it diverged")])
    space = RATE + "search: {pruner: median, startup_trials: 2, grace_epochs: 1}"
    with pytest.raises(Exception, match="cannot update"):
        review.run(space, 10, callbacks=[Stop()], workers={"fault": lambda: next(faults, None)})
    shown = review.view("trials")
    remarks = [run.info.run_name.partition(" ")[2] for run in shown]
    assert [*filter(None, dict.fromkeys(remarks))] == [
        *("(best)", "(interrupted)", "(pruned)", "(failed)")
    ]
    for run, remark in zip(shown, remarks, strict=True):
        assert ("objective" in run.data.metrics) == (remark in ("", "(best)"))
    assert "stopped before its end" in review.all()["sweep"].data.tags[NOTE]


def test_an_extension_that_changes_the_winner_leaves_one_tuned_row(review):
    class Look(Callback):
        def on_run_update(self, run):
            if run.number == 6 and run.has_ended:
                review.mlflow._background.flush()
                meanwhile.append(review.all()["sweep"])

    meanwhile = []
    before = review.run(RATE, 2, seeds=2).searches[0].best
    after = review.run(RATE, 12, seeds=1, callbacks=[Look()])
    assert after.searches[0].best["number"] != before["number"]
    assert meanwhile[0].info.status == "RUNNING"
    assert "gge (tuned)" not in meanwhile[0].data.tags[NOTE]
    top, *rows = review.view("results")
    assert "gge (tuned)" in top.data.tags[NOTE]
    assert [row.info.run_name for row in rows] == [row["name"] for row in after.results]
    for shown, row in zip(rows, after.results, strict=True):
        assert shown.data.metrics["val/robust"] == row["metrics"]["val/robust"]["mean"]
        assert shown.data.metrics["seeds"] == 1
    names = [run.info.run_name for run in review.all().values()]
    assert names.count("gge (tuned)") == sum("(best)" in name for name in names) == 1


def test_what_a_person_typed_survives_and_durations_stay(review):
    review.run(RATE, 2, seeds=1)
    client, before = review.client, review.all()
    top, trial = before["sweep"], review.view("trials")[0]
    mine = "Ask about <this>.\n\n| a |\n| --- |\n| 1 |"
    client.set_tag(top.info.run_id, NOTE, f"{top.data.tags[NOTE]}\n\n{mine}")
    client.set_tag(trial.info.run_id, NOTE, "odd curve")
    client.set_tag(trial.info.run_id, "paper", "figure 2")
    client.update_run(trial.info.run_id, name="my favourite")
    view = f"mlflow.sharedViewState.{first_view(review.lab.folder.experiment())}"
    saved = json.loads(client.get_experiment(top.info.experiment_id).tags[view]) | {"updatedAt": 5}
    client.set_experiment_tag(top.info.experiment_id, view, json.dumps(saved))

    review.run(RATE, 2, seeds=1)
    after = review.all()
    assert after["sweep"].data.tags[NOTE] == f"{mine}\n\n{top.data.tags[NOTE]}"
    assert {k: r.info.end_time for k, r in after.items()} == {
        k: r.info.end_time for k, r in before.items()
    }
    client.update_run(trial.info.run_id, name="my favourite (best)")
    review.run(RATE, 12, seeds=1)
    assert review.all()["sweep"].data.tags[NOTE].startswith(mine)
    kept = client.get_run(trial.info.run_id)
    assert kept.info.run_name == "my favourite"
    assert (kept.data.tags[NOTE], kept.data.tags["paper"]) == ("odd curve", "figure 2")
    assert json.loads(client.get_experiment(top.info.experiment_id).tags[view]) == saved


def test_over_a_hundred_runs_are_ranked_and_found_again(review, monkeypatch):
    monkeypatch.setattr("raygge.tracking.experiment._PAGE", 40)
    for _ in range(2):
        (search,) = review.run(RATE + "search: {sampler: random}", 105, epochs=1).searches
    ranked = sorted(search.trials, key=lambda trial: -trial["values"][0])
    assert [run.info.run_id for run in review.view("trials")] == [t["run_id"] for t in ranked]


def test_each_run_names_its_dataset_source_and_commit(tiny, tmp_path, monkeypatch):
    def commit():
        who = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        subprocess.run(["git", *who, "commit", "-q", "--allow-empty", "-m", "-"], check=True)
        return subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("raygge.driver.callbacks.write_report", lambda *arguments, **options: {})
    assert git_commit([tmp_path]) is None
    subprocess.run(["git", "init", "-q"], check=True)
    tune, commits = ["tune", "--space=gge", "--set=train.epochs=1", "--seeds=0"], []
    for trials in (1, 2):
        commits.append(commit())
        raygge_here(*tune, "--trials", trials, *small(tiny, "runs"))
    client = store.connect(TrackerAddress.choose(None, tmp_path / "runs"))
    runs = client.search_runs(["1"], order_by=["start_time"])
    assert [run.data.tags["mlflow.source.git.commit"] for run in runs] == [commits[0], *commits]
    for run in runs:
        assert run.data.tags["mlflow.source.name"] == "raygge tune"
        (used,) = run.inputs.dataset_inputs
        assert used.dataset.name == tiny.path.parent.name
        assert tiny.fingerprint.startswith(used.dataset.digest)


@pytest.mark.slow
def test_a_remote_server_gets_the_views_and_keeps_a_renamed_folders_runs(
    review, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", token := "0123456789abcdef")
    with serve(review.address, free_port(), token) as (url, _):
        review.address = TrackerAddress(url)
        review.client = store.connect(review.address)
        (search,) = review.run(RATE, 3).searches
        assert review.view("trials")[0].info.run_id == search.best["run_id"]
        files = review.client.list_artifacts(search.best["run_id"])
        assert [file.path for file in files] == ["config.yaml"]

        review.lab.folder.path.rename(tmp_path / "renamed")
        review.lab.folder = review.lab.request.folder("renamed")
        (again,) = review.run(RATE, 3).searches
        assert again.best["run_id"] == search.best["run_id"]
        printed = raygge_here("ui", tmp_path / "renamed", "--tracking-uri", url).stdout
        assert f"{url}/#/experiments/{review.mlflow.experiment_id}/runs" in printed
        assert first_view(review.lab.folder.experiment()) in printed


def test_finalists_lead_by_their_means_and_an_infeasible_trial_says_so(review, monkeypatch):
    def scores(run, epoch=0, plain=simulation.scores):
        found = plain(run, epoch)
        return found | {"val/robust": found["val/robust"] + 5 * (run.number == 1)}

    monkeypatch.setattr(simulation, "scores", scores)
    rates = ", ".join(f"{{train.learning_rate: {rate}}}" for rate in (0.001, 0.004, 0.002, 0.1))
    found = review.run(f"{RATE}enqueue: [{rates}]", 4, finalists=2, require=["val/accuracy>0.001"])
    shown = review.view("trials")
    names = ["trial-2 (best)", "trial-1", "trial-3", "trial-0 (infeasible)"]
    assert [run.info.run_name for run in shown] == names
    means = [finalist["mean"] for finalist in found.searches[0].describe()["finalists"]]
    assert [run.data.metrics.get("finalist_mean") for run in shown] == [*means, None, None]
    repeats = [run for run in review.all().values() if run.data.tags["raygge.role"] == "finalist"]
    assert sorted(run.data.tags["mlflow.parentRunId"] for run in repeats) == sorted(
        [run.info.run_id for run in shown[:2]] * 2
    )
    assert not [run for run in repeats if "objective" in run.data.metrics]
