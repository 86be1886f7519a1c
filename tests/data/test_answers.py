"""Answers as lists in cells, as soft scores, and as texts that normalising would merge."""

import json

import numpy as np
import pandas
import pytest

from raygge.cli import run
from raygge.data.dataset import Dataset
from raygge.data.importing.detect import list_meaning
from raygge.data.store import write_store
from raygge.data.summary import summarize
from raygge.data.text import meaning_of
from raygge.data.vocabulary import Labeller, Vocabulary, collect_answers
from raygge.errors import InputError
from raygge.training.diagnostics import answer_shares
from tests.data.samples import (
    asked,
    import_data,
    import_whole,
    labels_of,
    question,
    read,
    refusal,
    write_json,
    write_parquet,
)

TEN = ["teal"] * 7 + ["green"] * 3
SENTENCE = "a rope, a peg, and a bucket"


def write_csv(path, records):
    pandas.DataFrame(records).to_csv(path, index=False)
    return path


def test_an_array_that_pandas_wrote_into_a_cell_scores_each_answer(tmp_path):
    table = pandas.read_parquet(write_parquet(tmp_path / "q", asked([TEN] * 40, "answers")))
    table.to_csv(file := tmp_path / "q.csv", index=False)
    assert "'teal' 'teal'" in file.read_text()
    dataset = import_data(tmp_path / "out", train=file, test=file)
    assert labels_of(dataset) == [{"teal": 1, "green": 0.9}] * 40


def test_an_answer_that_is_never_the_best_stays_out_where_there_is_a_choice(tmp_path):
    file = write_json(tmp_path / "q", asked([TEN, ["red"] * 10], "answers"))
    assert labels_of(import_whole(file)) == [{"teal": 1}, {"red": 1}]


WORDS = ["dark red", "it's", 'a "b"', "x, y", "café", "dark red"]
OBJECTS = [{"answer": word, "answer_confidence": "yes", "answer_id": 1} for word in WORDS]
CELLS = {
    "Python": str(WORDS),
    "a tuple": str(tuple(WORDS)),
    "JSON": json.dumps(WORDS),
    "JSON on several lines": json.dumps(WORDS, indent=1),
    "NumPy on several lines": np.array2string(np.array(WORDS), max_line_width=25),
    "NumPy's texts in a list": str(list(np.array(WORDS))),
    "objects": str(OBJECTS),
    "objects in NumPy": str(np.array(OBJECTS)),
    "an object of arrays": str({"answer": np.array(WORDS, object), "answer_id": np.arange(6)}),
}


@pytest.mark.parametrize("key", ["answer", "answers"])
@pytest.mark.parametrize("cell", CELLS)
def test_a_list_in_a_cell_is_the_same_as_in_json(tmp_path, cell, key):
    found = read(write_csv(tmp_path / "q.csv", asked([CELLS[cell]] * 40, key)))
    assert found == read(write_json(tmp_path / "q.json", asked([WORDS] * 40, "answers")))
    assert (len(found), found[0].answers, found[0].best_answer) == (40, tuple(WORDS), "dark red")


@pytest.mark.parametrize(
    ("cell", "answers"),
    [("red|dark red", ("red", "dark red")), ("3 | 3", ("3", "3")), ("[2 2 10]", ("2", "2", "10"))],
)
def test_bars_and_bare_numbers_are_lists_under_a_plural_name(tmp_path, cell, answers):
    assert read(write_csv(tmp_path / "q", asked([cell], "answers")))[0].answers == answers


