"""The errors and the checks that users see as one message, without a traceback."""

import contextlib
import copy
import difflib
import errno
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

RESUME_ADVICE = (
    "Finished runs are intact: fix that, and resume with `raygge resume` or the same command."
)


class InputError(ValueError):
    """The request or a file is wrong. The message names the cause and the cure (exit status 2)."""


class SettingError(InputError):
    """One setting is unknown, or has a wrong value."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path
        """The setting's dotted path, such as `train.epochs`."""


class UnknownSettingError(SettingError):
    """The run has no setting at this path."""


class WholeNumberError(SettingError):
    """A setting that counts something was given a fraction."""


class UnsuitedDataError(InputError):
    """The settings are sound, but the dataset lacks something that they need."""


class DamagedFileError(InputError):
    """A file that raygge stored can no longer be read."""


class DatasetError(InputError):
    """A dataset cannot be read. On a worker this is no fault of the run, which is tried again."""


class DatasetReplacedError(DatasetError):
    """Another dataset now stands where this work's dataset was, so trying again cannot help."""


class RunError(RuntimeError):
    """The request was sound, but the work failed (exit status 1)."""


class DivergedError(RunError):
    """Training met a non-finite number. Repeating the run would meet it again."""


class OwnCodeError(RunError):
    """The user's method or backbone raised what would otherwise pass for a fault of the machine."""


class CaptureError(RunError):
    """A step could not become a CUDA graph. Its process may be unfit for CUDA afterwards."""


class UnusableGpuError(RunError):
    """A worker was given a GPU that its torch cannot use. That is no fault of its run."""


class HangUp(KeyboardInterrupt):
    """The terminal is gone. The work ends as after Ctrl-C, but nobody is there to see it."""


@dataclass(frozen=True)
class Check:
    """One line of `raygge doctor` or `raygge aws`, which report every problem and raise none."""

    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    """Unless the status is "ok", this names the cause and the cure."""

    @property
    def has_failed(self) -> bool:
        return self.status == "failed"


def is_disk_full(error: BaseException) -> bool:
    """Return whether an error of the system's, pyarrow's or SQLite's means a lack of space."""
    is_sqlites = getattr(error, "sqlite_errorname", None) == "SQLITE_FULL"
    return is_sqlites or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def reworded(error: InputError, message: str) -> InputError:
    """Return `error` with another message, and with the same type and path."""
    other = copy.copy(error)
    other.args = (message,)
    return other


@contextlib.contextmanager
def prefixed(text: str) -> Iterator[None]:
    """Put `text` in front of the message of any `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise reworded(error, f"{text}{error}") from error.__cause__


@contextlib.contextmanager
def blaming(place: object, overrides: Container[str] = ()) -> Iterator[None]:
    """Name the source of the block's bad input: `--set` if that gave the setting, else `place`."""
    try:
        yield
    except InputError as error:
        from_flag = isinstance(error, SettingError) and error.path in overrides
        raise reworded(error, f"{'--set' if from_flag else place}: {error}") from error.__cause__


def unknown_setting(path: str, known: Iterable[str]) -> SettingError:
    """Return the error for a setting that does not exist, suggesting the nearest that does."""
    return UnknownSettingError(str(unknown("setting", path, known)), path)


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for a name that is not among `known`, suggesting the nearest."""
    names = sorted(known)
    # A shared prefix such as "method." would make every name look close.
    prefix, dot, leaf = name.lower().rpartition(".")
    siblings = {n[len(prefix + dot) :].lower(): n for n in names if n.startswith(prefix + dot)}
    nearest = (
        [siblings[n] for n in difflib.get_close_matches(leaf, siblings, n=1)]
        or [n for n in names if leaf and leaf in n.rpartition(".")[2]]
        or ([] if siblings else difflib.get_close_matches(name.lower(), names, n=1))
    )
    if nearest:
        return InputError(f"unknown {kind} {name!r}. Did you mean {nearest[0]!r}?")
    choices = ", ".join(siblings.values() or names)
    return InputError(f"unknown {kind} {name!r}. Choose from: {choices}.")


def missing_extra(flag: str, error: ImportError, extra: str) -> InputError:
    """Return the error for a flag whose optional library is not installed."""
    return InputError(
        f"{flag} needs {error.name}, which is not installed. Run: pip install 'raygge[{extra}]'"
    )


def some(items: Iterable[object], limit: int = 5) -> str:
    """Return a list that is short enough for a message: "1, 2, 3, 4, 5 and 70 more"."""
    texts = [str(item) for item in items]
    shown = ", ".join(texts[:limit])
    return shown if len(texts) <= limit else f"{shown} and {len(texts) - limit:,} more"
