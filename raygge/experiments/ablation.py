"""`raygge ablate`: named variants, each trained on the same seeds."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from raygge.analysis.selection import selection_rule
from raygge.config import CLASS_PATHS, Settings, anchor_classes, flatten
from raygge.errors import InputError, UnsuitedDataError, blame, some, unknown
from raygge.experiments.campaign import Campaign, Design
from raygge.experiments.conclusion import conclude, publish
from raygge.experiments.dry_run import dry_run
from raygge.experiments.execution import carry_out
from raygge.experiments.references import baseline_for, is_plain
from raygge.experiments.request import Observer, Options, Request
from raygge.experiments.resuming import plan_or_resume
from raygge.experiments.session import Work, open_session
from raygge.experiments.sharing import applicable, check_same_test, check_used, own_paths
from raygge.experiments.study_file import Study, read_study
from raygge.experiments.sweep import check_counts
from raygge.files import digest
from raygge.shipped import find
from raygge.tracking.entries import Entry
from raygge.training.config import RunConfig
from raygge.training.config_file import read_config

_BASELINE_CONTROL = "plain baseline"


def ablate(
    study_name: str,
    options: Options,
    observer: Observer,
    *,
    seeds: int = 3,
    config: Path | None = None,
    reproduce: bool = False,
    skip: Sequence[str] = (),
    plan_only: bool = False,
) -> dict[str, Any]:
    check_counts(None, seeds, fewest_seeds=1)
    study = read_study(find("study", study_name, "studies"))
    from_file = _read_winner(config, study) if config else {}
    if reproduce:
        options = replace(options, overrides=options.overrides | {"train.include_val": True})
    request, work, design = plan_or_resume(
        Request(options), observer, lambda request: _plan(request, study, from_file, seeds, skip)
    )
    rows, setup = design.rows, work.setup
    if plan_only:
        return dry_run(request, work) | {"rows": list(rows)}
    with open_session(request, work, observer) as session:
        parent = Entry(
            key="study",
            name=work.name,
            state="running",
            params={"study": study.path.stem, **flatten(setup)},
            tags={"raygge.role": "study"},
            artifacts={"study.yaml": study.path},
        )
        extra = ", and a baseline for the controls" * bool(design.controls)
        observer.say(f"{work.name}: {len(rows)} rows x {seeds} seeds{extra}.")
        carry_out(session, Campaign(session, design, [parent], {}))
        return conclude(session, publish(session, parent), parent)


def _plan(
    request: Request, study: Study, from_file: Settings, seeds: int, skip: Sequence[str]
) -> tuple[Work, Design]:
    rows = resolve_rows(study, from_file, request, skip)
    design = _design(study, rows, study.base | from_file | request.overrides, request, seeds)
    distinct = {digest(s, 16) for s in (*design.rows.values(), *design.controls.values())}

    # Rows are no part of the set-up, so a new row joins the runs that exist.
    setup = request.setup(study={"base": study.base, "config": from_file})
    work = Work(
        kind="ablate",
        name=request.name(study.path.stem, setup),
        setup=setup,
        example=next(iter(rows.values())),
        largest=lambda: list(rows.values()),
        runs=len(distinct) * seeds,
        kept_models=len(distinct) * seeds,
        code=request.own_code(list(rows.values())),
    )
    return work, design


def resolve_rows(
    study: Study, from_file: Settings, request: Request, skip: Sequence[str] = ()
) -> dict[str, RunConfig]:
    """Later layers win: presets < the study's base < --config < the row < --set."""
    for name in skip:
        if name not in study.rows:
            raise InputError(f"--skip: {unknown('row', name, study.rows)}")
    base, rows, lacking = study.base | from_file, {}, {}
    for name, changes in study.rows.items():
        with _blaming(f"{study.path}, row {name!r}", request.overrides):
            given = base | changes | request.overrides
            try:
                paths = own_paths(given, request)
                settings = applicable(base, paths) | changes | applicable(request.overrides, paths)
                config = request.resolve(settings)
                request.check(config)
            except InputError as error:
                if name in skip:
                    continue
                # What the data lacks is cured by leaving the row out, but a typo is not.
                if not isinstance(error, UnsuitedDataError):
                    raise
                lacking[name] = error
            else:
                rows[name] = config
    if lacking:
        first = next(iter(lacking))
        raise InputError(
            f"{study.path}, row {first!r}: {lacking[first]} To go on without, give --skip for "
            f"each of: {some(map(repr, lacking), 12)}."
        )
    if rows.keys() <= set(skip):
        raise InputError("--skip leaves no row.")
    with _blaming(f"{study.path}, under base", request.overrides):
        check_used(study.base | request.overrides, rows.values())
    rows = {name: config for name, config in rows.items() if name not in skip}
    if len({config.train.include_val for config in rows.values()}) > 1:
        raise InputError(
            f"{study.path}: rows differ in train.include_val, so they would train on different "
            "data. Set it under base, or use --reproduce."
        )
    check_same_test(rows.values())
    return rows


def _read_winner(config: Path, study: Study) -> Settings:
    settings = anchor_classes(read_config(config), config.parent)
    ours, theirs = (found.get("method.name") for found in (study.base, settings))
    if ours and theirs and ours != theirs:
        raise InputError(
            f"{config} holds settings of {theirs}, and {study.path.stem} is a study of {ours}. "
            "Give a config of that method, or another study."
        )
    if all(path in settings for path in CLASS_PATHS):
        with _blaming(str(config), {}):
            RunConfig.from_settings(settings)
    return settings


def _design(
    study: Study, rows: dict[str, RunConfig], given: Settings, request: Request, seeds: int
) -> Design:
    name, reference = next(iter(rows.items()))
    baseline = next(
        (
            name
            for name, config in rows.items()
            if is_plain(request, config) and config.backbone == reference.backbone
        ),
        None,
    )
    given = given | {"train.dev_from_test": reference.train.dev_from_test}
    controls = {} if baseline else {_BASELINE_CONTROL: baseline_for(request, reference, given)}
    published = next((p for p in study.published if p.describes(request.dataset)), None)
    remarks = [*_same_rows(rows)]
    if study.published and not published:
        names = " or ".join(dict.fromkeys(p.dataset for p in study.published))
        remarks.append(f"The published figures are not shown, as this data is not {names}.")
    if published and reference.train.dev_from_test:
        remarks.append("The paper tested on all of test, and these runs leave dev's images out.")
    if reference.train.include_val:
        remarks.append("Every run trained on all of train, so there are no validation scores.")
    elif published and request.dataset.sizes["val"]:
        remarks.append(
            "The paper trained on all of train, and these runs did not: see --reproduce."
        )
    return Design(
        master_seed=reference.seed,
        seeds=seeds,
        reference=name,
        baseline=baseline or _BASELINE_CONTROL,
        selection=selection_rule([], reference.settings()),
        rows={name: config.settings() for name, config in rows.items()},
        controls=controls,
        published=published.figures() if published else {},
        published_source=f"{published.source}, on {published.dataset}" if published else None,
        remarks=remarks,
    )


def _same_rows(rows: dict[str, RunConfig]) -> Iterator[str]:
    first: dict[str, str] = {}
    for name, config in rows.items():
        if (twin := first.setdefault(digest(config.settings(), 16), name)) != name:
            yield f"{name} has the same settings as {twin} here, so they share their runs."


@contextlib.contextmanager
def _blaming(place: str, overrides: Settings) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise blame(error, place, overrides) from error.__cause__
