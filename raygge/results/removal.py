"""Deletes what raygge wrote in a results folder and in its storage, and nothing else."""

import contextlib
import re
import shutil
from pathlib import Path

from raygge import plugins
from raygge.results import layout
from raygge.results.folder import ResultsFolder
from raygge.storage import Location

_TOP = (
    *(layout.STUDY, f"{layout.STUDY}-journal", layout.OUTLINE, layout.RESULT, layout.STATUS),
    *(layout.CONFIG, layout.BEST_CONFIG, layout.BEST_MODEL, layout.MODEL, layout.RAY_LOG),
)
_KEY = f"({layout.RUN_KEY.pattern})"
_RECORD, _PREDICTIONS = re.compile(rf"{_KEY}\.json"), re.compile(rf"{_KEY}\.parquet")
# MLflow's runs have their key for a name, or in the first release their id.
_ARTIFACTS = re.compile(rf"{_KEY}|row-[0-9a-f]{{12}}|sweep|study|comparison|[0-9a-f]{{32}}")
_PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")


def clear_storage(folder: ResultsFolder) -> None:
    """Delete the checkpoints and predictions, and last the snapshot that says whose they are."""
    folder.delete_checkpoints(filter(layout.RUN_KEY.fullmatch, folder.checkpoint_keys()))
    (folder.storage / layout.CHECKPOINTS).delete_if_empty()
    _clear(folder.storage / layout.PREDICTIONS, _PREDICTIONS)
    names = [layout.STATUS, layout.LEASE, layout.MARKER, layout.SNAPSHOT]
    for name in names if folder.has_separate_storage else [layout.MARKER]:
        (folder.storage / name).delete()
    if folder.has_separate_storage:
        folder.storage.delete_if_empty()


def clear_folder(path: Path) -> None:
    """Delete all but the report. The manifest goes last, so that a broken deletion can go on."""
    folder, here = ResultsFolder(path), Location(str(path))
    manifest = folder.manifest()
    assert manifest
    searches = manifest.setup.get("spaces", ())
    for artifacts in [] if folder.artifacts.is_symlink() else folder.artifacts.glob("*/"):
        name = artifacts.name
        is_ours = _ARTIFACTS.fullmatch(name) or name.removeprefix("search-") in searches
        if is_ours and artifacts.is_dir() and not artifacts.is_symlink():
            shutil.rmtree(artifacts)
    for name, text in plugins.as_tree(folder.provenance().code).items():
        with contextlib.suppress(FileNotFoundError):
            if (folder.code / name).read_bytes() == text.encode():  # or the user has edited it
                (folder.code / name).unlink()
    for search in searches:
        folder.best_config(search).unlink(missing_ok=True)
    clear_storage(folder)
    _clear(here / layout.RECORDS, _RECORD)
    for name in here.names():
        if (partial[1] if (partial := _PARTIAL.fullmatch(name)) else name) in _TOP:
            (here / name).delete()
    for own in (folder.artifacts, folder.code, folder.report, path / layout.BEST_CONFIGS):
        for inner in [] if own.is_symlink() else sorted(own.glob("**/"), reverse=True):
            Location(str(inner)).delete_if_empty()
    for name in (layout.PROVENANCE, layout.MANIFEST):
        (here / name).delete()


def _clear(directory: Location, ours: re.Pattern[str]) -> None:
    for name in directory.names():
        if ours.fullmatch(partial[1] if (partial := _PARTIAL.fullmatch(name)) else name):
            (directory / name).delete()
    directory.delete_if_empty()
