"""Finds the files that come with raygge, or a user's own in their place."""

from pathlib import Path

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
    """The files of `search_spaces/SUBFOLDER`, by name."""
    folder = source("search_spaces") / subfolder
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find(kind: str, name: str, subfolder: str = "") -> Path:
    """The file at the path `name`, or else the shipped one with that name."""
    path, known = Path(name).expanduser(), shipped(subfolder)
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"there is no {kind} file at {name}.")
    if name not in known:
        raise unknown(kind, name, known)
    return known[name]
