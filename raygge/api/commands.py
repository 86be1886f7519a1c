"""The commands that train, as functions. Each returns what its `--json` prints.

Users' methods import this package on every worker, so Optuna, Ray and MLflow load only in a call.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from raygge import plugins
from raygge.backbones import Backbone
from raygge.config import CLASS_PATHS, flatten
from raygge.errors import InputError, unknown
from raygge.methods import Method

if TYPE_CHECKING:
    from raygge.experiments import request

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
    from raygge.experiments import single

    with _started(options, every_epoch=True) as common:
        return single.train(
            *common, method=_named(method), backbone=_named(backbone), config=_path(config)
        )


def tune(
    space: Where,
    *,
    trials: int | None = None,
    seeds: int = 3,
    objective: str | Sequence[str] = (),
    oracle: bool = False,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Sweep a space, then test the winner, the defaults and the baseline on fresh seeds."""
    from raygge.experiments import sweep

    names = as_list(objective)
    with _started(options) as common:
        return sweep.tune(
            os.fspath(space), *common, trials=trials, seeds=seeds, objectives=names, oracle=oracle
        )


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
    from raygge.experiments import ablation

    with _started(options) as common:
        return ablation.ablate(
            os.fspath(study),
            *common,
            seeds=seeds,
            config=_path(config),
            reproduce=reproduce,
            skip=as_list(skip),
        )


def compare(
    spaces: Where | Sequence[Where],
    *,
    trials: int | None = None,
    seeds: int = 3,
    objective: str | Sequence[str] = (),
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Tune each space and the baseline on the same number of trials, and test each winner."""
    from raygge.experiments import comparison

    names = as_list(objective)
    with _started(options) as common:
        return comparison.compare(
            as_list(spaces), *common, trials=trials, seeds=seeds, objectives=names
        )


def as_list(given: Where | Sequence[Where]) -> list[str]:
    """What a repeatable flag would hold."""
    return [os.fspath(x) for x in ([given] if isinstance(given, str | os.PathLike) else given)]


class _Silence:
    def say(self, message: str) -> None:
        pass

    def watch(self, objectives: Sequence[str]) -> None:
        pass

    def show(self, run: object) -> None:
        pass


@contextlib.contextmanager
def _started(
    given: Options, every_epoch: bool = False
) -> Iterator[tuple["request.Options", "request.Observer"]]:
    from raygge.cli.progress import Progress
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
    with contextlib.ExitStack() as stack:
        progress = Progress(every_epoch=every_epoch)
        yield options, _Silence() if quiet else stack.enter_context(progress)


def _plain(path: str, value: Any) -> Any:
    """As YAML would give it, since settings are stored as JSON. NumPy's numbers are common."""
    if path in CLASS_PATHS:
        return _named(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(path, item) for item in value]
    if not isinstance(value, str | int | float | None):
        raise InputError(f"{path} = {value!r}: give a number, a string, None or a list of those.")
    return value


def _named(given: Any) -> Any:
    return plugins.name_of(given) if isinstance(given, type) else given


def _path(given: Where | None) -> Path | None:
    return None if given is None else Path(given)
