"""Files from outside a results folder that decide a run: a pretrained model, or a checkpoint.

A run's settings give each one's revision, which is a commit on the Hugging Face hub, or the hash of
what is on disk. Nothing else is ever loaded in its place.
"""

import contextlib
import functools
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from raygge.errors import InputError
from raygge.files import atomic, cache_directory, digest

_ABOUT = ("*.json", "*.txt", "*.model")
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")  # in order of preference
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


class Pinned(NamedTuple):
    name: str
    """An absolute path, or a name on the hub."""
    revision: str | None


def pin(name: str, revision: str | None = None) -> Pinned:
    """Return what a user's name means now. Only the hub can give an earlier `revision`."""
    if (path := Path(name).expanduser()).exists():
        return Pinned(str(path.resolve()), _hash(path))
    if not _HUB_NAME.fullmatch(name):
        raise InputError(f"{name} does not exist.")
    return Pinned(name, _snapshot(name, revision).name)


def locate(wanted: Pinned) -> Path:
    """Return where this machine has it. A model on the hub is downloaded if need be."""
    if found := _on_disk(wanted):
        return found
    if not Path(wanted.name).is_absolute():
        return _snapshot(wanted.name, wanted.revision)
    state = "has changed since" if Path(wanted.name).exists() else "is gone, and was there when"
    raise InputError(f"{wanted.name} {state} the run began. Put it back as it was.")


def is_here(wanted: Pinned) -> bool:
    """Return whether `locate` would find it without a network."""
    is_path = Path(wanted.name).is_absolute()
    return bool(_on_disk(wanted) or (not is_path and _cached(wanted.name, wanted.revision)))


def content(wanted: Pinned) -> dict[str, bytes]:
    """Return its files by name, for a node that lacks them. A lone file has no name."""
    path = locate(wanted)
    return {"" if file == path else file.name: file.read_bytes() for file in _files(path)}


def receive(wanted: Pinned, files: Mapping[str, bytes]) -> None:
    """Keep another node's `content` in this node's cache."""
    place = _received(wanted)
    for name, data in files.items():
        with atomic(place / name) as partial:
            partial.write_bytes(data)
    place.with_suffix(".whole").touch()


def _received(wanted: Pinned) -> Path:
    return cache_directory() / "models" / digest(wanted.revision, 16)


def _on_disk(wanted: Pinned) -> Path | None:
    path = Path(wanted.name)
    if path.is_absolute() and path.exists() and wanted.revision in (None, _hash(path)):
        return path
    place = _received(wanted)
    return place if place.with_suffix(".whole").exists() and place.exists() else None


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    weights = next((pattern for pattern in _WEIGHTS if any(path.glob(pattern))), _WEIGHTS[0])
    return sorted(file for pattern in (weights, *_ABOUT) for file in path.glob(pattern))


def _hash(path: Path) -> str:
    try:
        stats = {file: file.stat() for file in _files(path)}
        return digest([_file_hash(file, s.st_size, s.st_mtime_ns) for file, s in stats.items()], 16)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


@functools.lru_cache(maxsize=256)
def _file_hash(path: Path, size: int, changed: int) -> str:
    """Return a file's hash. `size` and `changed` only keep the cache from giving an old one."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _snapshot(name: str, revision: str | None) -> Path:
    """Return the hub's files, from the cache if it has them, so that a sweep sees one revision."""
    if found := _cached(name, revision):
        return found
    try:
        for weights in _WEIGHTS:
            if found := _download(name, revision, weights):
                return found
    except (OSError, ValueError) as error:
        at = f" at the revision {revision} (backbone.text_revision)" if revision else ""
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"{name} is not a folder, and Hugging Face does not give it{at}: {reason}"
        ) from None
    raise InputError(f"{name} on Hugging Face has no PyTorch weights.")


def _cached(name: str, revision: str | None) -> Path | None:
    for weights in _WEIGHTS:
        with contextlib.suppress(OSError, ValueError):
            if found := _download(name, revision, weights, offline=True):
                return found
    return None


def _download(name: str, revision: str | None, weights: str, offline: bool = False) -> Path | None:
    try:
        import huggingface_hub.utils
    except ImportError:
        raise missing_extra(name) from None
    huggingface_hub.utils.disable_progress_bars()
    folder = huggingface_hub.snapshot_download(
        name,
        revision=revision,
        allow_patterns=[*_ABOUT, weights],
        ignore_patterns=["*/*"],
        local_files_only=offline,
    )
    return Path(folder) if any(Path(folder).glob(weights)) else None


def missing_extra(name: str) -> InputError:
    return InputError(f'{name} needs transformers. Install it: pip install -e ".[text]"')
