"""Statistics against cases worked by hand. With 2 degrees of freedom, t at 97.5% is 4.302653, and
the two-sided p of t is 1 - |t| / sqrt(2 + t^2)."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygge.analysis.statistics import holm, scored
from raygge.reporting.notes import notes
from raygge.reporting.tables import section
from tests.reports.samples import findings, row


def differences(*rows):
    return [found["differences"].get("test/accuracy") for found in findings(rows).results]


def test_mean_and_sample_sd():
    found = row("a", [57, 58, 59])
    assert (found["n"], found["metrics"]["test/accuracy"]) == (3, {"mean": 58, "sd": 1})
    assert section(findings([found])).tables[0].lines[0][1] == "58.00 ± 1.00"


def test_paired_difference_interval_and_holm():
    base, first, second = differences(
        row("base", [57, 58, 59]), row("a", [58, 60, 62]), row("b", [66, 68, 70])
    )
    # The differences are 1, 2, 3 and 9, 10, 11: each has an sd of 1, so t^2 is 12 and 300.
    half = 4.302653 / math.sqrt(3)
    assert base is None
    assert (first["n"], first["mean"], second["mean"]) == (3, 2, 10)
    assert first["interval"] == pytest.approx([2 - half, 2 + half], abs=1e-6)
    assert first["p"] == first["p_holm"] == pytest.approx(1 - math.sqrt(12 / 14))
    assert second["p_holm"] == pytest.approx(2 * (1 - math.sqrt(300 / 302)))


def test_holm_steps_down_and_never_falls():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.9]) == [1, 1]


@given(st.lists(st.floats(0, 1), max_size=8))
def test_holm_lies_between_no_correction_and_bonferroni(p_values):
    for p, adjusted in zip(p_values, holm(p_values), strict=True):
        assert p <= adjusted <= min(1, len(p_values) * p)


def test_pairs_go_by_seed_and_a_failed_seed_is_shown():
    rows = [row("base", [None, 50, 60]), row("a", [10, 51, 63])]
    assert (differences(*rows)[1]["n"], differences(*rows)[1]["mean"]) == (2, 2)
    shown = section(findings(rows))
    assert shown.tables[0].lines[0][1] == "2 (1 failed)"
    assert "base, seed 1, failed: training diverged" in shown.notes


def test_one_seed_gets_no_error_bar():
    rows = [row("base", [57]), row("a", [60])]
    assert rows[0]["metrics"]["test/accuracy"]["sd"] is None
    assert differences(*rows)[1] == {"n": 1, "mean": 3, "interval": None, "p": None, "p_holm": None}
    assert section(findings(rows)).tables[0].lines[0][1] == "57.00"


def test_differences_without_spread_claim_no_significance():
    _, found = differences(row("base", [0.1, 0.2, 0.7]), row("a", [0.4, 0.5, 1.0]))
    assert (found["interval"], found["p_holm"]) == (None, None)


def test_a_metric_that_one_seed_lacks_is_left_out():
    found = scored("a", "gge", [{"test/accuracy": 1, "test/cgd": 2}, {"test/accuracy": 3}])
    assert list(found["metrics"]) == ["test/accuracy"]


def test_words_say_which_rows_do_not_beat_a_control():
    rows = [row("low", [49, 50, 51]), row("noisy", [45, 55, 65]), row("high", [69, 70, 71])]
    control = scored("inverted prior", "inverted_prior", [{"test/accuracy": 50.0}])
    said = [note for note in notes(findings(rows, [control])) if "control" in note]
    assert len(said) == 2
    assert said[0].startswith('"low" does not beat the strongest control, "inverted prior"')
    assert said[1].startswith('"noisy" is above the strongest control, "inverted prior"')
    control = scored("prior", "prior", [{"test/accuracy": 70.0}])
    (said,) = (note for note in notes(findings(rows, [control])) if "control" in note)
    assert said.startswith('No row beats the strongest control, "prior"')
