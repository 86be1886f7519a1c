"""Deletes what raygge wrote in a results folder and in its storage, and nothing else."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from raygge import plugins
from raygge.migrations import folder as migrations
from raygge.results import layout
from raygge.results.folder import ResultsFolder
from raygge.storage import Location

_TOP = (
    *(layout.STUDY, f"{layout.STUDY}-journal", layout.OUTLINE, layout.RESULT, layout.STATUS),
    *(layout.CONFIG, layout.BEST_CONFIG, layout.BEST_MODEL, layout.MODEL, layout.RAY_LOG),
    *(layout.FETCHED, layout.LOG),
)
_KEY = f"({layout.RUN_KEY.pattern})"
_RECORD, _PREDICTIONS = re.compile(rf"{_KEY}\.json"), re.compile(rf"{_KEY}\.parquet")
_ARTIFACTS = (
    *("config.yaml", "best.yaml", "space.yaml", "study.yaml", "model/MLmodel", "model/conda.yaml"),
    *("model/python_env.yaml", "model/requirements.txt", "model/data/raygge/code.json"),
    f"model/data/raygge/{layout.MODEL}",
)
"""What raygge gives to an MLflow run, besides the report and the user's code."""
_RUN_ARTIFACTS = re.compile(rf"{_KEY}|row-[0-9a-f]{{12}}|[0-9a-f]{{32}}")  # by key, or by run id
_PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")


def clear_storage(folder: ResultsFolder) -> None:
    """Delete the checkpoints and predictions, and last the snapshot that says whose they are."""
    folder.delete_checkpoints(filter(layout.RUN_KEY.fullmatch, folder.checkpoint_keys()))
    (folder.storage / layout.CHECKPOINTS).delete_if_empty()
    _clear(folder.storage / layout.PREDICTIONS, _PREDICTIONS)
    names = [layout.STATUS, layout.LOG, layout.STOP, layout.LEASE, layout.MARKER, layout.SNAPSHOT]
    for name in names if folder.has_separate_storage else [layout.MARKER]:
        (folder.storage / name).delete()
    if folder.has_separate_storage:
        folder.storage.delete_if_empty()


def clear_folder(path: Path, report_files: Collection[str]) -> None:
    """Delete all but the report. The experiment goes last, so that a broken deletion can go on."""
    folder, here = ResultsFolder(path), Location(str(path))
    experiment = folder.experiment()
    code = plugins.as_tree(experiment.code)
    logged = [*_ARTIFACTS, *report_files, *(f"code/{name}" for name in code)]
    parents = {experiment.top, *(search.parent for search in experiment.searches.values())}
    places = []
    for run in folder.artifacts.glob("*/"):
        if run.name in parents or _RUN_ARTIFACTS.fullmatch(run.name):
            places += [Path(run.name, "artifacts"), Path(run.name)]
    delete_files(folder.artifacts, (place / name for place in places for name in logged))
    unedited = [
        name
        for name, text in code.items()
        if (folder.code / name).is_file() and (folder.code / name).read_bytes() == text.encode()
    ]
    delete_files(folder.code, unedited)
    for search in experiment.searches.values():
        (path / search.best_config).unlink(missing_ok=True)
    clear_storage(folder)
    _clear(here / layout.RECORDS, _RECORD)
    for name in here.names():
        if _final_name(name) in _TOP:
            (here / name).delete()
    for own in (folder.report, path / layout.BEST_CONFIGS):
        delete_files(own, [])
    for name in (migrations.PROVENANCE, migrations.SETUP, layout.EXPERIMENT):
        (here / name).delete()


def delete_files(directory: Path, names: Iterable[str | Path]) -> None:
    """Delete these files and then the empty folders. Nothing is reached through a link."""
    if directory.is_symlink():
        return
    for file in (directory.resolve() / name for name in names):
        if file.parent.resolve() == file.parent and file.is_file():
            file.unlink()
    for inner in sorted(directory.glob("**/"), reverse=True):
        Location(str(inner.absolute())).delete_if_empty()


def _clear(directory: Location, ours: re.Pattern[str]) -> None:
    for name in directory.names():
        if ours.fullmatch(_final_name(name)):
            (directory / name).delete()
    directory.delete_if_empty()


def _final_name(name: str) -> str:
    """Return the name that a half-written file was to get, or else `name` itself."""
    partial = _PARTIAL.fullmatch(name)
    return partial[1] if partial else name
