from raygge.files import digest
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.tracking.writer import Writer

EXPERIMENT = Experiment(kind="ablate", name="", fingerprint="fingerprint", versions={"torch": "2"})


def writer_for(address, path):
    experiment = EXPERIMENT.model_copy(update={"id": digest(path.name, 32)})
    return Writer(address, ResultsFolder(path), experiment)