@pytest.mark.parametrize(
    ("key", "cell"),
    [
        ("answers", "red, blue"),
        ("answers", "red;blue"),
        ("answers", "red\nblue"),
        ("answers", "red#blue"),
        ("answer", "[red blue]"),
        ("answer", "{'red', 'blue'}"),
        ("answer", "red|blue"),
        ("answer", "no,no,yes"),
        ("answer", "[1, 2]"),
    ],
)
def test_a_column_that_can_be_read_two_ways_is_refused_by_name(tmp_path, key, cell):
    file = write_csv(tmp_path / "q", asked([cell, cell, "no"], key))
    with pytest.raises(InputError, match=f"line 2: .* could be one answer or several.*={key}"):
        read(file)
    assert read(file, field=[f"answer={key}"])[0].answers == (cell,)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("['red', 'blue'", "is malformed"),
        ("['it's', 'blue']", "is malformed"),
        ("[red, blue]", "is malformed"),
        ("[__import__('os').getpid()]", "is malformed"),
        (str(np.array(["red"] * 1001)), "should be text, not Ellipsis"),
        ("{'red': 7}", "nor their scores from 0 to 1"),
    ],
)
def test_a_broken_list_is_never_one_answer(tmp_path, cell, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read(write_csv(tmp_path / "q", asked([cell], "answers")))


def test_a_sentence_is_one_answer(tmp_path, capsys):
    records = [
        {"Image_ID": f"plate{n}", "Questions": "What is beside it?", "Answers": answer}
        for n, answer in enumerate(["a rope", SENTENCE, "1,000"])
    ]
    dataset = import_whole(write_json(tmp_path / "q", records))
    assert [q.answers for q in dataset.questions("test")] == [("a rope",), (SENTENCE,), ("1,000",)]
    assert f"{SENTENCE!r} under 'Answers' could be one answer or" in capsys.readouterr().err
    assert read(write_csv(tmp_path / "q", asked([SENTENCE])))[0].answers == (SENTENCE,)


def test_soft_scores_are_kept_as_given(tmp_path):
    given = [{"tin": 1, "metal": 0.6}, {"wood": 0.3}, {}]
    records = [
        {"img_id": f"pic{n}", "question_id": n, "sent": "What is it made of?", "label": label}
        for n, label in enumerate(given)
    ]
    dataset = import_whole(write_json(tmp_path / "q", records))
    assert labels_of(dataset) == given
    assert [q.best_answer for q in dataset.questions("test")] == ["tin", "wood", None]
    assert dataset.questions("test")[0].scores == (1, 0.6)
    assert read(write_json(tmp_path / "q", asked([{"tin": "0.6"}], "label")))[0].scores == (0.6,)


@pytest.mark.parametrize("write", [write_json, write_csv, write_parquet])
def test_a_list_of_scores_beside_distinct_answers_gives_their_scores(tmp_path, write):
    records = asked([["tin", "metal"], ["tin", "tin"]], "answers")
    first, second = read(write(tmp_path / "q", [r | {"scores": [1.0, 0.6]} for r in records]))
    assert (first.answers, first.scores) == (("tin", "metal"), (1, 0.6))
    assert (second.answers, second.scores) == (("tin", "tin"), ())


def test_soft_scores_survive_a_resplit(tmp_path):
    records = asked([{"tin": 1, "metal": 0.6}, {"wood": 0.9}, {"wood": 0.9}] * 4, "label")
    typed = [record | {"question_type": f"kind {n % 4}"} for n, record in enumerate(records)]
    first = import_whole(write_json(tmp_path / "q", typed)).path.parent
    flags = ["--out", str(tmp_path / "cp"), "--val-fraction", "0"]
    assert run(["data", "resplit", str(first), *flags]) == 0
    assert {"tin": 1, "metal": 0.6} in labels_of(Dataset(tmp_path / "cp"), "train")


def test_each_labelled_sentence_of_an_image_is_a_question(tmp_path):
    def images(numbers):
        sentences = {"captions": ["A wet dog."], "toy": ["Is it wet?", "What is it?"]}
        labels = {"toy": [{"no": 1}, {"dog": 0.9, "pup": 0.3}]}
        return [{"img_id": f"pic{n}", "sentf": sentences, "labelf": labels} for n in numbers]

    train = write_json(tmp_path / "train", images(range(40)))
    test = write_parquet(tmp_path / "test", images(range(40, 50)))
    dataset = import_data(tmp_path / "out", train=train, test=test, val_fraction=0, keep="source")
    assert (dataset.sizes["train"], dataset.sizes["test"]) == (80, 20)
    assert labels_of(dataset)[:2] == [{"no": 1}, {"dog": 0.9, "pup": 0.3}]
    second = dataset.questions("test")[1]
    assert (second.image, second.text, second.kept) == (
        "pic40",
        "What is it?",
        (("source", "toy"),),
    )

    uneven = [images([1])[0] | {"labelf": {"toy": [{"no": 1}]}}]
    with pytest.raises(
        InputError, match=r"record 1: its questions are not laid out as in .*labelf"
    ):
        read(write_json(tmp_path / "uneven", uneven))


@pytest.mark.parametrize("copies", [1, 10])
@pytest.mark.parametrize(
    "answers", [["A", "B", "C", "D"], ["-5", "5", "A+", "A-", "A"], ["<3 cm", ">3 cm", "?", "the"]]
)
def test_distinct_answers_stay_distinct(tmp_path, capsys, answers, copies):
    file = write_json(tmp_path / "q", asked([[answer] * copies for answer in answers]))
    assert labels_of(import_whole(file)) == [{answer.lower(): 1} for answer in answers]
    assert "merges" not in capsys.readouterr().err


UNLIKE = [
    *(("7", "-7"), ("$7", "-$7"), ("7", "(-7)"), ("7", "- 7"), ("5", "(5)"), ("5", "<5")),
    *(("1/2", "1-2"), ("1/2", "1 2"), ("1,5", "15"), ("1,25", "12,5"), ("3+4", "3-4")),
    *(("x>1", "x=1"), ("x-y", "x/y"), ("C++", "C"), ("vitamin A", "vitamin"), ("A, B", "B")),
    *(("A and B", "and B"), ("hepatitis A virus", "hepatitis virus"), ("[3, -4]", "3, 4")),
]
ALIKE = [
    *(("Two", "2"), ("a dog", "The dog."), ("1,000", "1000"), ("t-shirt", "T shirt")),
    *(("1/2", "1 / 2."), ("COVID-19", "covid 19"), ("red, blue", "red blue"), ("5 A.M.", "5 am")),
]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("pair", UNLIKE + ALIKE, ids=str)
def test_answers_merge_only_if_they_mean_the_same(pair, step):
    first, second = pair[::step]
    both = [question(1, answer=first), question(2, answer=second)]
    for train in (both[:1], both):
        answers = collect_answers(train, 1, keep_marks=True)
        marked = {name: own for name, own in answers.items() if meaning_of(own).marks}
        labeller = Labeller(Vocabulary([], list(answers), marked=marked))
        others = {0: 1} if pair in ALIKE else {1: 1} if train is both else {}
        assert [labeller.scores(own) for own in both] == [{0: 1}, others]


def test_an_unseen_sign_scores_nothing_in_any_test_set_and_merges_are_named(tmp_path, capsys):
    train = write_json(tmp_path / "train", asked(["1/2", "7", "Yes", "yes."]))
    test = write_json(tmp_path / "test", asked(["-7", "1-2", "1/2", "YES"], first=11))
    dataset = import_whole(train, test=test)
    assert labels_of(dataset) == [{}, {}, {"1 2": 1}, {"yes": 1}]
    assert "differently: 'yes' = 'yes.'." in capsys.readouterr().err
    later = write_json(tmp_path / "later", asked(["-7", "1 2", "1/2"], first=21))
    dataset = import_data(dataset.path.parent, test_set=f"later={later}")
    assert labels_of(dataset, "test/later") == [{}, {}, {"1 2": 1}]


def test_the_summary_spells_answers_as_the_data_does(tmp_path):
    dataset = import_whole(write_json(tmp_path / "q", asked(["=1+1", "=1+1", "The Cat"])))
    assert list(summarize(dataset)["priors"][0]["train"]) == ["=1+1", "The Cat"]
    shares = answer_shares(dataset, "test", np.zeros(3, int))
    assert shares == {"none of the above": {"=1+1": 100, "The Cat": 0}}


@pytest.mark.parametrize(
    ("lists", "meaning"),
    [
        ([["$40"], ["$40", "40"]] * 20, "alternatives"),
        ([["ITC Ltd", "itc ltd"]] * 40, "alternatives"),
        ([["stop"]] * 30 + [["stop", "stop"]] * 10, "alternatives"),
        ([["a"], ["a", "b"], ["a", "b", "c"]] * 13 + [["a", "a"]], "alternatives"),
        ([TEN] * 40, "votes"),
        ([TEN] * 20 + [["teal"]] * 20, "votes"),
        ([["a", "b", "c"]] * 30 + [["a", "a", "c"]] * 10, "votes"),
        ([["a"]] * 40, None),
    ],
)
def test_lists_hold_votes_if_their_answers_repeat(lists, meaning):
    assert list_meaning(lists) == meaning


def test_a_best_answer_beside_alternatives_is_one_of_them(tmp_path):
    records = [record | {"answer": "$40"} for record in asked([["40", "forty", ""]], "answers")]
    (found,) = read(write_json(tmp_path / "q", records))
    assert (found.answers, found.scores) == (("$40", "40", "forty"), (1, 1, 1))


def test_the_flag_corrects_the_meaning_and_a_later_test_set_shares_it(tmp_path):
    file = write_json(tmp_path / "q", asked([["$40"], ["$40", "40"]] * 5, "answers"))
    assert labels_of(import_whole(file))[1] == {"$40": 1, "40": 1}
    dataset = import_whole(file, answers="votes")
    assert labels_of(dataset)[1] == {"$40": 0.3, "40": 0.3}
    later = write_json(tmp_path / "later", asked([["$40", "40"]], "answers", first=21))
    dataset = import_data(dataset.path.parent, test_set=f"later={later}")
    assert labels_of(dataset, "test/later") == [{"$40": 0.3, "40": 0.3}]


def number_words(key="direct_answers", **more):
    answers = [["two"] * 10] * 10 + [[f"spice{n}"] * 10 for n in range(30)]
    return [record | more for record in asked(answers, key)]


@pytest.mark.parametrize("options", [{}, {"field": "answers=direct_answers"}])
def test_a_number_word_scores_and_poor_coverage_is_reported(tmp_path, capsys, options):
    file = write_json(tmp_path / "q", number_words())
    assert labels_of(import_whole(file, min_answer_count=9, **options))[0] == {"2": 1}
    assert "coverage is poor. Only 25% of the train questions" in capsys.readouterr().err
    assert all(labels_of(import_whole(file, **options)))
    assert "Warning" not in capsys.readouterr().err


def test_a_set_on_which_nothing_can_be_learnt_is_refused_with_the_cure(tmp_path, capsys):
    file = write_json(tmp_path / "q", number_words("answers", multiple_choice_answer="two"))
    message = refusal(capsys, tmp_path / "out", train=file, test=file)
    assert "nothing can be learnt. Pass --normalize-annotator-answers" in message
    assert labels_of(import_whole(file, normalize_annotator_answers=True))[0] == {"2": 1}
    message = refusal(capsys, tmp_path / "out", train=file, test=file, min_answer_count=99)
    assert "nothing can be learnt. Lower --min-answer-count" in message


def test_such_a_set_from_an_earlier_release_is_not_trained_on(tmp_path, capsys):
    splits = {name: [question(n)] for n, name in enumerate(("train", "val", "test"))}
    write_store(tmp_path, splits, Vocabulary(["what"], ["dog"]))
    flags = ["--method", "question_only", "--data", str(tmp_path), "--out", str(tmp_path / "runs")]
    assert run(["train", *flags]) == 2
    assert "nothing can be learnt. Import it again" in capsys.readouterr().err
