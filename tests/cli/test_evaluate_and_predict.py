import dataclasses
import json
import random
import shutil

import numpy as np
import pytest
from PIL import Image

from raygge.cli import run
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.records import ImageStream
from raygge.data.store import write_store
from raygge.data.vocabulary import Vocabulary
from raygge.training.checkpoint import Checkpoint, file_in
from raygge.training.loop import fit
from raygge.training.metrics import official_score
from raygge.training.presets import resolve


def trained(dataset, folder, **settings):
    settings = {"method.name": "rmlvqa", "train.epochs": 2} | settings
    return fit(resolve(settings, ["small"], DataInfo.of(dataset)), dataset, folder, test="at_end")


@pytest.fixture(scope="module")
def folder(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    trained(tiny, path)
    return path


@pytest.fixture
def ask(capsys):
    def ask(*arguments, status=0):
        """The JSON that a command prints, or its message if it is meant to fail."""
        capsys.readouterr()
        assert run([*map(str, arguments), "--json"]) == status
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return ask


def copy_of(tiny, directory, *, edit=lambda question: question, width=32, vocabulary=None):
    features = tiny.images.features[:, :width]
    images = ImageStream(
        tiny.image_ids, [6] * len(tiny.image_ids), width, False, [(features, None)]
    )
    splits = {name: list(map(edit, tiny.questions(name))) for name in tiny.sizes}
    write_store(directory, splits, vocabulary or tiny.vocabulary, images=images if width else None)
    return directory


def test_evaluate_repeats_the_runs_scores_from_a_file_a_run_or_a_sweep(tiny, folder, ask, tmp_path):
    saved = Checkpoint.load(file_in(folder))
    scores = {k: v for k, v in saved.metrics.items() if not k.startswith("train/")}
    shutil.copy(folder / "model.safetensors", tmp_path / "best.safetensors")
    for checkpoint in (folder, folder / "model.safetensors", tmp_path):
        found = ask("evaluate", checkpoint, "--data", tiny.path)
        assert {name: found["metrics"][name] for name in scores} == pytest.approx(scores)
    metrics, counts = found["metrics"], found["questions"]
    assert {"test/cgd", "test/cgd_mass", "test/official/question_type/how many"} <= metrics.keys()
    assert metrics["test/official/accuracy"] == pytest.approx(metrics["test/accuracy"])
    assert counts["test/cgd"] == counts["test/cgr"] + counts["test/cgw"]
    assert counts["test/cgd"] == tiny.split("test").hints.any(1).sum()


def test_the_attention_threshold_and_the_split_can_be_chosen(tiny, folder, ask):
    flags = ["--data", tiny.path, "--split", "val", "--cgd-attention-threshold"]
    low, high = (ask("evaluate", folder, *flags, x)["metrics"] for x in (0, 0.9))
    assert low["val/cgr"] == 100 > high["val/cgr"]
    assert "test/accuracy" not in low
    assert "--cgd-attention-threshold = 2" in ask("evaluate", folder, *flags, 2, status=2)


def test_another_dataset_is_read_with_the_checkpoints_vocabularies(tiny, folder, ask, tmp_path):
    words, answers = (
        random.Random(0).sample(x, len(x) - 3)
        for x in (tiny.vocabulary.words, tiny.vocabulary.answers)
    )
    other = copy_of(tiny, tmp_path, vocabulary=Vocabulary(words, answers, max_question_length=5))
    found, own = (ask("evaluate", folder, "--data", data)["metrics"] for data in (other, tiny.path))
    assert found == {name: value for name, value in own.items() if "/cg" not in name}


def test_the_result_file_scores_what_evaluate_reports_and_needs_no_labels(
    tiny, folder, ask, tmp_path
):
    def unlabelled(question):
        return dataclasses.replace(question, answers=(), best_answer=None)

    hidden = copy_of(tiny, tmp_path / "hidden", edit=unlabelled)
    assert "raygge predict" in ask("evaluate", folder, "--data", hidden, status=2)
    result = ask("predict", folder, "--data", hidden, "--out", tmp_path / "answers.json")
    assert result == {"file": str(tmp_path / "answers.json"), "questions": 150}

    entries, questions = json.loads((tmp_path / "answers.json").read_text()), tiny.questions("test")
    assert [entry["question_id"] for entry in entries] == [int(q.id) for q in questions]
    scores = [
        official_score(entry["answer"], question.answers, "2021")
        for entry, question in zip(entries, questions, strict=True)
    ]
    expected = ask("evaluate", folder, "--data", tiny.path)["metrics"]["test/official/accuracy"]
    assert 100 * np.mean(scores) == pytest.approx(expected)

    for question, entry in zip(questions[:3], entries, strict=False):
        one = ["--question", question.text, "--image", question.image, "--top", 3]
        reply = ask("predict", folder, "--data", tiny.path, *one)
        answers = reply["answers"]
        assert answers[0]["answer"] == entry["answer"]
        assert [a["score"] for a in answers] == sorted((a["score"] for a in answers), reverse=True)
        assert len(answers) == 3


def test_the_drawing_is_brightest_in_the_attended_box(tiny, folder, ask, tmp_path):
    Image.new("RGB", (200, 100), (0, 200, 0)).save(tmp_path / "000007.jpg")
    one = ["--question", "is the dog wet", "--image", tmp_path / "000007.jpg", "--data", tiny.path]
    result = ask("predict", folder, *one, "--draw", tmp_path / "seen.png")
    assert result["boxes"] == tiny.images.boxes[42:48].tolist()
    assert sum(result["attention"]) == pytest.approx(1)

    green = np.asarray(Image.open(tmp_path / "seen.png"))[..., 1]
    assert green.shape == (320, 640)
    box = np.array(result["boxes"][np.argmax(result["attention"])]) * [640, 320, 640, 320]
    left, top, right, bottom = box.astype(int)
    assert np.median(green[top:bottom, left:right]) > 1.5 * np.median(green)
    assert ".png or .jpg" in ask("predict", folder, *one, "--draw", tmp_path / "x.txt", status=2)


def test_an_image_file_is_read_by_the_model_that_made_the_features(ask, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ViTConfig(
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        patch_size=32,
    )
    transformers.ViTModel(config).save_pretrained(tmp_path / "vit")
    (tmp_path / "images").mkdir()
    for number in range(6):
        noise = np.random.RandomState(number).randint(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(noise).save(tmp_path / "images" / f"{number}.png")
    for split, numbers in (("train", range(5)), ("test", [5])):
        records = [
            {"image": f"{n}.png", "question": "what is it", "answer": f"x{n % 2}"} for n in numbers
        ]
        (tmp_path / f"{split}.json").write_text(json.dumps(records))
    files = [
        part for name in ("train", "test") for part in (f"--{name}", tmp_path / f"{name}.json")
    ]
    images = ["--images", tmp_path / "images", "--image-model", tmp_path / "vit"]
    ask("data", "import", *files, *images, "--out", tmp_path / "data")
    trained(Dataset(tmp_path / "data"), tmp_path / "run")

    one = ["predict", tmp_path / "run", "--question", "what is it", "--image"]
    from_file = ask(*one, tmp_path / "images" / "5.png")
    stored = ask(*one, "5", "--data", tmp_path / "data")
    assert from_file["attention"] == pytest.approx(stored["attention"], abs=1e-5)
    assert from_file["boxes"] == stored["boxes"]
    assert "not a readable image" in ask(*one, tmp_path / "test.json", status=2)
    assert "no image file at" in ask(*one, tmp_path / "6.png", status=2)


def test_a_blind_model_needs_no_image(tiny, ask, tmp_path):
    trained(tiny, tmp_path / "run", **{"method.name": "question_only"})
    text_only = copy_of(tiny, tmp_path / "text", width=0)
    assert "val/cgd" not in ask("evaluate", tmp_path / "run", "--data", text_only)["metrics"]
    one = ["predict", tmp_path / "run", "--question", "what color is the cup"]
    assert ask(*one)["answers"][0]["answer"] in ("red", "blue", "green", "white", "black")
    assert "no attention" in ask(*one, "--draw", tmp_path / "x.png", status=2)


def test_tables_show_text_as_it_is(tiny, folder, capsys):
    assert run(["evaluate", str(folder), "--data", str(tiny.path)]) == 0
    assert "type: what color is" in capsys.readouterr().out
    one = ["--question", "[bold]is it :dog:", "--image", "3", "--data", str(tiny.path)]
    assert run(["predict", str(folder), *one]) == 0
    output = capsys.readouterr()
    assert "[bold]is it :dog:" in output.out
    assert "does not know" in output.err


def test_bad_input(tiny, folder, ask, tmp_path):
    def refusal(*arguments):
        return ask(*arguments, status=2)

    data = ["--data", tiny.path]
    assert "no checkpoint at" in refusal("evaluate", tmp_path / "absent.safetensors")
    assert "holds neither" in refusal("evaluate", tmp_path)
    assert "not a raygge checkpoint" in refusal("evaluate", tiny.path)
    narrow, blind = copy_of(tiny, tmp_path / "a", width=8), copy_of(tiny, tmp_path / "b", width=0)
    assert "regions of 32 features" in refusal("evaluate", folder, "--data", narrow)
    assert "needs image features" in refusal("predict", folder, "--data", blind)
    assert "needs --image" in refusal("predict", folder, "--question", "what")
    assert "go with --question" in refusal("predict", folder, "--image", "3")
    assert "names no image" in refusal("predict", folder, *data, "--question", "a", "--image", "x")
    assert "is empty" in refusal("predict", folder, *data, "--question", " ?", "--image", "3")
    assert "ready-made" in refusal("predict", folder, "--question", "a", "--image", tiny.path)

    counter = {"backbone.name": "ban", "backbone.counter": True, "train.epochs": 1}
    trained(tiny, tmp_path / "counter", **counter)
    boxless = copy_of(tiny, tmp_path / "c")
    assert "boxes" in refusal("evaluate", tmp_path / "counter", "--data", boxless)
