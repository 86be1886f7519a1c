"""A file, a zip or a folder that holds several splits gives each to its own."""

import json

import pandas
import pytest

from tests.data.samples import (
    asked,
    import_data,
    refusal,
    write_arrow,
    write_json,
    write_parquet,
    zipped,
)

PARTS = {
    "train": asked(["a", "b", "c", "d"]),
    "validation": asked(["a", "b"], first=11),
    "test": asked(["c", "d", "a"], first=21),
}
ROWS = [record | {"split": name} for name, records in PARTS.items() for record in records]
IDS = {"train": [1, 2, 3, 4], "val": [11, 12], "test": [21, 22, 23]}


def shards(path):
    for name, records in PARTS.items():
        write_parquet(path / "data" / f"{name}-00000-of-00002.parquet", records[:1])
        write_parquet(path / "data" / f"{name}-00001-of-00002.parquet", records[1:])
    (path / "README.md").write_text("A dataset.")


def saved_to_disk(path):
    for name, records in PARTS.items():
        write_arrow(path / name / "data-00000-of-00001.arrow", records)
        write_arrow(path / name / "cache-0123.arrow", records)
        write_json(path / name / "state.json", {})


FORMS = {
    "lists": lambda path: write_json(path, PARTS),
    "lists under a header": lambda path: write_json(path, {"info": {}, "data": PARTS}),
    "objects keyed by id": lambda path: write_json(
        path, {name: {r["question_id"]: r for r in own} for name, own in PARTS.items()}
    ),
    "a key": lambda path: write_json(path, ROWS),
    "a column": lambda path: pandas.DataFrame(ROWS).to_csv(path),
    "a Parquet column": lambda path: write_parquet(path, ROWS),
    "a zip": lambda path: path.write_bytes(
        zipped({f"my_{name}.json": json.dumps(own) for name, own in PARTS.items()})
    ),
    "the hub's shards": shards,
    "save_to_disk": saved_to_disk,
}


def ids_of(dataset):
    return {name: [int(q.id) for q in dataset.questions(name)] for name in dataset.sizes}


@pytest.mark.parametrize("flags", [["train"], ["train", "test"], ["train", "val", "test"]], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_each_part_goes_to_its_split(tmp_path, form, flags):
    FORMS[form](path := tmp_path / "all")
    assert ids_of(import_data(tmp_path / "out", **dict.fromkeys(flags, path))) == IDS


def test_validation_stands_in_for_a_test_part_only_when_that_is_asked_for(tmp_path, capsys):
    file = write_json(tmp_path / "q", {name: PARTS[name] for name in ("train", "validation")})
    assert "name the test questions with --test" in refusal(capsys, tmp_path / "out", train=file)
    dataset = import_data(tmp_path / "out", train=file, test=file, val_fraction=0)
    assert ids_of(dataset) == {"train": IDS["train"], "val": [], "test": IDS["val"]}
    assert "test takes 'validation', not 'train'." in capsys.readouterr().err


def test_a_folders_validation_shards_can_be_the_test_split(tmp_path):
    shards(tmp_path / "hub")
    test = sorted(tmp_path.glob("hub/data/validation*"))
    dataset = import_data(tmp_path / "out", train=tmp_path / "hub", test=test, val_fraction=0)
    assert ids_of(dataset) == {"train": IDS["train"], "val": [], "test": IDS["val"]}


def test_an_old_split_column_divides_a_file_only_on_request(tmp_path, capsys):
    test = write_json(tmp_path / "test", asked(["a"], first=31))
    options = {"train": write_json(tmp_path / "q", ROWS), "test": test, "val_fraction": 0}
    assert "--field split=split to follow" in refusal(capsys, tmp_path / "a", **options)
    assert import_data(tmp_path / "a", field="split=", **options).sizes["train"] == 9
    assert ids_of(import_data(tmp_path / "b", field="split=split", **options))["train"] == [
        1,
        2,
        3,
        4,
    ]


def test_a_missing_part_and_a_folder_with_no_tables_are_named(tmp_path, capsys):
    file = write_json(tmp_path / "q", {name: PARTS[name] for name in ("validation", "test")})
    assert "has no part for --train" in refusal(capsys, tmp_path / "out", train=file, test=file)
    assert "holds no .parquet or .arrow" in refusal(capsys, tmp_path / "out", train=tmp_path)
