import dataclasses

import numpy as np
import pytest
import torch

from raygge.data.dataset import Dataset
from raygge.data.records import ImageStream, Question, SparseRows
from raygge.data.store import write_store
from raygge.data.vocabulary import Vocabulary
from raygge.errors import DivergedError
from raygge.methods import Prediction
from raygge.training.evaluation import evaluate, predict_split, scored_splits
from raygge.training.metrics import (
    GroundingConfig,
    Predictions,
    accuracy_metrics,
    grounding_metrics,
    metric_names,
    official_score,
    scorecard,
)
from tests.methods import harness as h
from tests.support import assert_golden, golden_cases


class Lookup(torch.nn.Linear):
    """Gives each question its own row of `scores`. An image's first feature is its row."""

    def __init__(self, scores, attention=None):
        super().__init__(1, 1, dtype=torch.float64)
        self.scores, self.attention = scores, attention

    def predict(self, inputs):
        rows = inputs.features[:, 0, 0].long()
        attention = None if self.attention is None else self.attention[rows]
        return Prediction(self.scores[rows], attention)


def store(directory, answers, **splits):
    """A dataset from (question type, answer type, annotators' answers) entries."""
    questions = {
        name: [
            Question(
                f"{name}{n}", str(n), "what", kind, group.replace("/", "_"), tuple(given), None
            )
            for n, (kind, group, given) in enumerate(splits.get(name, []))
        ]
        for name in ("train", "val", "test")
    }
    count = max(map(len, questions.values()))
    features = np.arange(count, dtype=np.float32).repeat(6)[:, None]
    images = ImageStream([str(n) for n in range(count)], [6] * count, 1, False, [(features, None)])
    write_store(directory, questions, Vocabulary(["what"], answers), images=images)
    return Dataset(directory)


def by_name(metrics, prefix, expected):
    return [metrics[prefix + name.replace("/", "_")] for name in expected]


@pytest.mark.golden
@golden_cases("cgd")
def test_soft_accuracy_and_grounding(case, tmp_path):
    given = case["inputs"]
    entries = [("what", group, ["0"]) for group in given["answer_type"]]
    dataset = store(tmp_path, list("0123456"), test=entries)
    # A store would round these to the scores of whole annotators, and to float32.
    labels = SparseRows.from_dicts({c: s for c, s in enumerate(row) if s} for row in given["y"])
    arrays = dataclasses.replace(
        dataset.split("test"), labels=labels, hints=np.array(given["hint"])
    )
    dataset.split = lambda _: arrays
    method = Lookup(h.tensor(given["z"]), h.tensor(given["attention"]))
    config = GroundingConfig(**{k.removeprefix("cgd_"): v for k, v in case["switches"].items()})
    assert config == GroundingConfig()

    each_epoch = evaluate(method, dataset, ["test"], 5)
    found = predict_split(method, dataset, "test", 5)
    metrics, counts = scorecard(dataset, "test", found, config, "2021")
    assert each_epoch == pytest.approx({name: metrics[name] for name in each_epoch})
    assert list(each_epoch) == metric_names(dataset, "test")
    assert counts["test/cgd"] == sum(map(any, given["hint"])) == 14
    for name, expected in case["outputs"].items():
        if name == "per_answer_type":
            assert_golden(by_name(metrics, "test/", expected), list(expected.values()))
        else:
            assert_golden(metrics["test/" + name.replace("overall", "accuracy")], expected)


@pytest.mark.golden
@golden_cases("vqa_accuracy")
def test_official_accuracy(case, tmp_path):
    questions, expected = case["inputs"]["questions"], case["outputs"]
    evaluator = case["switches"]["official_evaluator"]
    answers = sorted({question["prediction"] for question in questions})
    entries = [(q["question_type"], q["answer_type"], q["answers"]) for q in questions]
    dataset = store(tmp_path, answers, test=entries)
    found = Predictions(np.array([answers.index(q["prediction"]) for q in questions]), None)
    metrics, _ = scorecard(dataset, "test", found, GroundingConfig(), evaluator)

    each = [100 * official_score(q["prediction"], q["answers"], evaluator) for q in questions]
    assert_golden(each, expected["per_question"])
    assert_golden(metrics["test/official/accuracy"], expected["overall"])
    for name, prefix in (("per_answer_type", ""), ("per_question_type", "question_type/")):
        got = by_name(metrics, "test/official/" + prefix, expected[name])
        assert_golden(got, list(expected[name].values()))


