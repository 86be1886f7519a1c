"""The versions of raygge and of the libraries that decide its results, on this machine."""

import contextlib
from importlib import metadata
from platform import python_version

from raygge import __version__


def versions() -> dict[str, str]:
    found = {"raygge": __version__, "python": python_version()}
    for name in ("torch", "ray", "optuna", "mlflow"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found
