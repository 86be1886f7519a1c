"""`raygge tune`: search a space on validation data, then retrain the winner and test it."""

from collections.abc import Sequence

from raygge.analysis.selection import selection_rule
from raygge.config import CLASS_PATHS
from raygge.data.splits import Metric
from raygge.data.views import held_out
from raygge.errors import InputError
from raygge.experiments.baselines import baseline_for
from raygge.experiments.checks import added_metrics, check_counts, check_search
from raygge.experiments.experiment import Experiment, first_trial, row_name
from raygge.experiments.request import Request, code_setup
from raygge.experiments.steering import UNSTEERED, Steering
from raygge.results.ranking import Rule
from raygge.search.objectives import check_requirements
from raygge.shipped import find

_SEARCH = "search"


def build(
    request: Request,
    space: str,
    trials: int | None = None,
    seeds: int = 3,
    objectives: Sequence[str] = (),
    oracle: bool = False,
    steering: Steering = UNSTEERED,
) -> Experiment:
    check_counts(trials, seeds, fewest_seeds=0)
    path = find("space", space)
    searched = request.space(path, request.overrides)
    objectives, remarks = check_search(request, [searched], objectives, oracle)
    first = first_trial(searched)
    dataset = held_out(request.dataset, first.train.dev_from_test)
    check_requirements(steering.requirements, dataset, added_metrics([first]))
    if steering.finalists > 1 and Metric.parse(objectives[0]).is_test:
        raise InputError("--finalists chooses on validation only, so it cannot serve an oracle.")
    if steering.requirements and searched.search.pruner != "none":
        remarks.append("No trial is pruned, because a pruner cannot see the requirements.")

    rows = {}
    if seeds:
        rows["baseline"] = baseline_for(request, first, searched.base | searched.overrides)
        params, _ = searched.defaults()
        untuned = searched.config({p: value for p, value in params.items() if p in CLASS_PATHS})
        rows[row_name(untuned.settings(), "defaults")] = untuned
    code = request.own_code(searched.one_of_each_class())
    setup = request.setup(
        space=searched.describe(), objectives=objectives, oracle=oracle, **code_setup(code)
    )
    if steering.requirements:
        setup["require"] = [*map(str, steering.requirements)]
    return Experiment(
        kind="tune",
        name=request.name(searched.name + "-oracle" * oracle, setup),
        setup=setup,
        dataset=request.dataset,
        selection=selection_rule(objectives, first.settings(), Rule.of(setup, steering.finalists)),
        searches={_SEARCH: searched},
        trials=trials or searched.search.trials,
        objectives=objectives,
        rows=rows,
        seeds=seeds,
        master_seed=searched.config({}).seed,
        reference="baseline",
        baseline="baseline",
        remarks=remarks,
        code=code,
        files={_SEARCH: path},
        steering=steering,
    )