def test_balanced_tail_and_robust_by_hand(tmp_path):
    def entries(*groups):
        return [(kind, "other", [answer]) for kind, answer, size in groups for _ in range(size)]

    dataset = store(
        tmp_path,
        ["p", "b", "c"],
        # In `one` the usable groups have a mean size of 25, so all but "p" are under 30 and tail.
        # `two` has a single usable group, and is left out of the tail.
        train=entries(("one", "p", 40), ("one", "b", 10), ("one", "c", 3), ("two", "p", 20)),
        val=entries(("one", "p", 20), ("one", "b", 4), ("one", "unknown", 1), ("two", "c", 5)),
    )
    answers = np.array([0] * 20 + [1, 1, 0, 0] + [0] + [2, 0, 0, 0, 0])
    one = (20 / 20 + 2 / 10) / (20 / 20 + 4 / 10 + 1 / 10)
    balanced, tail = 100 * (25 * one + 5 * 0.2) / 30, 100 * 2 / 5
    assert accuracy_metrics(dataset, "val", answers) == pytest.approx(
        {
            "val/accuracy": 100 * 23 / 30,
            "val/other": 100 * 23 / 30,
            "val/balanced": balanced,
            "val/tail": tail,
            "val/robust": 2 * balanced * tail / (balanced + tail),
            "val/contrary": 100 * 3 / 30,  # three answers depart from "p", and all are right
        }
    )


def test_with_no_tail_robust_is_balanced_and_empty_groups_are_missing(tmp_path):
    dataset = store(
        tmp_path, ["p"], train=[("x", "number", ["p"])], val=[("x", "other", ["p"])] * 2
    )
    found = Predictions(np.zeros(2, int), None)
    metrics, counts = scorecard(dataset, "val", found, GroundingConfig(), "2021")
    names = ["accuracy", "other", "balanced", "robust", "upper_bound", "question_type/x"]
    assert metrics == {f"val/{name}": 100 for name in names} | {"val/contrary": 0}
    assert counts == {"val/accuracy": 2, "val/other": 2, "val/question_type/x": 2}


@pytest.mark.parametrize(
    ("threshold", "count", "mass"), [(0.1, 100, 125), (0.2, 0, 25), (0.8, 0, 0)]
)
def test_the_attention_threshold_is_exclusive_and_cgd_needs_both_groups(threshold, count, mass):
    attention, hints = np.float32([[0.2, 0.8]]), np.float32([[1, 0.25]])
    config = GroundingConfig(attention_threshold=threshold)
    found = grounding_metrics(np.ones(1), attention, hints, config)
    assert found == {"cgr": count, "cgr_mass": mass}


def test_scores_that_are_not_finite_mean_divergence(tmp_path):
    dataset = store(tmp_path, ["p", "b"], val=[("x", "other", ["p"])])
    with pytest.raises(DivergedError, match="val"):
        evaluate(Lookup(h.tensor([[0, float("nan")]])), dataset, ["val"], 4)


def test_an_unlabelled_split_has_no_metrics(tmp_path):
    dataset = store(tmp_path, ["p"], test=[("x", "other", [])])
    assert "test" not in scored_splits(dataset, test=True)


def test_confidence_is_a_softmax_unless_the_scores_are_probabilities_already(tmp_path):
    dataset = store(tmp_path, list("01"), test=[("what", "other", ["0"])] * 2)
    method = Lookup(h.tensor([[0, np.log(3)], [0.9, 0.1]]), h.tensor([[1.0], [1.0]]))
    assert predict_split(method, dataset, "test", 5).confidence == pytest.approx([0.75, 0.9])
