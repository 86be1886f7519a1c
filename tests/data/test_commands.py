import io
import json
import subprocess
import sys

import numpy as np
import pytest

from raygge import api
from raygge.cli import run
from tests.data import layouts
from tests.data.samples import (
    dense,
    flags,
    import_data,
    import_whole,
    pictures,
    refusal,
    vqa_records,
    write_json,
)
from tests.support import ROOT


def test_single_answers_score_one_and_come_from_train_alone(tmp_path):
    records = [{"image": n, "question": f"What is w{n}?", "answer": f"The X{n}"} for n in range(10)]
    train = write_json(tmp_path / "train.json", records)
    test = write_json(tmp_path / "test.json", [{"image": 0, "question": "Who?", "answer": "new"}])
    dataset = import_data(tmp_path / "out", train=train, test=test)
    assert dataset.sizes == {"train": 9, "val": 1, "test": 1}
    assert dataset.vocabulary.answers == [f"x{q.image}" for q in dataset.questions("train")]
    assert np.array_equal(dense(dataset, "train"), np.eye(9))
    assert not dense(dataset, "val").any()
    wide = import_data(tmp_path / "a", train=train, test=test, question_vocab_splits="all")
    assert len(wide.vocabulary.words) == 13

    narrow = import_data(tmp_path / "b", train=train, test=test, max_question_length=2)
    assert len(narrow.vocabulary.words) == 11
    assert narrow.split("train").tokens[0].tolist() == [0, 1]
    assert narrow.split("test").tokens.tolist() == [[11, 11]]


def test_annotators_answers_count_as_written_unless_asked(tmp_path, capsys):
    files = [write_json(tmp_path / str(n), rows) for n, rows in enumerate(vqa_records(range(20)))]
    options = {"train": files, "test": files, "val_fraction": 0}
    written = import_data(tmp_path / "a", **options)
    assert "About 10% of the annotators' answers, such as 'Two'" in capsys.readouterr().err
    normalised = import_data(tmp_path / "b", normalize_annotator_answers=True, **options)
    assert written.vocabulary.answers == ["no", "yes", "2", "red"]
    assert dense(written, "train")[0].tolist() == [1, 0.3, 0, 0]
    assert dense(normalised, "train")[0].tolist() == [1, 0.3, 0.3, 0]
    assert "Lower --min-answer-count" in refusal(
        capsys, tmp_path / "c", min_answer_count=21, **options
    )


def test_nouns_are_marked_on_the_padded_tokens(tmp_path):
    pytest.importorskip("textblob", reason="needs the nouns extra")
    texts = ["Is the man's dog wet?", "How many red cars are in the street behind the house?"]
    records = [{"image": n, "question": text, "answer": "no"} for n, text in enumerate(texts)]
    file = write_json(tmp_path / "q.json", records)
    dataset = import_whole(file, nouns=True, max_question_length=8)
    words = np.array([*dataset.vocabulary.words, ""])[dataset.split("test").tokens]
    assert words[dataset.split("test").nouns].tolist() == ["man", "dog", "cars", "street"]


def test_the_missing_nouns_extra_is_named(tmp_path, questions, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "textblob.en", None)
    assert "pip install 'raygge[nouns]'" in refusal(capsys, tmp_path, nouns=True, **questions)


def test_the_api_takes_the_same_options(tmp_path, questions):
    summary = api.import_data(out=str(tmp_path / "a"), shift=True, **questions)
    assert summary["fingerprint"] == import_data(tmp_path / "b", **questions).fingerprint
    assert summary["shifted"]
    for options, message in [
        ({"val_fration": 0}, "Did you mean 'val_fraction'"),
        ({"val_fraction": 2}, "^--val-fraction 2.0: choose"),
        ({"answers": "all"}, "answers: .* 'votes' or 'alternatives'"),
    ]:
        with pytest.raises(api.InputError, match=message):
            api.import_data(out=tmp_path / "c", **questions, **options)


