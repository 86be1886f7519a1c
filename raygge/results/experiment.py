"""The one record of what a results folder holds: the request, and all that it resolved to.

The scheduler, MLflow and the reports all read this, so none of them depends on today's defaults.
"""

import hashlib
import re
import uuid
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from raygge import plugins
from raygge.config import Settings
from raygge.results import layout
from raygge.results.ranking import Requirement, Rule
from raygge.results.run import FileName, Run, Shares

Kind = Literal["train", "tune", "compare", "ablate"]

# A folder may come from anyone, so no name in it may lead out of the place that it is meant for.
_ConfigFile = Annotated[str, Field(pattern=r"^(best|best/[^/\\]+)\.yaml$")]
_CodeKey = Annotated[str, Field(pattern=r"^(/.*|sha-[0-9a-f]{12}/[^/\\]+|(\w+/)*\w+)\.py$")]

_PLACE_FLAGS = ("--out", "--storage", "--tracking-uri", "--address")


class Record(BaseModel):
    """A frozen value that is stored as JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Marks(Record):
    """What of the test split took part in choosing a model. Configs and checkpoints carry it."""

    oracle: bool = False
    """Whether test scores did."""
    dev_images: Annotated[frozenset[str], PlainSerializer(sorted)] = frozenset()
    """The `image_hash` of each image that served as dev."""

    def __or__(self, other: "Marks") -> "Marks":
        images = self.dev_images | other.dev_images
        return Marks(oracle=self.oracle or other.oracle, dev_images=images)

    def among(self, images: Iterable[str]) -> set[str]:
        """Return those of the image ids that served as dev."""
        if not self.dev_images:
            return set()
        return {image for image in set(images) if image_hash(image) in self.dev_images}


NO_MARKS = Marks()


def image_hash(image: str) -> str:
    """Configs and checkpoints store this hash of an image's id, so it must never change."""
    return hashlib.blake2b(image.encode(errors="surrogatepass"), digest_size=6).hexdigest()


class Fixed(Record):
    """Every setting of one trial of a search, as it was when the work began."""

    params: Settings
    settings: Settings


class Search(Record):
    """One search: its space under the experiment's presets, and where its winner goes."""

    space: str
    """The name of the space's file, without its suffix."""
    text: str = ""
    base: Settings
    overrides: Settings
    params: dict[str, dict[str, Any]]
    """The range of each searched setting."""
    inference: dict[str, list[Any]]
    search: dict[str, Any]
    """The sampler and the pruner."""
    enqueue: list[Settings] = Field(default_factory=list)
    fixed: list[Fixed]
    """A trial for each method and backbone that the search may choose."""
    derived: list[str]
    """The settings that a preset works out from searched ones. Only these are not fixed."""
    parent: FileName
    """The key of the MLflow run above its trials."""
    row: str | None = None
    """The row that retrains its winner. The default is named after the winner's method."""
    best_config: _ConfigFile
    keeps_weights: bool = False
    """Whether its winner's weights go to the top of the folder."""

    def describe(self) -> dict[str, Any]:
        """Return what decides its draws. The number of trials does not."""
        search = {key: value for key, value in self.search.items() if key != "trials"}
        return self.model_dump(include={"base", "params", "inference"}) | {"search": search}

    def winner_row(self, settings: Settings) -> str:
        return self.row or row_name(settings, "tuned")


class Hardware(Record):
    workers: int = 1
    gpus_per_worker: float | None = None
    concurrency: int | None = None


