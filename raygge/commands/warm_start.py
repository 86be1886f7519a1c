"""Finds trials of other folders that count as done, for `tune --from` and for `compare`."""

import contextlib
import logging
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raygge import plugins
from raygge.commands.locating import fetch, is_storage
from raygge.config import CLASS_PATHS
from raygge.driver.reuse import EarlierTrial, Neighbours
from raygge.errors import InputError, some
from raygge.experiments.plan import Plan
from raygge.files import digest
from raygge.installation import training_code
from raygge.reporting.wording import counted
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run
from raygge.search.study import new_trial, pruner_of
from raygge.storage import Location
from raygge.training.config import RunConfig

log = logging.getLogger(__name__)

_RECENT_FOLDERS = 5


def earlier_trials(plan: Plan, own: ResultsFolder, sources: Sequence[str]) -> list[EarlierTrial]:
    """Return the trials that count as done, and say why the others in `sources` do not."""
    experiment = plan.experiment
    if len(experiment.searches) > 1:
        return _of_unchanged_searches(experiment, own)
    if not sources:
        if experiment.searches and not own.path.exists():
            _suggest(plan, own)
        return []
    with own:
        trained = {digest(run.settings, 16) for run in own.trials() if not run.source}
    taken: dict[str, EarlierTrial] = {}
    for folder in _source_folders(experiment, own, sources):
        fitting, reasons = _fitting_trials(plan, folder)
        before = len(taken)
        for trial in fitting:
            identity = digest(trial.run.settings, 16)
            if identity in trained or identity in taken:
                reasons["this sweep has those settings already"] += 1
            else:
                taken[identity] = trial
        count = len(taken) - before
        message = (
            f"Taking {count} of {counted(count + reasons.total(), 'trial')} from {folder.path}."
        )
        if reasons:
            why = "; ".join(f"{n} because {reason}" for reason, n in reasons.most_common())
            message += f" Not taken: {why}."
        log.info(message)
    if any(trial.run.training_code is None for trial in taken.values()):
        log.info("Note: some did not record raygge's own code, so that cannot be compared.")
    if len(taken) >= experiment.trials and not own.path.exists():
        log.info(
            f"Note: they count towards --trials {experiment.trials}. Raise it to try new settings."
        )
    return list(taken.values())


def _of_unchanged_searches(experiment: Experiment, own: ResultsFolder) -> list[EarlierTrial]:
    """Return the trials of each search that a neighbouring folder has made in just this way."""
    if experiment.time_budget:  # Trials that cost nothing would give their method more time.
        return []
    with own:
        begun = {run.search for run in own.trials()}
    taken, neighbours = [], Neighbours(own, experiment).others
    for name in (name for name in experiment.searches if name not in begun):
        wanted, best = _search_identity(experiment, name), list[EarlierTrial]()
        for folder, theirs in neighbours:
            for twin in (n for n in theirs.searches if _search_identity(theirs, n) == wanted):
                with contextlib.suppress(InputError, OSError), folder:
                    runs = (run for run in folder.trials() if run.search == twin)
                    sound = [run for run in runs if _would_recur(run)][: experiment.trials]
                    best = max(best, [_taken(name, run, folder) for run in sound], key=len)
        if best:
            log.info(
                f"Reusing {counted(len(best), 'trial')} of {name}, which {best[0].run.source} has "
                "trained already with the same code and settings."
            )
        taken += best
    return taken


def _search_identity(experiment: Experiment, name: str) -> str:
    """Return a hash of all that one search depends on. Other searches' code is no part of it."""
    search = experiment.searches[name]
    settings = [fixed.settings for fixed in search.fixed]
    names = {own[path] for own in settings for path in CLASS_PATHS}
    # A lone file's version is in its name. That of a package is not.
    packages = {found.partition(":")[0].partition(".")[0] for found in names}
    code = {
        key: source.text
        for key, source in experiment.code.items()
        if key.partition("/")[0].removesuffix(".py") in packages
    }
    judged = [experiment.objectives, experiment.requirements, experiment.marks.oracle]
    return digest([search.describe(), search.enqueue, settings, judged, code], 16)


def _would_recur(run: Run) -> bool:
    """Return whether training a trial again would give the same. Few failures are so certain."""
    has_diverged = (run.error or "").startswith("training diverged")
    is_settled = run.state in ("complete", "pruned") or has_diverged
    return is_settled and run.training_code == training_code()


def _taken(search: str, run: Run, folder: ResultsFolder) -> EarlierTrial:
    source = run.source or folder.path.name
    return EarlierTrial(search, replace(run, source=source), folder.final_checkpoint(run.key))