def test_unsegmented_text_is_announced_and_prints_in_any_locale(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii"))
    records = [{"image": n, "question": "这是什么器官?", "answer": "肺"} for n in range(2)]
    file = write_json(tmp_path / "q.json", records)
    assert import_data(tmp_path, train=file, test=file).vocabulary.answers == ["肺"]
    assert "Many questions are a single token" in capsys.readouterr().err
    assert rb"\u80ba (100%)" in output.buffer.getvalue()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"val_fraction": 1}, "--val-fraction 1.0"),
        ({"val_fraction": "nan"}, "--val-fraction nan"),
        ({"min_answer_count": 0}, "--min-answer-count 0"),
        ({"max_question_length": 0}, "--max-question-length 0"),
        ({"features": "a", "images": "b"}, "not both"),
        ({"hints": "a"}, "--hints needs --features or --images"),
        ({"glove": "absent.txt"}, "cannot read absent.txt: No such file"),
        ({"features": "absent.tsv"}, "cannot read absent.tsv: No such file"),
        ({"field": "qestion=x"}, "Did you mean 'question'?"),
        ({"field": "answer"}, "write FIELD=NAME"),
        ({"field": "answer=reply"}, "no file has a key or column 'reply'"),
    ],
)
def test_bad_flags_are_reported(tmp_path, questions, capsys, options, message):
    assert message in refusal(capsys, tmp_path / "out", **questions, **options)
    assert not (tmp_path / "out").exists()


@pytest.fixture
def shifted(tmp_path, capsys):
    def write(name, rows):
        keys = ("image", "question_type", "answer")
        records = [dict(zip(keys, row, strict=True), question="Which?") for row in rows]
        return write_json(tmp_path / name, records)

    kind = "[bold]$\\a$"
    train = write("train", [(1, kind, "x"), (2, kind, "x"), (3, kind, "x"), (4, kind, "y")])
    test = write("test", [(1, kind, "X"), (2, kind, "y"), (5, kind, "y"), (6, kind, "z")])
    import_data(tmp_path / "out", train=train, test=test, val_fraction=0, json=True)
    return tmp_path / "out", json.loads(capsys.readouterr().out)


def test_info_gives_the_figures_worked_by_hand(shifted, capsys):
    directory, imported = shifted
    assert run(["data", "info", str(directory), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary == imported
    assert (summary["answers"], summary["regions"], summary["feature_size"]) == (2, 0, 0)
    assert summary["splits"]["test"] == {
        **{"questions": 4, "images": 4, "labelled": True, "hints": 0},
        **{"answer_coverage": 75, "accuracy_ceiling": 75, "prior_accuracy": 25, "prior_shift": 50},
    }
    assert summary["splits"]["val"]["accuracy_ceiling"] is None
    assert summary["shared"] == {"images": 2, "records": 1, "first_question_ids": ["5"]}
    assert summary["priors"][0]["test"] == {"x": 25, "y": 50, "z": 25}


def test_the_table_and_the_plot_show_users_text_as_it_is(shifted, tmp_path, capsys):
    command = ["data", "info", str(shifted[0]), "--plot"]
    assert run([*command, str(tmp_path / "plot.svg")]) == 0
    assert "[bold]$\\a$ x (75%) y (50%)" in " ".join(capsys.readouterr().out.split())
    assert "[bold]$\\a$ (shift 50%)" in (tmp_path / "plot.svg").read_text()
    assert run([*command, str(tmp_path / "plot.txt")]) == 2


def test_importing_features_loads_no_heavy_library(tmp_path, questions):
    features = layouts.cadene(tmp_path, pictures(range(1, 9)))
    script = (
        "import sys; from raygge.cli import run\n"
        "assert run(['data', 'import', '--help']) == 0 and 'numpy' not in sys.modules\n"
        "assert run(sys.argv[1:]) == 0\n"
        "print({'torch', 'ray', 'mlflow', 'matplotlib', 'transformers'} & set(sys.modules))"
    )
    arguments = ["data", "import", *flags(out=tmp_path / "out", features=features, **questions)]
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], cwd=ROOT)
    assert output.splitlines()[-1] == b"set()"
