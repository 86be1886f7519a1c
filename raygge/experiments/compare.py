"""`raygge compare`: tune each method on the same number of trials, then retrain each winner."""

from collections.abc import Sequence
from pathlib import Path

from raygge.analysis.selection import selection_rule
from raygge.config import Settings
from raygge.errors import InputError, blame
from raygge.experiments.baselines import baseline_for, is_plain, plain_method
from raygge.experiments.checks import check_counts, check_search
from raygge.experiments.experiment import Experiment, first_trial
from raygge.experiments.request import Request, code_setup
from raygge.experiments.shared_settings import applicable, check_used, is_class_setting
from raygge.experiments.steering import UNSTEERED, Steering
from raygge.search.space import Space
from raygge.shipped import find, shipped


def build(
    request: Request,
    spaces: Sequence[str],
    trials: int | None = None,
    seeds: int = 3,
    objectives: Sequence[str] = (),
    steering: Steering = UNSTEERED,
) -> Experiment:
    check_counts(trials, seeds, fewest_seeds=1)
    paths = _paths(spaces)
    if "method.name" in request.overrides:
        raise InputError("--set method.name would give every space one method. Leave it out.")
    searches, baseline = _spaces(paths, request)
    objectives, remarks = check_search(request, list(searches.values()), objectives, oracle=None)
    firsts = {name: first_trial(space) for name, space in searches.items()}

    controls, plain = {}, searches[baseline]
    is_blind = any(first.method.name == "question_only" for first in firsts.values())
    if not is_blind and firsts[baseline].backbone.name != "vision_only":
        given = plain.base | plain.overrides
        controls["question_only"] = baseline_for(request, firsts[baseline], given, "question_only")
    code = request.own_code([c for space in searches.values() for c in space.one_of_each_class()])
    described = {name: space.describe() for name, space in searches.items()}
    setup = request.setup(spaces=described, objectives=objectives, **code_setup(code))
    return Experiment(
        kind="compare",
        name=request.name("compare", setup),
        setup=setup,
        dataset=request.dataset,
        selection=selection_rule(objectives, firsts[baseline].settings()),
        searches=searches,
        trials=trials or min(space.search.trials for space in searches.values()),
        objectives=objectives,
        controls=controls,
        seeds=seeds,
        master_seed=firsts[baseline].seed,
        reference=baseline,
        baseline=baseline,
        remarks=remarks,
        code=code,
        files={name: paths.get(name, shipped()["baseline"]) for name in searches},
        steering=steering,
    )


def _paths(names: Sequence[str]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for path in (find("space", name) for name in names):
        if path.stem.lower() in map(str.lower, paths):
            raise InputError(
                f"two spaces are called {path.stem}, and each row takes its file's name. Give it "
                "once, or rename one file."
            )
        paths[path.stem] = path
    return paths


def _spaces(paths: dict[str, Path], request: Request) -> tuple[dict[str, Space], str]:
    """Return the spaces and the baseline's name. Its space comes first, and is added if absent."""
    spaces = {name: _space(path, request, {}) for name, path in paths.items()}
    plain = (
        name
        for name, space in spaces.items()
        if all(is_plain(request, config) for config in space.one_of_each_class())
        and "method.inverse_supervision" not in space.ranges
    )
    if (baseline := next(plain, None)) is None:
        if (baseline := plain_method(request)) in map(str.lower, spaces):
            raise InputError(f"the space {baseline} is not a plain {baseline}. Rename its file.")
        # The added baseline takes the backbone and the schedule that the first space fixes.
        model = next(iter(spaces.values()))
        pinned = {p: v for p, v in model.base.items() if p.startswith(("train.", "backbone."))}
        pinned |= {"method.name": baseline, "backbone.name": first_trial(model).backbone.name}
        spaces[baseline] = _space(shipped()["baseline"], request, pinned)
    if len(spaces) < 2:
        raise InputError("there is only the baseline to compare. Add another --space.")
    try:
        configs = (c for space in spaces.values() for c in space.one_of_each_class())
        check_used(request.overrides, configs)
    except InputError as error:
        raise blame(error, "--set") from None
    return {baseline: spaces[baseline]} | spaces, baseline


def _space(path: Path, request: Request, pinned: Settings) -> Space:
    """A `--set` of one method's setting reaches only the spaces whose method has it."""
    overrides = pinned | request.overrides
    general = {p: value for p, value in overrides.items() if not is_class_setting(p)}
    space = request.space(path, general)
    if general == overrides:
        return space
    own = applicable(overrides, set(first_trial(space).settings()))
    return request.space(path, own)
