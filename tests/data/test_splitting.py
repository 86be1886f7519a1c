import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygge.cli import run
from raygge.data.dataset import Dataset
from raygge.data.importing.splitting import split_by_groups, split_by_ids, with_validation
from raygge.errors import InputError
from tests.data.samples import (
    DEFAULTS,
    asked,
    flags,
    import_data,
    question,
    refusal,
    regions_of,
    vqa_records,
    write_json,
)


def carve_validation(train, fraction, by, seed, test=()):
    options = replace(DEFAULTS, val_fraction=fraction, val_by=by, seed=seed)
    splits = with_validation({"train": train, "test": test}, options)
    return splits["train"], splits["val"]


def groups(questions):
    return {(q.question_type, q.best_answer) for q in questions}


@given(st.lists(st.integers(0, 40), min_size=2, unique=True), st.floats(0.001, 0.999))
def test_validation_takes_whole_images_whatever_the_order(images, fraction):
    given = [question(3 * image + n, image=image) for image in images for n in range(3)]
    train, val = carve_validation(given, fraction, "images", 0)
    assert train
    assert val
    assert sorted(train + val, key=given.index) == given
    assert not {q.image for q in train} & {q.image for q in val}
    assert abs(len(val) / 3 - fraction * len(images)) <= 1
    assert carve_validation(given[::-1], fraction, "images", 0)[1] == val[::-1]


def test_the_seed_changes_validation_and_one_image_cannot_be_carved():
    given = [question(number) for number in range(50)]
    assert carve_validation(given, 0.2, "images", 0) != carve_validation(given, 0.2, "images", 1)
    assert carve_validation(given[:1], 0, "images", 0) == (given[:1], [])
    with pytest.raises(InputError, match="--val-fraction 0"):
        carve_validation(given[:1], 0.1, "images", 0)


@given(st.integers(0, 1000), st.sampled_from([0.1, 0.33, 0.5]))
def test_held_out_groups_are_whole_and_can_be_learned(seed, fraction):
    draws = np.random.RandomState(seed).zipf(1.5, 600) % 15
    given = [question(n, kind=f"t{n % 20}", answer=f"a{draw}") for n, draw in enumerate(draws)]
    train, test = split_by_groups(given, fraction, seed, "test")
    assert len(train) + len(test) == len(given)
    assert not groups(train) & groups(test)
    assert {q.best_answer for q in test} <= {q.best_answer for q in train}
    assert {q.question_type for q in test} <= {q.question_type for q in train}
    assert len(test) / len(given) == pytest.approx(fraction, abs=0.05)
    assert split_by_groups(given[::-1], fraction, seed, "test")[1] == test[::-1]


def test_data_with_no_movable_group_is_reported():
    with pytest.raises(InputError, match="can be held out for test"):
        split_by_groups([question(1), question(2, answer="dog")], 0.5, 0, "test")


