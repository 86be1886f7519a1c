import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raygge.analysis.controls import PriorCurve, blind_controls, rarest
from raygge.analysis.selection import support
from raygge.analysis.statistics import summarize
from raygge.data.dataset import Dataset
from raygge.data.encoding import Vocabulary
from raygge.data.info import DataInfo
from raygge.data.loading import Loader
from raygge.data.records import Question
from raygge.data.store import write_store
from raygge.data.views import Reencoded, WholeTrain
from raygge.results.run import Run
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
    assert blind_controls(Dataset(tmp_path))[1]["values"]["test/accuracy"] == [100]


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


def test_the_gain_is_the_height_above_the_same_seeds_curve():
    baseline = [
        with_curve(1, (50, 20), (40, 30), (20, 10)),
        with_curve(2, (50, 22), (40, 34), (20, 10)),
    ]
    curve = PriorCurve(baseline)

    def gains(*runs):
        return curve.with_gains(summarize("", runs, {}))["values"]["test/gain"]

    assert gains(*baseline) == [0, 0]
    assert gains(run_of(1, 45, 30), run_of(2, 45, 30), run_of(3, 45, 30)) == [5, 2, 3.5]
    assert gains(run_of(1, 60, 21), run_of(2, 5, 9)) == [1, -1]  # beyond either end
    assert curve.control({})["values"]["test/accuracy"] == [30, 34]


def test_a_correction_from_before_the_curve_is_kept_but_never_mixed_with_it():
    old = run_of(1, 50, 20, prior_corrected={"test/accuracy": 19})
    assert PriorCurve([old]).control({})["values"] == {"test/accuracy": [19]}
    assert PriorCurve([old, with_curve(2, (50, 22), (40, 34))]).control({})["seeds"] == [2]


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
