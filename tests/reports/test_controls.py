import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raygge.analysis.controls import PriorCurve, baseline_controls
from raygge.analysis.statistics import summarize
from raygge.analysis.validation import support
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.loading import Loader
from raygge.data.records import Question
from raygge.data.store import write_store
from raygge.data.views import OtherImages, Reencoded, WholeTrain
from raygge.data.vocabulary import Vocabulary
from raygge.driver.rows import blind_controls
from raygge.results.run import Run
from raygge.training.controls import rarest, table_answers
from raygge.training.diagnostics import answer_shares, diagnose
from raygge.training.loop import fit
from raygge.training.metrics import contrary
from raygge.training.presets import resolve

CPU = torch.device("cpu")


@pytest.fixture
def shifted(tmp_path):
    """`is` has a stray answer and flips its prior. The other types have one answer each."""
    counts = {
        "train": {("is", "yes"): 30, ("is", "no"): 10, ("is", "red"): 1}
        | {("what", "red"): 12, ("can", "yes"): 3},
        "val": {("is", "yes"): 3, ("is", "no"): 1},
        "test": {("is", "yes"): 2, ("is", "no"): 7, ("what", "red"): 1},
    }
    splits = {
        split: [
            Question(f"{split}{kind}{answer}{n}", "0", kind, kind, "other", (answer,), answer)
            for (kind, answer), count in groups.items()
            for n in range(count)
        ]
        for split, groups in counts.items()
    }
    write_store(tmp_path, splits, Vocabulary(["is", "what", "can"], ["yes", "no", "red"]))
    return Dataset(tmp_path)


def test_the_prior_and_its_inverse(shifted):
    scores = {
        row["method"]: [row["metrics"][f"{split}/accuracy"]["mean"] for split in ("val", "test")]
        for row in blind_controls(shifted)
    }
    assert scores == {"prior": [75, 30], "inverted_prior": [25, 80]}


def test_the_inverse_passes_over_stray_answers():
    sizes = np.array([[5000, 900, 30, 200], [8, 1, 3, 0], [0, 0, 4, 0]])
    assert rarest(sizes, sizes.argmax(1)).tolist() == [3, 2, 2]


def test_the_blind_control_is_at_least_the_second_answer_by_soft_score(tmp_path):
    """As in VQA-CP, "no" is never a best answer in train, and only dissenters give it."""

    def ask(count, *answers):
        return [
            Question(f"{answers}{n}", "0", "is", "is", "other", answers, answers[0])
            for n in range(count)
        ]

    train = ask(90, *["yes"] * 8, "no", "no") + ask(10, *["left"] * 10)
    splits = {"train": train, "val": train[:5], "test": ask(4, *["no"] * 10)}
    write_store(tmp_path, splits, Vocabulary(["is"], ["yes", "no", "left"]))
    controls = {row["name"]: row for row in blind_controls(Dataset(tmp_path))}
    assert controls["inverted prior"]["values"]["test/accuracy"] == [100]


def blind_test_answers(folder, train, test):
    """Each group is a question's words, its type, its count and its answers."""

    def ask(groups):
        return [
            Question(f"{text}{answers}{n}", "0", text, kind, "any", (*answers,), answers[0])
            for text, kind, count, *answers in groups
            for n in range(count)
        ]

    groups = [*train, *test]
    words = dict.fromkeys(word for group in groups for word in group[0].split())
    answers = dict.fromkeys(answer for group in groups for answer in group[3:])
    splits = {"train": ask(train), "val": ask(train)[:1], "test": ask(test)}
    write_store(folder, splits, Vocabulary([*words], [*answers]))
    found = table_answers(Dataset(folder))["test"]
    return [[*answers][number] for number in found.inverted], found.is_closed.tolist()


def test_the_blind_table_finds_the_answer_that_is_often_given_and_never_wins(tmp_path):
    count = "how many", "how many"
    train = [(*count, 40, *["2"] * 8, "3", "4"), (*count, 30, *["1"] * 9, "4"), (*count, 20, "3")]
    assert blind_test_answers(tmp_path, train, [(*count, 1, "4")]) == (["4"], [True])


def test_with_single_answers_the_blind_table_gives_what_each_type_lacks(tmp_path):
    train = [
        ("is it", "is it", 20, "no"),
        ("are they", "are they", 20, "yes"),
        ("is it red or blue", "is it", 5, "red"),
        *(("how many", "how many", 20, count) for count in ("1", "3")),
        *(("what color", "what color", 20, colour) for colour in ("red", "blue")),
        *(("what shade", "what shade", 20, colour) for colour in ("red", "black")),
        ("what sport", "what sport", 90, "tennis"),
    ]
    test = [
        ("is it", "is it", 1, "yes"),
        ("are they", "are they", 1, "no"),
        ("how many", "how many", 1, "2"),
        ("what color", "what color", 1, "black"),
        ("did it", "none of the above", 1, "no"),
        ("is it red or blue", "is it", 1, "blue"),
    ]
    answers, is_closed = blind_test_answers(tmp_path, train, test)
    assert answers[:4] == ["yes", "no", "2", "black"]
    assert is_closed == [True, True, True, False, True, False]


