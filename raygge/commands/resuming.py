"""Finds the work that a command began before, and carries it on with the defaults that it had."""

import contextlib
import logging
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from raygge import plugins
from raygge.commands.locating import find_dataset, one_folder, recorded_tracker
from raygge.config import CLASS_PATHS, Settings, differences, flatten
from raygge.errors import DamagedFileError, InputError, some
from raygge.experiments.ablation import rows_in
from raygge.experiments.plan import Plan
from raygge.experiments.request import Request, comparable
from raygge.options import Options, ResumeOptions, Where, check_count
from raygge.results import snapshots
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder

log = logging.getLogger(__name__)

_FROM_THE_COMMAND = ("trials", "seeds", "finalists", "time_budget", "trial_timeout")
_FROM_THE_STUDY = ("study", "reference", "baseline", "published", "published_source", "remarks")


def _stored_in(folder: ResultsFolder) -> Experiment | None:
    """Return the newer of the folder's experiment and its snapshot's, if either has one."""
    theirs = None
    if folder.has_separate_storage:
        with contextlib.suppress(InputError, OSError):  # The driver's claim says what is wrong.
            theirs = snapshots.stored_experiment(folder.storage)
    try:
        ours = folder.experiment() if folder.exists else None
    except DamagedFileError:
        if theirs is None:
            raise
        return theirs
    is_behind = ours is None or (theirs and theirs.id == ours.id and theirs.starts > ours.starts)
    return theirs if is_behind else ours


def named_work(directory: Where, out: Path) -> tuple[ResultsFolder, Experiment]:
    """Return the folder that `raygge resume` names, with its storage, and its experiment."""
    folder = one_folder(directory, out)
    if not folder.has_separate_storage:
        folder = folder.with_recorded_storage()
        is_renamed = folder.has_separate_storage and folder.storage.name != folder.path.name
        if is_renamed and folder.twins():  # It is a copy, and leaves the original its storage.
            folder = ResultsFolder(folder.path, folder.storage.parent / folder.path.name)
    stored = _stored_in(folder)
    assert stored
    return folder, stored


def recorded_options(folder: ResultsFolder, stored: Experiment, given: ResumeOptions) -> Options:
    """Return the options of the work's last start, changed by those that `resume` is given."""
    hardware: dict[str, Any] = dict(stored.hardware)
    for name in hardware:
        if getattr(given, name) is not None:
            hardware[name] = getattr(given, name)
    return Options(
        data=find_dataset(folder, stored, given.data).data,
        preset=tuple(stored.presets),
        out=folder.path.parent,
        name=folder.path.name,
        storage=str(folder.storage.parent) if folder.has_separate_storage else None,
        tracking_uri=recorded_tracker(stored, given.tracking_uri, folder.path.parent),
        address=given.address,
        **hardware,
    )


def new_counts(stored: Experiment, given: ResumeOptions) -> dict[str, Any]:
    """Return the counts and the time limits that `resume` changes."""
    check_count("--trials", given.trials, 1)
    check_count("--seeds", given.seeds, 0 if len(stored.searches) == 1 else 1)
    counts = {"trials": given.trials, "seeds": given.seeds, **given.limits()}
    changed = {name: value for name, value in counts.items() if value is not None}
    for name in changed:
        needs_a_search = name in ("trials", "time_budget")
        if stored.is_single_run or (needs_a_search and not stored.searches):
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} does not apply to the work of `raygge {stored.kind}`.")
    return changed


def find(request: Request, asked: Experiment) -> tuple[ResultsFolder, Experiment | None]:
    """Return the command's folder, and the experiment there if this work has begun."""
    folder = request.folder(asked.name)
    if stored := _stored_in(folder):
        _check_same_work(stored, asked, folder.path)
        return folder, stored
    if request.options.name is not None:
        return folder, None
    # The same work may have been typed in other words, and so have another hash.
    for other in _namesakes(request, asked.name):
        with contextlib.suppress(InputError, OSError):
            if (stored := _stored_in(other)) and not _changes(stored, asked, is_named=False):
                return other, stored
    return folder, None


