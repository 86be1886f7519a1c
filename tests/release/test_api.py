"""The Python API, as a script or a notebook uses it."""

import json
import subprocess
import sys

import numpy as np
import pytest

from raygge import api
from raygge.cli import run
from tests.support import ROOT

SCRIPT = """
import json, os, pathlib, sys, numpy
from raygge import api
from mine import Reweight

before = dict(os.environ), sys.stdout, sys.stderr
common = dict(data=pathlib.Path(sys.argv[1]), preset="small", concurrency=1, quiet=True)
common["settings"] = {"train": {"epochs": numpy.int64(1)}}
found = [
    api.tune("gge", trials=2, seeds=2, name="sweep", **common),
    api.ablate("study.yaml", seeds=1, name="study", **common),
    api.train(Reweight, name="own", **common),
    api.tune("gge", trials=2, seeds=2, name="sweep", **common),
]
changed = {key for key, value in before[0].items() if os.environ.get(key) != value}
assert not changed and before[1:] == (sys.stdout, sys.stderr), changed
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("my script")


@pytest.fixture(scope="module")
def found(tiny, folder):
    (folder / "mine.py").write_text((ROOT / "examples" / "reweight.py").read_text())
    (folder / "study.yaml").write_text(
        "rows: {Plain: {method.name: baseline}, Mine: {method.name: 'mine:Reweight'}}"
    )
    (folder / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", tiny.path.parent]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
    assert (done.returncode, done.stderr) == (0, "")
    return dict(zip(("sweep", "study", "own", "again"), json.loads(done.stdout), strict=True))


@pytest.mark.slow
def test_one_process_can_start_ray_twice_and_resume(found):
    assert [trial["state"] for trial in found["sweep"]["trials"]] == ["complete"] * 2
    assert [(row["name"], row["n"]) for row in found["study"]["results"]] == [
        ("Plain", 1),
        ("Mine", 1),
    ]
    assert found["again"]["trials"] == found["sweep"]["trials"]


@pytest.mark.slow
def test_results_as_a_table_agree_with_the_json(found, folder):
    table = api.load_results(found["sweep"]["directory"])
    by_row = table.groupby("name")["test/accuracy"]
    for row in found["sweep"]["results"] + found["sweep"]["controls"]:
        assert by_row.mean()[row["name"]] == pytest.approx(row["metrics"]["test/accuracy"]["mean"])
        assert by_row.count()[row["name"]] == row["n"]
    own = table[~table["control"]]
    assert list(own["seed"]) == [1, 2] * 3
    assert list(own["run_id"]) == [x for row in found["sweep"]["results"] for x in row["run_ids"]]
    assert set(api.load_results(folder / "runs")["folder"]) == {"sweep", "study", "own"}
    assert list(api.load_results(found["own"]["directory"])["run_id"]) == [found["own"]["run_id"]]


@pytest.mark.slow
def test_trials_as_a_table_agree_with_the_json(found):
    table, trials = api.load_trials(found["sweep"]["directory"]), found["sweep"]["trials"]
    assert list(table["val/contrary"]) == [trial["values"][0] for trial in trials]
    assert list(table["train.learning_rate"]) == [
        t["params"]["train.learning_rate"] for t in trials
    ]
    empty = api.load_trials(found["study"]["directory"])
    assert empty.empty
    assert "state" in empty


@pytest.mark.slow
def test_a_model_gives_the_commands_scores_and_answers(found, tiny, capsys):
    model, data = api.load_model(found["sweep"]["directory"]), tiny.path.parent
    arguments = [found["sweep"]["checkpoint"], "--data", str(data), "--split", "val", "--json"]
    assert run(["evaluate", *arguments]) == 0
    assert model.evaluate(data, split="val") == json.loads(capsys.readouterr().out)["metrics"]
    assert model.settings["method.name"] == "gge"

    table, images = model.predict(data), tiny.images
    assert len(table) == tiny.sizes["test"]
    for line in table.head(5).itertuples():
        row = tiny.image_ids.index(line.image)
        features = images.features[slice(*images.offsets[row : row + 2])]
        assert model.ask(line.question, features=features, top=1)[0][0] == line.answer
    with pytest.raises(api.InputError, match="regions of 32 features"):
        model.ask("what", features=np.zeros((3, 5)))
    with pytest.raises(api.InputError, match="Did you mean 'val'"):
        model.evaluate(data, split="valid")


@pytest.mark.slow
def test_outside_code_is_loaded_only_if_it_is_listed(found, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    with pytest.raises(api.InputError, match="--code mine"):
        api.load_model(found["own"]["checkpoint"])
    assert (
        type(api.load_model(found["own"]["checkpoint"], code="mine").method).__name__ == "Reweight"
    )


def test_mistakes_are_input_errors(tiny, tmp_path):
    class InANotebook(api.SingleStep):
        pass

    common = {"data": tiny.path.parent, "out": tmp_path}
    for arguments, message in [
        ({"method": InANotebook}, "writefile"),
        ({"method": "__main__:Mine"}, "writefile"),
        ({"method": "gge", "setting": {}}, "Did you mean 'settings'"),
        ({"method": "gge", "settings": {"train.epochs": object()}}, "give a number"),
        ({"method": "gge", "preset": "smal"}, "Did you mean 'small'"),
    ]:
        with pytest.raises(api.InputError, match=message):
            api.train(**arguments, **common)
    with pytest.raises(api.InputError, match="holds no results"):
        api.load_results(tmp_path)


def test_importing_it_loads_no_cluster_library():
    program = (
        "import sys; sys.modules.update(ray=None, mlflow=None, optuna=None); import raygge.api"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
