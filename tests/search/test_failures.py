"""A guided search loses no more trials to a failing region than blind draws would."""

import math

import pytest

from raygge.driver.run_results import Completed, Failed

SPACE = """
params:
  train.learning_rate: {log: [1e-4, 1]}
  method.branch_loss_weight: {uniform: [0, 1]}
"""
CHOICE = "  method.schedule: {choice: [tog, iter]}\n"
# Where trials fail, and the share of the space that this is. The score rises with x.
SHAPES = {
    "beside the score": (lambda x, y, params: y < 0.3, 0.3),
    "past the best": (lambda x, y, params: x > 0.7, 0.3),
    "a corner": (lambda x, y, params: x - y > 0.2, 0.32),
    "a choice": (lambda x, y, params: params["method.schedule"] == "iter", 0.5),
}


def search(lab, text, fails, **options):
    """Return the trials after the five that are drawn blind."""
    with lab.scheduler(lab.sweep(text, 25, epochs=1, **options)) as scheduler:
        for run in iter(scheduler.suggest, None):
            x = 1 + math.log10(run.params["train.learning_rate"]) / 4
            y = run.params["method.branch_loss_weight"]
            scored = Completed([], {"val/robust": 50 * x, "val/accuracy": 50 * y})
            failed = Failed("training diverged")
            scheduler.on_result(run.key, failed if fails(x, y, run.params) else scored)
    return lab.runs()[5:]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("sampler", ["tpe", "gp"])
def test_it_avoids_the_failures_and_still_climbs(lab, sampler, shape):
    fails, share = SHAPES[shape]
    params = SPACE + CHOICE if shape == "a choice" else SPACE
    guided = search(lab, f"{params}search: {{sampler: {sampler}}}", fails)
    assert sum(run.state == "failed" for run in guided) <= share * len(guided)
    assert max(run.metrics.get("val/robust", 0) for run in guided) > 30


@pytest.mark.parametrize(
    "options", [{"objectives": ["val/robust", "val/accuracy"]}, {"require": ["val/accuracy>=25"]}]
)
def test_so_does_a_search_with_two_objectives_or_a_requirement(lab, options):
    guided = search(lab, SPACE + "search: {sampler: gp}", SHAPES["past the best"][0], **options)
    assert sum(run.state == "failed" for run in guided) <= 0.3 * len(guided)
