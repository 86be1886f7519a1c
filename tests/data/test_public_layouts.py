"""Public datasets' layouts and flaws, in small invented files that are saved in several ways."""

import json

import pandas
import pytest

from raygge.data.summary import summarize
from raygge.errors import InputError
from tests.data.samples import (
    asked,
    import_data,
    labels_of,
    read,
    refusal,
    vqa_records,
    write_json,
    write_parquet,
)

WET, SHADE = "Is the canoe wet?", "What shade is it?"


def spreadsheet(path, records):
    """Write semicolons, a title, a byte-order mark, and Windows' line ends."""
    table = pandas.DataFrame(records).to_csv(sep=";", index=False, lineterminator="\r\n")
    path.write_bytes(f"My questions\r\n\r\n{table}".encode("utf-8-sig"))
    return path


def utf16_lines(path, records):
    path.write_bytes("".join(json.dumps(record) + "\r\n" for record in records).encode("utf-16"))
    return path


saved_in_any_way = pytest.mark.parametrize(
    "write", [write_json, spreadsheet, utf16_lines, write_parquet]
)


def turns(role, text, names):
    prompt = "\nAnswer the question using a single word or phrase."
    said = [f"<image>\n{WET}{prompt}", "No", SHADE, "Teal"]
    return [{role: names[n % 2], text: own} for n, own in enumerate(said)]


PAIRS = [
    {"qa_id": 1, "image_id": 7, "question": WET, "answer": "No"},
    {"qa_id": 2, "image_id": 7, "question": SHADE, "answer": "Teal"},
]
BOTH = [("1", "7", WET, "No"), ("2", "7", SHADE, "Teal")]
TURNS = [("1", "7", WET, "No"), ("1-2", "7", SHADE, "Teal")]
# A record in each layout, and the id, image, text and answer of its questions.
LAYOUTS = {
    "ChartQA": ({"imgname": "7.png", "query": WET, "label": "14"}, [("1", "7", WET, "14")]),
    "POPE": ({"question_id": 1, "image": "7.jpg", "text": WET, "label": "No"}, BOTH[:1]),
    "LLaVA": (
        {"id": "1", "image": "7.png", "conversations": turns("from", "value", ["human", "gpt"])},
        TURNS,
    ),
    "chat": (
        {"images": ["7.png"], "messages": turns("role", "content", ["user", "assistant"])},
        BOTH,
    ),
    "InfographicVQA": (
        {"question": WET, "image_local_name": "7.jpeg", "answers": ["No"], "answer_type": ["span"]},
        BOTH[:1],
    ),
    "MUSIC-AVQA": (
        {"video_id": "007", "question_id": 1, "question_content": "Is the <Object> <State>?"}
        | {"templ_values": '["canoe", "wet"]', "anser": "No"},
        BOTH[:1],
    ),
    "Visual7W": ({"image_id": 7, "filename": "7.jpg", "split": "val", "qa_pairs": PAIRS}, BOTH),
    "Visual Genome": ({"id": 7, "qas": PAIRS}, BOTH),
    "FigureQA": (
        {"image_index": 7, "question_id": 3, "question_string": WET, "answer": 0}
        | {"color1_name": "Teal"},
        [("1", "7", WET, "no")],
    ),
    "PlotQA": (
        {"image_index": 7, "qid": "D7", "question_id": 1, "question_string": WET, "answer": 2.5}
        | {"template": "data_retrieval"},
        [("1", "7", WET, "2.5")],
    ),
}


@saved_in_any_way
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_public_layout_needs_no_flag(tmp_path, name, write):
    record, expected = LAYOUTS[name]
    found = read(write(tmp_path / "q", [record]))
    assert [(q.id, q.image, q.text, q.best_answer) for q in found] == expected


@pytest.mark.parametrize(("name", "header"), [("Visual7W", "images"), ("FigureQA", "qa_pairs")])
def test_records_are_found_under_their_header(tmp_path, name, header):
    record, expected = LAYOUTS[name]
    found = read(write_json(tmp_path / "q", {"version": "1.0", header: [record]}))
    assert [(q.id, q.image, q.text, q.best_answer) for q in found] == expected


def test_flags_describe_an_unknown_nesting(tmp_path):
    file = write_json(tmp_path / "q", [{"scan": 7, "asked": [{"q": WET, "a": "No"}]}])
    (found,) = read(file, field=["each=asked", "image=scan", "question=q", "answer=a"])
    assert (found.image, found.text, found.answers) == ("7", WET, ("No",))


def imported(folder, write, train, test, **options):
    files = {"train": write(folder / "train", train), "test": write(folder / "test", test)}
    return import_data(folder / "out", **files, **options)


@saved_in_any_way
def test_any_accepted_spelling_is_right(tmp_path, write, capsys):
    lists = [["$40"], ["$40", "40"]] * 10
    dataset = imported(tmp_path, write, asked(lists, "answers"), asked(lists, "answers", first=101))
    assert [row["$40"] for row in labels_of(dataset)] == [1] * 20
    assert "read as alternatives" in capsys.readouterr().err


@saved_in_any_way
def test_an_unseen_sign_is_wrong(tmp_path, write):
    dataset = imported(tmp_path, write, asked([7, 9] * 5), asked([-7] * 5, first=101))
    assert labels_of(dataset) == [{}] * 5


