"""Keeps a command from writing over what it reads."""

import os
from collections.abc import Iterable
from pathlib import Path

from raygge.errors import InputError


def check_not_read(flag: str, output: Path, inputs: Iterable[Path], kind: str = "file") -> None:
    """Refuse an `output` that is one of `inputs`, under any name or link."""
    if not os.path.exists(output):
        return
    for path in inputs:
        if os.path.exists(path) and path.samefile(output):
            raise InputError(
                f"this command would replace the {kind} that it reads, {path}. Choose another "
                f"{flag}."
            )


def named_output(flag: str, output: Path, inputs: Iterable[Path]) -> Path:
    """Return the file to write for a path that the user gave, which may be a link to it."""
    check_not_read(flag, output, inputs)
    if os.path.exists(output) and not output.is_file():
        raise InputError(f"{flag} {output} is not an ordinary file. Choose another {flag}.")
    return Path(os.path.realpath(output))
