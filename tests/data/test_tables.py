"""Parquet, Arrow, tables with no header, whatever pandas writes, and files that are too large."""

import gzip
import json

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygge.errors import InputError
from tests.data.samples import (
    asked,
    import_data,
    read,
    refusal,
    refusals_of_damage,
    vqa_records,
    write_arrow,
    write_json,
    write_parquet,
    zipped,
)

RECORDS = [q | a for q, a in zip(vqa_records([1, 2])[0], vqa_records([1, 2])[1][::-1], strict=True)]
WRITERS = {
    "Parquet": write_parquet,
    "an Arrow stream": write_arrow,
    "an Arrow file": lambda path, records: write_arrow(path, records, pa.ipc.new_file),
}


@pytest.mark.parametrize("form", WRITERS)
def test_a_table_gives_the_same_dataset_as_json(tmp_path, form):
    def imported(write):
        train = write(tmp_path / "train", asked([["teal"] * 7 + ["red"] * 3] * 40, "answers"))
        test = write(tmp_path / "test", asked([["red"] * 10] * 10, "answers", first=101))
        return import_data(tmp_path / "out", train=train, test=test, overwrite=True)

    dataset = imported(WRITERS[form])
    assert (dataset.sizes["train"] + dataset.sizes["val"], dataset.sizes["test"]) == (40, 10)
    assert dataset.fingerprint == imported(write_json).fingerprint


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda content: zipped({"q": content})])
def test_nested_answers_are_read_in_both_of_the_hubs_forms(tmp_path, form, pack):
    def by_column(objects):
        return {key: [item[key] for item in objects] for key in objects[0]}

    expected = read(write_json(tmp_path / "q.json", RECORDS))
    for records in (RECORDS, [r | {"answers": by_column(r["answers"])} for r in RECORDS]):
        file = WRITERS[form](tmp_path / "q", records)
        file.write_bytes(pack(file.read_bytes()))
        assert read(file) == expected


@pytest.mark.parametrize("write", ["to_parquet", "to_feather"])
def test_a_consecutive_index_of_pandas_gives_the_ids(tmp_path, write):
    frame = pandas.DataFrame(asked("abcd", first=101)).drop(columns="question_id")
    getattr(frame.set_axis(pandas.RangeIndex(101, 105, name="question_id")), write)(tmp_path / "q")
    assert [q.id for q in read(tmp_path / "q")] == ["101", "102", "103", "104"]


def test_partition_columns_are_read_and_never_taken_for_splits(tmp_path):
    kinds = ["test tube", "train", "yes/no", None]
    records = [r | {"question_type": kind} for r, kind in zip(asked("abcd"), kinds, strict=True)]
    pq.write_to_dataset(pa.Table.from_pylist(records), tmp_path / "q", ["question_type"])
    for paths in ([tmp_path / "q"], sorted(tmp_path.rglob("*.parquet"))):
        found = {q.id: q.question_type for q in read(*paths)}
        assert found == {"1": "test tube", "2": "train", "3": "yes/no", "4": ""}


@pytest.mark.parametrize("kind", ["float16", "float32", "float64"])
def test_floats_keep_the_digits_that_were_typed(tmp_path, kind):
    answers = pa.array(np.array([2.1, 3, -0.3], kind))
    table = pa.Table.from_pylist(asked("abc")).drop(["answer"])
    for column in (answers, pa.ListArray.from_arrays([0, 1, 2, 3], answers)):
        pq.write_table(table.append_column("answer", column), tmp_path / "q")
        assert [q.best_answer for q in read(tmp_path / "q")] == ["2.1", "3", "-0.3"]


def test_a_repeated_long_text_meets_the_limit_before_it_is_held(tmp_path, monkeypatch):
    texts = pa.DictionaryArray.from_arrays([0] * 2000, ["why " * 250_000])
    table = pa.table({"image": range(2000), "question": texts})
    pq.write_table(table, tmp_path / "q", compression="zstd", store_schema=False)
    monkeypatch.setattr("raygge.data.importing.input_files.SIZE_LIMIT", 10**7)
    with pytest.raises(InputError, match="which is the limit for one file"):
        read(tmp_path / "q")


