"""The five points that open a report, and that none of them contradicts a table."""

import re
from dataclasses import replace

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from raygge.analysis.controls import PriorCurve
from raygge.analysis.statistics import scored, summarize
from raygge.reporting.overview import overview
from raygge.reporting.tables import EVERYTHING, section
from raygge.reporting.verdict import verdict
from raygge.results.run import Run
from tests.reports.samples import SEARCHED, control, findings, row, search, sweep

NUMBER = r"[-+]?\d+\.\d\d"


def runs(name, seeds):
    """Each seed is its val, test and shuffled accuracy, or None if it failed."""
    found = []
    for seed, scores in enumerate(seeds):
        settings = {"method.name": name.split()[0], "seed": seed}
        about = {"state": "failed", "error": "it diverged"}
        if scores:
            val, test, shuffled = scores
            metrics = {"val/accuracy": val, "test/accuracy": test}
            fallen = {"val/accuracy": val - 20, "test/accuracy": test + 10}
            curve = [{"strength": t, "metrics": own} for t, own in enumerate([metrics, fallen])]
            checks = {"test/shuffled_accuracy": shuffled, "test/shuffled_drop": test - shuffled}
            about = {"state": "complete", "metrics": metrics | checks}
            about["diagnostics"] = {"prior_curve": curve}
        found.append(Run(f"{name}-{seed}", name, settings, "at_end", **about))
    return found


def swept(baseline, tuned, defaults, *levels):
    curve = PriorCurve(runs("baseline", baseline))
    seeds = {"baseline": baseline, "gge (tuned)": tuned, "gge (defaults)": defaults}
    rows = [curve.with_gains(summarize(name, runs(name, own), {})) for name, own in seeds.items()]
    rows[1] |= SEARCHED
    controls = [control(f"control {number}", level) for number, level in enumerate(levels)]
    about = {"baseline": "baseline", "data_name": "slake-cp", "is_shifted": True}
    return findings(rows, controls, searches=[search(70, 75, 72)], **about)


def test_a_sweep_opens_with_five_points():
    baseline = [(87, 20, 15), (88, 21, 15), (86, 22, 15)]
    tuned = [(39, 50, 45), (38, 52, 45), (40, 54, 48)]
    defaults = [(60, 45, 40), (60, 55, 40), (60, 50, 40)]
    assert verdict(swept(baseline, tuned, defaults, 10, 51)) == [
        'On slake-cp (shifted priors), "gge (tuned)" has a test accuracy of 52.00 ± 2.00 over 3 '
        'seeds. It beats "baseline" (21.00): +31.00, 95% interval +28.52 to +33.48.',
        'In-domain it loses: 39.00 against 87.00 for "baseline" (-48.00, 95% interval -52.97 to '
        "-43.03).",
        'It is above the strongest control, "control 1" (51.00), but not clearly: +1.00, 95% '
        "interval -3.97 to +5.97. It beats the prior curve: +21.00, 95% interval +18.52 to +23.48.",
        'It does not clearly use the image more than "baseline": shuffling the images costs it '
        "6.00 against 6.00 (+0.00, 95% interval -2.48 to +2.48).",
        "Tuning made no clear difference: 52.00 against 50.00 for the defaults (+2.00, 95% "
        "interval -8.83 to +12.83). Of 3 trials, trial 1 won with val/accuracy 75.00.",
    ]


@st.composite
def seeds_of_a_row(draw):
    middle = [draw(st.integers(30, 60)) for _ in range(3)]
    noise = st.sampled_from([0, 0.5, -1, 1.25, 9])
    seeds = [tuple(own + draw(noise) for own in middle) for _ in range(3)]
    lost = draw(st.sampled_from([(), (), (), (0,), (1,), (0, 1)]))
    return [None if seed in lost else scores for seed, scores in enumerate(seeds)]


