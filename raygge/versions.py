"""The versions of raygge and of the libraries that decide its results, on this machine."""

import contextlib
import functools
import hashlib
import subprocess
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from platform import python_version

from raygge import __version__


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
    root, found = Path(__file__).parent, hashlib.sha256()
    for package in ("methods", "backbones", "training", "data"):
        for file in sorted((root / package).glob("*.py")):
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
