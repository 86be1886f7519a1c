"""`data import --keep`."""

from raygge.cli import run
from raygge.data.dataset import Dataset
from tests.data.samples import import_data, refusal, vqa_records, write_json


def files(folder):
    """Questions with one further field, and annotations that have the others."""
    made = {}
    for split, images in {"train": range(1, 13), "test": range(13, 19)}.items():
        questions, annotations = vqa_records(images)
        for question in questions:
            question["Body Part"] = f"part of {question['image_id']}"
        for annotation in annotations[::2]:
            annotation |= {"types": {"semantic": "attr"}, "tags": ["é", 1], "level": 2.0}
        parts = {"questions": questions, "annotations": annotations}
        made[split] = [write_json(folder / f"{split}-{n}.json", own) for n, own in parts.items()]
    return made | {"min_answer_count": 1}


def test_fields_come_from_questions_and_annotations_and_follow_their_question(tmp_path):
    ids = write_json(tmp_path / "ids.json", [13003])
    keep = ["body_part", "types.semantic", "tags", "level"]
    dataset = import_data(tmp_path / "d", **files(tmp_path), keep=keep, test_set=f"one={ids}")
    by_id = {question.id: dict(question.kept) for question in dataset.questions("test")}
    assert by_id["13002"] == {"body_part": "part of 13"}
    assert by_id["13003"] == dict(zip(keep, ["part of 13", "attr", '["é", 1]', "2"], strict=True))
    assert dict(dataset.questions("test/one")[0].kept) == by_id["13003"]
    assert run(["data", "resplit", str(tmp_path / "d"), "--out", str(tmp_path / "again")]) == 0
    for question in Dataset(tmp_path / "again").questions("test"):
        assert dict(question.kept)["body_part"] == f"part of {question.image}"


def test_a_dataset_without_them_is_as_it_was_before_the_flag_existed(tmp_path):
    dataset = import_data(tmp_path / "d", **files(tmp_path), question_vocab_splits="all")
    assert dataset.fingerprint == "f07cde15acd9795b"


def test_a_field_that_no_record_has_is_refused(tmp_path, capsys):
    message = refusal(capsys, tmp_path / "d", **files(tmp_path), keep="organ")
    assert message.startswith("no file has a key or column 'organ', only ")
    assert "'Body Part'" in message
