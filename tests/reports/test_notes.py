"""What a table says about how its winner was chosen."""

import optuna
import pytest

from raygge.analysis.caveats import notes
from raygge.analysis.searches import SearchOutcome
from raygge.analysis.selection import selection_rule
from raygge.results.ranking import Rule
from raygge.results.run import Run
from tests.reports.samples import findings, row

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
    search = SearchOutcome(study, runs, ["dev/accuracy"], Rule("dev/accuracy"), {})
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


def test_a_sweep_says_what_tuning_changed():
    scores = {"gge (tuned)": [41, 43], "baseline": [20, 21], "gge (defaults)": [42, 45]}
    rows = [row(name, own) | {"keys": [name]} for name, own in scores.items()]
    assert "Tuning changed test/accuracy by -1.50" in " ".join(notes(findings(rows, kind="tune")))


def test_a_row_that_an_earlier_point_of_the_curve_beats_is_noted_despite_its_gain():
    def point(val, test, **more):
        scores = {"val/accuracy": val, "test/accuracy": test} | more
        return {"metrics": {name: {"mean": value} for name, value in scores.items()}}

    scores = {"above": (45, 42, 3), "collapsed": (20, 35, 5), "below": (45, 38, -1)}
    rows = [row(n, [t]) | point(v, t, **{"test/gain": g}) for n, (v, t, g) in scores.items()]
    found = findings(rows, prior_curve=[point(50, 30), point(40, 48), point(20, 30)])
    assert '"collapsed" and "below" do not beat the prior curve' in " ".join(notes(found))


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
    assert said in selection_rule(objectives, settings)
    assert unsaid not in selection_rule(objectives, settings)
