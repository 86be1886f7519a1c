from raygge.files import digest
from raygge.results.folder import ResultsFolder
from raygge.results.manifest import Manifest
from raygge.results.provenance import Provenance
from raygge.tracking.writer import Writer


def writer_for(address, path):
    manifest = Manifest("ablate", {"data": "fingerprint"}, digest(path.name, 32))
    return Writer(address, ResultsFolder(path), manifest, Provenance(versions={"torch": "2"}))
