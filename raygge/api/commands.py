"""The commands that train, as functions. Each returns what its `--json` prints.

A keyword is the flag of that name, and the command line's own parser reads it. Users' methods
import this package on every worker, so Optuna, Ray and MLflow load only in a call.
"""

import contextlib
import dataclasses
import json
import logging
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from raygge import plugins
from raygge.backbones import Backbone
from raygge.config import flatten
from raygge.errors import InputError, unknown
from raygge.methods import Method
from raygge.options import AblateOptions, CompareOptions, ResumeOptions, TrainOptions, TuneOptions
from raygge.progress import handled_by

if TYPE_CHECKING:
    from raygge.driver.callback import Callback

Where = str | os.PathLike[str]

_TIMES = ("time_budget", "trial_timeout")


def train(
    method: str | type[Method] | None = None,
    *,
    backbone: str | type[Backbone] | None = None,
    **keywords: Any,
) -> dict[str, Any]:
    """Train one model and test it."""
    return _launch("train", TrainOptions, {"method": method, "backbone": backbone, **keywords})


def tune(space: Where, **keywords: Any) -> dict[str, Any]:
    """Sweep a space, then test the winner, the defaults and the baseline on fresh seeds.

    `from_` is `--from`. A time is a text with its unit, such as "2h", or a number of seconds.
    """
    return _launch("tune", TuneOptions, {"space": space, **keywords})


def compare(spaces: Where | Sequence[Where], **keywords: Any) -> dict[str, Any]:
    """Tune each space and the baseline on the same number of trials, and test each winner."""
    return _launch("compare", CompareOptions, {"space": spaces, **keywords})


def ablate(study: Where, **keywords: Any) -> dict[str, Any]:
    """Train each row of a study on the same seeds, and compare the rows with the first."""
    return _launch("ablate", AblateOptions, {"study": study, **keywords})


def resume(directory: Where, *, quiet: bool = False, **keywords: Any) -> dict[str, Any]:
    """Go on with the work in a results folder or a storage, or extend it."""
    from raygge.commands import launch

    options = _parsed(["resume", ".", *_flags(ResumeOptions, keywords)])
    with _progress(quiet) as progress:
        return launch.resume(os.fspath(directory), options, progress)


def as_list(given: Where | Sequence[Where]) -> list[str]:
    """Return what a repeatable flag would hold."""
    return [os.fspath(x) for x in ([given] if isinstance(given, str | os.PathLike) else given)]


@contextlib.contextmanager
def as_warnings() -> Iterator[None]:
    """Collect a command's warnings, and give them as Python's at the line that called the API."""
    said: list[str] = []
    with handled_by(said.append, logging.WARNING):
        yield
    for message in said:
        warnings.warn(message, stacklevel=4)


def _launch(command: str, options: type, keywords: dict[str, Any]) -> dict[str, Any]:
    from raygge.commands.launch import launch

    quiet = keywords.pop("quiet", False)
    arguments = [command, *_flags(options, keywords)]
    with _progress(quiet) as progress:
        return launch(_parsed(arguments), arguments, progress)


def _parsed(arguments: list[str]) -> Any:
    from raygge.cli import parse

    _, bound, _ = parse(arguments)
    bound.apply_defaults()
    return bound.arguments["options"]


@contextlib.contextmanager
def _progress(quiet: bool) -> Iterator["Callback"]:
    from raygge.cli.progress import ProgressReporter
    from raygge.driver.callback import Callback

    if quiet:
        with handled_by(lambda text: None):
            yield Callback()
    else:
        with ProgressReporter() as progress:
            yield progress


def _flags(options: type, keywords: Mapping[str, Any]) -> Iterator[str]:
    """Yield the flags that mean what these keywords do. `settings` is `--set`."""
    known = ["settings" if f.name == "set" else f.name for f in dataclasses.fields(options)]
    for key, value in keywords.items():
        if key not in known:
            raise unknown("option", key, [*known, "quiet"])
        flag = "--" + key.rstrip("_").replace("_", "-")
        value = _plain(key, value) if key != "settings" else value
        if key == "settings":
            for path, setting in flatten(value or {}).items():
                yield f"--set={path}={json.dumps(_plain(path, setting), ensure_ascii=False)}"
        elif value is True:
            yield flag
        elif key in _TIMES and isinstance(value, int | float):
            yield f"{flag}={value:f}s"
        elif value is not None and value is not False:
            yield from (
                f"{flag}={item}" for item in (value if isinstance(value, list) else [value])
            )


def _plain(path: str, value: Any) -> Any:
    """Return a value as YAML would give it."""
    if isinstance(value, type):
        return plugins.name_of(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [_plain(path, item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _plain(path, item) for key, item in value.items()}
    if not isinstance(value, str | int | float | None):
        raise InputError(
            f"{path} = {value!r}: give a number, a string, None, or a list or dict of those."
        )
    return value