def diagnosed(dataset, **settings):
    settings = {"method.name": "baseline", "train.epochs": 1} | settings
    config = resolve(settings, ["small"], DataInfo.of(dataset))
    final = fit(config, dataset, test="at_end")
    found = diagnose(final.method(), final.data.prior, config.train.view(dataset), 64)
    return final, {point["strength"]: point["metrics"] for point in found.summary["prior_curve"]}


@pytest.mark.parametrize(
    ("family", "form"),
    [
        ("bce", lambda p: np.log((p + 0.1) / (1.001 - p))),
        ("sxce", lambda p: np.log(p / p.sum(1, keepdims=True) + 0.1)),
    ],
)
def test_the_curve_takes_the_prior_from_the_logits_in_the_form_of_the_loss(tiny, family, form):
    final, curve = diagnosed(tiny, **{"method.loss_family": family, "train.epochs": 4})
    test = tiny.split("test")
    with torch.no_grad():
        logits = final.method().predict(Loader(tiny, "test", CPU).inputs(np.arange(150))).scores
    offsets = form(final.data.prior.numpy()[test.question_types])
    for t in (0, 1, 2):
        expected = 100 * test.labels.at((logits.numpy() - t * offsets).argmax(1)).mean()
        assert curve[t]["test/accuracy"] == pytest.approx(expected)
    assert curve[0]["test/accuracy"] == final.metrics["test/accuracy"] != curve[2]["test/accuracy"]


def run_of(seed, val, test, **diagnostics):
    metrics = {"val/accuracy": val, "test/accuracy": test}
    settings = {"method.name": "baseline", "seed": seed}
    return Run(f"{seed}", "", settings, "at_end", None, "complete", [], metrics, None, diagnostics)


def with_curve(seed, *points):
    curve = [{"strength": t, "metrics": run_of(0, *p).metrics} for t, p in enumerate(points)]
    return run_of(seed, *points[0], prior_curve=curve)


def gain_of(baseline, *runs):
    return PriorCurve(baseline).with_gains(summarize("", runs, {}))


def test_the_gain_is_taken_from_the_best_point_with_no_less_validation_accuracy():
    baseline = [
        with_curve(1, (50, 20), (40, 30), (20, 10)),
        with_curve(2, (50, 22), (40, 34), (20, 10)),
    ]

    def gains(*runs):
        return gain_of(baseline, *runs)["values"]["test/gain"]

    assert gains(*baseline) == [0, 0]
    assert gains(run_of(1, 45, 30), run_of(2, 45, 30), run_of(3, 45, 30)) == [5, 2, 3.5]
    assert gains(run_of(1, 20, 25)) == gains(run_of(1, 5, 25)) == [-7]  # where the curve has fallen
    assert gains(run_of(1, 60, 24)) == [3]
    assert baseline_controls(baseline, {})[0]["values"]["test/accuracy"] == [30, 34]


SCORES = st.tuples(st.integers(0, 100), st.integers(0, 100))


@given(st.lists(st.lists(SCORES, min_size=3, max_size=3), min_size=1, max_size=3), st.data())
def test_no_row_gains_on_a_point_of_the_curve_that_is_as_good_on_both(curves, data):
    baseline = [with_curve(seed, *points) for seed, points in enumerate(curves)]
    seeds = data.draw(st.sets(st.integers(0, 3), min_size=1))
    found = gain_of(baseline, *(run_of(seed, *data.draw(SCORES)) for seed in seeds))
    means = {name: own["mean"] for name, own in found["metrics"].items()}
    assert np.mean(found["values"]["test/gain"]) == pytest.approx(means["test/gain"], abs=1e-9)
    for point in PriorCurve(baseline).points():
        val, test = (point["metrics"][f"{split}/accuracy"]["mean"] for split in ("val", "test"))
        if val >= means["val/accuracy"] or point["strength"] == 0:
            assert means["test/gain"] <= means["test/accuracy"] - test


def test_a_correction_from_before_the_curve_is_kept_but_never_mixed_with_it():
    old = run_of(1, 50, 20, prior_corrected={"test/accuracy": 19})
    (alone,) = baseline_controls([old], {})
    assert alone["values"] == {"test/accuracy": [19]}
    assert baseline_controls([old, with_curve(2, (50, 22), (40, 34))], {})[0]["seeds"] == [2]


