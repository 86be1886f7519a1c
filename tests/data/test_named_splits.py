"""A dataset's own val and dev, further test sets, and a dev made of test images."""

import json

import numpy as np
import pytest
import torch

from raygge.cli import run
from raygge.data.dataset import Dataset
from raygge.data.loading import Loader
from raygge.data.splits import Metric
from raygge.data.views import held_out
from raygge.errors import InputError
from tests.data.samples import (
    flags,
    import_data,
    pictures,
    refusal,
    single_answer_records,
    vqa_records,
    write_json,
    write_tsv,
)

MADE = pictures(range(1, 15), counts=(5, 3, 4))


@pytest.fixture
def files(tmp_path):
    parts = {"train": range(1, 7), "test": range(7, 11)}
    found = {n: write_json(tmp_path / n, single_answer_records(ids)) for n, ids in parts.items()}
    return found | {"features": write_tsv(tmp_path / "features.tsv", MADE[:10])}


def records(tmp_path, name, images):
    return write_json(tmp_path / f"{name}.json", single_answer_records(images))


def images_of(dataset, split):
    return sorted({int(question.image) for question in dataset.questions(split)})


@pytest.mark.parametrize(
    ("text", "split", "name"),
    [
        ("val/accuracy", "val", "accuracy"),
        ("test/tail", "test", "tail"),
        ("test/tail/accuracy", "test/tail", "accuracy"),
        ("test/official/accuracy", "test", "official/accuracy"),
        ("test/question_type/yes/no", "test", "question_type/yes/no"),
        ("test/ood/official/number", "test/ood", "official/number"),
        ("dev/official/accuracy", "dev", "official/accuracy"),
    ],
)
def test_a_metrics_name_parses_into_its_split_and_the_rest(text, split, name):
    assert Metric.parse(text) == (split, name)
    assert str(Metric(split, name)) == text


def test_own_val_and_dev_are_kept_and_devs_images_leave_test(tmp_path, files, capsys):
    del files["features"]
    val, dev = records(tmp_path, "val", [11]), records(tmp_path, "dev", [10, 12])
    dataset = import_data(tmp_path / "out", **files, val=val, dev=dev)
    assert "4 test questions are about dev's images" in capsys.readouterr().err
    assert dataset.sizes == {"train": 24, "val": 4, "dev": 8, "test": 16}
    seen = {split: images_of(held_out(dataset), split) for split in ("val", "dev", "test")}
    assert seen == {"val": [11], "dev": [10, 12], "test": [7, 8, 9]}
    with pytest.raises(InputError, match="dev split of its own"):
        held_out(dataset, 0.25)


@pytest.mark.parametrize(
    ("flag", "same_as", "message"),
    [
        ("val", "test", "16 of the 16 --val questions are in test"),
        ("val", "train", "are in train"),
        ("dev", "train", "are in train"),
        ("dev", "test", "every test question is about an image of --dev"),
    ],
)
def test_a_val_or_dev_that_repeats_another_split_is_refused(
    tmp_path, files, capsys, flag, same_as, message
):
    assert message in refusal(capsys, tmp_path / "out", **files, **{flag: files[same_as]})


def test_dev_from_test_takes_whole_images_from_every_test_set(tmp_path, files):
    dataset = import_data(tmp_path / "out", **files, test_set=f"again={files['test']}")
    view = held_out(dataset, 0.25)
    (taken,) = images_of(view, "dev")
    rest = sorted({7, 8, 9, 10} - {taken})
    assert [images_of(view, split) for split in ("test", "test/again")] == [rest, rest]
    rows = [row for row, q in enumerate(dataset.questions("test")) if q.image == str(taken)]
    ours = Loader(view, "dev", torch.device("cpu")).batch(np.arange(4))
    theirs = Loader(dataset, "test", torch.device("cpu")).batch(np.array(rows))
    assert torch.equal(ours.labels, theirs.labels)
    assert torch.equal(ours.inputs.features, theirs.inputs.features)
    with pytest.raises(InputError, match="takes 0 of the 4 test images"):
        held_out(dataset, 0.05)


