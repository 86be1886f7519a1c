"""`raygge tune`: search a space on validation data, then retrain the winner and test it."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from raygge.analysis.selection import selection_rule
from raygge.analysis.validation import support
from raygge.config import CLASS_PATHS, Settings, flatten
from raygge.data.splits import Metric
from raygge.data.views import held_out
from raygge.errors import InputError, RunError
from raygge.experiments.campaign import Campaign, Design, row_name, trial_entry, winner
from raygge.experiments.conclusion import conclude, publish, save_settings, with_winner
from raygge.experiments.dry_run import dry_run
from raygge.experiments.execution import carry_out
from raygge.experiments.references import baseline_for
from raygge.experiments.request import Observer, Options, Request, code_setup
from raygge.experiments.resuming import plan_or_resume
from raygge.experiments.session import Session, Work, open_session
from raygge.experiments.sharing import check_same_test
from raygge.results import layout
from raygge.results.run import Run
from raygge.search.objectives import choose_objectives
from raygge.search.space import Space
from raygge.search.study import Search, open_storage
from raygge.shipped import as_in_edition, find
from raygge.tracking.entries import Entry
from raygge.training.checkpoint import Checkpoint
from raygge.training.config import RunConfig

BEST_CONFIG, BEST_WEIGHTS = "best.yaml", layout.BEST_MODEL
_PARENT = "sweep"


def tune(
    space_name: str,
    options: Options,
    observer: Observer,
    *,
    trials: int | None = None,
    seeds: int = 3,
    objectives: Sequence[str] = (),
    oracle: bool = False,
    plan_only: bool = False,
) -> dict[str, Any]:
    check_counts(trials, seeds, fewest_seeds=0)
    path = find("space", space_name)
    request, work, (space, design, wanted) = plan_or_resume(
        Request(options),
        observer,
        lambda request: _plan(request, path, trials, seeds, objectives, oracle),
    )
    objectives, setup = design.objectives, work.setup
    if moved := space.defaults()[1]:
        observer.say(
            f"Note: the default lies outside the range for {', '.join(moved)}, so trial 0 takes "
            "the nearest value."
        )
    observer.watch(objectives)
    for remark in (design.selection, *design.remarks):
        observer.say(remark)
    if plan_only:
        plan = {"objectives": objectives, "oracle": oracle, "space": space.describe()}
        return dry_run(request, work) | plan

    with (
        open_session(request, work, observer) as session,
        open_storage(session.directory) as storage,
    ):
        search = Search(storage, "search", space, objectives, trials=wanted, parent=_PARENT)
        parent = Entry(
            key=_PARENT,
            name=work.name,
            state="running",
            params={"space": space.name, **flatten(setup)},
            tags={"raygge.role": "sweep"},
            artifacts={"space.yaml": as_in_edition(path, request.edition)},
        )
        campaign = Campaign(session, design, [parent], {"search": search})
        ended = sum(run.state != "running" for run in search.runs)
        observer.say(
            f"{work.name}: {wanted} trials, {ended} of them done already."
            if search.runs
            else f"{work.name}: {wanted} trials."
        )
        carry_out(session, campaign)
        return _conclude(session, search, parent, design.selection)


def _plan(
    request: Request,
    path: Path,
    trials: int | None,
    seeds: int,
    objectives: Sequence[str],
    oracle: bool,
) -> tuple[Work, tuple[Space, Design, int]]:
    space = request.space(path, request.overrides)
    params, _ = space.defaults()
    first = space.config(params)
    objectives, remarks = check_search(request, [first], objectives, oracle)
    trials = trials or space.search.trials

    rows = {}
    if seeds:
        rows["baseline"] = baseline_for(request, first, space.base | space.overrides)
    if seeds and request.edition > 1:
        untuned = space.config({p: value for p, value in params.items() if p in CLASS_PATHS})
        rows[row_name(untuned.settings(), "defaults")] = untuned.settings()
    code = request.own_code(space.one_of_each_class())
    setup = request.setup(
        space=space.describe(), objectives=objectives, oracle=oracle, **code_setup(code)
    )
    work = Work(
        kind="tune",
        name=request.name(space.name + "-oracle" * oracle, setup),
        setup=setup,
        example=first,
        largest=space.extremes,
        runs=trials + (1 + len(rows)) * seeds,
        kept_models=2 + (1 + len(rows)) * seeds,
        code=code,
        tags={"raygge.oracle": str(oracle).lower()},
    )
    design = Design(
        master_seed=space.config({}).seed,
        seeds=seeds,
        reference="baseline",
        baseline="baseline",
        selection=selection_rule(objectives, first.settings()),
        rows=rows,
        objectives=objectives,
        remarks=remarks,
    )
    return work, (space, design, trials)


def check_counts(trials: int | None, seeds: int, fewest_seeds: int) -> None:
    if trials is not None and trials < 1:
        raise InputError(f"--trials must be 1 or more, not {trials}.")
    if seeds < fewest_seeds:
        raise InputError(f"--seeds must be {fewest_seeds} or more, not {seeds}.")


def check_search(
    request: Request, firsts: Sequence[RunConfig], given: Sequence[str], oracle: bool | None
) -> tuple[list[str], list[str]]:
    """Return the objectives of searches that begin with `firsts`, and what to say about them."""
    check_same_test(firsts)
    dataset = held_out(request.dataset, firsts[0].train.dev_from_test)
    objectives = choose_objectives(given, dataset, oracle, request.edition)
    on_dev = all(Metric.parse(name).split == "dev" for name in objectives)
    for first in firsts:
        request.check(first)
        if first.train.include_val and not on_dev:
            raise InputError(
                "train.include_val leaves a search no validation questions. Tune without it, then "
                "pass best.yaml to `raygge ablate --reproduce` or `raygge train`."
            )
    return objectives, support(dataset, objectives[0])


def _conclude(session: Session, search: Search, parent: Entry, selection: str) -> dict[str, Any]:
    try:
        best = winner(search)
    except RunError:
        session.record(replace(parent, state="failed"))
        raise
    config, weights = session.directory / BEST_CONFIG, session.directory / BEST_WEIGHTS
    command = save_settings(session, search, config, selection)
    has_weights = _save_weights(session, best.run, weights, command)
    session.record(trial_entry(best, best=True))
    model = _as_mlflow_model(session, weights, best.run.settings) if has_weights else {}
    artifacts = {**parent.artifacts, BEST_CONFIG: config, **model}
    found = publish(session, replace(with_winner(parent, search), artifacts=artifacts))
    return conclude(
        session,
        found,
        parent,
        objectives=found.objectives,
        oracle=found.oracle,
        **found.searches[0].describe(),
        config=str(config),
        checkpoint=str(weights) if has_weights else None,
    )


def _save_weights(session: Session, best: Run, weights: Path, command: str) -> bool:
    """Return whether they still exist."""
    if weights.exists() and Checkpoint.load(weights).settings == best.final_settings:
        return True
    weights.unlink(missing_ok=True)
    try:
        session.model(best).download(weights)
        if best.chosen:
            model = Checkpoint.load(weights)
            replace(model, settings=best.final_settings, metrics=best.metrics).save(weights)
    except FileNotFoundError:
        session.warn(
            f"the winner's weights are gone from {session.storage}. `{command}` makes them again."
        )
    return weights.exists()


def _as_mlflow_model(session: Session, weights: Path, settings: Settings) -> dict[str, Path]:
    """The winner's files, by their names among the parent run's artifacts."""
    from raygge.tracking.model import save_model

    scratch = Path(session.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="raygge-")))
    save_model(weights, [settings[path] for path in CLASS_PATHS], scratch / "model")
    files = (path for path in sorted(scratch.rglob("*")) if path.is_file())
    return {path.relative_to(scratch).as_posix(): path for path in files}
