"""`predict` writes ids and answers as the data did, in the layout that each scorer reads."""

import json

import pytest

from raygge import api
from raygge.data.info import DataInfo
from raygge.training.loop import fit
from raygge.training.presets import resolve
from tests.commands import raygge_here, result_here
from tests.data.samples import coco_instances, import_data, write_json


def gqa(first, answers):
    record = {"question": "What is holding it?", "groups": {"local": "7-lamp_hold"}}
    numbered = enumerate(answers, first)
    return {f"{n:08}": record | {"imageId": f"n{n}", "answer": answer} for n, answer in numbered}


def trained(dataset, method="question_only"):
    settings = {"method.name": method, "train.epochs": 3, "train.batch_size": 4}
    fit(resolve(settings, ["small"], DataInfo.of(dataset)), dataset, dataset.path.parent / "run")
    return dataset.path.parent / "run"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A dataset in GQA-OOD's form, with a model that always gives train's commonest answer."""
    folder = tmp_path_factory.mktemp("gqa")
    train = write_json(folder / "train.json", gqa(1, ["Coat_rack"] * 36 + ["coat rack", "shelf"]))
    head = write_json(folder / "head.json", gqa(101, ["Coat_rack"] * 8))
    tail = write_json(folder / "tail.json", gqa(201, ["shelf"] * 2))
    options = {"test_set": [f"head={head}", f"tail={tail}"], "field": "question_type=groups.local"}
    dataset = import_data(folder, train=train, test=[head, tail], **options)
    assert dataset.question_types == ["7-lamp_hold"]
    trained(dataset)
    return folder


@pytest.fixture
def predict(folder, tmp_path):
    def predict(*flags, test=None):
        """Return the result file for the model's own data, or for the records of `test`."""
        data = folder
        if test:
            train = write_json(tmp_path / "train", gqa(1, ["shelf"] * 2))
            file = test if not isinstance(test, list) else write_json(tmp_path / "test", test)
            import_data(data := tmp_path / "other", train=train, test=file, overwrite=True)
        result = result_here("predict", folder / "run", "--data", data, "--out", tmp_path, *flags)
        return json.loads((tmp_path / result["file"]).read_text())

    return predict


def test_head_and_tail_are_scored_apart(folder):
    metrics = result_here("evaluate", folder / "run", "--data", folder)["metrics"]
    assert [metrics[f"test{part}/accuracy"] for part in ("/head", "/tail", "")] == [100, 0, 80]


def test_each_format_has_its_keys_and_replaces_another(predict):
    assert predict()[0] == {"question_id": "00000101", "answer": "Coat_rack"}
    assert predict("--format", "vqa") == predict()
    assert predict("--format", "vizwiz")[0] == {"image": "n101", "answer": "Coat_rack"}
    assert predict("--format", "gqa", "--split", "test/tail") == [
        {"questionId": key, "prediction": "Coat_rack"} for key in ("00000201", "00000202")
    ]


@pytest.mark.parametrize(
    ("given", "flags", "written"),
    [
        (17, [], 17),
        ("17", [], "17"),
        ("17", ["--format", "vqa"], 17),
        (17, ["--format", "gqa"], "17"),
        ("22MexNk", ["--format", "vqa"], "22MexNk"),
    ],
)
def test_an_id_has_the_type_that_the_data_or_the_scorer_gives_it(predict, given, flags, written):
    (entry,) = predict(*flags, test=[{"question_id": given, "image": 1, "question": "What?"}])
    assert list(entry.values()) == [written, "Coat_rack"]


def test_vizwiz_gets_the_images_file_names(predict):
    names = [f"VizWiz_test_0000000{n}.jpg" for n in range(2)]
    found = predict("--format", "vizwiz", test=[{"image": n, "question": "What?"} for n in names])
    assert found == [{"image": name, "answer": "Coat_rack"} for name in names]


def test_one_question_and_python_spell_answers_alike(folder):
    one = ["predict", folder / "run", "--question", "What is holding it?"]
    assert result_here(*one)["answers"][0]["answer"] == "Coat_rack"
    assert "for a whole split" in raygge_here(*one, "--format", "gqa", status=2).stderr
    first = api.load_model(folder / "run").predict(folder).iloc[0]
    assert (first["question_id"], first["answer"]) == ("00000101", "Coat_rack")


def test_attention_comes_with_the_regions_class_names(tmp_path):
    images = {n: [("cat", 0, 0, 9, 9), ("dog", 0, 0, 50, 50)] for n in range(4)}
    records = [{"image": n, "question": "What is it?", "answer": n % 2} for n in images]
    file = write_json(tmp_path / "q", records)
    features = write_json(tmp_path / "instances.json", coco_instances(images))
    run = trained(import_data(tmp_path, train=file, test=file, features=features), "baseline")
    reply = result_here("predict", run, "--data", tmp_path, "--question", "what", "--image", 2)
    assert (reply["classes"], len(reply["attention"])) == (["dog", "cat"], 2)
