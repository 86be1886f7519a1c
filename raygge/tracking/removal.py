"""Deletes one results folder's runs from MLflow."""

from pathlib import Path

from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.tracking.address import TrackerAddress
from raygge.tracking.experiment import find_experiment, find_runs, path_tag
from raygge.tracking.store import connect
from raygge.tracking.tracker import check_reachable
from raygge.tracking.views import saved_views


def delete_runs(address: TrackerAddress, folder: ResultsFolder, work: Experiment) -> int:
    """Return how many runs were deleted. The experiment goes too, unless it has other runs."""
    check_reachable(address)
    client = connect(address)
    experiment = find_experiment(client, folder, work)
    was = Path(experiment.tags[path_tag(work)]) if experiment else folder.path
    if was != folder.path and ResultsFolder(was).holds(work):
        return 0  # This is a copy, and the runs are the original's.
    named = client.get_experiment_by_name(folder.path.name)
    if not (experiment := experiment or named) or experiment.lifecycle_stage != "active":
        return 0
    number, is_tagged = experiment.experiment_id, path_tag(work) in experiment.tags
    runs = list(find_runs(client, [number], work.id))
    for run in runs:
        client.delete_run(run.info.run_id)
    if client.search_runs([number], max_results=1):
        for name in experiment.tags.keys() & {*saved_views(work), path_tag(work)}:
            client.delete_experiment_tag(number, name)
    elif runs or is_tagged:
        # MLflow never frees the name of a deleted experiment.
        client.rename_experiment(number, f"{folder.path.name} (deleted {number})")
        client.delete_experiment(number)
    return len(runs)