def _source_folders(
    experiment: Experiment, own: ResultsFolder, sources: Sequence[str]
) -> list[ResultsFolder]:
    found: dict[Path, ResultsFolder] = {}
    for given in sources:
        try:
            if is_storage(given):
                folders = fetch(Location(given), own.path.parent, None)
            else:
                folders = [f.with_recorded_storage() for f in ResultsFolder.find([Path(given)])]
        except InputError:
            if experiment.starts and given in experiment.earlier:  # Its trials are here by now.
                continue
            raise
        if not (searched := [folder for folder in folders if folder.has_studies]):
            raise InputError(f"--from {given}: it has no trials. Name a folder of tune or compare.")
        found |= {folder.path: folder for folder in searched}
    return list(found.values())


def _suggest(plan: Plan, own: ResultsFolder) -> None:
    """Suggest `--from` if a recent sweep has trials that fit. An edited space gets a new name."""
    others = [folder for folder in ResultsFolder.inside(own.path.parent) if folder.has_studies]
    for other in sorted(others, key=lambda folder: -folder.last_started)[:_RECENT_FOLDERS]:
        with contextlib.suppress(InputError, OSError):
            if fitting := _fitting_trials(plan, other)[0]:
                log.info(
                    f"Note: this space holds {counted(len(fitting), 'trial')} of an earlier sweep. "
                    f"To count them as done, add --from {shlex.quote(str(other.path))}"
                )
                return


def _fitting_trials(plan: Plan, folder: ResultsFolder) -> tuple[list[EarlierTrial], Counter[str]]:
    """Return a folder's trials that fit, and how many do not for each reason."""
    ours, theirs = plan.experiment, folder.experiment()
    with folder:
        trials = folder.trials()
    if theirs.fingerprint != ours.fingerprint:
        return [], Counter({"the dataset is another": len(trials)})
    if theirs.marks.oracle and not ours.marks.oracle:
        return [], Counter({"their search saw the test split": len(trials)})
    (name,) = ours.searches
    fitting, reasons = [], Counter[str]()
    for run in trials:
        found = _refitted(run, plan, theirs)
        if isinstance(found, str):
            reasons[found] += 1
        else:
            fitting.append(_taken(name, found, folder))
    return fitting, reasons


def _refitted(run: Run, plan: Plan, theirs: Experiment) -> Run | str:
    """Return the trial as the new search would have drawn it, or the reason why it would not."""
    ((name, space),) = plan.spaces.items()
    experiment = plan.experiment
    same = plugins.same_files(theirs.code, experiment.code)
    for path in CLASS_PATHS:
        where, _, attribute = run.settings[path].rpartition(":")
        if where in same:
            run = replace(run, settings=run.settings | {path: f"{same[where]}:{attribute}"})
    if run.state not in ("complete", "pruned"):
        return "they failed" if run.state == "failed" else "they have not ended"
    try:
        params, outside = space.nearest(run.settings)
        new = new_trial(experiment, name, space, run.number, params)
    except InputError:
        return "this space refuses their combination of settings"
    # The names come first, because validating settings imports the code that they name.
    for path in CLASS_PATHS:
        if plugins.short_name(run.settings[path]) != plugins.short_name(new.settings[path]):
            return f"{path} differs"
    needed = plugins.sources(new.settings[path] for path in CLASS_PATHS)
    if not needed.keys() <= set(same.values()):
        return "your code has changed"
    if run.training_code not in (None, training_code()):
        return "raygge's own training code has changed"
    if outside:
        return f"{outside[0]} is out of range"
    before = RunConfig.from_settings(run.settings).settings()
    if before["train.checkpoint_selection"] == "last":  # The metric then has no effect.
        before["train.selection_metric"] = new.settings["train.selection_metric"]
    if changed := [path for path, value in new.settings.items() if before.get(path) != value]:
        return f"{some(changed, 2)} differs"
    if run.state == "pruned":
        is_pruning = pruner_of(experiment, space) != "none"
        if not is_pruning or theirs.objectives != experiment.objectives:
            return "they were pruned, by a rule that this search does not have"
    elif _inference(run) != _inference(new):
        return "their inference settings were chosen in another way"
    elif missing := [metric for metric in experiment.judged if metric not in run.metrics]:
        return f"they have no {missing[0]}"
    return replace(run, params=params, settings=new.settings)


def _inference(run: Run) -> object:
    return run.inference and (run.inference["grid"], run.inference["objective"])
