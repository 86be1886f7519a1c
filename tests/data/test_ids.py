"""Ids keep their zeros. Matching forgives zeros that one side lost, but never merges two ids."""

import pytest

from raygge.errors import InputError
from tests.data.samples import (
    import_data,
    import_whole,
    pictures,
    read,
    refusal,
    write_json,
    write_tsv,
)

IDS = ["00123456", "0123456", "0077", "5"]
KEYED = {
    key: {"imageId": n, "question": "Why?", "answer": f"x{n}"} for n, key in enumerate(IDS, start=1)
}


@pytest.fixture
def file(tmp_path):
    return write_json(tmp_path / "q.json", KEYED)


def test_ids_that_differ_in_their_zeros_are_two_questions(tmp_path, file):
    assert [q.id for q in import_whole(file).questions("test")] == IDS
    rows = "".join(f"{key},7,Why?\n" for key in IDS)
    (tmp_path / "q.csv").write_text(f"qid,image,question\n{rows}")
    assert [q.id for q in read(tmp_path / "q.csv")] == IDS


def test_an_annotation_finds_its_question_unless_two_would_fit(tmp_path):
    def answers(*ids):
        questions = [{"qid": key, "image": 1, "question": "Why?"} for key in IDS]
        annotations = [{"qid": key, "answer": "no"} for key in ids]
        files = write_json(tmp_path / "q", questions), write_json(tmp_path / "a", annotations)
        return [q.id for q in read(*files) if q.answers]

    assert answers("0123456", 77, "005") == ["0123456", "0077", "5"]
    with pytest.raises(InputError, match="123456 could be any of the questions 00123456, 0123456"):
        answers(123456)
    with pytest.raises(InputError, match="annotations with no question: 077"):
        answers("077")


@pytest.mark.parametrize("listed", ["0123456\n77\n", '["0123456", 77]', "id\n0123456\n0077\n"])
def test_a_list_of_ids_picks_the_question_as_it_is_written(tmp_path, file, listed):
    (ids := tmp_path / "ids").write_text(listed)
    split = import_data(tmp_path / "out", train=file, test_ids=ids)
    assert [q.id for q in split.questions("test")] == ["0123456", "0077"]
    subset = import_whole(file, test_set=f"some={ids}")
    assert [q.id for q in subset.questions("test/some")] == ["0123456", "0077"]


def test_a_hint_goes_to_the_question_as_it_is_written(tmp_path, file):
    features = write_tsv(tmp_path / "f.tsv", pictures(range(1, 5), counts=(2,)))
    hints = write_json(tmp_path / "hints", {"0123456": [1, 0], "77": [0, 1]})
    found = import_whole(file, features=features, hints=hints).split("test").hints
    assert found.tolist() == [[0, 0], [1, 0], [0, 1], [0, 0]]


def test_images_that_differ_in_their_zeros_never_merge(tmp_path, file, capsys):
    records = [{"image": name, "question": "Why?"} for name in ("07.png", "007.png")]
    with pytest.raises(InputError, match=r"record 2: the images 07.png and 007.png differ only"):
        read(write_json(tmp_path / "two", records))
    features = write_tsv(tmp_path / "f.tsv", pictures([1, 2, 3, 4, 4]))
    first, _, last = features.read_bytes().rpartition(b"\n4\t")
    features.write_bytes(first + b"\n004\t" + last)
    message = refusal(capsys, tmp_path / "out", train=file, test=file, features=features)
    assert "image 4 could be any of 4 in" in message


def test_a_field_can_be_a_nested_key(tmp_path, capsys):
    answers = [{"raw": "Two", "answer": "2", "answer_confidence": "yes"}] * 2
    nested = {"about": {"image": {"id": 7}, "text": "Why?"}, "answers": answers}
    file = write_json(tmp_path / "q", [nested | {"groups": {"local": "7-lamp"}, "a.b": "flat"}])
    field = ["image=about.image.id", "question=About.Text", "question_type=groups.local"]
    (found,) = read(file, field=[*field, "answers=answers.raw"], keep=["a.b"])
    assert (found.image, found.text, found.question_type) == ("7", "Why?", "7-lamp")
    assert (found.answers, found.kept) == (("Two", "Two"), (("a.b", "flat"),))
    mistyped = [*field, "answer_type=groups.locl"]
    message = refusal(capsys, tmp_path / "out", train=file, test=file, field=mistyped)
    assert "no file has a key or column 'groups.locl'" in message
