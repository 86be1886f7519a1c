"""The MLflow experiment of a results folder, which is found also after the folder has moved."""

from collections.abc import Iterator
from pathlib import Path

from mlflow.entities import Experiment as MlflowExperiment
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException

from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.tracking.address import TrackerAddress
from raygge.tracking.store import connect
from raygge.tracking.views import first_view_among, is_edited, runs_page, saved_views

_PAGE = 200
_NAMESAKES = 1000


class TrackedFolder:
    """What MLflow has of one results folder: its runs, in an experiment that others may share."""

    def __init__(self, address: TrackerAddress, folder: ResultsFolder, work: Experiment) -> None:
        self.client = connect(address)
        self._address, self._folder, self._work = address, folder, work
        # MLflow does not show tags with this prefix.
        self._path_tag = f"mlflow.raygge.{work.id}"
        self._stamp_tag = f"mlflow.raygge.stamp.{work.id}"

    def find(self) -> MlflowExperiment | None:
        """Return the experiment that has recorded this work, here or at a place that it left."""
        for found in self.client.search_experiments(filter_string=f"tags.`{self._path_tag}` != ''"):
            was = Path(found.tags[self._path_tag])
            # A copy beside its original, under another name, gets an experiment of its own.
            if was.name == self._folder.path.name or not ResultsFolder(was).holds(self._work):
                return found
        return None

    def open(self) -> str:
        """Return the id of the folder's experiment, which is made if need be, and has its views."""
        client, path = self.client, self._folder.path
        found = self.find() or self._named()
        experiment_id, was = str(found.experiment_id), found.tags.get(self._path_tag)
        is_renamed = was and found.name == Path(was).name != path.name
        if is_renamed and not client.get_experiment_by_name(path.name):
            client.rename_experiment(experiment_id, path.name)
        for name, view in saved_views(self._work).items():
            stored = found.tags.get(name)
            if stored is None or (stored != view and not is_edited(stored)):
                client.set_experiment_tag(experiment_id, name, view)
        if self._stamp_tag in found.tags:  # It holds again only once all has been written.
            client.delete_experiment_tag(experiment_id, self._stamp_tag)
        if was != str(path):
            client.set_experiment_tag(experiment_id, self._path_tag, str(path))
        return experiment_id

    def runs(self, experiment_id: str) -> Iterator[Run]:
        query, token = f"tags.`raygge.folder_id` = '{self._work.id}'", None
        while True:
            page = self.client.search_runs(
                [experiment_id], query, max_results=_PAGE, page_token=token
            )
            yield from page
            if not (token := page.token):
                return

    def mark_current(self, experiment_id: str, stamp: str) -> None:
        """Note that an experiment has all of the folder with this stamp."""
        value = self._with_deleted(experiment_id, stamp)
        self.client.set_experiment_tag(experiment_id, self._stamp_tag, value)

    def is_current(self, stamp: str) -> bool:
        """Return whether MLflow has all of the folder with this stamp, and has lost no run."""
        if (found := self.find()) is None:
            return False
        return bool(
            found.tags.get(self._stamp_tag) == self._with_deleted(found.experiment_id, stamp)
        )

    def delete(self) -> int:
        """Return how many runs were deleted. The experiment goes too, unless it has other runs."""
        client, path, found = self.client, self._folder.path, self.find()
        was = Path(found.tags[self._path_tag]) if found else path
        if was != path and ResultsFolder(was).holds(self._work):
            return 0  # This is a copy, and the runs are the original's.
        found = found or client.get_experiment_by_name(path.name)
        if not found or found.lifecycle_stage != "active":
            return 0
        experiment_id = found.experiment_id
        runs = list(self.runs(experiment_id))
        for run in runs:
            client.delete_run(run.info.run_id)
        if client.search_runs([experiment_id], max_results=1):
            for name in found.tags.keys() & {*saved_views(self._work), self._path_tag}:
                client.delete_experiment_tag(experiment_id, name)
        elif runs or self._path_tag in found.tags:
            # MLflow never frees the name of a deleted experiment.
            client.rename_experiment(experiment_id, f"{path.name} (deleted {experiment_id})")
            client.delete_experiment(experiment_id)
        return len(runs)

    def _with_deleted(self, experiment_id: str, stamp: str) -> str:
        deleted = self.client.search_runs([experiment_id], run_view_type=ViewType.DELETED_ONLY)
        return f"{stamp}-{len(deleted)}"

    def _named(self) -> MlflowExperiment:
        """Return the experiment of the folder's name, or of the next that this user may use."""
        client, path = self.client, self._folder.path
        for name in (path.name, *(f"{path.name} ({number})" for number in range(2, _NAMESAKES))):
            try:
                if (found := client.get_experiment_by_name(name)) is None:
                    break
                # MLflow never frees the name of a deleted experiment.
                if found.lifecycle_stage == "active":
                    client.set_experiment_tag(found.experiment_id, self._path_tag, str(path))
                    return found
            except MlflowException as error:
                if error.error_code != "PERMISSION_DENIED":  # That one is another user's.
                    raise
        # A server keeps artifacts itself. Otherwise MLflow would use ./mlruns, wherever that is.
        location = self._folder.artifacts.as_uri() if self._address.is_database else None
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return client.get_experiment(client.create_experiment(name, location, tags))


def newest_page(address: TrackerAddress) -> str:
    """Return the page of the newest experiment, on a view of raygge's if it has one."""
    found = connect(address).search_experiments(max_results=1, order_by=["creation_time DESC"])
    if not found:
        return runs_page("0", None)
    return runs_page(found[0].experiment_id, first_view_among(found[0].tags))
