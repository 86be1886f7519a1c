"""The options of the commands that train. Each is a flag, and a keyword of `raygge.api`."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from raygge.errors import InputError

_WHAT = Parameter(group=Group("Data and settings", sort_key=1))
_WHERE = Parameter(group=Group("Results", sort_key=2))
_HOW = Parameter(group=Group("Hardware", sort_key=3))

Repeatable = Annotated[tuple[str, ...], Parameter(show_default=False)]
Code = Annotated[
    Repeatable,
    Parameter(help="A file or module of outside code that you trust to run; repeatable."),
]
DryRun = Annotated[bool, Parameter(help="Check everything, print the plan and its cost, and stop.")]
TrackingUri = Annotated[
    str | None,
    _WHERE,
    Parameter(help="An MLflow server or database. MLFLOW_TRACKING_URI sets it too."),
]

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([smhd])\s*", re.IGNORECASE)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class _Hardware:
    gpus_per_worker: Annotated[float | None, _HOW] = None
    """A fraction packs several runs on a card. The default is measured; 0 asks for CPUs."""
    concurrency: Annotated[int | None, _HOW] = None
    """Runs at once. The default fills the hardware."""
    address: Annotated[str | None, _HOW] = None
    """A Ray cluster's HOST:PORT, auto or local. The default joins a running one, or starts one."""


@dataclass(frozen=True, kw_only=True)
class _TimeLimits:
    time_budget: str | None = None
    """End within this time, such as 2h, with the retraining done."""
    trial_timeout: str | None = None
    """Fail a run that finishes no epoch for this long, such as 30m."""

    def limits(self) -> dict[str, float]:
        """Return the seconds of each limit that was given."""
        given = {"time_budget": self.time_budget, "trial_timeout": self.trial_timeout}
        return {name: _seconds(name, text) for name, text in given.items() if text is not None}


@dataclass(frozen=True, kw_only=True)
class Options(_Hardware):
    """The options that mean the same in every command."""

    data: Annotated[str | None, _WHAT] = None
    """An imported dataset: a folder or an s3:// URI. The default is the built-in one."""
    preset: Annotated[Repeatable, _WHAT] = ()
    """paper, released or small; repeatable. Default: paper from 20,000 questions, else small."""
    set: Annotated[Repeatable, _WHAT] = ()
    """PATH=VALUE: override a setting, or pin a searched one; repeatable."""
    seed: Annotated[int | None, _WHAT] = None
    """The master seed. The default is 0."""
    dev_from_test: Annotated[float | None, _WHAT] = None
    """The share of test images, such as 0.05, to choose on. They leave every test figure."""
    out: Annotated[Path, _WHERE] = Path("runs")
    """Results go to OUT/NAME, and MLflow's store to OUT/mlflow.db."""
    name: Annotated[str | None, _WHERE] = None
    """The default ends in a hash of the request, so the same command resumes."""
    storage: Annotated[str | None, _WHERE, Parameter(env_var="RAYGGE_STORAGE")] = None
    """A shared folder or an s3:// URI for checkpoints and snapshots. The default is OUT."""
    tracking_uri: TrackingUri = None
    workers: Annotated[int, _HOW] = 1
    """Workers for each run. Two or more run under Ray Train."""


@dataclass(frozen=True, kw_only=True)
class TrainOptions(Options):
    method: str | None = None
    """A name from `raygge list`, or FILE.py:Class. It may come from --config instead."""
    backbone: str | None = None
    """A name from `raygge list`, or FILE.py:Class. The default is updn."""
    config: Path | None = None
    """A YAML file of settings, such as a sweep's best.yaml."""
    code: Code = ()
    dry_run: DryRun = False


@dataclass(frozen=True, kw_only=True)
class SearchOptions(_TimeLimits, Options):
    trials: int | None = None
    """How many trials each space gets. The default is the fewest that any asks for."""
    seeds: int = 3
    """Fresh seeds for the retraining. With 0, `tune` skips it."""
    objective: Repeatable = ()
    """The metric to optimise. Two give a Pareto front. The default is dev/accuracy with a dev
    split, val/contrary where only test is shifted, and else val/accuracy."""
    dry_run: DryRun = False


@dataclass(frozen=True, kw_only=True)
class TuneOptions(SearchOptions):
    space: str
    """A name from `raygge list`, or a YAML file."""
    oracle: bool = False
    """Allow a test/ objective. Every output then says so."""
    require: Repeatable = ()
    """A bound that the winner must keep, such as "val/accuracy>=45"; repeatable."""
    finalists: int = 0
    """Train this many of the best trials on two more seeds, and pick on their means."""
    from_: Annotated[Repeatable, Parameter(name="--from")] = ()
    """A results folder whose trials count as done where they fit this space; repeatable."""


@dataclass(frozen=True, kw_only=True)
class CompareOptions(SearchOptions):
    space: tuple[str, ...]
    """A name from `raygge list`, or a YAML file; repeatable. The baseline's is added."""


@dataclass(frozen=True, kw_only=True)
class AblateOptions(Options):
    study: str
    """A name from `raygge list`, or a YAML file."""
    seeds: int = 3
    """How many seeds each row gets."""
    config: Path | None = None
    """Settings for the rows to start from, such as a sweep's best.yaml."""
    code: Code = ()
    reproduce: bool = False
    """Train on all of train, as the papers do. There are then no val scores."""
    skip: Repeatable = ()
    """The name of a row to leave out; repeatable."""
    dry_run: DryRun = False


@dataclass(frozen=True, kw_only=True)
class ResumeOptions(_TimeLimits, _Hardware):
    """Whatever is not given stays as it was at the last start."""

    trials: int | None = None
    """How many trials each search gets in all."""
    seeds: int | None = None
    """How many seeds each row gets."""
    data: Annotated[str | None, _WHAT] = None
    """Where the dataset is now, if it has moved."""
    code: Code = ()
    out: Annotated[Path, _WHERE] = Path("runs")
    """Where to put a folder that is fetched from a storage."""
    tracking_uri: TrackingUri = None
    workers: Annotated[int | None, _HOW] = None
    """Workers for each run."""
    dry_run: DryRun = False


def check_count(flag: str, count: int | None, fewest: int) -> None:
    if count is not None and count < fewest:
        raise InputError(f"{flag} must be {fewest} or more, not {count}.")


def _seconds(name: str, given: str) -> float:
    seconds = sum(float(count) * _UNITS[unit.lower()] for count, unit in _PART.findall(given))
    if _PART.sub("", given) or not 0 < seconds < math.inf:
        raise InputError(
            f"--{name.replace('_', '-')} {given!r}: give a time above 0 with its unit (s, m, h or "
            "d), such as 30m, 1.5h or 1d12h."
        )
    return seconds