@saved_in_any_way
@pytest.mark.parametrize("words", [("कौन", "किन"), ("কে", "কি"), ("ที่", "ทุ"), ("مَن", "مِن")])
def test_question_types_keep_their_vowel_signs(tmp_path, write, words):
    def records(first):
        own = asked(["a", "b"] * 15, first=first)
        return [r | {"question": f"{words[n % 2]} w{n}?"} for n, r in enumerate(own)]

    dataset = imported(tmp_path, write, records(1), records(101))
    assert dataset.question_types == sorted(words)
    assert summarize(dataset)["splits"]["test"]["prior_accuracy"] == 100


@saved_in_any_way
@pytest.mark.parametrize(
    "flaw", [{"answer": ""}, {"answer": None}, {"question": " "}, {"image_id": None}], ids=str
)
def test_a_few_flawed_records_are_left_out(tmp_path, write, flaw, capsys):
    train, test = asked(["yes", "no"] * 20), asked(["yes", "no"] * 5, first=101)
    train[16] |= flaw
    test[3] |= flaw
    sizes = imported(tmp_path, write, train, test).sizes
    assert (sizes["train"] + sizes["val"], sizes["test"]) == (39, 9)
    assert "Left out 1 of 40." in capsys.readouterr().err


@pytest.mark.parametrize("flaw", ["7,Red, or blue?,red", "7,Why?,\"['a', 'b\"", "7"])
def test_one_malformed_row_in_many_is_left_out(tmp_path, flaw, caplog):
    rows = [f"{n},Why?,no" for n in range(20)]
    (tmp_path / "q").write_text("\n".join(["image,question,answers", flaw, *rows]))
    assert len(read(tmp_path / "q")) == 20
    assert "line 2" in caplog.text


@pytest.mark.parametrize(
    "broken", [{}, [], None, 3, "[", {"from": ["human"], "value": []}], ids=str
)
def test_a_broken_conversation_is_named(tmp_path, broken):
    with pytest.raises(InputError, match="record 1: "):
        read(write_json(tmp_path / "q", [{"image": 7, "conversations": broken}]))


def test_a_turn_from_an_unknown_speaker_is_never_skipped(tmp_path):
    record = {"image": 7, "conversations": turns("from", "value", ["asker", "gpt"])}
    with pytest.raises(InputError, match="a turn from 'asker' neither asks nor replies"):
        read(write_json(tmp_path / "q", [record]))


def test_many_flawed_records_need_the_flag(tmp_path, questions, capsys):
    train = write_json(tmp_path / "q", asked(["yes", "no", ""] * 5))
    options = {"train": train, "test": questions["test"], "val_fraction": 0}
    assert "pass --drop-missing" in refusal(capsys, tmp_path / "out", **options)
    assert import_data(tmp_path / "out", drop_missing=True, **options).sizes["train"] == 10


@saved_in_any_way
def test_a_repeated_id_keeps_each_question_but_an_exact_copy(tmp_path, write):
    first, second = asked(["one", "two"])
    found = read(write(tmp_path / "q", [first, second, first | {"answer": "ten"}, second]))
    assert [(q.id, q.best_answer) for q in found] == [("1", "one"), ("2", "two"), ("1-2", "ten")]


def test_a_listed_id_takes_both_of_its_questions_to_test(tmp_path):
    records = asked(["one", "two", "one"])
    train = write_json(tmp_path / "q", [*records, records[0] | {"answer": "ten"}])
    dataset = import_data(tmp_path / "out", train=train, test_ids=write_json(tmp_path / "i", [1]))
    assert [q.id for q in dataset.questions("test")] == ["1", "1-2"]


def test_annotations_cannot_be_joined_to_an_id_of_two_questions(tmp_path):
    questions, annotations = vqa_records([1])
    questions.append(questions[0] | {"question": "Why?"})
    with pytest.raises(InputError, match="different questions have the ids 1000"):
        read(write_json(tmp_path / "q", questions), write_json(tmp_path / "a", annotations))


@pytest.mark.parametrize("write", [write_json, spreadsheet, write_parquet])
def test_a_refusal_names_all_that_is_missing_and_the_keys(tmp_path, write):
    with pytest.raises(
        InputError, match=r"'pic'.*'ask'.*'reply'.*question=NAME image=NAME answer="
    ):
        read(write(tmp_path / "q", [{"pic": 7, "ask": WET, "reply": "No"}]))


@saved_in_any_way
def test_a_label_of_class_numbers_is_an_answer_only_on_request(tmp_path, write, questions, capsys):
    options = {"train": write(tmp_path / "q", asked([0, 1], "label")), "test": questions["test"]}
    assert "'label'" in refusal(capsys, tmp_path / "out", **options)
    assert read(options["train"], field=["answer=label"])[1].answers == ("1",)


def test_the_description_is_printed_and_stored(tmp_path, capsys):
    def write(path, records):
        return write_json(path, {"dataset_split": "train", "data": records})

    def records(first):
        own = asked([["a", "a"]] * 3, "answers", first)
        return [record | {"ucsf_document_id": "x"} for record in own]

    described = imported(tmp_path, write, records(1), records(11)).source["description"]
    assert described["answers"] == "alternatives"
    assert described["files"][1] == {
        **{"file": "test", "format": "JSON", "layout": "DocVQA", "records under": "data"},
        "fields": "question_id=question_id question=question image_id=image_id answers=answers",
    }
    assert (
        "layout: 'DocVQA', records under: 'data', fields: 'question_id=" in capsys.readouterr().err
    )