def _namesakes(request: Request, default_name: str) -> list[ResultsFolder]:
    """Return the folders whose names differ from a default name only in their hash."""
    pattern = re.compile(re.escape(default_name.rpartition("-")[0]) + "-[0-9a-f]{8}")
    names = {folder.path.name for folder in ResultsFolder.inside(request.out)}
    with contextlib.suppress(OSError):
        names.update(request.storage.names() if request.storage else ())
    return [request.folder(name) for name in sorted(names) if pattern.fullmatch(name)]


def _check_same_work(stored: Experiment, asked: Experiment, path: Path) -> None:
    if stored.kind != asked.kind:
        raise InputError(f"{path} holds the results of `{stored.kind}`. Choose another --name.")
    if not (changes := _changes(stored, asked, is_named=True)):
        return
    where = shlex.quote(str(path))
    cure = f"`raygge resume {where}` goes on with that. For this one, choose another --name."
    has_same_input = all(stored.request.get(k) == asked.request.get(k) for k in ("data", "code"))
    if len(asked.searches) > 1:
        cure += " It reuses the searches that have not changed."
    elif asked.searches and has_same_input:
        cure += f" With it, --from {where} keeps the trials that still fit."
    listed = "".join(f"\n  {change}" for change in changes)
    raise InputError(f"{path} was started with another set-up. {cure}{listed}")


def _changes(stored: Experiment, asked: Experiment, is_named: bool) -> list[str]:
    """Return how two requests differ. A part agrees if it was typed alike or came to the same."""
    if stored.kind != asked.kind:
        return [f"command: was {stored.kind}, now {asked.kind}"]
    changes = []
    for part in dict.fromkeys([*asked.request, *stored.request]):
        typed, retyped = stored.request.get(part), asked.request.get(part)
        if comparable(typed) == retyped:
            continue
        old, new = _resolved(stored, part), _resolved(asked, part)
        if part == "settings":
            # Only a typed setting can differ from one that the folder does not record.
            comparable_paths = set(asked.request[part])
            if typed is not None or not is_named:
                comparable_paths.update(old)
            new = {path: value for path, value in new.items() if path in comparable_paths}
            old = {path: value for path, value in old.items() if path in new}
        changes += differences({part: old}, {part: new})
    return changes


def _resolved(experiment: Experiment, part: str) -> Any:
    """Return what one part of a request came to, once the defaults were filled in."""
    found = {
        "presets": experiment.presets,
        "objectives": experiment.objectives,
        "spaces": {name: search.describe() for name, search in experiment.searches.items()},
        "settings": _in_effect(experiment.example),
    }
    return comparable(found.get(part, experiment.request.get(part)))


def _in_effect(settings: Settings) -> Settings:
    """Return the settings without the metric of `best_val`, unless that is in use."""
    if settings.get("train.checkpoint_selection") != "last":
        return settings
    return {path: value for path, value in settings.items() if path != "train.selection_metric"}


def carried_on(stored: Experiment, asked: Experiment) -> Experiment:
    """Return the stored experiment, with the counts and any new rows that the command asks for."""
    update: dict[str, Any] = {name: getattr(asked, name) for name in _FROM_THE_COMMAND}
    update["marks"] = stored.marks | asked.marks
    same = plugins.same_files(stored.code, asked.code)
    code = {key: stored.code[key]._replace(path=asked.code[new].path) for key, new in same.items()}
    if asked.study:
        update |= {name: getattr(asked, name) for name in _FROM_THE_STUDY}
        update |= _ablation_rows(stored, asked, has_same_code=same.keys() == stored.code.keys())
    elif not stored.rows and not stored.controls:
        update |= {"rows": asked.rows, "controls": asked.controls}
    update["searches"] = {
        name: search.model_copy(update={"enqueue": asked.searches[name].enqueue})
        if search.fixed
        else asked.searches[name]
        for name, search in stored.searches.items()
    }
    return stored.model_copy(update=update | {"code": code | asked.code})