def test_the_hubs_class_labels_are_read_as_their_names(tmp_path):
    features = {"answer": {"names": ["no", "yes"], "_type": "ClassLabel"}}
    header = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.Table.from_pylist(asked([1, 0, -1])).replace_schema_metadata(header)
    pq.write_table(table, tmp_path / "q")
    assert [q.answers for q in read(tmp_path / "q")] == [("yes",), ("no",), ()]


def test_images_inside_a_table_are_told_apart_by_name_or_else_by_content(tmp_path):
    images = [(b"a", "COCO_val2014_000000000007.jpg"), (b"b", None), (b"b", None), (b"c", None)]
    images += [(b"d", "scan.png"), (b"e", "scan.png"), (None, "elsewhere/9.png")]
    records = [{"image": {"bytes": b, "path": p}, "question": "Why?"} for b, p in images]
    keys = [q.image for q in read(write_parquet(tmp_path / "q", records))]
    assert (keys[0], keys[4], keys[6]) == ("7", "scan", "elsewhere/9")
    assert keys[1] == keys[2]
    assert len(set(keys)) == 6
    bare = write_parquet(tmp_path / "q", [{"photo": b"b", "question": "Why?"}])
    assert read(bare, field=["image=photo"])[0].image == keys[1]


def test_a_large_image_in_a_csv_cell_gives_its_name(tmp_path):
    image = {"bytes": bytes(range(256)) * 600, "path": "scan.png"}
    pandas.DataFrame([{"image": image, "question": "Why?"}]).to_csv(tmp_path / "q")
    assert read(tmp_path / "q")[0].image == "scan"


@pytest.mark.parametrize("form", WRITERS)
def test_damage_to_a_table_gives_questions_or_a_message(scratch, form):
    assert refusals_of_damage(WRITERS[form](scratch / "table", RECORDS).read_bytes(), scratch)


def through_parquet(frame, path):
    """Lists come back from Parquet as NumPy arrays, which pandas writes without commas."""
    frame.to_parquet(path)
    pandas.read_parquet(path).to_csv(path, index=False)


PANDAS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "parquet, then csv": through_parquet,
    "parquet": lambda frame, path: frame.to_parquet(path),
    "feather": lambda frame, path: frame.to_feather(path),
    "json lines": lambda frame, path: frame.to_json(path, orient="records", lines=True),
} | {
    f"json by {orient}": lambda frame, path, orient=orient: frame.to_json(path, orient=orient)
    for orient in ("records", "columns", "index", "split", "table")
}
TEXTS = st.text(st.sampled_from("aZ09 ,;|\t\n\"'{}[]()\\#=é猫😀"), min_size=1).filter(
    lambda text: text == text.strip()
) | st.sampled_from(["None", "nan", "007", "1e3"])
LISTS = st.lists(TEXTS, min_size=1, max_size=10)
ANSWERS = {
    "answers": LISTS,
    "Answers": LISTS.map(lambda own: [{"answer": a, "answer_id": n} for n, a in enumerate(own)]),
    "label": st.dictionaries(TEXTS, st.sampled_from([0.3, 0.6, 1.0]), min_size=1, max_size=3),
}


@pytest.mark.parametrize("form", PANDAS)
@given(data=st.data(), key=st.sampled_from(list(ANSWERS)))
def test_a_round_trip_through_pandas_changes_nothing(scratch, form, data, key):
    ids = data.draw(st.lists(st.text("01q", min_size=1), min_size=1, max_size=4, unique=True))
    records = [
        {"qid": own, "image": n, "question": data.draw(TEXTS), key: data.draw(ANSWERS[key])}
        for n, own in enumerate(ids)
    ]
    PANDAS[form](pandas.DataFrame(records), scratch / "table")
    found = read(scratch / "table")
    assert [(q.id, q.text) for q in found] == [(r["qid"], r["question"]) for r in records]
    for own, answers in zip(found, (record[key] for record in records), strict=True):
        if key == "label":
            assert dict(zip(own.answers, own.scores, strict=True)) == answers
        else:
            assert list(own.answers) == [a if key == "answers" else a["answer"] for a in answers]


