"""`evaluate` on questions that the model was trained on."""

import dataclasses
import hashlib
import json

import pytest

from raygge import api
from raygge.cli import run
from raygge.data.info import DataInfo
from raygge.data.records import ImageStream, Question
from raygge.data.store import write_store
from raygge.training.loop import fit
from raygge.training.overlap import question_hashes
from raygge.training.presets import resolve
from tests.commands import raygge_here


def trained(dataset, folder, report=lambda history: None, **settings):
    settings = {"method.name": "baseline", "train.epochs": 1} | settings
    fit(resolve(settings, ["small"], DataInfo.of(dataset)), dataset, folder, report=report)
    return folder / "model.safetensors"


@pytest.fixture(scope="module")
def model(tiny, tmp_path_factory):
    return trained(tiny, tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def resplit(tiny, tmp_path_factory):
    """Its test is 40 of tiny's training questions, with other ids and case, and tiny's test."""
    train, val, test = map(tiny.questions, ("train", "val", "test"))
    seen = [dataclasses.replace(q, id=f"x{q.id}", text=f"{q.text.upper()} ?") for q in train[:40]]
    # The image is a training image, but the question is new.
    new = [dataclasses.replace(q, id=f"y{q.id}", text=f"{q.text} now") for q in train[:10]]
    ids, features = tiny.image_ids, tiny.images.features
    images = ImageStream(ids, [6] * len(ids), features.shape[1], False, [(features, None)])
    folder = tmp_path_factory.mktemp("resplit")
    splits = {"train": val, "val": new, "test": seen + test}
    write_store(folder, splits, tiny.vocabulary, images=images)
    return folder


@pytest.fixture
def evaluate(capsys):
    def evaluate(checkpoint, data, *flags):
        assert run(["evaluate", str(checkpoint), "--data", str(data), *flags, "--json"]) == 0
        out, err = capsys.readouterr()
        return json.loads(out), " ".join(err.split())

    return evaluate


def test_the_overlap_is_counted_and_a_score_without_it_is_given(tiny, model, resplit, evaluate):
    found, said = evaluate(model, resplit)
    clean, silence = evaluate(model, tiny.path)
    assert found["overlap"] == {"val": 0, "test": 40}
    assert "40 of the 190" in said
    assert "not the model's training data" not in said
    assert found["questions"]["test/accuracy"] == 190
    assert found["questions"]["test/unseen_accuracy"] == 150
    for form in ("test", "test/official"):
        expected = pytest.approx(clean["metrics"][f"{form}/accuracy"])
        assert found["metrics"][f"{form}/unseen_accuracy"] == expected
    assert (clean["overlap"], silence) == ({"val": 0, "test": 0}, "")
    assert "test/unseen_accuracy" not in clean["metrics"]


def test_the_api_warns_and_gives_the_same_score(tiny, model, resplit):
    with pytest.warns(UserWarning, match="vocabularies|40 of the 190") as caught:
        found = api.load_model(model).evaluate(resplit)
    assert "40 of the 190" in str(caught[-1].message)
    assert caught[-1].filename == __file__
    expected = api.load_model(model).evaluate(tiny.path)["test/accuracy"]
    assert found["test/unseen_accuracy"] == pytest.approx(expected)


def test_train_and_an_included_val_are_wholly_seen(tiny, resplit, evaluate, tmp_path):
    model = trained(tiny, tmp_path, **{"train.include_val": True})
    found, said = evaluate(model, tiny.path, "--split", "train", "--split", "val")
    assert found["overlap"] == {"train": 600, "val": 201}
    assert "all 201" in said
    assert not [name for name in found["metrics"] if "unseen" in name]
    assert evaluate(model, resplit, "--split", "train")[0]["overlap"] == {"train": 201}


def test_a_checkpoint_with_no_record_says_what_it_cannot_know(tiny, resplit, evaluate, tmp_path):
    def copy(history):
        (epoch,) = (tmp_path / "run").glob("epoch-*")
        (tmp_path / "epoch").write_bytes(epoch.read_bytes())

    trained(tiny, tmp_path / "run", copy, **{"train.include_val": True})
    found, said = evaluate(tmp_path / "epoch", resplit)
    assert found["overlap"] is None
    assert "cannot be ruled out" in said
    # Its own dataset still tells.
    assert evaluate(tmp_path / "epoch", tiny.path)[0]["overlap"] == {"val": 201, "test": 0}


def test_a_questions_hash_is_the_one_that_checkpoints_hold():
    question = Question("1", "9", "Isn't the man's T-shirt red?", "is", "yes_no", ("no",), "no")
    expected = hashlib.blake2b(b"9\nis not the man 's t shirt red", digest_size=8).digest()
    assert question_hashes([question]).tobytes() == expected


def test_every_row_of_a_table_with_overlap_has_its_accuracy_on_unseen_questions(tiny, tmp_path):
    train, val, test = map(tiny.questions, ("train", "val", "test"))
    ids, features = tiny.image_ids, tiny.images.features
    images = ImageStream(ids, [6] * len(ids), features.shape[1], False, [(features, None)])
    repeats = [dataclasses.replace(question, id=f"x{question.id}") for question in train[:40]]
    splits = {"train": train, "val": val, "test": repeats + test}
    write_store(tmp_path, splits, tiny.vocabulary, images=images)
    (study := tmp_path / "study.yaml").write_text(
        "base: {method: {name: baseline}, train: {epochs: 2}}\nrows: {plain: {}}"
    )
    flags = ["--data", tmp_path, "--preset", "small", "--out", tmp_path / "runs", "--seeds", 1]
    printed = raygge_here("ablate", "--study", study, *flags, "--name", "work").stdout
    assert "Unseen" in printed
    (found,) = api.report(tmp_path / "runs/work", format="csv")["folders"]
    for row in (*found["results"], *found["controls"]):
        scores = api.load_predictions(tmp_path / "runs/work", row=row["name"])["score"]
        assert row["values"]["test/unseen_accuracy"] == [pytest.approx(scores[40:].mean())]
    assert found["results"][0]["overlap"] == {"test": [40, 190]}
    alone = raygge_here("train", "--method", "baseline", "--set", "train.epochs=1", *flags[:-2])
    assert "40 of the 190 test questions are also in train" in alone.stdout
