"""Finds the MLflow experiment of a results folder, also after the folder has moved."""

from collections.abc import Iterator
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment as MlflowExperiment
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException

from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.tracking.address import TrackerAddress
from raygge.tracking.store import check_reachable, connect
from raygge.tracking.views import is_edited, keys_among, runs_page, saved_views

_PAGE = 200
_NAMESAKES = 1000


def open_experiment(
    client: MlflowClient, address: TrackerAddress, folder: ResultsFolder, work: Experiment
) -> str:
    """Return the id of the folder's experiment, which is made if need be, and has its views."""
    experiment = find_experiment(client, folder, work) or _named(client, address, folder, work)
    number = str(experiment.experiment_id)
    was = _recorded_path(experiment, work)
    is_renamed = was is not None and experiment.name == was.name != folder.path.name
    if is_renamed and not client.get_experiment_by_name(folder.path.name):
        client.rename_experiment(number, folder.path.name)
    for name, view in saved_views(work).items():
        if (stored := experiment.tags.get(name)) is None or not (
            stored == view or is_edited(stored)
        ):
            client.set_experiment_tag(number, name, view)
    if _stamp_tag(work) in experiment.tags:  # It holds again only once all has been written.
        client.delete_experiment_tag(number, _stamp_tag(work))
    if was != folder.path:
        client.set_experiment_tag(number, path_tag(work), str(folder.path))
    return number


def find_experiment(
    client: MlflowClient, folder: ResultsFolder, work: Experiment
) -> MlflowExperiment | None:
    """Return the experiment that has recorded this work, here or at a place that it has left."""
    for experiment in client.search_experiments(filter_string=f"tags.`{path_tag(work)}` != ''"):
        was = _recorded_path(experiment, work)
        # A copy beside its original, under another name, gets an experiment of its own.
        if was is None or was.name == folder.path.name or not ResultsFolder(was).holds(work):
            return experiment
    return None


def mark_current(client: MlflowClient, number: str, work: Experiment, stamp: str) -> None:
    """Note that an experiment has all of the folder with this stamp."""
    client.set_experiment_tag(number, _stamp_tag(work), _with_deleted(client, number, stamp))


def is_current(client: MlflowClient, folder: ResultsFolder, work: Experiment, stamp: str) -> bool:
    """Return whether MLflow has all of the folder with this stamp, and has lost no run since."""
    if (experiment := find_experiment(client, folder, work)) is None:
        return False
    wanted = _with_deleted(client, experiment.experiment_id, stamp)
    return bool(experiment.tags.get(_stamp_tag(work)) == wanted)


def _with_deleted(client: MlflowClient, number: str, stamp: str) -> str:
    return f"{stamp}-{len(client.search_runs([number], run_view_type=ViewType.DELETED_ONLY))}"


def _stamp_tag(work: Experiment) -> str:
    return f"mlflow.raygge.stamp.{work.id}"


def newest_page(client: MlflowClient) -> str:
    found = client.search_experiments(max_results=1, order_by=["creation_time DESC"])
    if not found:
        return runs_page("0", None)
    return runs_page(found[0].experiment_id, next(iter(keys_among(found[0].tags)), None))


def find_runs(client: MlflowClient, experiment_ids: list[str], folder_id: str) -> Iterator[Run]:
    token = None
    while True:
        page = client.search_runs(
            experiment_ids,
            f"tags.`raygge.folder_id` = '{folder_id}'",
            max_results=_PAGE,
            page_token=token,
        )
        yield from page
        if not (token := page.token):
            return


def _named(
    client: MlflowClient, address: TrackerAddress, folder: ResultsFolder, work: Experiment
) -> MlflowExperiment:
    """Return the experiment of the folder's name, or of the next name that this user may use."""
    name = folder.path.name
    for candidate in (name, *(f"{name} ({number})" for number in range(2, _NAMESAKES))):
        try:
            if (found := client.get_experiment_by_name(candidate)) is None:
                break
            # MLflow never frees the name of a deleted experiment.
            if found.lifecycle_stage == "active":
                client.set_experiment_tag(found.experiment_id, path_tag(work), str(folder.path))
                return found
        except MlflowException as error:
            if error.error_code != "PERMISSION_DENIED":  # That one is another user's.
                raise
    # A server keeps artifacts itself. Otherwise MLflow would use ./mlruns, wherever that is.
    location = folder.artifacts.as_uri() if address.is_database else None
    tags = {"mlflow.experimentKind": "custom_model_development"}
    return client.get_experiment(client.create_experiment(candidate, location, tags))


def path_tag(work: Experiment) -> str:
    return f"mlflow.raygge.{work.id}"  # MLflow does not show a tag with this prefix.


def _recorded_path(experiment: MlflowExperiment, work: Experiment) -> Path | None:
    path = experiment.tags.get(path_tag(work))
    return Path(path) if path else None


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
