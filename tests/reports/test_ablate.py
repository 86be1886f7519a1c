"""`raygge ablate` on real MLflow."""

import json
import shutil
import statistics
from pathlib import Path

import pytest

from raygge.cli import run
from raygge.reporting import markdown
from tests.commands import mlflow_client, raygge_here, small
from tests.reports.samples import AWKWARD, study_text


def by_name(rows):
    return {row["name"]: row for row in rows}


def test_rows_share_their_seeds_and_identical_rows_their_runs(ablation):
    rows = by_name(ablation["results"])
    assert list(rows) == ["GGE-DQ", AWKWARD, "twin", "broken"]
    assert ablation["reference"] == "GGE-DQ"
    assert rows["GGE-DQ"]["seeds"] == rows[AWKWARD]["seeds"] == [1, 2]
    assert rows["twin"]["run_ids"] == rows["GGE-DQ"]["run_ids"] != rows[AWKWARD]["run_ids"]
    means = [rows[name]["metrics"]["test/accuracy"]["mean"] for name in (AWKWARD, "GGE-DQ")]
    difference = rows[AWKWARD]["differences"]["test/accuracy"]
    assert difference["mean"] == pytest.approx(means[0] - means[1])


def test_failed_seeds_are_shown(ablation):
    broken = by_name(ablation["results"])["broken"]
    assert (broken["n"], [failure["seed"] for failure in broken["failed"]]) == (0, [1, 2])
    assert any(
        note.startswith("broken, seed 2, failed: training div") for note in ablation["notes"]
    )


def test_a_study_without_a_baseline_trains_one_for_the_controls(ablation):
    controls = {row["method"]: row for row in ablation["controls"]}
    assert list(controls) == [
        "prior",
        "inverted_prior",
        "baseline",
        "prior_corrected",
        "baseline_inverted",
    ]
    plain, corrected = controls["baseline"], controls["prior_corrected"]
    assert corrected["run_ids"] == plain["run_ids"]
    assert corrected["values"]["test/accuracy"] != plain["values"]["test/accuracy"]
    assert ablation["test_looks"]["here"] == 6


def test_mlflow_nests_study_rows_and_seeds(ablation):
    client = mlflow_client(ablation["tracking_uri"])
    # Two rows with the same settings are one run, which has both names.
    for row, name in zip(ablation["results"], ["GGE-DQ = twin", AWKWARD], strict=False):
        seeds = [client.get_run(run_id).data for run_id in row["run_ids"]]
        (parent,) = {seed.tags["mlflow.parentRunId"] for seed in seeds}
        found = client.get_run(parent)
        scores = [seed.metrics["test/accuracy"] for seed in seeds]
        assert found.info.run_name == name
        assert found.data.metrics["test/accuracy"] == pytest.approx(statistics.mean(scores))
        assert found.data.metrics["test/accuracy_sd"] == pytest.approx(statistics.stdev(scores))
        assert found.data.tags["mlflow.parentRunId"] == ablation["run_id"]
    assert (
        "| GGE-DQ | &emsp;2" in client.get_run(ablation["run_id"]).data.tags["mlflow.note.content"]
    )
    files = {f.path for p in (None, "plots") for f in client.list_artifacts(ablation["run_id"], p)}
    assert {"report.html", "report.csv", "study.yaml", "plots/differences.png"} <= files
    statuses = {found.info.status for found in client.search_runs([ablation["experiment_id"]])}
    assert statuses == {"FINISHED", "FAILED"}


def test_the_same_command_trains_nothing_and_prints_the_table(ablation, ablate_command, capsys):
    assert run([*ablate_command, "--seeds", "2"]) == 0
    out, err = capsys.readouterr()
    score = ablation["results"][0]["metrics"]["test/accuracy"]
    assert "Starting Ray" not in err
    assert f"{score['mean']:.2f} ± {score['sd']:.2f} (12.34)" in out
    assert AWKWARD in out
    points = [line.removeprefix("- ") for line in out.strip().splitlines()[:5]]
    assert points == ablation["verdict"]
    described = mlflow_client(ablation["tracking_uri"]).get_run(ablation["run_id"]).data.tags
    assert described["mlflow.note.content"].startswith(markdown.list_text(points))


def test_a_new_row_and_a_new_seed_train_only_what_is_missing(ablation, tiny, tmp_path):
    shutil.copytree(Path(ablation["directory"]).parent, tmp_path / "runs")
    (study := tmp_path / "study.yaml").write_text(
        study_text("Q: {method.biases: q}").replace("801", "802"), encoding="utf-8"
    )
    flags = [*small(tiny, tmp_path / "runs"), "--skip", "broken", "--concurrency", 1]
    done = raygge_here("ablate", "--study", study, "--seeds", 3, *flags, "--json")
    trained = [line.rpartition(":")[0] for line in done.stderr.splitlines() if "complete" in line]
    assert sorted(trained) == sorted(
        [f"{name}, seed 3" for name in ("GGE-DQ", AWKWARD, "plain baseline", "Q")]
        + ["Q, seed 1", "Q, seed 2"]
    )
    result = json.loads(done.stdout)
    first = result["results"][0]
    assert first["run_ids"][:2] == ablation["results"][0]["run_ids"]
    assert "published" not in first
    assert any("not shown, as this data is not the tiny set" in note for note in result["notes"])
    client = mlflow_client(result["tracking_uri"])
    row = client.get_run(client.get_run(first["run_ids"][2]).data.tags["mlflow.parentRunId"])
    assert row.data.metrics["test/accuracy"] == first["metrics"]["test/accuracy"]["mean"]
    assert "| Q | &emsp;3" in client.get_run(result["run_id"]).data.tags["mlflow.note.content"]
