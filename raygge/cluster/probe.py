"""What one node can see and do. It runs on that node."""

import uuid
from dataclasses import dataclass

import psutil

from raygge.data.staging import partial_bytes
from raygge.data.transfers import find, free_bytes
from raygge.files import cache_directory
from raygge.installation import versions
from raygge.storage import Location


@dataclass(frozen=True)
class NodeStatus:
    versions: dict[str, str]
    gpu_problem: str | None
    storage_problem: str | None
    sees_data: bool
    has_cached_data: bool
    free_cache_bytes: int
    memory_bytes: int


def probe(
    gpus: float, marker: Location, folder: Location, data: list[Location], fingerprint: str
) -> NodeStatus:
    """`marker` is a file that the driver has just written in `folder`."""
    from raygge.cluster.gpus import gpu_problem  # loads torch

    cache = cache_directory()
    return NodeStatus(
        versions=versions(),
        gpu_problem=gpu_problem() if gpus else None,
        storage_problem=_try_storage(marker, folder),
        sees_data=any(map(_is_readable, data)),
        has_cached_data=any(cache.glob(f"datasets/{fingerprint}/*.h5")),
        free_cache_bytes=free_bytes(cache) + partial_bytes(fingerprint),
        memory_bytes=psutil.virtual_memory().total,
    )


def _try_storage(marker: Location, folder: Location) -> str | None:
    try:
        if marker.read() is None:
            return "does not see what the driver wrote there"
        test = folder / f".probe-{uuid.uuid4().hex}"
        test.write(b"probe")
        test.delete()
    except OSError as error:
        return f"cannot write there ({error})"
    return None


def _is_readable(file: Location) -> bool:
    try:
        return bool((found := find(file)) and found.read(0, 1))
    except OSError:
        return False
