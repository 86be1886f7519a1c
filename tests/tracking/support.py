import json
import shutil

import pytest

from raygge.analysis.findings import read_findings
from raygge.commands.ui import prepare_review
from raygge.driver import Callback
from raygge.files import digest
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.tracking import store
from raygge.tracking.address import TrackerAddress
from raygge.tracking.callback import MlflowCallback
from raygge.tracking.names import view_key
from raygge.tracking.writer import Writer
from tests.driver.simulation import RATE

EXPERIMENT = Experiment(kind="ablate", name="", fingerprint="fingerprint", versions={"torch": "2"})


def writer_for(address, path):
    experiment = EXPERIMENT.model_copy(update={"id": digest(path.name, 32)})
    return Writer(address, ResultsFolder(path), experiment)


class Review:
    """A simulated sweep with its tracker."""

    def __init__(self, lab):
        self.lab, self.address = lab, TrackerAddress.choose(None, lab.request.out)
        self.client = store.connect(self.address)

    def run(self, *sweep, callbacks=(), workers=None, **options):
        self.mlflow = MlflowCallback(self.address, self.lab.folder, {})
        self.lab.run(self.lab.sweep(*sweep, **options), [self.mlflow, *callbacks], **workers or {})
        assert not [text for text in self.lab.messages if "MLflow" in text]
        return read_findings(self.lab.folder, self.mlflow.run_ids)

    @property
    def number(self):
        return self.client.get_experiment_by_name(self.lab.folder.path.name).experiment_id

    def view(self, what):
        """The runs that a saved view shows, by the query that MLflow's page makes of it."""
        tags = self.client.get_experiment(self.number).tags
        key = view_key(what, self.lab.folder.experiment())
        state = json.loads(json.loads(tags[f"mlflow.sharedViewState.{key}"])["state"])
        order = f"{state['orderByKey']} {'ASC' if state['orderByAsc'] else 'DESC'}"
        return self.client.search_runs([self.number], state["searchFilter"], order_by=[order])

    def all(self):
        runs = self.client.search_runs([self.number])
        return {run.data.tags["raygge.key"]: run for run in runs}

    def open(self):
        """What `raygge ui` does before it serves."""
        return prepare_review(self.address, self.lab.request.out, None, self.lab.folder)

    def extend_elsewhere(self, trials):
        """The folder goes on and MLflow does not hear of it, as when a newer copy replaces it."""
        self.lab.run(self.lab.sweep(RATE, trials, seeds=1))
        return read_findings(self.lab.folder).searches[0].best

    def interrupt_recording(self):
        """Ctrl-C comes when MLflow has three runs."""

        def record(callback, entries, plain=MlflowCallback._record):
            plain(callback, entries := list(entries)[:3])
            if entries:
                callback._background.flush()
                raise KeyboardInterrupt

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(MlflowCallback, "_record", record)
            with pytest.raises(KeyboardInterrupt):
                self.open()

    def kill_driver(self):
        """Leave the folder and the store as they are while the second trial runs."""
        review, out = self, self.lab.request.out
        kept = out.with_name("as it was killed")

        class Keep(Callback):
            def on_run_update(self, run):
                if run.number == 1 and run.history and not kept.exists():
                    review.mlflow._background.flush()
                    shutil.copytree(out, kept)

        self.run(RATE, 3, seeds=1, callbacks=[Keep()])
        shutil.rmtree(self.lab.folder.path)
        shutil.copytree(kept, out, dirs_exist_ok=True)
        assert self.all()["sweep"].info.status == "RUNNING"
