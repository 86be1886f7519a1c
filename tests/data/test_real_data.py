"""The published files. The expected figures are those that their sources state."""

import base64
import dataclasses
import json

import h5py
import numpy as np
import pytest

from raygge.cli import run
from raygge.data.importing.splitting import split_by_ids
from raygge.data.summary import summarize
from raygge.data.text import with_question_types
from tests.data.samples import DEFAULTS, flags, import_data, question, regions_of, write_json
from tests.support import SHARED_DATA, needs_real_data

pytestmark = needs_real_data

SAMPLE = SHARED_DATA / "vqa-v2-sample"
VQA = {"train": sorted(SAMPLE.glob("train_*")), "test": sorted(SAMPLE.glob("valid_*"))}
AS_RELEASED = {"question_vocab_splits": "all", "allow_overlap": True}


def pair(folder):
    return {name: SHARED_DATA / folder / f"{name}.json" for name in ("train", "test")}


@pytest.fixture(scope="module")
def vqa(tmp_path_factory):
    return import_data(tmp_path_factory.mktemp("vqa"), **VQA, **AS_RELEASED)


def test_the_vqa_sample_imports_and_its_types_can_be_derived(vqa):
    assert (vqa.sizes["train"] + vqa.sizes["val"], vqa.sizes["test"]) == (48_061, 8_977)
    assert vqa.answer_types == ["number", "other", "yes_no"]
    official = (SHARED_DATA / "vqa-lists" / "mscoco_question_types.txt").read_text().splitlines()
    assert vqa.question_types == sorted(official)

    test = vqa.questions("test")
    untyped = [dataclasses.replace(question, question_type="") for question in test]
    derived = with_question_types({"train": vqa.questions("val"), "test": untyped})["test"]
    assert np.mean([a == b for a, b in zip(derived, test, strict=True)]) > 0.999


def test_the_first_releases_imports_are_unchanged(vqa, tmp_path):
    """A fingerprint covers every question and label. These are from the first release's code."""
    assert vqa.fingerprint == "c671f82fa204ff9b"
    for folder, expected in {
        "vqa-rad/cp": "71aa1dadb73ba838",
        "slake-cp": "4eb22b238b51d0b2",
    }.items():
        assert import_data(tmp_path / folder, **pair(folder), **AS_RELEASED).fingerprint == expected


def test_questions_with_real_features_import_alone(tmp_path):
    dataset = import_data(
        tmp_path,
        features=SHARED_DATA / "bottom-up-sample",
        drop_missing=True,
        min_answer_count=1,
        **VQA,
    )
    assert sum(dataset.sizes.values()) == 10
    assert all(dataset.sizes.values())
    for image in (524881, 132417):  # one of each TSV layout
        features, boxes = regions_of(dataset, image)
        assert features.shape == (36, 2048)
        assert 60 < np.linalg.norm(features, axis=1).mean() < 86
        # With width and height swapped, one axis would stop short and the other be clipped.
        assert boxes[:, 2:].max(0) == pytest.approx(0.995, abs=0.0049)


def test_the_real_index_finds_its_rows(tmp_path):
    (tsv,) = (SHARED_DATA / "bottom-up-sample" / "trainval_36").iterdir()
    records = [{"image": n, "question": "Is it?", "answer": "no"} for n in (218224, 150367)]
    options = dict.fromkeys(("train", "test"), write_json(tmp_path / "q.json", records))
    expected = import_data(tmp_path / "tsv", features=tsv, **options).images.features
    # The TSV's rows are the index's first ten. Chunks that are never written take no disk.
    with h5py.File(tmp_path / "trainval36.h5", "w") as file:
        rows = file.create_dataset(
            "image_features", (123_287, 36, 2048), "f4", chunks=(1, 36, 2048)
        )
        for row, line in enumerate(tsv.read_bytes().splitlines()):
            rows[row] = np.frombuffer(base64.b64decode(line.split()[-1]), "f4").reshape(36, 2048)
    paths = [tmp_path / "trainval36.h5", SHARED_DATA / "vqa-lists" / "trainval36_imgid2idx.json"]
    assert np.array_equal(
        import_data(tmp_path, features=paths, **options).images.features, expected
    )


def test_the_real_list_of_vqa_cp_v1_test_ids():
    path = SHARED_DATA / "vqa-lists" / "qid2type_cpv1.json"
    pooled = [question(number) for number in (0, *json.loads(path.read_text()))]
    train, test = split_by_ids(pooled, [path], DEFAULTS, "question")
    assert (len(train), len(test)) == (1, 125_314)


def test_files_with_the_official_header(tmp_path):
    files = sorted((SAMPLE / "official-header").iterdir())
    listed = write_json(tmp_path / "ids.json", [458752000])
    dataset = import_data(tmp_path, train=files, test_ids=listed, min_answer_count=1)
    assert [(q.best_answer, len(q.answers)) for q in dataset.questions("test")] == [("net", 10)]


@pytest.mark.parametrize(
    ("folder", "sizes", "prior_accuracy", "shared"),
    # The standard split has 14 exact repeats, and two that differ by a question mark.
    [("vqa-rad/cp", (2330, 1185), 2.19, 116), ("vqa-rad/standard", (3064, 451), 32.82, 14 + 2)],
)
def test_vqa_rad(tmp_path, folder, sizes, prior_accuracy, shared):
    glove = SHARED_DATA / "glove-subset" / "glove.6B.300d.subset.txt"
    dataset = import_data(tmp_path, val_fraction=0, glove=glove, **pair(folder))
    summary = summarize(dataset)
    assert (dataset.sizes["train"], dataset.sizes["test"]) == sizes
    assert dataset.answer_types == ["closed", "open"]
    assert summary["splits"]["test"]["prior_accuracy"] == pytest.approx(prior_accuracy, abs=0.005)
    assert summary["shared"]["records"] == shared
    tokens = dataset.split("train").tokens
    assert dataset.embeddings[tokens[tokens != dataset.vocabulary.pad_id]].any(1).mean() > 0.97


def test_the_original_vqa_rad_release(tmp_path):
    file = SHARED_DATA / "vqa-rad" / "VQA_RAD_Dataset_Public.json"
    ids = [r["qid"] for r in json.loads(file.read_text()) if r["phrase_type"].startswith("test")]
    dataset = import_data(tmp_path, train=file, test_ids=write_json(tmp_path / "ids", ids))
    assert (sum(dataset.sizes.values()), dataset.sizes["test"]) == (2248, 451)
    assert dataset.answer_types == ["closed", "open"]


def test_slake(tmp_path):
    summary = summarize(import_data(tmp_path, val_fraction=0, **pair("slake-cp")))
    train, test = summary["splits"]["train"], summary["splits"]["test"]
    assert (train["questions"], train["images"], test["questions"]) == (3843, 540, 2137)
    assert summary["shared"]["images"] == 505
    assert test["prior_accuracy"] == pytest.approx(1.87, abs=0.005)


@pytest.mark.slow
def test_a_resplit_defeats_the_question_only_model(vqa, tmp_path, capsys):
    assert run(["data", "resplit", str(vqa.path.parent), "--out", str(tmp_path / "cp")]) == 0
    capsys.readouterr()
    options = {"method": "question_only", "data": tmp_path / "cp", "preset": "small"}
    assert run(["train", *flags(out=tmp_path / "runs", json=True, **options)]) == 0
    metrics = json.loads(capsys.readouterr().out)["metrics"]
    assert metrics["val/accuracy"] - metrics["test/accuracy"] >= 10
