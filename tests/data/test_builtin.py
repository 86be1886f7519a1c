from raygge.data import builtin
from raygge.data.dataset import Dataset
from raygge.data.summary import summarize

SIZES = {"train": 40, "val": 10, "test": 10}


def test_the_seed_decides_the_content(tmp_path):
    def fingerprint(name, seed):
        builtin.generate(tmp_path / name, SIZES, seed)
        return Dataset(tmp_path / name).fingerprint

    assert fingerprint("a", 0) == fingerprint("b", 0) != fingerprint("c", 1)


def test_it_is_generated_once(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYGGE_CACHE", str(tmp_path))
    monkeypatch.setattr(builtin, "SIZES", SIZES)
    first = builtin.builtin_dataset()
    inode = first.path.stat().st_ino
    assert first.sizes == SIZES
    assert first.path.is_relative_to(tmp_path)
    assert builtin.builtin_dataset().path.stat().st_ino == inode


def test_priors_hold_in_validation_and_change_in_test(tiny):
    summary = summarize(tiny)
    val, test = (summary["splits"][name] for name in ("val", "test"))
    assert val["prior_accuracy"] > test["prior_accuracy"] + 25
    assert test["prior_shift"] > 2 * val["prior_shift"]
    assert summary["shared"]["images"] == 0


def test_hints_mark_the_counted_objects_and_each_question_has_one_noun(tiny):
    counting = [
        (int(question.best_answer), hint.sum())
        for question, hint in zip(tiny.questions("train"), tiny.split("train").hints, strict=True)
        if question.answer_type == "number"
    ]
    assert counting
    assert all(answer == marked for answer, marked in counting)
    assert set(tiny.split("train").nouns.sum(1)) == {1}
