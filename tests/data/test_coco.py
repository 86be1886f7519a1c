"""COCO's object annotations as regions, and the class names of regions."""

import base64
import json

import numpy as np
import pytest

from raygge.cli import run
from raygge.data.dataset import Dataset
from tests.data.samples import (
    coco_instances,
    damaged,
    flags,
    import_data,
    pictures,
    refusal,
    regions_of,
    single_answer_records,
    tsv_row,
    write_json,
    zipped,
)

DOGS = [("dog", 0, 0, 20, 10), ("dog", 20, 10, 100, 50)]
IMAGES = {n: [("cat", 0, 0, 10 * n, 10)] for n in range(1, 10)} | {
    1: [("cat", 0, 0, 40, 40), *DOGS],
    2: [],
    3: [(f"thing {n}", 0, 0, n, n) for n in range(1, 13)],
    4: DOGS * 6,
}


def classes_of(dataset, image, split="train"):
    row = dataset.image_ids.index(str(image))
    return dataset.region_classes(split)[slice(*dataset.images.offsets[row : row + 2])].tolist()


@pytest.fixture
def content():
    return coco_instances(IMAGES)


def test_a_region_is_a_class_with_its_count_and_its_largest_box(tmp_path, questions, content):
    crowd = content["annotations"][0] | {"iscrowd": 1, "bbox": [0, 0, 200, 100]}
    content["annotations"].append(crowd | {"segmentation": {"counts": [1], "size": [100, 200]}})
    file = write_json(tmp_path / "instances.json", content)
    dataset = import_data(tmp_path / "out", features=file, **questions)
    features, boxes = regions_of(dataset, 1)
    assert classes_of(dataset, 1) == ["dog", "cat"]
    assert boxes == pytest.approx(np.array([[0.1, 0.1, 0.6, 0.6], [0, 0, 0.2, 0.4]]))
    assert features[:, 112:122].tolist() == (3 * np.eye(10)[[1, 0]]).tolist()
    assert features[0, 122:] == pytest.approx([0.35, 0.35, 0.5, 0.5, 0.25, 1])

    assert (classes_of(dataset, 2), regions_of(dataset, 2)[1].tolist()) == ([""], [[0, 0, 1, 1]])
    assert classes_of(dataset, 3) == [f"thing {n}" for n in range(12, 3, -1)]
    (many,), _ = regions_of(dataset, 4)
    assert many[121] == 3
    assert many[:112].tolist() == features[0, :112].tolist() != features[1, :112].tolist()
    # Models that were trained on stored datasets depend on these codes.
    assert np.packbits(many[:112] > 0).tobytes().hex() == "a71022ca7276afbabf9d3aaa39f5"


def test_the_official_zip_a_folder_and_any_order_give_one_dataset(tmp_path, questions, content):
    def fingerprint(features):
        return import_data(
            tmp_path / "out", features=features, overwrite=True, **questions
        ).fingerprint

    expected = fingerprint(write_json(tmp_path / "any name", content))
    halves = [coco_instances({n: IMAGES[n][::-1] for n in range(s, 10, 2)}) for s in (1, 2)]
    members = {
        "instances_train2014.json": json.dumps(halves[0]),
        "instances_val2014.json": json.dumps(halves[1]),
        "captions_val2014.json": '{"images": [], "annotations": [{"caption": "A dog."}]}',
    }
    (archive := tmp_path / "a.zip").write_bytes(zipped({f"a/{n}": t for n, t in members.items()}))
    (folder := tmp_path / "annotations").mkdir()
    for name, text in members.items():
        (folder / name).write_text(text, "utf-16")
    assert fingerprint(archive) == fingerprint(folder) == expected


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("annotations", {"bbox": [1, 2, 3]}, "bboxes of four numbers"),
        ("annotations", {"bbox": [1, 2, -3, 4]}, "is not a left, a top, a width and a height"),
        ("annotations", {"category_id": 999}, "its category 999 has no name"),
        ("images", {"width": 0}, "it needs a width"),
    ],
)
def test_a_bad_image_is_named_and_can_be_dropped(
    tmp_path, questions, content, capsys, part, change, message
):
    content[part][0] |= change
    options = questions | {"features": write_json(tmp_path / "instances.json", content)}
    assert message in refusal(capsys, tmp_path / "out", **options)
    assert "1" not in import_data(tmp_path / "out", drop_missing=True, **options).image_ids


def test_cocos_other_files_are_refused(tmp_path, questions, content, capsys):
    captions = {"images": content["images"], "annotations": [{"image_id": 1, "caption": "A dog."}]}
    file = write_json(tmp_path / "captions_val2014.json", captions)
    assert "Give an instances_*.json" in refusal(
        capsys, tmp_path / "out", features=file, **questions
    )


def test_damage_gives_a_dataset_or_a_message(tmp_path, questions, content):
    statuses = set()
    for variant in damaged(json.dumps(content).encode(), count=30):
        (file := tmp_path / "instances.json").write_bytes(variant)
        options = flags(out=tmp_path / "out", features=file, overwrite=True, **questions)
        statuses.add(run(["data", "import", *options]))
    assert statuses == {0, 2}


def test_class_names_follow_their_regions(tmp_path, questions, content, capsys):
    file = write_json(tmp_path / "instances.json", content)
    extra = write_json(tmp_path / "extra.json", single_answer_records([9]))
    dataset = import_data(tmp_path / "out", features=file, test_set=f"new={extra}", **questions)
    assert "with boxes, in 11 classes" in capsys.readouterr().out
    assert dataset.region_classes("test/new").tolist() == [*dataset.region_classes(), "cat"]
    assert run(["data", "resplit", str(tmp_path / "out"), "--out", str(tmp_path / "cp")]) == 0
    assert classes_of(Dataset(tmp_path / "cp"), 1) == ["dog", "cat"]


def test_lxmerts_class_numbers_are_named_by_its_list(tmp_path, questions, capsys):
    def row(picture):
        cells = tsv_row(picture, lxmert=True).split("\t")
        cells[3] = base64.b64encode(np.array([2, 0], "<i8").tobytes()).decode()
        return "\t".join(cells) + "\n"

    (tsv := tmp_path / "f.tsv").write_text("".join(map(row, pictures(range(1, 9), counts=(2,)))))
    assert import_data(tmp_path / "a", features=tsv, **questions).region_classes() is None
    (names := tmp_path / "objects_vocab.txt").write_text("yolk\ngoal\nstop sign,stopsign\n")
    dataset = import_data(tmp_path / "b", features=[tsv, names], **questions)
    assert classes_of(dataset, 5) == ["stop sign", "yolk"]
    names.write_text("yolk\ngoal\n")
    message = refusal(capsys, tmp_path / "c", features=[tsv, names], **questions)
    assert "not among the 2 names" in message
    names.write_text("")
    assert "is empty" in refusal(capsys, tmp_path / "c", features=[tsv, names], **questions)
