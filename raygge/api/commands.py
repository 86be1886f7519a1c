"""The commands that train, as functions. Each returns what its `--json` prints.

Users' methods import this package on every worker, so Optuna, Ray and MLflow load only in a call.
"""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from raygge import plugins
from raygge.backbones import Backbone
from raygge.config import CLASS_PATHS, flatten
from raygge.errors import InputError, unknown
from raygge.methods import Method

if TYPE_CHECKING:
    from raygge.experiments.experiment import Experiment
    from raygge.experiments.request import Request

Where = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The keywords that every function here takes. They mean what the flags of those names do."""

    data: Where | None
    preset: str | Sequence[str]
    settings: Mapping[str, Any]
    """As `--set`: values by dotted path, or nested."""
    seed: int | None
    dev_from_test: float | None
    out: Where
    name: str | None
    workers: int
    gpus_per_worker: float | None
    concurrency: int | None
    address: str | None
    storage: Where | None
    tracking_uri: str | None
    quiet: bool
    """Print no progress."""


def train(
    method: str | type[Method] | None = None,
    *,
    backbone: str | type[Backbone] | None = None,
    config: Where | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Train one model and test it."""
    from raygge.experiments.train import build

    arguments = _named(method), _named(backbone), _path(config)
    return _launch(lambda request: build(request, *arguments), options)


def tune(
    space: Where,
    *,
    trials: int | None = None,
    seeds: int = 3,
    objective: str | Sequence[str] = (),
    oracle: bool = False,
    require: str | Sequence[str] = (),
    finalists: int = 0,
    from_: Where | Sequence[Where] = (),
    time_budget: str | float | None = None,
    trial_timeout: str | float | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Sweep a space, then test the winner, the defaults and the baseline on fresh seeds.

    `from_` is `--from`. A time is a text with its unit, such as "2h", or a number of seconds.
    """
    from raygge.experiments.steering import Steering
    from raygge.experiments.tune import build

    steering = Steering.parse(
        time_budget, trial_timeout, finalists, as_list(require), as_list(from_)
    )
    arguments = os.fspath(space), trials, seeds, as_list(objective), oracle, steering
    return _launch(lambda request: build(request, *arguments), options)


def ablate(
    study: Where,
    *,
    seeds: int = 3,
    config: Where | None = None,
    reproduce: bool = False,
    skip: str | Sequence[str] = (),
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Train each row of a study on the same seeds, and compare the rows with the first."""
    from raygge.experiments.ablate import build

    arguments = os.fspath(study), seeds, _path(config), reproduce, as_list(skip)
    return _launch(lambda request: build(request, *arguments), options)


def compare(
    spaces: Where | Sequence[Where],
    *,
    trials: int | None = None,
    seeds: int = 3,
    objective: str | Sequence[str] = (),
    time_budget: str | float | None = None,
    trial_timeout: str | float | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Tune each space and the baseline on the same number of trials, and test each winner."""
    from raygge.experiments.compare import build
    from raygge.experiments.steering import Steering

    steering = Steering.parse(time_budget, trial_timeout)
    arguments = as_list(spaces), trials, seeds, as_list(objective), steering
    return _launch(lambda request: build(request, *arguments), options)


def as_list(given: Where | Sequence[Where]) -> list[str]:
    """Return what a repeatable flag would hold."""
    return [os.fspath(x) for x in ([given] if isinstance(given, str | os.PathLike) else given)]


@contextlib.contextmanager
def as_warnings() -> Iterator[Callable[[str], None]]:
    """Collect what a command would say, and warn of its doubts at the line that called the API."""
    said: list[str] = []
    yield said.append
    for message in said:
        if message.startswith(("Warning:", "Note:")):
            warnings.warn(message, stacklevel=4)


def _launch(build: Callable[["Request"], "Experiment"], given: Options) -> dict[str, Any]:
    from raygge.cli.progress import ProgressReporter
    from raygge.commands.launch import launch
    from raygge.driver.callback import Callback
    from raygge.experiments import request

    for key in given:
        if key not in Options.__annotations__:
            raise unknown("option", key, Options.__annotations__)
    rest: dict[str, Any] = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in given.items()
    }
    quiet, settings = rest.pop("quiet", False), flatten(rest.pop("settings", {}))
    options = request.Options(
        presets=as_list(rest.pop("preset", ())),
        overrides={path: _plain(path, value) for path, value in settings.items()},
        out=Path(rest.pop("out", request.Options.out)),
        **rest,
    )
    if quiet:
        return launch(build, options, Callback(), lambda message: None)
    with ProgressReporter() as progress:
        return launch(build, options, progress, progress.say)


def _plain(path: str, value: Any) -> Any:
    """Return a value as YAML would give it, since settings are stored as JSON."""
    if path in CLASS_PATHS:
        return _named(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(path, item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _plain(path, item) for key, item in value.items()}
    if not isinstance(value, str | int | float | None):
        raise InputError(
            f"{path} = {value!r}: give a number, a string, None, or a list or dict of those."
        )
    return value


def _named(given: Any) -> Any:
    return plugins.name_of(given) if isinstance(given, type) else given


def _path(given: Where | None) -> Path | None:
    return None if given is None else Path(given)
