"""`raygge compare`: tune each method on the same number of trials, then retrain each winner."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from raygge.analysis.selection import selection_rule
from raygge.config import flatten
from raygge.errors import InputError, RunError
from raygge.experiments.campaign import Campaign, Design, trial_entry, winner
from raygge.experiments.conclusion import conclude, publish, save_settings, with_winner
from raygge.experiments.dry_run import dry_run
from raygge.experiments.execution import carry_out
from raygge.experiments.references import baseline_for, is_plain, plain_method
from raygge.experiments.request import Observer, Options, Request, code_setup
from raygge.experiments.resuming import plan_or_resume
from raygge.experiments.session import Session, Work, open_session
from raygge.experiments.sharing import applicable, check_used, is_class_setting
from raygge.experiments.sweep import check_counts, check_search
from raygge.search.space import Space
from raygge.search.study import Search, open_storage
from raygge.shipped import as_in_edition, find, shipped
from raygge.tracking.entries import Entry
from raygge.training.config import RunConfig

_PARENT = "comparison"


def compare(
    space_names: Sequence[str],
    options: Options,
    observer: Observer,
    *,
    trials: int | None = None,
    seeds: int = 3,
    objectives: Sequence[str] = (),
    plan_only: bool = False,
) -> dict[str, Any]:
    check_counts(trials, seeds, fewest_seeds=1)
    paths = _paths(space_names)
    if "method.name" in options.overrides:
        raise InputError("--set method.name would give every space one method. Leave it out.")
    request, work, (spaces, design, wanted) = plan_or_resume(
        Request(options),
        observer,
        lambda request: _plan(request, paths, trials, seeds, objectives),
    )
    objectives = design.objectives
    observer.watch(objectives)
    for remark in (design.selection, *design.remarks):
        observer.say(remark)
    if plan_only:
        return dry_run(request, work) | {"objectives": objectives, "rows": list(spaces)}

    with (
        open_session(request, work, observer) as session,
        open_storage(session.directory) as storage,
    ):
        tags = {"raygge.role": "study"}
        parent = Entry(_PARENT, work.name, "running", params=flatten(work.setup), tags=tags)
        groups = {
            name: _group(
                name, as_in_edition(paths.get(name, shipped()["baseline"]), request.edition)
            )
            for name in spaces
        }
        searches = {
            name: Search(storage, name, space, objectives, trials=wanted, parent=groups[name].key)
            for name, space in spaces.items()
        }
        observer.say(f"{work.name}: {wanted} trials each for {', '.join(spaces)}.")
        carry_out(session, Campaign(session, design, [parent, *groups.values()], searches))
        return _conclude(session, parent, groups, searches, design.selection)


def _plan(
    request: Request,
    paths: dict[str, Path],
    trials: int | None,
    seeds: int,
    objectives: Sequence[str],
) -> tuple[Work, tuple[dict[str, Space], Design, int]]:
    spaces, baseline = _spaces(paths, request)
    firsts = {name: _first(space) for name, space in spaces.items()}
    objectives, remarks = check_search(request, list(firsts.values()), objectives, oracle=None)
    trials = trials or min(space.search.trials for space in spaces.values())

    code = request.own_code([c for space in spaces.values() for c in space.one_of_each_class()])
    described = {name: space.describe() for name, space in spaces.items()}
    setup = request.setup(spaces=described, objectives=objectives, **code_setup(code))
    controls, plain = {}, spaces[baseline]
    blind = any(first.method.name == "question_only" for first in firsts.values())
    if not blind and firsts[baseline].backbone.name != "vision_only":
        given = plain.base | plain.overrides
        controls["question_only"] = baseline_for(request, firsts[baseline], given, "question_only")
    work = Work(
        kind="compare",
        name=request.name("compare", setup),
        setup=setup,
        example=list(firsts.values())[-1],
        largest=lambda: [config for space in spaces.values() for config in space.extremes()],
        runs=len(spaces) * (trials + seeds) + len(controls) * seeds,
        kept_models=(len(spaces) + 1) * (seeds + 1),
        code=code,
    )
    design = Design(
        master_seed=firsts[baseline].seed,
        seeds=seeds,
        reference=baseline,
        baseline=baseline,
        selection=selection_rule(objectives, firsts[baseline].settings()),
        controls=controls,
        objectives=objectives,
        remarks=remarks,
    )
    return work, (spaces, design, trials)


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
    """The spaces with the baseline's first, added if it was not given, and its name."""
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
        # With the backbone and the schedule that the first space fixes.
        model = next(iter(spaces.values()))
        pinned = {p: v for p, v in model.base.items() if p.startswith(("train.", "backbone."))}
        pinned |= {"method.name": baseline, "backbone.name": _first(model).backbone.name}
        spaces[baseline] = _space(shipped()["baseline"], request, pinned)
    if len(spaces) < 2:
        raise InputError("there is only the baseline to compare. Add another --space.")
    try:
        configs = (c for space in spaces.values() for c in space.one_of_each_class())
        check_used(request.overrides, configs)
    except InputError as error:
        raise InputError(f"--set: {error}") from None
    return {baseline: spaces[baseline]} | spaces, baseline


def _space(path: Path, request: Request, pinned: dict[str, Any]) -> Space:
    """A `--set` of one method's setting reaches only the spaces whose method has it."""
    overrides = pinned | request.overrides
    general = {p: value for p, value in overrides.items() if not is_class_setting(p)}
    space = request.space(path, general)
    if general == overrides:
        return space
    own = applicable(overrides, set(_first(space).settings()))
    return request.space(path, own)


def _first(space: Space) -> RunConfig:
    return space.config(space.defaults()[0])


def _group(name: str, path: Path) -> Entry:
    """The MLflow run above one space's trials."""
    return Entry(
        key=f"search-{name}",
        name=f"{name} (search)",
        state="running",
        parent=_PARENT,
        params={"space": name},
        tags={"raygge.role": "sweep"},
        artifacts={"space.yaml": path},
    )


def _conclude(
    session: Session,
    parent: Entry,
    groups: dict[str, Entry],
    searches: dict[str, Search],
    selection: str,
) -> dict[str, Any]:
    configs, errors = {}, []
    for name, search in searches.items():
        group = groups[name]
        try:
            session.record(trial_entry(winner(search), best=True))
        except RunError as error:
            errors.append(f"{name}: {error}")
            session.record(replace(group, state="failed"))
            continue
        file = session.directory / "best" / f"{name}.yaml"
        save_settings(session, search, file, selection)
        configs[name] = str(file)
        artifacts = {**group.artifacts, "best.yaml": file}
        session.record(replace(with_winner(group, search), artifacts=artifacts))
    if not configs:
        session.record(replace(parent, state="failed"))
        raise RunError(errors[0])
    found = publish(session, parent)
    described = {s.name: s.describe() | {"config": configs.get(s.name)} for s in found.searches}
    return conclude(session, found, parent, objectives=found.objectives, searches=described)
