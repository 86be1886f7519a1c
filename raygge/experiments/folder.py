"""A results folder: whose it is right now, and which work it holds."""

import contextlib
import json
import os
import socket
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from raygge.config import differences
from raygge.errors import InputError
from raygge.files import check_format, write_json
from raygge.training.editions import EDITION

FORMAT_VERSION = EDITION
SETUP_FILE = "setup.json"
RESULT_FILE = "result.json"
_LOCK_FILE, _OWNER_FILE = ".lock", ".owner"


def this_driver() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}, started {time.strftime('%F %T')}"


@contextlib.contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Be the folder's only driver. The system frees the lock even after kill -9."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot create {directory}: {error.strerror}. Choose another --out."
        ) from None
    if not (directory / SETUP_FILE).exists() and any(directory.glob("[!.]*")):
        raise InputError(f"{directory} holds files that are not raygge's. Choose another --name.")
    lock, owner = filelock.FileLock(directory / _LOCK_FILE), directory / _OWNER_FILE
    try:
        lock.acquire(timeout=1)
    except filelock.Timeout:
        first = owner.read_text() if owner.exists() else "another process"
        raise InputError(
            f"{directory} is in use by {first}. Wait for it, stop it, or choose another --name."
        ) from None
    try:
        owner.write_text(this_driver())
        yield
    finally:
        owner.unlink(missing_ok=True)
        lock.release()


def read_setup(directory: Path) -> dict[str, Any] | None:
    path = directory / SETUP_FILE
    return parse_setup(path.read_bytes(), path) if path.exists() else None


def parse_setup(content: bytes, source: object) -> dict[str, Any]:
    try:
        found = dict(json.loads(content))
    except (ValueError, TypeError):
        raise InputError(f"{source} is damaged. Restore it, or choose another --name.") from None
    check_format(source, found.get("format_version"), FORMAT_VERSION)
    return found


def check_same_work(found: dict[str, Any], kind: str, setup: dict[str, Any], where: object) -> None:
    if found["kind"] != kind:
        raise InputError(f"{where} holds the results of `{found['kind']}`. Choose another --name.")
    # Through JSON, where tuples become lists.
    if changes := differences(found["setup"], json.loads(json.dumps(setup))):
        listed = "".join(f"\n  {change}" for change in changes)
        raise InputError(
            f"{where} was started with another set-up. Go back to that, or choose another "
            f"--name.{listed}"
        )


def claim(directory: Path, kind: str, setup: dict[str, Any]) -> str:
    """Check that the folder is new or holds this same work, and return its id."""
    found = read_setup(directory) or {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "id": uuid.uuid4().hex,
        "starts": 0,
        "setup": setup,
    }
    check_same_work(found, kind, setup, directory)
    # Counting starts tells which is newer: this folder, or a snapshot made on another head.
    write_json(directory / SETUP_FILE, found | {"starts": found["starts"] + 1})
    return str(found["id"])
