"""The one record of a run, whether it is a trial or one seed of a table's row."""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal, NotRequired

import pydantic
from typing_extensions import TypedDict  # pydantic cannot read that of Python 3.11

from raygge.config import Settings
from raygge.migrations import folder as migrations

FileName = Annotated[str, pydantic.Field(pattern=r"^([^/\\.]|\.[^/\\.]|\.\.[^/\\])[^/\\]*$")]
"""A name that becomes part of a path, and so must not lead to another folder."""

Role = Literal["trial", "finalist", "weights", "seed", "single"]
"""What a run is for.

- A `trial` was drawn by a search.
- A `finalist` repeats one of the best trials on a further seed.
- A `weights` run repeats a winner that came from another folder without its model.
- A `seed` is one seed of a table's row, and a `single` run is that of `raygge train`.
"""

TestAccess = Literal["never", "at_end", "every_epoch"]

State = Literal["queued", "running", "paused", "abandoned", "complete", "pruned", "failed"]
"""Where a run stands. The last three are final, as in Optuna.

- A `queued` run waits for a worker, for the first time or after a fault.
- A `running` run has been handed to the executor by a driver that is alive.
- A `paused` run rests at a checkpoint, because the scheduler said so or its driver stopped.
- An `abandoned` run was begun, and the command no longer asks for it. It goes on if one does.
"""
ENDED: tuple[State, ...] = ("complete", "pruned", "failed")

Shares = dict[str, dict[str, float]]
"""The percentage of questions that get each answer, by question type."""


class Epoch(TypedDict):
    metrics: dict[str, float]
    seconds: float
    """The time spent training and evaluating."""
    host: str
    """The machine on which the first worker ran."""
    ended: int
    """Milliseconds since 1970. It is stored so that logging an epoch twice gives one record."""


class InferenceSearch(TypedDict):
    grid: dict[str, list[Any]]
    """The values to try, by setting."""
    objective: str
    sign: int
    """This is 1 if a higher objective is better, and -1 otherwise."""
    require: NotRequired[list[str]]
    """The requirements that a combination must meet before its objective counts."""


@dataclass(frozen=True)
class Run:
    """One model's training. Only the scheduler makes a run's next version."""

    key: FileName
    """This names the run's checkpoint folder, and identifies its MLflow run."""
    name: str
    settings: Settings
    test: TestAccess
    """When the worker scores the test split."""
    role: Role = field(default="seed", kw_only=True)
    parent: FileName | None = None
    """The key of the MLflow run under which this one nests."""
    state: State = "queued"
    history: list[Epoch] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    """The final model's scores, once the run is complete."""
    error: str | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)
    """What reports need from a complete run that was tested at its end."""
    inference: InferenceSearch | None = None
    """The settings that the worker tries on the trained model."""
    chosen: Settings = field(default_factory=dict)
    """The best of the `inference` settings, to which `metrics` belong."""
    inference_seconds: float = 0
    """The time that trying the `inference` settings took."""
    training_code: str | None = None
    """A hash of raygge's own code that trained it, if that was recorded."""
    source: str | None = None
    """The name of the results folder in which it trained, if that is another one."""

    search: FileName | None = None
    """For a trial, the name of its Optuna study."""
    number: int = -1
    """For a trial, its number in that study."""
    params: dict[str, Any] = field(default_factory=dict)
    """For a trial, the values that were drawn."""
    row: str = ""
    """For a row's run, the name of the row that first asked for it."""
    code: str | None = None
    """For a row's run, the version of the user's own code behind it."""

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def is_in_a_row(self) -> bool:
        return self.role in ("seed", "single")

    @property
    def is_tested(self) -> bool:
        """Whether its final model was scored on test questions, and so should have predictions."""
        return self.test == "at_end" and any(name.startswith("test/") for name in self.metrics)

    @property
    def final_settings(self) -> Settings:
        return self.settings | self.chosen

    @property
    def latest(self) -> dict[str, float]:
        """The final scores, or else those of the newest epoch."""
        return self.metrics or (self.history[-1]["metrics"] if self.history else {})

    @property
    def seconds(self) -> float:
        return sum(epoch["seconds"] for epoch in self.history) + self.inference_seconds

    def is_ahead_of(self, other: "Run | None") -> bool:
        """Return whether this version of a run has results that the `other` version lacks."""
        return other is None or self._extent > other._extent

    @property
    def _extent(self) -> tuple[int, int, bool, bool]:
        has_predictions = "predictions" in self.diagnostics
        return len(self.history), len(self.metrics), self.has_ended, has_predictions

    def to_record(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_record(record: Any, search: str | None = None, number: int = -1) -> "Run":
        """Read a stored run. A trial's study gives the other arguments."""
        return _READER.validate_python(migrations.run(record, search, number))


_READER = pydantic.TypeAdapter(Run)


def sign(objective: str) -> int:
    """Return 1 if more is better. Only the grounding of wrong answers should be low."""
    return -1 if objective.rpartition("/")[2].startswith("cgw") else 1
