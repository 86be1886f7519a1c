"""The flags that mean the same in every command."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter

if TYPE_CHECKING:
    from raygge.experiments.request import Options

_WHAT = Group("Data and settings", sort_key=1)
_WHERE = Group("Results", sort_key=2)
_HOW = Group("Hardware", sort_key=3)

Json = Annotated[bool, Parameter(name="--json", help="Print one JSON object on standard output.")]
DryRun = Annotated[bool, Parameter(help="Check everything, print the plan and its cost, and stop.")]
TimeBudget = Annotated[
    str | None, Parameter(help="End within this time, such as 2h, with the retraining done.")
]
TrialTimeout = Annotated[
    str | None, Parameter(help="Fail a run that finishes no epoch for this long, such as 30m.")
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Flags:
    data: Annotated[str | None, Parameter(group=_WHAT)] = None
    """An imported dataset: a folder or an s3:// URI. The default is the built-in one."""
    preset: Annotated[tuple[str, ...], Parameter(group=_WHAT, show_default=False)] = ()
    """paper, released or small; repeatable. Default: paper from 20,000 questions, else small."""
    set: Annotated[tuple[str, ...], Parameter(group=_WHAT, show_default=False)] = ()
    """PATH=VALUE: override a setting, or pin a searched one; repeatable."""
    seed: Annotated[int | None, Parameter(group=_WHAT)] = None
    """The master seed. The default is 0."""
    dev_from_test: Annotated[float | None, Parameter(group=_WHAT)] = None
    """The share of test images, such as 0.05, to choose on. They leave every test figure."""
    out: Annotated[Path, Parameter(group=_WHERE)] = Path("runs")
    """Results go to OUT/NAME, and MLflow's store to OUT/mlflow.db."""
    name: Annotated[str | None, Parameter(group=_WHERE)] = None
    """The default ends in a hash of the set-up, so the same command resumes."""
    storage: Annotated[str | None, Parameter(group=_WHERE, env_var="RAYGGE_STORAGE")] = None
    """A shared folder or an s3:// URI for checkpoints and snapshots. The default is OUT."""
    tracking_uri: Annotated[str | None, Parameter(group=_WHERE)] = None
    """An MLflow server or database. MLFLOW_TRACKING_URI sets it too."""
    workers: Annotated[int, Parameter(group=_HOW)] = 1
    """Workers for each run. Two or more run under Ray Train."""
    gpus_per_worker: Annotated[float | None, Parameter(group=_HOW)] = None
    """A fraction packs several runs on a card. The default is measured; 0 asks for CPUs."""
    concurrency: Annotated[int | None, Parameter(group=_HOW)] = None
    """Runs at once. The default fills the hardware."""
    address: Annotated[str | None, Parameter(group=_HOW)] = None
    """A Ray cluster's HOST:PORT, auto or local. The default joins a running one, or starts one."""

    def options(self) -> "Options":
        from raygge.yaml_files import parse_overrides

        overrides = parse_overrides(list(self.set))
        from raygge.experiments.request import Options

        same = {name: value for name, value in vars(self).items() if name not in ("preset", "set")}
        return Options(presets=self.preset, overrides=overrides, **same)


DEFAULT_FLAGS = Flags()
