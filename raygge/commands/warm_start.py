"""`tune --from`: finds the trials of earlier sweeps that a changed space could have drawn."""

import contextlib
import shlex
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from raygge import plugins
from raygge.commands.fetch import fetch, is_storage
from raygge.config import CLASS_PATHS, Settings
from raygge.driver.reuse import EarlierTrial
from raygge.errors import InputError, some
from raygge.experiments.experiment import Experiment
from raygge.files import digest
from raygge.reporting.document import counted
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run
from raygge.search.study import new_trial, pruner_of
from raygge.storage import Location
from raygge.training.config import RunConfig
from raygge.versions import training_code

_SUGGESTED_FROM = 5  # of the newest folders


def earlier_trials(
    experiment: Experiment, own: ResultsFolder, say: Callable[[str], None]
) -> list[EarlierTrial]:
    """Return the trials that count as done, and say why the others do not."""
    if not experiment.steering.earlier:
        if experiment.kind == "tune" and not own.path.exists():
            _suggest(experiment, own, say)
        return []
    with own:
        trained = {_identity(run.settings) for run in own.trials() if not run.source}
    taken: dict[str, EarlierTrial] = {}
    for folder in _folders(experiment, own, say):
        fitting, reasons = _sift(experiment, folder)
        before = len(taken)
        for trial in fitting:
            if (identity := _identity(trial.run.settings)) in trained or identity in taken:
                reasons["this sweep has those settings already"] += 1
            else:
                taken[identity] = trial
        count = len(taken) - before
        why = "; ".join(f"{number} because {reason}" for reason, number in reasons.most_common())
        say(
            f"Taking {count} of {counted(count + reasons.total(), 'trial')} from {folder.path}."
            + f" Not taken: {why}." * bool(why)
        )
    if any(trial.run.training_code is None for trial in taken.values()):
        say("Note: some were trained by an earlier release, whose code cannot be compared.")
    if len(taken) >= experiment.trials and not own.path.exists():
        say(f"Note: they count towards --trials {experiment.trials}. Raise it to try new settings.")
    return list(taken.values())


def _folders(
    experiment: Experiment, own: ResultsFolder, say: Callable[[str], None]
) -> list[ResultsFolder]:
    found: dict[Path, ResultsFolder] = {}
    for given in experiment.steering.earlier:
        if is_storage(given):
            folders = fetch(Location.parse(given, "--from"), own.path.parent, None, say)
        else:
            folders = [f.with_recorded_storage() for f in ResultsFolder.find([Path(given)])]
        if not (searched := [folder for folder in folders if folder.has_studies]):
            raise InputError(f"--from {given}: it has no trials. Name a folder of tune or compare.")
        found |= {folder.path: folder for folder in searched}
    return list(found.values())


def _suggest(experiment: Experiment, own: ResultsFolder, say: Callable[[str], None]) -> None:
    """A changed space gets a new name, and so would otherwise start afresh without a word."""
    others = [folder for folder in ResultsFolder.inside(own.path.parent) if folder.has_studies]
    for other in sorted(others, key=lambda folder: -folder.last_started)[:_SUGGESTED_FROM]:
        with contextlib.suppress(InputError, OSError, KeyError, TypeError):
            if fitting := _sift(experiment, other)[0]:
                say(
                    f"Note: this space holds {counted(len(fitting), 'trial')} of an earlier sweep. "
                    f"To count them as done, add --from {shlex.quote(str(other.path))}"
                )
                return


def _sift(experiment: Experiment, folder: ResultsFolder) -> tuple[list[EarlierTrial], Counter[str]]:
    """Return a folder's trials that fit, and how many do not for each reason."""
    manifest = folder.manifest()
    assert manifest
    setup = manifest.setup
    with folder:
        trials = folder.trials()
    if setup["data"] != experiment.dataset.fingerprint:
        return [], Counter({"the dataset is another": len(trials)})
    if setup.get("oracle") and not experiment.oracle:
        return [], Counter({"their search saw the test split": len(trials)})
    has_same_code = setup.get("code") == experiment.setup.get("code")
    code = experiment.code if has_same_code else folder.provenance().code
    fitting, reasons = [], Counter[str]()
    for run in trials:
        if isinstance(found := _refitted(run, experiment, code, setup["objectives"]), str):
            reasons[found] += 1
        else:
            found = replace(found, source=run.source or folder.path.name)
            fitting.append(EarlierTrial(found, folder.final_checkpoint(run.key)))
    return fitting, reasons


def _refitted(
    run: Run, experiment: Experiment, code: plugins.Sources, objectives: list[str]
) -> Run | str:
    """Return the trial as the new search would have drawn it, or the reason why it would not."""
    ((name, space),) = experiment.searches.items()
    requirements = experiment.steering.requirements
    if run.state not in ("complete", "pruned"):
        return "they failed" if run.state == "failed" else "they have not ended"
    try:
        params, outside = space.nearest(run.settings)
        new = new_trial(name, run.number, space, params, experiment.objectives, requirements)
    except InputError:
        return "this space refuses their combination of settings"
    # The names come first, because validating settings imports the code that they name.
    if other := [path for path in CLASS_PATHS if run.settings[path] != new.settings[path]]:
        return f"{other[0]} differs"
    needed = plugins.sources(new.settings[path] for path in CLASS_PATHS)
    if not needed.items() <= code.items():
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
        is_pruning = pruner_of(space, experiment.objectives, requirements) != "none"
        if not is_pruning or objectives != list(experiment.objectives):
            return "they were pruned, by a rule that this search does not have"
    elif _inference(run) != _inference(new):
        return "their inference settings were chosen in another way"
    elif missing := [metric for metric in experiment.judged if metric not in run.metrics]:
        return f"they have no {missing[0]}"
    return replace(run, params=params, settings=new.settings)


def _inference(run: Run) -> object:
    return run.inference and (run.inference["grid"], run.inference["objective"])


def _identity(settings: Settings) -> str:
    return digest(settings, 16)