class Experiment(Record):
    """Searches whose winners are retrained, and rows with fixed settings, all on the same seeds.

    `tune` has one search, `compare` has several and `ablate` none. `train` is a single row, which
    runs once under its own seed.
    """

    format_version: int = layout.FORMAT_VERSION
    id: Annotated[str, Field(pattern=r"^\w+$")] = Field(default_factory=lambda: uuid.uuid4().hex)
    kind: Kind
    name: str
    """The name that the folder had at first."""
    command: list[str] = Field(default_factory=list)
    """The arguments that began the work."""
    request: dict[str, Any] = Field(default_factory=dict)
    """What makes two commands the same work, as it was typed. Counts and hardware do not."""

    # What the request resolved to.
    fingerprint: str
    is_shifted: bool | None = None
    """Whether the test's priors differ from train's by design, if that was recorded."""
    presets: list[str] = Field(default_factory=list)
    objectives: list[str] = Field(default_factory=list)
    requirements: list[str] = Field(default_factory=list)
    marks: Marks = NO_MARKS
    searches: dict[FileName, Search] = Field(default_factory=dict)
    """Each search, by the name of its Optuna study."""
    rows: dict[str, Settings] = Field(default_factory=dict)
    controls: dict[str, Settings] = Field(default_factory=dict)
    """Rows that stand below the table, and are compared with nothing."""
    top: FileName | None = None
    """The key of the MLflow run above all others. A single run has none."""
    master_seed: int = 0
    """The rows' seeds are the first after this one that no trial has used."""
    dev_from_test: float = 0
    reference: str | None = None
    """The row with which the others are compared."""
    baseline: str | None = None
    """The row or control whose checkpoints give the prior curve."""
    study: tuple[str, str] | None = None
    """The name and the text of an ablation's file."""
    published: dict[str, dict[str, float]] = Field(default_factory=dict)
    published_source: str | None = None
    remarks: list[str] = Field(default_factory=list)
    """What the report should say, such as how far the objective can be trusted."""
    code: dict[_CodeKey, plugins.Source] = Field(default_factory=dict)
    """The user's own code. It runs only if a file that the user can see has the same text."""

    # What each start may change.
    trials: int = 0
    """How many trials each search gets."""
    seeds: int = 1
    finalists: int = 0
    """How many of a search's leaders train on further seeds."""
    time_budget: float | None = None
    trial_timeout: float | None = None
    earlier: list[str] = Field(default_factory=list)
    """The folders that `--from` named."""
    hardware: Hardware = Hardware()

    # Where and with what it has run.
    data: str | None = None
    """The value of `--data`."""
    data_location: str | None = None
    """The same, as an absolute path or a URI."""
    storage: str | None = None
    """Where the checkpoints are, unless that is the folder itself."""
    tracker: str | None = None
    """MLflow's address without its secrets, unless that is the store beside the folder."""
    directories: list[str] = Field(default_factory=list)
    """The folders from which drivers have run it, with the newest last."""
    versions: dict[str, str] = Field(default_factory=dict)
    commits: list[tuple[int, str | None]] = Field(default_factory=list)
    """Each git commit under which it ran, after its start in milliseconds since 1970."""
    starts: int = 0
    """The count of starts, which tells whether a folder or a snapshot of it is newer."""

    @property
    def is_single_run(self) -> bool:
        return self.top is None

    @property
    def rule(self) -> Rule:
        """The rule that picks each search's winner."""
        requirements = [*map(Requirement.parse, self.requirements)]
        return Rule(self.objectives[0], requirements, self.finalists)

    @property
    def judged(self) -> list[str]:
        """The metrics that every complete trial must have."""
        return [*self.objectives, *(Requirement.parse(text).metric for text in self.requirements)]

    @property
    def example(self) -> Settings:
        """The settings of a typical run, if any are known."""
        return next(iter(self._typical_runs), {})

    @property
    def methods(self) -> list[str]:
        """The methods that are searched, or else those of the rows."""
        names = (settings["method.name"] for settings in self._typical_runs)
        return list(dict.fromkeys(map(plugins.short_name, names)))

    @property
    def _typical_runs(self) -> list[Settings]:
        trials = [fixed.settings for search in self.searches.values() for fixed in search.fixed]
        return trials or list(self.rows.values())

    @property
    def data_name(self) -> str | None:
        """The name of the dataset's folder, or None if it was not recorded."""
        if self.data is None:
            return "generated data" if self.versions else None
        path = PurePosixPath(self.data_location or self.data)
        return (path.parent if path.suffix == ".h5" else path).name or self.data

    @property
    def public_command(self) -> list[str]:
        """The command without the folders and hosts in it, for pages that others may read."""
        shown, is_place = [], False
        for argument in self.command:
            flag, has_value, _ = argument.replace("_", "-").partition("=")
            if not is_place and flag not in (*_PLACE_FLAGS, "--detach", "--down-when-done"):
                # Of an absolute path or a URI, only the last part stays.
                shown.append(re.sub(r"(^|=)(~|\w+:/)?/(.*/)?(?=.)", r"\1", argument))
            is_place = flag in _PLACE_FLAGS and not has_value
        return shown

    def marks_of(self, run: Run) -> Marks:
        """Return a run's marks. An oracle's search did not choose the fixed rows beside it."""
        is_fixed = run.row in self.rows or run.row in self.controls
        if self.searches and is_fixed:
            return self.marks.model_copy(update={"oracle": False})
        return self.marks

    def commit_at(self, time: int) -> str | None:
        return next((commit for since, commit in reversed(self.commits) if since <= time), None)


def row_name(settings: Settings, kind: str) -> str:
    return f"{settings['method.name'].rpartition(':')[2]} ({kind})"


class PlannedRow(Record):
    name: str
    settings: Settings
    seeds: list[int]
    keys: list[FileName]
    """The key of the run for each seed."""
    search: str | None = None
    """The search whose winner this row retrains."""


class Outline(Record):
    """The table as far as the scheduler has planned it: its rows, and the keys of their runs."""

    format_version: int = layout.FORMAT_VERSION
    rows: list[PlannedRow] = Field(default_factory=list)
    controls: list[PlannedRow] = Field(default_factory=list)
    is_searching: bool = False
    """Whether a search has yet to end, so that rows may be missing."""
    blind_controls: list[Any] = Field(default_factory=list)
    """The `Row` of each control that needs no model."""
    true_answers: dict[str, Shares] = Field(default_factory=dict)
    time_budget: float | None = None
    out_of_time: list[str] = Field(default_factory=list)
    """The searches that this budget ended."""


def bare_outline(runs: Sequence[Run]) -> Outline:
    """Return what the runs alone tell, for a folder that has no outline."""
    by_row: dict[str | None, list[Run]] = {}
    for run in sorted(runs, key=lambda run: run.settings["seed"]):
        if run.is_in_a_row:
            by_row.setdefault(run.parent, []).append(run)
    rows = [
        PlannedRow(
            name=own[0].row,
            settings=own[0].settings,
            seeds=[run.settings["seed"] for run in own],
            keys=[run.key for run in own],
        )
        for own in by_row.values()
    ]
    is_searching = not runs or any(run.search and not run.has_ended for run in runs)
    return Outline(rows=rows, is_searching=is_searching)
