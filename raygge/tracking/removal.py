"""Deletes one results folder's runs from MLflow."""

from raygge.results.folder import ResultsFolder
from raygge.results.manifest import Manifest
from raygge.tracking.address import TrackerAddress
from raygge.tracking.experiment import find_experiment, find_runs, path_tag
from raygge.tracking.store import connect
from raygge.tracking.tracker import check_reachable
from raygge.tracking.views import saved_views


def delete_runs(address: TrackerAddress, folder: ResultsFolder, manifest: Manifest) -> int:
    """Return how many runs were deleted. The experiment goes too, unless it has other runs."""
    check_reachable(address)
    client = connect(address)
    experiment = find_experiment(client, folder, manifest)
    # The first release did not tag its experiments.
    named = client.get_experiment_by_name(folder.path.name)
    if not (experiment := experiment or named) or experiment.lifecycle_stage != "active":
        return 0
    number, is_tagged = experiment.experiment_id, path_tag(manifest) in experiment.tags
    runs = list(find_runs(client, [number], manifest.id))
    for run in runs:
        client.delete_run(run.info.run_id)
    if client.search_runs([number], max_results=1):
        for name in experiment.tags.keys() & {*saved_views(manifest), path_tag(manifest)}:
            client.delete_experiment_tag(number, name)
    elif runs or is_tagged:
        # MLflow never frees the name of a deleted experiment.
        client.rename_experiment(number, f"{folder.path.name} (deleted {number})")
        client.delete_experiment(number)
    return len(runs)