def _ablation_rows(
    stored: Experiment, asked: Experiment, has_same_code: bool
) -> dict[str, dict[str, Settings]]:
    """Return the rows and the controls. Those that the study still asks for stay as they were.

    A new or changed row takes the older defaults of the first that stays, so that the two differ
    only as the study says.
    """
    assert asked.study
    # These are the rows as the study's file wrote them, and `old` and `new` are what they came to.
    before = rows_in(stored.study[1]) if stored.study else None
    now = rows_in(asked.study[1])
    old, new = stored.rows | stored.controls, asked.rows | asked.controls

    def stays(name: str) -> bool:
        if name not in old or (before is not None and before.get(name) != now.get(name)):
            return False
        if not has_same_code and any(plugins.is_outside(old[name][p]) for p in CLASS_PATHS):
            return False
        typed = [*CLASS_PATHS, *now.get(name, ())]
        return all(comparable(old[name].get(p)) == comparable(new[name].get(p)) for p in typed)

    first = next(filter(stays, asked.rows), None)
    older, today = (old[first], new[first]) if first else ({}, {})

    def settings_of(name: str) -> Settings:
        if stays(name):
            return old[name]
        untouched = older.keys() & today.keys() - {*CLASS_PATHS, *now.get(name, ())}
        shared = (path for path in untouched if new[name].get(path, ...) == today[path])
        return new[name] | {path: older[path] for path in shared}

    return {
        "rows": {name: settings_of(name) for name in asked.rows},
        "controls": {name: settings_of(name) for name in asked.controls},
    }


def say_newer_defaults(plan: Plan, asked: Experiment, folder: ResultsFolder) -> None:
    """Say where work that goes on differs from what the same command would begin today."""
    kept = plan.experiment
    newer: dict[str, tuple[Any, Any]] = {}
    pairs: list[tuple[Settings, Settings]] = [
        ({"presets": kept.presets}, {"presets": asked.presets}),
        ({"objective": kept.objectives}, {"objective": asked.objectives}),
    ]
    for name, search in kept.searches.items():
        pairs.append((search.describe(), asked.searches[name].describe()))
        newer |= plan.spaces[name].newer
    pairs += zip(kept.rows.values(), asked.rows.values(), strict=False)
    for pair in pairs:
        old, new = (flatten(comparable(own)) for own in pair)
        for path in old.keys() & new.keys():
            if old[path] != new[path]:
                newer.setdefault(path, (old[path], new[path]))
    if "train.selection_metric" not in _in_effect(kept.example):
        newer.pop("train.selection_metric", None)
    if newer:
        listed = (f"{path} {old} (now {new})" for path, (old, new) in sorted(newer.items()))
        log.info(
            f"Note: {folder.path.name} keeps the defaults that it began with, where today's are "
            f"newer: {some(listed, 30)}. Another --name starts afresh with today's."
        )


def visible_code(
    folder: ResultsFolder, experiment: Experiment, vouched: Sequence[str]
) -> plugins.Sources:
    """Return the experiment's code, once a file that the user can read has each part of it.

    `vouched` is what `--code` names, which must include any code that came from a storage.
    """
    for name in _class_names(experiment):
        if folder.was_fetched and plugins.is_outside(name) and not plugins.vouched(name, vouched):
            where = Path(plugins.split(name)[0]).name
            advised = str(folder.code / where) if where.endswith(".py") else where
            raise InputError(
                f"{folder.path} was fetched from a storage, and would run "
                f"{plugins.short_name(name)}. If you trust that code, which is in {folder.code}, "
                f"add --code {shlex.quote(advised)}"
            )
    found = {}
    for key, name in plugins.file_names(experiment.code).items():
        source, copy = experiment.code[key], folder.code / name
        places = [plugins.locate(given) for given in vouched if Path(given).name == Path(key).name]
        places += [Path(source.path), copy] if source.path else [copy]
        places = [place.absolute() for place in places if place.is_file()]
        wanted = source.text.replace("\r\n", "\n")
        visible = next((place for place in places if plugins.read_code(place) == wanted), None)
        if visible is None:
            raise InputError(
                f"{copy} is not the code that this work began with. Put it back as it was, or name "
                "such a file with --code."
            )
        log.info(f"Loading your code in {visible}.")
        # Its data files are beside the first of these, even if that has been edited.
        found[key] = source._replace(path=str(places[0])) if source.path else source
    return found


def _class_names(experiment: Experiment) -> Iterator[str]:
    """Yield the name of each method and backbone that the experiment may load."""
    layers = [*experiment.rows.values(), *experiment.controls.values()]
    for search in experiment.searches.values():
        layers += [search.base, search.overrides, *search.enqueue]
        layers += [own for fixed in search.fixed for own in (fixed.params, fixed.settings)]
        for path in CLASS_PATHS:
            yield from search.params.get(path, {}).get("choice", ())
    yield from (layer[path] for layer in layers for path in CLASS_PATHS if path in layer)