@pytest.mark.parametrize("repeated", [5, 20])
def test_no_question_of_test_is_carved_into_validation(repeated):
    given = [question(n, image=n // 2, text=f"Is it {n % 2}?") for n in range(40)]
    test = [question(100 + n, image=n, text="is it 0") for n in range(repeated)]
    train, val = carve_validation(given, 0.5, "images", 0, test)
    assert len(train) + len(val) == 40
    assert not [q for q in val if q.text == "Is it 0?" and int(q.image) < repeated]
    assert len(val) == (20 if repeated == 5 else 10)


def test_a_test_that_is_mostly_train_is_refused_and_a_given_val_loses_tests(tmp_path, capsys):
    def file(name, first, count):
        return write_json(tmp_path / name, asked(["yes"] * count, first=first))

    options = {"train": file("train", 1, 10), "test": file("test", 5, 10)}
    assert "60% of the test questions are in train" in refusal(capsys, tmp_path / "a", **options)
    assert import_data(tmp_path / "a", allow_overlap=True, **options).sizes["test"] == 10
    options |= {"test": file("test", 11, 10), "val": file("val", 20, 4)}
    assert [q.id for q in import_data(tmp_path / "b", **options).questions("val")] == [
        "21",
        "22",
        "23",
    ]
    everything = write_json(tmp_path / "ids", list(range(1, 11)))
    message = refusal(capsys, tmp_path / "c", train=options["train"], test_ids=everything)
    assert "lists every question" in message


def test_validation_by_groups(tmp_path, questions, capsys):
    dataset = import_data(tmp_path, val_by="groups", val_fraction=0.6, **questions)
    assert not groups(dataset.questions("train")) & groups(dataset.questions("val"))
    # Only yes and no occur under two types, so each can leave just one.
    assert sorted(answer for _, answer in groups(dataset.questions("val"))) == ["no", "yes"]
    assert "held out for validation, not 60%" in capsys.readouterr().err


def test_a_list_of_ids_rebuilds_the_published_split(tmp_path):
    def files(name, questions, annotations):
        pairs = {"questions": questions, "annotations": annotations}.items()
        return [write_json(tmp_path / f"{name}_{kind}.json", {kind: rows}) for kind, rows in pairs]

    official = files("train", *vqa_records(range(1, 30))), files("val", *vqa_records(range(30, 40)))
    everything = vqa_records(range(1, 40))
    test_ids = [q["question_id"] for q in everything[0][::3]]

    def side(is_test):
        return [[r for r in rs if (r["question_id"] in test_ids) == is_test] for rs in everything]

    published = import_data(
        tmp_path / "published", train=files("a", *side(False)), test=files("b", *side(True))
    )
    listed = write_json(tmp_path / "qid2type.json", dict.fromkeys(test_ids[::-1], "other"))
    pooled = import_data(tmp_path / "pooled", train=official[0] + official[1], test_ids=listed)
    apart = import_data(tmp_path / "apart", train=official[0], test=official[1], test_ids=listed)
    assert [int(q.id) for q in pooled.questions("test")] == test_ids
    assert pooled.fingerprint == apart.fingerprint == published.fingerprint


KNOWN = [question(number) for number in range(20)]
LISTS = [
    json.dumps,
    lambda ids: json.dumps(dict.fromkeys(ids, "yes/no")),
    lambda ids: json.dumps({"info": {}, "questions": [{"question_id": str(n)} for n in ids]}),
    lambda ids: "".join(json.dumps({"qid": n}) + "\n" for n in ids),
    lambda ids: pickle.dumps(set(ids), 0),
    lambda ids: pickle.dumps(np.array(ids)),
    lambda ids: ", ".join(map(str, ids)),
    lambda ids: "Test ids 2024\r\n\r\n" + "".join(f" {n} \r\n\r\n" for n in ids),
    lambda ids: "image;Question ID\n" + "".join(f'19;"{n}"\n' for n in ids),
]


@pytest.mark.parametrize("write", LISTS)
@given(
    ids=st.lists(st.integers(0, 18), min_size=1, unique=True),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_ids_survive_any_form(scratch, write, ids, encoding):
    content = write(ids)
    (scratch / "ids").write_bytes(content.encode(encoding) if isinstance(content, str) else content)
    _, test = split_by_ids(KNOWN, [scratch / "ids"], DEFAULTS, "question")
    assert [int(q.id) for q in test] == sorted(ids)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("70\n3\n80\n", "2 of the 3 ids in .* belong to no question: 70, 80"),
        ("[]", "lists no question ids"),
        ("[[1, 2]]", "should be a list of question ids"),
    ],
)
def test_a_bad_list_is_reported(tmp_path, text, message):
    (tmp_path / "ids").write_text(text)
    with pytest.raises(InputError, match=message):
        split_by_ids(KNOWN, [tmp_path / "ids"], DEFAULTS, "question")


def test_a_mistyped_first_id_is_not_taken_for_a_title(tmp_path):
    (tmp_path / "ids").write_text("Test questions\nq7\nq1\n")
    with pytest.raises(InputError, match="belong to no question: q7"):
        split_by_ids([question("q1"), question("q2")], [tmp_path / "ids"], DEFAULTS, "question")


def resplit(source, **options):
    return run(["data", "resplit", str(source), *flags(**options)])


def test_resplit_moves_questions_with_all_that_belongs_to_them(tiny, tmp_path, capsys):
    def by_id(dataset):
        found = {}
        for name in ("train", "val", "test"):
            rows = dataset.questions(name), dataset.split(name).hints, dataset.split(name).nouns
            for record, *arrays in zip(*rows, strict=True):
                arrays += regions_of(dataset, record.image)
                found[record.id] = record, [array.tobytes() for array in arrays]
        return found

    assert resplit(tiny.path.parent, out=tmp_path, test_fraction=0.2, json=True) == 0
    report, new = json.loads(capsys.readouterr().out), Dataset(tmp_path)
    assert by_id(new) == by_id(tiny)
    assert not groups(new.questions("train") + new.questions("val")) & groups(new.questions("test"))
    assert report["before"]["test"]["prior_shift"] < report["splits"]["test"]["prior_shift"] == 100
    assert "builtin" not in new.source


def test_resplit_keeps_vectors_and_options_and_tells_equal_ids_apart(tmp_path, questions):
    (tmp_path / "glove").write_text("dog 1 2\nmany 3 4\n")
    both = dict.fromkeys(("train", "test"), questions["train"])
    import_data(tmp_path / "a", glove=tmp_path / "glove", max_question_length=3, **both)
    assert resplit(tmp_path / "a", out=tmp_path / "b") == 0
    new = Dataset(tmp_path / "b")
    vectors = zip(new.vocabulary.words, new.embeddings.tolist(), strict=True)
    assert {word: v for word, v in vectors if any(v)} == {"dog": [1, 2], "many": [3, 4]}
    assert new.vocabulary.max_question_length == 3
    assert len({q.id for name in ("train", "val", "test") for q in new.questions(name)}) == 48


def test_resplit_never_replaces_its_source(tiny, capsys):
    assert resplit(tiny.path.parent, out=tiny.path.parent, overwrite=True) == 2
    assert "would replace the dataset that it reads" in capsys.readouterr().err
