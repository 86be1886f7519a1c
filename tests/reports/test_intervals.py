"""Intervals that cover the test questions as well as the seeds."""

import math

import numpy as np
import pytest

from benchmarks.intervals import coverage
from raygge.analysis import bootstrap
from raygge.analysis.bootstrap import Bootstrap
from raygge.analysis.statistics import estimate, scored, summarize
from raygge.reporting.notes import notes
from raygge.results.folder import ResultsFolder
from raygge.results.predictions import AnsweredSet, checksum, encode
from raygge.results.run import Run
from tests.reports.samples import findings


def interval(by_seed, gaps, images):
    bundle = bootstrap.bundles(images)
    shifts = bootstrap.residuals(gaps, bundle, size := bundle.max() + 1)
    return bootstrap.with_questions(
        by_seed, bootstrap.resampled_errors(shifts[:, None])[:, 0], size
    )


@pytest.mark.parametrize("seeds", [2, 3])
@pytest.mark.parametrize("seed_sd", [0, 5])
def test_the_interval_holds_the_truth_whichever_source_of_chance_is_the_larger(seeds, seed_sd):
    held = coverage(150, seeds, seed_sd, studies=300)
    assert 93 <= held["both"] < 100
    assert held["questions" if seed_sd else "seeds"] < 90


def test_one_seed_gets_no_interval_as_the_questions_alone_would_mislead():
    held = coverage(150, 1, 5, studies=300)
    assert held.keys() == {"questions"}
    assert held["questions"] < 70


@pytest.mark.parametrize("images", [400, 20_000], ids=["single", "bundled"])
def test_equal_seeds_leave_the_error_of_a_mean_over_images_however_often_each_is_asked(images):
    gaps = np.resize([-10.0, 10.0], images)
    for repeats in (1, 5):
        found = interval([0, 0], gaps.repeat(repeats), np.arange(images).repeat(repeats))
        assert found["interval"][1] == pytest.approx(1.96 * 10 / math.sqrt(images), rel=0.06)
        assert found["p"] == 1


def test_equal_questions_leave_the_t_interval_of_the_seeds():
    found, seeds = interval([1, 2, 3], np.full(50, 2.0), np.arange(50)), estimate([1, 2, 3])
    assert found["interval"] == pytest.approx(seeds["interval"])
    assert found["p"] == pytest.approx(seeds["p"], abs=1e-3)


def table(path, **rows):
    """Each row is given as its scores (seeds, questions). The prior gets the first half right."""
    folder, runs, summaries = ResultsFolder(path), {}, []
    for name, seeds in rows.items():
        for seed, scores in enumerate(np.array(seeds, float)):
            image = np.arange(len(scores), dtype=np.int32)
            columns = {"image": image, "answer_type": np.full(len(scores), "other", object)}
            columns |= {"confidence": scores, "score": scores}
            columns["prior.score"] = 1.0 * (image < len(scores) / 2)
            key, content = f"{name}-{seed}", encode({"test": AnsweredSet("", columns)})
            folder.stored_predictions(key).write(content)
            runs[key] = Run(
                *(key, name, {"seed": seed, "method.name": "gge"}, "at_end"),
                state="complete",
                metrics={"test/accuracy": 100 * scores.mean(), "val/accuracy": seed},
                diagnostics={"predictions": checksum(content)},
            )
        own = [run for run in runs.values() if run.name == name]
        summaries.append(summarize(name, own, {}) | {"keys": [run.key for run in own]})
    prior = scored("prior", "prior", [{"test/accuracy": 50.0}])
    drawn = Bootstrap(folder, [*summaries, prior], runs, [])
    return findings(summaries, [prior], runs=runs, bootstrap=drawn)


def last(right, of=1000):
    return np.arange(of) >= of - right


def test_a_lead_that_every_seed_shows_and_the_questions_do_not_is_no_win(tmp_path):
    found = table(
        tmp_path,
        base=[last(500)[::-1]] * 3,
        lucky=[last(519), last(520), last(521)],
        better=[last(right)[::-1] for right in (539, 540, 541)],
        twin=[last(500)[::-1]] * 3,
    )
    lucky, better, twin = (row["differences"]["test/accuracy"] for row in found.results[1:])
    assert lucky["interval"][0] > 1.5
    assert lucky["with_questions"]["interval"][0] < 0 < better["with_questions"]["interval"][0]
    assert lucky["with_questions"]["p_holm"] == lucky["with_questions"]["p"] > 0.3
    assert better["with_questions"]["p_holm"] == 2 * better["with_questions"]["p"]
    assert twin["with_questions"] == {"interval": None, "p": None, "p_holm": None}
    assert "with_questions" not in found.results[1]["differences"]["val/accuracy"]
    (doubt,) = (note for note in notes(found) if "not clearly" in note)
    assert doubt.startswith('"lucky" is above the strongest control, "prior"')
