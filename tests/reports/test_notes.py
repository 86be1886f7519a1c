"""What a table says about how its winner was chosen."""

import random

import optuna
import pytest

from raygge.analysis.searches import selection_rule
from raygge.analysis.statistics import mean_and_sd
from raygge.reporting.notes import notes
from raygge.results.ranking import Rule
from raygge.results.run import Run
from tests.reports.samples import findings, outcome_of, row

RANGES = {
    "rate": optuna.distributions.FloatDistribution(1e-4, 1, log=True),
    "noise": optuna.distributions.FloatDistribution(0, 1),
}


def notes_on(*trials):
    """Each trial is its rate, its noise and its score."""
    study = optuna.create_study(direction="maximize", study_name="search")
    runs = {}
    for number, (*values, score) in enumerate(trials):
        params = dict(zip(RANGES, values, strict=True))
        study.add_trial(optuna.create_trial(params=params, distributions=RANGES, value=score))
        about = {"state": "complete", "metrics": {"dev/accuracy": score}, "params": params}
        key = f"trial-{number}"
        runs[key] = Run(key, "", {}, "never", search="search", number=number, **about)
    search = outcome_of(study, runs, "dev/accuracy")
    return " ".join(notes(findings([row("gge (tuned)", [1, 2])], searches=[search])))


def test_a_near_tie_is_noted():
    assert "leads trial 0 by 0.10" in notes_on((0.01, 0.5, 40), (0.1, 0.5, 40.1), (0.2, 0.5, 30))
    assert "near tie" not in notes_on((0.01, 0.5, 40), (0.1, 0.5, 42))


@pytest.mark.parametrize(
    ("rate", "noise", "expected"),
    [
        (1.1e-4, 0.5, "rate (low end)"),
        (0.01, 0.99, "noise (high end)"),
        (0.01, 0.5, None),  # the middle of a logarithmic range
        (0.01, 0, None),  # nothing lies below
    ],
)
def test_a_winner_at_the_edge_of_a_range_is_noted(rate, noise, expected):
    text = notes_on((rate, noise, 50), (1, 1, 10))
    assert expected in text if expected else "edge" not in text


def test_a_gain_whose_interval_reaches_zero_does_not_beat_the_curve():
    gains = {"above": [3, 3.1, 3.2], "noisy": [-5, 0.06, 5], "below": [-1, -2, -1]}
    rows = [row(name, [1, 2, 3]) for name in gains]
    for found, values in zip(rows, gains.values(), strict=True):
        found["values"]["test/gain"], found["metrics"]["test/gain"] = values, mean_and_sd(values)
    assert [note for note in notes(findings(rows)) if "curve" in note] == [
        '"below" does not beat the prior curve.',
        '"noisy" is above the prior curve, but not clearly.',
    ]


@pytest.mark.parametrize(
    ("trials", "weight", "leaders"), [(60, 20, ["rate"]), (12, 20, []), (60, 0, [])]
)
def test_importance_is_given_only_where_it_is_stable(trials, weight, leaders):
    ranges = dict.fromkeys(("noise", "rate", "depth"), RANGES["noise"])
    study, rng = optuna.create_study(direction="maximize"), random.Random(0)
    for _ in range(trials):
        params = {name: rng.random() for name in ranges}
        value = weight * params["rate"] + rng.random()
        study.add_trial(optuna.create_trial(params=params, distributions=ranges, value=value))
    found = outcome_of(study, {}, "dev/accuracy")
    assert list(found.importances())[:1] == leaders


BY_EPOCH = {"train.checkpoint_selection": "best_val", "train.selection_metric": "dev/accuracy"}


@pytest.mark.parametrize(
    ("objectives", "settings", "said", "unsaid"),
    [
        (["val/contrary"], {}, "no test label took part", "Dev"),
        (["val/cgw"], {}, "lowest val/cgw", "highest"),
        (["dev/accuracy"], {}, "Dev has shifted priors", "no test label"),
        (["val/contrary"], BY_EPOCH, "epoch with the highest dev/accuracy", "no test label"),
        (["test/ood/accuracy"], {}, "not held out", "no test label"),
        ([], {"train.dev_from_test": 0.05}, "Dev is 5% of the test images", "winner"),
    ],
)
def test_the_rule_claims_only_what_is_true(objectives, settings, said, unsaid):
    text = selection_rule(settings, Rule(objectives[0]) if objectives else None)
    assert said in text
    assert unsaid not in text
