"""`raygge tune` and `raygge compare`: search on validation data, then retrain and test winners."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raygge.analysis.validation import support
from raygge.config import CLASS_PATHS, Settings
from raygge.data.splits import Metric
from raygge.data.views import held_out
from raygge.errors import InputError, blaming
from raygge.experiments.request import Request, code_part
from raygge.experiments.shared_settings import (
    applicable,
    baseline_for,
    check_same_test,
    check_used,
    is_class_setting,
    is_plain,
    plain_method,
    shared_width,
)
from raygge.files import digest, read_text
from raygge.installation import find, shipped
from raygge.methods import method_class
from raygge.options import CompareOptions, SearchOptions, TuneOptions, check_count
from raygge.results.experiment import Experiment, Kind, Marks, row_name
from raygge.results.ranking import Requirement
from raygge.search.objectives import check_metrics, default_reason
from raygge.search.space_file import SpaceFile
from raygge.storage import Location
from raygge.training.config import RunConfig, default_objective
from raygge.training.evaluation import own_metric_names


def tune(request: Request, options: TuneOptions) -> Experiment:
    check_count("--seeds", options.seeds, 0)
    check_count("--finalists", options.finalists, 0)
    requirements = sorted(set(map(Requirement.parse, options.require)))
    space = request.space(find("space", options.space), request.overrides)
    objectives, remarks = _objectives(request, [space], options.objective, options.oracle)
    first = space.first_trial()
    dataset = held_out(request.dataset, first.train.dev_from_test)
    required = [requirement.metric for requirement in requirements]
    # Not even an oracle's requirement may be on test.
    check_metrics("requirement", required, dataset, _added_metrics([first]))
    if options.finalists > 1 and Metric.parse(objectives[0]).is_test:
        raise InputError("--finalists chooses on validation only, so it cannot serve an oracle.")
    if requirements and space.search.pruner != "none":
        remarks.append("No trial is pruned, because a pruner cannot see the requirements.")

    params, _ = space.defaults()
    untuned = space.config({path: params[path] for path in CLASS_PATHS if path in params})
    rows = {
        "baseline": baseline_for(request, first, space.base | space.overrides).settings(),
        row_name(untuned.settings(), "defaults"): untuned.settings(),
    }
    search = space.to_record(parent="sweep", best_config="best.yaml", keeps_weights=True)
    return _experiment(
        request,
        options,
        "tune",
        f"{search.space}-oracle" if options.oracle else search.space,
        {"search": space},
        searches={"search": search},
        oracle=options.oracle,
        requirements=[*map(str, requirements)],
        objectives=objectives,
        remarks=remarks,
        rows=rows,
        top="sweep",
        reference="baseline",
        baseline="baseline",
        finalists=options.finalists,
        earlier=[str(Location.parse(given, "--from")) for given in options.from_],
    )


def compare(request: Request, options: CompareOptions) -> Experiment:
    check_count("--seeds", options.seeds, 1)
    paths = _paths(options.space)
    if "method.name" in request.overrides:
        raise InputError("--set method.name would give every space one method. Leave it out.")
    spaces, baseline = _spaces(paths, request)
    objectives, remarks = _objectives(request, [*spaces.values()], options.objective, oracle=None)
    firsts = {name: space.first_trial() for name, space in spaces.items()}

    controls = {}
    has_blind = any(first.method.name == "question_only" for first in firsts.values())
    if not has_blind and firsts[baseline].backbone.name != "vision_only":
        given = spaces[baseline].base | spaces[baseline].overrides
        blind = baseline_for(request, firsts[baseline], given, "question_only")
        controls["question_only"] = blind.settings()
    searches = {
        name: space.to_record(parent=f"search-{name}", row=name, best_config=f"best/{name}.yaml")
        for name, space in spaces.items()
    }
    return _experiment(
        request,
        options,
        "compare",
        "compare",
        spaces,
        searches=searches,
        objectives=objectives,
        remarks=remarks,
        controls=controls,
        top="comparison",
        reference=baseline,
        baseline=baseline,
    )


def _experiment(
    request: Request,
    options: SearchOptions,
    kind: Kind,
    stem: str,
    spaces: dict[str, SpaceFile],
    oracle: bool = False,
    requirements: Sequence[str] = (),
    **fields: Any,
) -> Experiment:
    """Return the experiment that searches these spaces, and has the other `fields`."""
    check_count("--trials", options.trials, 1)
    configs = [config for space in spaces.values() for config in space.one_of_each_class()]
    code, first = request.own_code(configs), next(iter(spaces.values())).config({})
    typed = request.typed(
        objectives=options.objective,
        require=requirements,
        spaces={name: _typed_space(space.file) for name, space in spaces.items()},
        revisions=sorted({str(file.revision) for c in configs for file in c.outside_files()}),
    )
    return request.experiment(
        kind,
        stem,
        typed | code_part(code),
        marks=request.marks(configs) | Marks(oracle=oracle),
        requirements=requirements,
        trials=options.trials or min(space.search.trials for space in spaces.values()),
        seeds=options.seeds,
        master_seed=first.seed,
        dev_from_test=first.train.dev_from_test,
        code=code,
        **options.limits(),
        **fields,
    )


def _typed_space(path: Path) -> str:
    """Return a shipped space's name, whose text a release may change, or else the text's hash."""
    return path.stem if path == shipped().get(path.stem) else digest(read_text(path))


def _objectives(
    request: Request, spaces: Sequence[SpaceFile], given: Sequence[str], oracle: bool | None
) -> tuple[list[str], list[str]]:
    """Return the searches' objectives and what to say about them, and make `best_val` follow."""
    firsts = [space.first_trial() for space in spaces]
    check_same_test(firsts)
    dataset = held_out(request.dataset, firsts[0].train.dev_from_test)
    objectives = list(dict.fromkeys(given)) or [default_objective(dataset)]
    check_metrics("objective", objectives, dataset, _added_metrics(firsts), oracle)
    on_dev = all(Metric.parse(name).split == "dev" for name in objectives)
    # Not even an oracle's epoch is chosen on test.
    is_oracle = Metric.parse(objectives[0]).is_test
    for space in spaces:
        space.select_epochs_by(default_objective(dataset) if is_oracle else objectives[0])
        first = space.first_trial()
        request.check(first)
        if first.train.include_val and not on_dev:
            raise InputError(
                "train.include_val leaves a search no validation questions. Tune without it, then "
                "pass best.yaml to `raygge ablate --reproduce` or `raygge train`."
            )
    reason = [] if given else [default_reason(dataset)]
    return objectives, [*reason, *support(dataset, objectives[0])]