@pytest.mark.parametrize("separator", "|\t,;")
def test_columns_can_be_named_by_position(tmp_path, separator):
    rows = [(f"scan{n}", "tool", "is it visible?", ("yes", "no")[n % 2]) for n in range(3)]
    (file := tmp_path / "q.txt").write_text("".join(separator.join(row) + "\n" for row in rows))
    with pytest.raises(InputError, match=r"3 'is it visible\?', 4 'yes'.* give their numbers"):
        read(file)
    found = read(file, field=["image=1", "question_type=2", "question=3", "answer=4"])
    assert [(q.image, q.question_type, q.text, q.best_answer) for q in found] == rows
    file.write_text(f"My scans{separator * 3}\n\n{file.read_text()}")
    assert read(file, field=["image=1", "question_type=2", "question=3", "answer=4"]) == found
    with pytest.raises(InputError, match=r"image=0: the columns of .* are numbered 1 to 4"):
        read(file, field=["image=0", "question=3"])


@pytest.mark.parametrize(
    ("row", "field", "answers"),
    [
        ("7,Why?,a|b|c|d", "answers", tuple("abcd")),
        ("7|Why?|a, b, c, d", "answer", ("a, b, c, d",)),
    ],
)
def test_the_marks_within_an_answer_do_not_separate_columns(tmp_path, row, field, answers):
    (file := tmp_path / "q").write_text(f"{row}\n" * 3)
    assert read(file, field=["image=1", "question=2", f"{field}=3"])[0].answers == answers


def test_a_header_is_no_question_when_columns_are_named_by_position(tmp_path):
    (file := tmp_path / "q.csv").write_text("image,question,answer\n7,Why?,no\n")
    assert [q.text for q in read(file, field=["image=1", "question=2", "answer=3"])] == ["Why?"]


def test_daquars_lines_come_in_pairs(tmp_path):
    (tmp_path / "q").write_text(
        "\nwhat is in the\xa0image3\xa0?\u200b \r\n\ndesk, chair\r\n", "utf-8"
    )
    assert [(q.image, q.answers) for q in read(tmp_path / "q")] == [("image3", ("desk, chair",))]
    (tmp_path / "q").write_text("what is in the image3 ?\nwhat is on the desk in the image4 ?\n")
    with pytest.raises(InputError, match="line 1: expected a question that ends as"):
        read(tmp_path / "q")


def test_a_gzip_that_unpacks_to_four_gigabytes_is_refused(tmp_path, questions, capsys):
    (bomb := tmp_path / "q.json.gz").write_bytes(gzip.compress(b" " * 10**7) * 400)
    assert bomb.stat().st_size < 4 * 10**6
    message = refusal(capsys, tmp_path / "out", train=bomb, test=questions["test"])
    assert f"{bomb} unpacks to over 500 times its size" in message
    assert "under 3 GB" in message
    for flag in ("features", "glove"):
        message = refusal(capsys, tmp_path / "out", **questions, **{flag: bomb})
        assert f"{bomb} has a line of over 100 MB" in message


@pytest.mark.parametrize("write", [write_json, *WRITERS.values()])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda content: zipped({"q": content})])
def test_the_limit_holds_for_every_form(tmp_path, monkeypatch, write, pack):
    file = write(tmp_path / "q", asked(["long " * 200] * 200))
    file.write_bytes(pack(file.read_bytes()))
    assert len(read(file)) == 200
    monkeypatch.setattr("raygge.data.importing.input_files.SIZE_LIMIT", 100_000)
    with pytest.raises(InputError, match="which is the limit for one file"):
        read(file)
