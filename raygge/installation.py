"""This installation of raygge: the files that it ships, and the versions of its code."""

import contextlib
import functools
import hashlib
import subprocess
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from platform import python_version

from raygge import __version__
from raygge.errors import InputError, unknown

_PACKAGE = Path(__file__).parent


def source(name: str) -> Path:
    """Return where this installation keeps what a checkout has at the relative path `name`."""
    if not (_PACKAGE / "checkout").is_dir():
        return _PACKAGE.parent / name
    # pyproject.toml puts these in a wheel.
    inside = {"raygge": _PACKAGE, "search_spaces": _PACKAGE / "search_spaces"}
    return inside.get(name, _PACKAGE / "checkout" / name)


def shipped(subfolder: str = "") -> dict[str, Path]:
    """Return the files of `search_spaces/SUBFOLDER`, by name."""
    folder = source("search_spaces") / subfolder
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find(kind: str, name: str, subfolder: str = "") -> Path:
    """Return the file at the path `name`, or else the shipped one with that name."""
    path, known = Path(name).expanduser(), shipped(subfolder)
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"there is no {kind} file at {name}.")
    if name not in known:
        raise unknown(kind, name, known)
    return known[name]


def versions() -> dict[str, str]:
    found = {"raygge": __version__, "python": python_version()}
    for name in ("torch", "ray", "optuna", "mlflow"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@functools.cache
def training_code() -> str:
    """Return a hash of raygge's own source, as far as that turns settings and data into a model.

    The version would not tell, since researchers edit their checkouts.
    """
    found = hashlib.sha256()
    for package in ("methods", "backbones", "training", "data"):
        for file in sorted((_PACKAGE / package).glob("*.py")):
            found.update(file.read_bytes())
    return found.hexdigest()[:12]


def git_commit(folders: Iterable[Path]) -> str | None:
    """Return the commit of the first folder that is in git, with "-dirty" if its files differ."""
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    for folder in folders:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(describe, cwd=folder, capture_output=True, check=True, timeout=20)
            return done.stdout.decode().strip()
    return None