def test_each_test_question_gets_another_test_image(tiny):
    own, other = tiny.image_names("test"), OtherImages(tiny).image_names("test")
    assert set(own) == set(other)
    assert all(a != b for a, b in zip(own, other, strict=True))
    assert np.array_equal(OtherImages(tiny).split("test").tokens, tiny.split("test").tokens)


def test_the_baseline_answers_what_the_inverted_prior_leaves_to_it(tiny):
    settings = {"method.name": "baseline", "train.epochs": 4}
    final = fit(resolve(settings, ["small"], DataInfo.of(tiny)), tiny)
    found = diagnose(final.method(), final.data.prior, tiny, 64)
    test = tiny.split("test")
    own, table, mixed = (
        found.answers[name]["test"] for name in (None, "inverted_prior", "baseline_inverted")
    )
    is_open = test.answer_types == tiny.answer_types.index("other")
    assert np.array_equal(mixed.given, np.where(is_open, own.given, table.given))
    assert np.array_equal(mixed.shuffled, np.where(is_open, own.shuffled, table.given))
    assert not np.array_equal(own.given, own.shuffled)
    scores = found.summary["baseline_inverted"]
    assert scores["test/accuracy"] == pytest.approx(100 * test.labels.at(mixed.given).mean())
    assert "constant" not in found.summary


def test_a_model_that_answers_only_constants_is_marked(tiny):
    settings = {"method.name": "baseline", "train.epochs": 1}
    final = fit(resolve(settings, ["small"], DataInfo.of(tiny)), tiny)
    method = final.method()
    predict = method.predict
    method.predict = lambda inputs: (0 * predict(inputs)[0], None)
    found = diagnose(method, final.data.prior, tiny, 64)
    assert found.summary["constant"]
    assert found.metrics["test/shuffled_drop"] == 0


def test_answer_shares(shifted):
    always_no = np.ones(10, int)
    assert answer_shares(shifted, "test", always_no) == {
        "is": {"yes": 0, "no": 100, "red": 0},
        "what": {"red": 0},
    }


def test_few_usable_question_types_bring_a_warning_with_the_cure(shifted, tiny):
    count, warning = support(shifted, "val/robust")
    assert count.startswith("1 of 3 question types")
    assert "--dev-from-test" in warning
    assert len(support(tiny, "val/robust")) == 1


def test_single_answers_cannot_show_a_shift_and_dissenting_votes_can(shifted, tiny):
    _, warning = support(shifted, "val/contrary")
    assert "cannot see a shift" in warning
    assert "--dev-from-test" in warning
    assert len(support(tiny, "val/contrary")) == 1


def test_support_leaves_out_questions_that_no_model_can_answer(shifted):
    blind_to_no = Reencoded(shifted, Vocabulary(shifted.vocabulary.words, ["yes", "red"]))
    assert "holds 1 of the 4 " in support(shifted, "val/robust")[0]
    assert "holds 0 of the 3 " in support(blind_to_no, "val/robust")[0]
    assert support(blind_to_no, "val/robust")[0].startswith("0 of 3 question types")


@given(st.data())
def test_no_lookup_by_type_earns_any_of_the_blind_objective(tiny, data):
    answers = st.integers(0, len(tiny.vocabulary.answers) - 1)
    guess = np.array([data.draw(answers) for _ in tiny.question_types])
    assert contrary(tiny, guess[tiny.split("val").question_types]) == 0


def test_the_blind_objective_by_hand(shifted):
    """Val's answers are yes, yes, yes and no, and yes is the commonest."""
    # One answer in four departs, and earns its point.
    assert contrary(shifted, np.array([0, 0, 0, 1])) == pytest.approx(100 * math.sqrt(1 / 16))
    # A model that leans against the prior scores more, while it still tells questions apart.
    assert contrary(shifted, np.array([0, 1, 1, 1])) == pytest.approx(100 * math.sqrt(3 / 16))
    assert contrary(shifted, np.array([1, 1, 1, 0])) == 0


def test_the_whole_of_train_holds_the_validation_questions_in_order(tiny):
    whole = WholeTrain(tiny)
    joined = Loader(whole, "train", CPU).batch(np.array([599, 600, 800]))
    last = Loader(tiny, "train", CPU).batch(np.array([599]))
    val = Loader(tiny, "val", CPU).batch(np.array([0, 200]))
    for name in ("labels", "hints", "nouns", "question_types"):
        assert torch.equal(
            getattr(joined, name), torch.cat([getattr(p, name) for p in (last, val)])
        )
    assert torch.equal(joined.inputs.features[1:], val.inputs.features)


def test_a_run_on_all_of_train_has_no_validation_scores(tiny):
    final, curve = diagnosed(tiny, **{"train.include_val": True})
    assert final.data.train_size == 801
    for metrics in (final.metrics, curve[1]):
        assert "test/accuracy" in metrics
        assert not [name for name in metrics if name.startswith("val/")]
