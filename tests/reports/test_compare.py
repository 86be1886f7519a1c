"""`raygge compare` on real Optuna and MLflow, with two objectives."""

from pathlib import Path

import pytest
import yaml

from tests.commands import mlflow_client, result_here


def test_the_baseline_is_added_and_gets_the_same_budget(comparison):
    rows = comparison["results"]
    assert [(row["name"], row["method"]) for row in rows] == [
        ("baseline", "baseline"),
        ("mine", "gge"),
    ]
    for row in rows:
        trials = comparison["searches"][row["name"]]["trials"]
        seconds = pytest.approx(sum(trial["seconds"] for trial in trials))
        assert row["search"] == {"trials": 4, "epochs": 8, "seconds": seconds}
        assert row["seeds"] == [1, 2]
        assert not [name for trial in trials for name in trial["metrics"] if "test" in name]


def test_each_winner_is_what_was_retrained(comparison):
    client = mlflow_client(comparison["tracking_uri"])
    for row in comparison["results"]:
        search = comparison["searches"][row["name"]]
        best = search["best"]
        assert best["values"][0] == max(trial["values"][0] for trial in search["trials"])
        params = client.get_run(row["run_ids"][0]).data.params
        assert float(params["train.learning_rate"]) == best["params"]["train.learning_rate"]
        tagged = [
            trial["number"]
            for trial in search["trials"]
            if client.get_run(trial["run_id"]).data.tags["raygge.best"] == "true"
        ]
        assert tagged == [best["number"]]
        group = client.get_run(client.get_run(best["run_id"]).data.tags["mlflow.parentRunId"])
        assert group.data.tags["mlflow.parentRunId"] == comparison["run_id"]
    saved = yaml.safe_load(Path(comparison["searches"]["mine"]["config"]).read_text())
    assert saved["method"]["shortcut_hidden_size"] == 16


def test_the_controls_include_a_model_without_the_image(comparison):
    assert [(row["method"], row["n"]) for row in comparison["controls"]] == [
        ("prior", 1),
        ("inverted_prior", 1),
        ("question_only", 2),
        ("prior_corrected", 2),
        ("baseline_inverted", 2),
    ]


def test_the_front_holds_the_trials_that_none_dominates(comparison):
    for search in comparison["searches"].values():
        points = {trial["number"]: trial["values"] for trial in search["trials"]}
        front = [
            number
            for number, (x, y) in points.items()
            if not any(a >= x and b >= y and (a, b) != (x, y) for a, b in points.values())
        ]
        assert search["pareto"] == front
        assert search["val_accuracy_pick"] == max(points, key=lambda number: points[number][1])
    page = Path(comparison["directory"], "report", "report.md").read_text(encoding="utf-8")
    assert "## mine: Pareto front" in page
    assert "| trials | compute |" in page
    assert "validation accuracy would have picked" in page


def test_every_row_has_its_shuffled_accuracy_and_intervals(comparison, tiny):
    for row in (*comparison["results"], *comparison["controls"]):
        means = {name: own["mean"] for name, own in row["metrics"].items()}
        drop = means["test/accuracy"] - means["test/shuffled_accuracy"]
        assert means["test/shuffled_drop"] == pytest.approx(drop, abs=1e-9)
        if row["method"] in ("prior", "inverted_prior", "question_only"):
            assert drop == 0
        for metric in ("test/gain", "test/shuffled_drop") if row["seeds"] else ():
            assert row["intervals"][metric]["mean"] == means[metric]
            assert "with_questions" in row["intervals"][metric]
    where = comparison["directory"], "--data", tiny.path.parent, "--split", "test"
    again = result_here("evaluate", *where, "--images", "shuffled")
    assert again["images"] == "shuffled"
    for ours, theirs in zip(again["results"], comparison["results"], strict=False):
        expected = pytest.approx(theirs["values"]["test/shuffled_accuracy"])
        assert ours["values"]["test/accuracy"] == expected
        assert ours["values"]["test/shuffled_accuracy"] == expected
