"""The commands, as functions. Each returns what its `--json` prints.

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
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pydantic

from raygge import plugins
from raygge.backbones import Backbone
from raygge.commands import detaching
from raygge.config import flatten
from raygge.errors import InputError, unknown
from raygge.methods import Method
from raygge.options import (
    AblateOptions,
    AwsOptions,
    CompareOptions,
    ImportOptions,
    ResumeOptions,
    TrainOptions,
    TuneOptions,
    Where,
    as_flags,
)
from raygge.progress import handled_by

if TYPE_CHECKING:
    from raygge.driver import Callback
    from raygge.reporting.tables import Choice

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
        return launch.resume(directory, options, progress)


def as_tuple(given: Where | Sequence[Where]) -> tuple[str, ...]:
    """Return what a repeatable flag would hold."""
    items = [given] if isinstance(given, str | os.PathLike) else given
    return tuple(os.fspath(item) for item in items)


def as_text(given: Where | None) -> str | None:
    """Return what an optional flag would hold."""
    return None if given is None else os.fspath(given)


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
    """Return the options that the command line makes of these arguments."""
    from raygge.cli import parse

    _, bound, _ = parse(arguments)
    bound.apply_defaults()
    return bound.arguments["options"]


@contextlib.contextmanager
def _progress(quiet: bool) -> Iterator["Callback"]:
    from raygge.cli.progress import ProgressReporter
    from raygge.driver import Callback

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
        if key == "settings":
            for path, setting in flatten(value or {}).items():
                yield f"--set={path}={json.dumps(_plain(path, setting), ensure_ascii=False)}"
            continue
        value = _plain(key, value)
        if key in _TIMES and isinstance(value, int | float) and not isinstance(value, bool):
            value = f"{value:f}s"
        yield from as_flags(key, value)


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


def aws(
    *,
    region: str,
    bucket: str,
    name: str | None = None,
    instance_type: str = AwsOptions.instance_type,
    max_workers: int = AwsOptions.max_workers,
    out: Where = str(AwsOptions.out),
    grant: bool = False,
) -> dict[str, Any]:
    """Check an AWS account, and write a cluster file for it. Only `grant` changes the account.

    It returns what `raygge aws --json` prints, in which "ok" says whether the account is ready.
    """
    from raygge.commands.aws import prepare

    options = AwsOptions(
        region=region,
        bucket=bucket,
        name=name,
        instance_type=instance_type,
        max_workers=max_workers,
        out=Path(out),
        grant=grant,
    )
    return prepare(options)


def import_data(**options: Any) -> dict[str, Any]:
    """Make a dataset as `raygge data import` does, and return what its `--json` prints.

    Each flag is a keyword. A repeatable one takes a list or one value, and `shift` also a bool.
    """
    from raygge.data.importing.pipeline import import_dataset

    defaults = {field.name: field.default for field in dataclasses.fields(ImportOptions)}
    for name, value in options.items():
        if name not in defaults:
            raise unknown("option", name, defaults)
        if defaults[name] == () and isinstance(value, str | os.PathLike):
            options[name] = [value]
        elif name == "image_model" and isinstance(value, os.PathLike):
            options[name] = os.fspath(value)
        elif name == "shift" and isinstance(value, bool):
            options[name] = "yes" if value else "no"
    try:
        checked = pydantic.TypeAdapter(ImportOptions).validate_python(options)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        own = first.get("ctx", {}).get("error")
        raise InputError(str(own or f"{first['loc'][0]}: {first['msg']}.")) from None
    return import_dataset(checked)


def logs(directory: Where = "runs", *, follow: bool = False) -> dict[str, Any]:
    """Return the lines that detached work has printed. With `follow`, wait for its end first."""
    return {"lines": "".join(detaching.logs(directory, follow)).splitlines()}


def delete(
    directory: Where, *, storage: Where | None = None, tracking_uri: str | None = None
) -> dict[str, Any]:
    """Remove one results folder, its checkpoints and its MLflow runs, without asking."""
    from raygge.commands.delete import plan

    return plan(os.fspath(directory), as_text(storage), tracking_uri).carry_out()


def report(
    *directories: Where,
    format: str | None = None,
    out: Where | None = None,
    row: str | Sequence[str] = (),
    column: str | Sequence[str] = (),
    reference: str | None = None,
    label: str | Sequence[str] | Mapping[str, str] = (),
) -> dict[str, Any]:
    """Write the report of these results folders, and return what `--json` prints."""
    from raygge.commands import report as command

    choice = _choice(row, column, reference, label)
    with as_warnings():
        return command.summary(*command.report(as_tuple(directories), format, out, choice))


def export(
    *directories: Where,
    out: Where,
    row: str | Sequence[str] = (),
    column: str | Sequence[str] = (),
    reference: str | None = None,
    label: str | Sequence[str] | Mapping[str, str] = (),
) -> dict[str, Any]:
    """Write the archive with which a reviewer repeats the tables, and return what `--json` does."""
    from raygge.commands import export as command

    choice = _choice(row, column, reference, label)
    with as_warnings():
        return command.export(as_tuple(directories), Path(out), choice)


def _choice(
    row: str | Sequence[str],
    column: str | Sequence[str],
    reference: str | None,
    label: str | Sequence[str] | Mapping[str, str],
) -> "Choice":
    from raygge.reporting.tables import Choice

    if isinstance(label, Mapping):
        label = [f"{name}={text}" for name, text in label.items()]
    return Choice(as_tuple(row), as_tuple(column), reference, as_tuple(label))
