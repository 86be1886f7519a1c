"""A sweep that chooses on a part of test, with a further test set, on real MLflow."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from raygge import api
from raygge.cli import run
from raygge.data.dataset import Dataset
from raygge.data.views import held_out
from raygge.training.metrics import commonest_answers
from tests.commands import mlflow_client, result_here
from tests.data.samples import import_data, write_json

SPACE = """
base:
  method: {name: rmlvqa}
  train: {epochs: 2, batch_size: 100}
params:
  train.learning_rate: {log: [3e-3, 1e-2]}
inference:
  method.inference_alpha: [0, 1]
"""


def add_test_set(data, name, rows):
    ids = [question.id for question in Dataset(data).questions("test")[rows]]
    import_data(data, test_set=f"{name}={write_json(data.parent / 'ids.json', ids)}")


@pytest.fixture(scope="module")
def data(tiny, tmp_path_factory):
    data = shutil.copytree(tiny.path.parent, tmp_path_factory.mktemp("dev") / "data")
    add_test_set(data, "all", slice(None))
    (data.parent / "space.yaml").write_text(SPACE)
    return data


@pytest.fixture(scope="module")
def command(data):
    where = ["--space", data.parent / "space.yaml", "--data", data, "--out", data.parent / "runs"]
    return ["tune", *where, "--trials", 2, "--seeds", 2, "--dev-from-test", 0.2]


@pytest.fixture(scope="module")
def sweep(command):
    return result_here(*command)


def test_the_search_sees_dev_and_no_test_score(sweep):
    assert sweep["objectives"] == ["dev/accuracy"]
    assert sweep["best"]["values"] == [max(t["metrics"]["dev/accuracy"] for t in sweep["trials"])]
    assert not [name for t in sweep["trials"] for name in t["metrics"] if name.startswith("test")]


def test_every_output_states_the_rule(sweep, capsys):
    rule, folder = sweep["selection"], Path(sweep["directory"])
    assert "highest dev/accuracy" in rule
    assert "20% of the test images" in rule
    run_ = mlflow_client(sweep["tracking_uri"]).get_run(sweep["run_id"])
    assert run_.data.tags["raygge.selection"] == rule
    assert run(["report", str(folder)]) == 0
    assert rule in " ".join(capsys.readouterr().out.split())
    texts = [folder / "best.yaml", *(folder / "report").glob("report.*")]
    assert {path.suffix for path in texts} >= {".yaml", ".md", ".html", ".tex", ".csv"}
    for path in texts:
        assert "highest dev/accuracy" in path.read_text(encoding="utf-8"), path


def test_devs_images_leave_the_rows_the_controls_and_later_evaluations(sweep, data):
    view = held_out(Dataset(data), 0.2)
    assert (view.sizes["dev"], view.sizes["test"]) == (30, 120)
    test = view.split("test")
    expected = 100 * test.labels.at(commonest_answers(view)[test.question_types]).mean()
    assert sweep["controls"][0]["values"]["test/accuracy"] == [pytest.approx(expected)]

    row = sweep["results"][0]
    model = api.load_model(Path(sweep["directory"], "checkpoints", row["keys"][0]))
    given = dict(model.predict(data)[["question_id", "answer"]].values)
    answers = [view.vocabulary.answers.index(given[q.id]) for q in view.questions("test")]
    expected = 100 * test.labels.at(np.array(answers)).mean()
    assert row["values"]["test/accuracy"][0] == pytest.approx(expected)
    assert model.evaluate(data)["test/accuracy"] == pytest.approx(expected)


def test_a_test_set_gets_the_same_means_controls_and_gain(sweep):
    for row in (*sweep["results"], *sweep["controls"]):
        for name in ("accuracy", "gain"):
            assert row["metrics"][f"test/all/{name}"] == row["metrics"][f"test/{name}"]


def test_best_yaml_keeps_dev_out_of_test(sweep, data, tmp_path):
    again = api.train(config=sweep["config"], data=data, out=tmp_path, quiet=True)
    assert again["metrics"]["dev/accuracy"] == sweep["best"]["values"][0]
    assert "20% of the test images" in again["selection"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dev-from-test", "5"], "above 0 and under 1"),
        (["--objective", "dev/accuracy"], "Add --dev-from-test"),
        (["--objective", "test/all/accuracy"], "would choose settings on the test split"),
    ],
)
def test_refusals(data, capsys, flags, message):
    assert run(["tune", "--space", "gge", "--data", str(data), *flags, "--dry-run"]) == 2
    assert message in " ".join(capsys.readouterr().err.split())


def test_a_finished_run_is_scored_on_a_test_set_added_later(tiny, tmp_path, capsys):
    data = shutil.copytree(tiny.path.parent, tmp_path / "data")
    command = ["train", "--method", "baseline", "--data", str(data), "--out", str(tmp_path / "r")]
    results = []
    for _ in range(2):
        assert run([*command, "--set", "train.epochs=1", "--json"]) == 0
        results.append(json.loads(capsys.readouterr().out))
        add_test_set(data, f"set{len(results)}", slice(50))
        capsys.readouterr()
    before, after = results
    assert after["run_id"] == before["run_id"]
    assert after["metrics"].items() > before["metrics"].items()
    found = api.load_model(after["checkpoint"]).evaluate(data, split="test/set1")
    assert after["metrics"]["test/set1/accuracy"] == found["test/set1/accuracy"]


def test_a_finished_sweep_is_scored_on_a_test_set_added_later(sweep, command, data):
    add_test_set(data, "half", slice(75))
    after = result_here(*command)
    for old, new in zip(sweep["results"], after["results"], strict=True):
        assert (new["seconds"], new["run_ids"]) == (old["seconds"], old["run_ids"])
        assert new["metrics"].items() > old["metrics"].items()
        recorded = mlflow_client(after["tracking_uri"]).get_run(new["run_ids"][0]).data.metrics
        assert recorded["test/half/accuracy"] == new["values"]["test/half/accuracy"][0]