@settings(max_examples=100, phases=[Phase.generate])
@given(st.tuples(*[seeds_of_a_row()] * 3), st.lists(st.integers(20, 70), min_size=1, max_size=3))
def test_no_sentence_contradicts_a_table(rows, levels):
    found = swept(*rows, *levels)
    part = section(found)
    tables = {table.key: table for table in part.tables}

    def cells(key, name, heading, after=0):
        line = next(line for line in tables[key].lines if line[0] == name)
        return line[tables[key].header.index(heading) + after]

    def mean(key, name, heading):
        return float(re.match(NUMBER, cells(key, name, heading))[0])

    def check(sentence, ahead, behind, ours, theirs):
        """A claim needs the table's means, and the whole of its own interval, on its side."""
        ends = re.search(rf"95% interval ({NUMBER}) to ({NUMBER})", sentence)
        assert ends or "no interval" in sentence
        low = float(ends[1]) if ends else 0
        if ahead in sentence:
            assert ends
            assert low >= 0
            assert ours >= theirs
        else:
            assert low <= 0 or ours <= theirs
        if behind in sentence:
            assert ours <= theirs
        assert f"{ours:.2f}" in sentence or f"{theirs:.2f}" in sentence

    tuned, (won, cost, controls, image, tuning) = "gge (tuned)", part.verdict
    score = mean("main", tuned, "All")
    assert cells("main", tuned, "All").rstrip("*†") in won
    check(won, "It beats", "does not beat", score, mean("main", "baseline", "All"))
    if (interval := cells("differences", tuned, "95% interval")) != "-":
        assert interval.strip("[]").replace(",", " to") in won
    if cells("main", tuned, "All").endswith("*"):
        assert "chance" not in won
        assert "It beats" in won
    elif "It beats" in won:
        assert "chance" in won
    check(
        cost, "it gains", "it loses", *(mean("main", n, "In-domain") for n in (tuned, "baseline"))
    )
    first, second = re.split(r"(?<=\.) (?=It)", controls)
    check(first, "It beats", "does not beat", score, max(levels))
    check(second, "It beats", "does not beat", mean("gain", tuned, "Gain"), 0)
    if "95% interval" in second:
        assert cells("gain", tuned, "Gain", 1).strip("[]").replace(",", " to") in second
    drops = [mean("gain", name, "Drop") for name in (tuned, "baseline")]
    if "makes no use" in image:
        assert drops[0] == 0
    else:
        check(image, "It uses the image more", "uses the image less", *drops)
    check(tuning, "helped", "did harm", score, mean("main", "gge (defaults)", "All"))
    for note in (note for note in part.notes if f'"{tuned}"' in note or "No row" in note):
        assert not ("strongest control" in note and "It beats" in first)
        assert not ("prior curve" in note and "It beats" in second)


def test_an_ablation_opens_with_its_best_row_and_one_seed_proves_nothing():
    found = findings([row("a", [40, None]), row("b", [50])], [control("c", 9)])
    won, _, controls, image, tuning = verdict(found)
    assert won.startswith('On dataset abc, "b" has a test accuracy of 50.00 over 1 seed')
    assert won.endswith('"a" (40.00), but not clearly: +10.00, with no interval from one seed.')
    assert "but not clearly" in controls
    assert "unknown" in image  # as for the runs of an earlier release
    assert tuning == "Nothing was tuned here."
    assert "but not clearly" in overview([found, found], EVERYTHING).verdict[0]


def test_the_weak_controls_of_an_earlier_release_are_called_so():
    old = scored("inverted prior", "inverted_prior", [{"test/accuracy": 21.7}])
    assert "weaker controls" in verdict(findings([row("a", [45, 46])], [old]))[2]


def test_a_row_of_constants_has_failed_and_does_not_win():
    rows = [row("a", [40, 41]), row("b", [70, 71]) | {"constant": [1, 2]}]
    part = section(findings(rows))
    assert '"a" has a test accuracy' in part.verdict[0]
    assert part.tables[0].lines[1][:2] == ["b", "2 (2 failed: constant answers)"]
    assert (1, 2) not in part.tables[0].best
    assert "It failed on 2 seeds" in verdict(findings(rows[1:]))[0]


def test_the_verdict_counts_test_questions_that_were_trained_on():
    found = scored("a", "gge", [{"test/accuracy": 50, "test/unseen_accuracy": 41}])
    found |= {"seeds": [1], "overlap": {"test": [114, 1185]}}
    expected = (
        "114 of the 1,185 test questions are also in train, and it scores 41.00 on the others"
    )
    assert expected in verdict(findings([found]))[0]


def test_a_comparison_says_which_of_its_tuned_rows_are_the_defaults():
    searches = [search(70, 60), search(60, 70)]
    searches[0].name, searches[1].name = "baseline", "gge"
    rows = [row("baseline", [1, 2]) | SEARCHED, row("gge", [5, 7]) | SEARCHED]
    assert verdict(findings(rows, searches=searches))[4] == (
        'Tuning did not help "baseline", where the defaults won. Of 2 trials for "gge", trial 1 '
        "won with val/accuracy 70.00."
    )


def test_work_without_rows_still_has_a_verdict():
    first, trial = verdict(replace(sweep(70, 60, oracle=True), results=[], finished=False))
    assert first.startswith("ORACLE")
    assert "not finished" in first
    assert first.endswith("the best trial has no score on fresh seeds.")
    assert "trial 0 leads" in trial
    assert verdict(replace(sweep("no memory"), results=[])) == ["On slake-cp, no run has finished."]