def bare_questions():
    return [{k: r[k] for k in ("question", "image_id")} for r in single_answer_records([8])]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ids.txt", "8000\r\n8001\r\n8002\r\n8003\r\n"),
        ("ids.csv", "\ufeffquestion_id\n8003\n8002\n8001\n8000"),
        ("ids.json", "[8000, 8001, 8002, 8003]"),
        ("questions.json", json.dumps(single_answer_records([8]))),
        ("unanswered.json", json.dumps(bare_questions())),
    ],
    ids=lambda value: value if "." in value[:12] else "",
)
def test_a_subset_is_given_as_ids_or_as_questions(tmp_path, files, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    dataset = import_data(tmp_path / "out", **files, test_set=f"tail={tmp_path / name}")
    part, whole = dataset.split("test/tail"), dataset.split("test").select(np.arange(4, 8))
    for field in ("tokens", "images", "question_types", "answer_types"):
        assert np.array_equal(getattr(part, field), getattr(whole, field))
    assert np.array_equal(part.labels.top(), whole.labels.top())


def test_adding_a_test_set_stores_only_its_new_images_and_leaves_the_dataset(tmp_path, files):
    before = import_data(out := tmp_path / "out", **files).path.read_bytes()
    parts = [write_json(tmp_path / f"{n}.json", p) for n, p in enumerate(vqa_records([13, 2, 14]))]
    more = write_tsv(tmp_path / "more.tsv", MADE)
    dataset = import_data(out, test_set=[f"ood={part}" for part in parts], features=more)
    assert dataset.path.read_bytes() == before
    assert len(dataset.test_sets["ood"].images.features) == 5 + 3
    inputs = Loader(dataset, "test/ood", torch.device("cpu")).inputs(np.array([0, 4, 8]))
    for row, image in enumerate([13, 2, 14]):
        picture, mask = MADE[image - 1], inputs.region_mask[row]
        assert np.array_equal(inputs.features[row, mask], picture.features)
        assert np.allclose(inputs.boxes[row, mask], picture.fractions)


@pytest.mark.parametrize("images", [[2, 13], [2, 13, 14]])
def test_a_test_sets_image_of_bad_values_can_be_dropped(tmp_path, files, images):
    import_data(out := tmp_path / "out", **files)
    blank = MADE[12]._replace(features=0 * MADE[12].features)
    options = {
        "test_set": f"new={records(tmp_path, 'new', images)}",
        "features": write_tsv(tmp_path / "more.tsv", [blank, MADE[13]]),
    }
    assert run(["data", "import", *flags(out=out, **options)]) == 2
    dataset = import_data(out, drop_missing=True, **options)
    assert set(dataset.image_names("test/new")) == set(map(str, images)) - {"13"}
    inputs = Loader(dataset, "test/new", torch.device("cpu")).inputs(np.array([-1]))
    last = MADE[13 if 14 in images else 1]
    assert np.array_equal(inputs.features[0, inputs.region_mask[0]], last.features)


def test_bad_test_sets_are_refused_and_change_nothing(tmp_path, files, capsys):
    import_data(out := tmp_path / "out", **files, test_set=f"tail={files['test']}")
    (tmp_path / "ids.txt").write_text("8000\n1000\n")
    new, narrow = records(tmp_path, "new", [13]), pictures([13], size=6)
    cases = {
        "write NAME=FILE": {"test_set": "ids.txt"},
        "cannot name a test set": {"test_set": f"../up={new}"},
        "neither official": {"test_set": f"official={new}"},
        "already has the test set tail": {"test_set": f"TAIL={files['test']}"},
        "belong to no test question: 1000": {"test_set": f"a={tmp_path / 'ids.txt'}"},
        "no features for 1 of the test set's images: 13": {"test_set": f"a={new}"},
        "Use features of the same kind": {
            "test_set": f"a={new}",
            "features": write_tsv(tmp_path / "narrow.tsv", narrow),
        },
        "only --test-set can be added": {"test_set": f"a={new}", "dev": new},
        "without --train and --test": {"test_set": f"a={files['test']}", **files},
    }
    for message, options in cases.items():
        capsys.readouterr()
        assert run(["data", "import", *flags(out=out, **options)]) == 2
        assert message in " ".join(capsys.readouterr().err.split())
        assert [path.name for path in (out / "test_sets").iterdir()] == ["tail"]


def test_a_test_set_does_not_outlive_its_dataset(tmp_path, files):
    import_data(out := tmp_path / "out", **files, test_set=f"tail={files['test']}")
    assert "test/tail" in Dataset(out).sizes
    assert "test/tail" not in import_data(out, **files, seed=1, overwrite=True).sizes
    assert "test/tail" in import_data(out, test_set=f"tail={files['test']}").sizes