def _added_metrics(configs: Sequence[RunConfig]) -> set[str]:
    return own_metric_names(method_class(config.method.name) for config in configs)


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


def _spaces(paths: dict[str, Path], request: Request) -> tuple[dict[str, SpaceFile], str]:
    """Return the spaces and the baseline's name. Its space comes first, and is added if absent."""
    spaces = {name: _space(path, request, {}) for name, path in paths.items()}
    plain = (
        name
        for name, space in spaces.items()
        if all(is_plain(request, config) for config in space.one_of_each_class())
        and "method.inverse_supervision" not in space.ranges
    )
    baseline = next(plain, None)
    if baseline is None:
        baseline = plain_method(request)
        if baseline in map(str.lower, spaces):
            raise InputError(f"the space {baseline} is not a plain {baseline}. Rename its file.")
        # The added baseline takes the backbone and the schedule that the first space fixes.
        model = next(iter(spaces.values()))
        pinned = {p: v for p, v in model.base.items() if p.startswith(("train.", "backbone."))}
        pinned |= {"method.name": baseline, "backbone.name": model.first_trial().backbone.name}
        spaces[baseline] = _space(shipped()["baseline"], request, pinned)
    if len(spaces) < 2:
        raise InputError("there is only the baseline to compare. Add another --space.")
    with blaming("--set"):
        configs = (c for space in spaces.values() for c in space.one_of_each_class())
        check_used(request.overrides, configs)
    return {baseline: spaces[baseline]} | spaces, baseline


def _space(path: Path, request: Request, pinned: Settings) -> SpaceFile:
    """Return one space of a comparison, with only those `--set` values that its classes have."""
    overrides = pinned | request.overrides
    general = {p: value for p, value in overrides.items() if not is_class_setting(p)}
    space = request.space(path, general)
    first = space.first_trial()
    own = applicable(overrides, set(first.settings()))
    if "backbone.hidden_size" not in space.base | space.ranges:
        own = shared_width(first.method.name, request) | own
    return space if own == general else request.space(path, own)
