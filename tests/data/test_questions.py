import codecs
import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygge.errors import InputError
from tests.data.samples import (
    dense,
    import_data,
    read,
    refusal,
    refusals_of_damage,
    single_answer_records,
    vqa_records,
    write_json,
    zipped,
)

RECORDS = single_answer_records([1, 2, 3])


def as_csv(records, separator=",", **options):
    stream = io.StringIO()
    writer = csv.DictWriter(stream, records[0], delimiter=separator, **options)
    writer.writeheader()
    writer.writerows(records)
    return stream.getvalue()


def as_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\r\n\r\n" for record in records)


def edited(**edits):
    return json.dumps([{k: edits.get(k, lambda v: v)(v) for k, v in r.items()} for r in RECORDS])


def renamed(rename):
    return [{rename(key): value for key, value in record.items()} for record in RECORDS]


FORMS = {
    "header": json.dumps({"info": {"year": 2017}, "licenses": [{"id": 1}], "data": RECORDS}),
    "keyed by id": json.dumps({r["question_id"]: dict(list(r.items())[1:]) for r in RECORDS}),
    "lines": as_lines(RECORDS),
    "mark": codecs.BOM_UTF8 + json.dumps(RECORDS).encode(),
    "utf-16": as_lines(RECORDS).encode("utf-16"),
    "utf-16 without a mark": as_csv(RECORDS, "\t").encode("utf-16-be"),
    "gzip": gzip.compress(as_csv(RECORDS).encode("utf-8-sig")),
    "zip": zipped({"a/q.json": json.dumps(RECORDS), "__MACOSX/a/._q": "x", "README": "x"}),
    "semicolons": as_csv(RECORDS, ";"),
    "all quoted": as_csv(RECORDS, "|", quoting=csv.QUOTE_ALL),
    "old line ends": as_csv(RECORDS, lineterminator="\r"),
    "title and blank rows": "My questions,,\n\n" + as_csv(RECORDS, lineterminator="\n,,\n\n"),
    "two files joined": as_csv(RECORDS[:5]) + as_csv(RECORDS[5:]),
    "capitals in the header": as_csv(renamed(lambda key: f" {key.replace('_', ' ').title()} ")),
    "other usual names": json.dumps(
        renamed(lambda key: {"question_id": "qid", "image_id": "img_id"}.get(key, key))
    ),
    "ids as text": edited(question_id=" {} ".format, image_id="0{}.0".format),
    "file names": edited(image_id="COCO_val2014_{:012}.JPG".format),
    "answers as numbers": edited(answer=lambda a: {"2": 2, "3": 3.0, "yes": True}.get(a, a)),
    "spaces and case": edited(
        question=" {}\xa0".format, answer_type=" {} ".format, question_type=str.upper
    ),
    "invisible characters": edited(question="\x1b[32m{}\x1b[0m\0".format, answer="\u200b{}".format),
    "full-width keywords": edited(answer_type=lambda text: text.replace("o", "ｏ")),
    "decomposed accents": edited(question=lambda text: text.replace("é", "e\u0301")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_questions(tmp_path, form):
    content = FORMS[form]
    (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
    found = read(tmp_path / "file")
    assert found == read(write_json(tmp_path / "plain.json", RECORDS))
    assert (found[1].id, found[1].image, found[1].answer_type) == ("1001", "1", "yes_no")


def test_vqa_zips_vqa_cp_lists_and_tables_agree(tmp_path):
    questions, annotations = vqa_records([1, 2, 3])
    asked = json.dumps({"info": {}, "questions": questions})
    (tmp_path / "q.zip").write_bytes(zipped({"OpenEnded_x": asked, "MultipleChoice_x": asked}))
    (tmp_path / "a.zip").write_bytes(zipped({"a": json.dumps({"annotations": annotations})}))
    official = read(tmp_path / "a.zip", tmp_path / "q.zip")
    assert [q.id for q in official] == [str(q["question_id"]) for q in questions]
    assert official[2].answers == ("2",) * 8 + ("Two", "yes")
    assert official[2].question_type == "how many"

    bare = write_json(tmp_path / "q.json", questions), write_json(tmp_path / "a.json", annotations)
    assert read(*bare) == official
    assert read(tmp_path / "q.zip" / "OpenEnded_x", bare[1]) == official
    for annotation in annotations:
        del annotation["multiple_choice_answer"]
    (tmp_path / "a.csv").write_text(as_csv(annotations))
    assert read(bare[0], tmp_path / "a.csv") == official


def test_unusual_names_are_mapped_and_missing_ids_are_numbered(tmp_path):
    (tmp_path / "q.csv").write_text("Frage;Bild;Antwort\nWas ist das?;A\\b.png;Öl\n", "utf-8")
    with pytest.raises(InputError, match="--field question=NAME"):
        read(tmp_path / "q.csv")
    (found,) = read(tmp_path / "q.csv", field=["question=frage", "image=Bild", "answer=Antwort"])
    assert (found.id, found.image, found.text, found.answers) == (
        "1",
        "a/b",
        "Was ist das?",
        ("Öl",),
    )


HEADER = "qid,image,question,answer\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("[]", "no questions in"),
        (json.dumps(RECORDS, indent=1)[:-50], r"line \d+, column \d+: this is not JSON"),
        ('[{"qid": 7, "answer": "no"}]', "no question and no image .* pass their questions"),
        ('[{"qid": 7, "question": "a", "question": "b"}]', "'question' is repeated"),
        ('[{"qid": 7, "question": "Why?"}]', "no image and no answer under 'qid', 'quest"),
        ('[{"image": 1, "question": ["Why?"]}]', "record 1: 'question' should be one value"),
        ('[{"image": 1, "question": "Why?"}, 3]', "record 2: expected an object"),
        ('[{"image": 1, "question": "Why?", "answers": "a, b, c"}]', "answers as a list"),
        ("[" * 100_000, "nested too deeply"),
        (HEADER + "1,2,,no\n", "line 2: the question is empty"),
        (HEADER + ",2,Why?,no\n", "line 2: the question id is empty"),
        (HEADER + "\n1,2,Red, or blue?,red\n", "line 3: 5 cells, but the header names 4"),
        (HEADER + '1,2,"Why?,no\n2,2,How?,no\n', "line 2: a cell opens a quote"),
        (HEADER + "4.58752E+08,2,Why?,no\n", "a spreadsheet rounded the id"),
        ("image,question,Question\n1,a,b\n", "the column 'question' is repeated"),
        ((HEADER + "1,2,Café?,no\n").encode("cp1252"), "line 2: this is not UTF-8"),
        (gzip.compress(HEADER.encode())[:-9], "damaged or cut short"),
        ("version https://git-lfs.github.com/spec/v1\nsize 9\n", "only a Git LFS pointer"),
        (b"\x80\x04]\x94.", "is a pickle"),
        (bytes(257) + b"ustar\0", "is a tar archive"),
        (zipped({"[Content_Types].xml": ""}), "Save it as CSV"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, message):
    (tmp_path / "bad").write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(InputError, match=message) as error:
        read(tmp_path / "bad")
    assert str(tmp_path / "bad") in str(error.value)


def test_annotations_of_another_release_are_noticed(tmp_path):
    questions, annotations = vqa_records([1])
    annotations[0]["image_id"] = 100
    with pytest.raises(InputError, match=r"question 1003 is about image 1 in .* image 100 in"):
        read(write_json(tmp_path / "q", questions), write_json(tmp_path / "a", annotations))


def test_unlabelled_test_questions_get_the_types_of_train(tmp_path, questions, capsys):
    asked = vqa_records([20])[0] + [{"question_id": 1, "image_id": 20, "question": "Why, then?"}]
    test = write_json(tmp_path / "test.json", asked)
    dataset = import_data(tmp_path / "out", train=questions["train"], test=test)
    assert [q.question_type for q in dataset.questions("test")] == [
        *("is the", "is this", "how many", "what color is the", "none of the above")
    ]
    assert not dense(dataset, "test").any()

    assert "5 of 5 train questions have no answer: 20000," in refusal(
        capsys, tmp_path / "x", train=test, test=test
    )
    assert "5 of 17 test questions have no answer: 20000," in refusal(
        capsys, tmp_path / "x", train=questions["train"], test=[test, questions["test"]]
    )


def test_types_are_derived_where_no_record_has_them(tmp_path):
    texts = [f"How many w{n}?" for n in range(10)] + [f"How w{n}?" for n in range(10)] + ["Why?"]
    records = [
        {"image": n, "question": text, "answer": ("Two", "No", "blue")[n // 10]}
        for n, text in enumerate(texts)
    ]
    file = write_json(tmp_path / "q.json", records)
    found = import_data(tmp_path / "out", train=file, test=file).questions("test")
    assert [(q.question_type, q.answer_type) for q in found[::10]] == [
        *(("how many", "number"), ("how", "yes_no"), ("none of the above", "other"))
    ]


CELLS = st.text(st.sampled_from("aZ09 ,;|\t\"'{}[]\\#=é猫😀"), min_size=1).filter(
    lambda text: text == text.strip()
)


@given(
    rows=st.lists(st.tuples(CELLS, CELLS | st.sampled_from(["None", "NaN", "null"])), min_size=1),
    write=st.sampled_from([json.dumps, as_lines, as_csv, lambda rows: as_csv(rows, ";")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    pack=st.sampled_from([bytes, gzip.compress, lambda content: zipped({"q": content})]),
)
def test_any_text_survives_any_form(scratch, rows, write, encoding, pack):
    records = [{"image": 1, "question": text, "answer": answer} for text, answer in rows]
    (scratch / "file").write_bytes(pack(write(records).encode(encoding)))
    assert [(q.text, q.best_answer) for q in read(scratch / "file")] == rows


@pytest.mark.parametrize("form", ["header", "lines", "semicolons", "gzip", "zip", "utf-16"])
def test_damage_gives_questions_or_a_message(scratch, form):
    content = FORMS[form]
    assert refusals_of_damage(content.encode() if isinstance(content, str) else content, scratch)
