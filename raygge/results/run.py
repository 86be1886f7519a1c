"""The one record of a run, whether it is a trial or one seed of a table's row."""

from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, Self, TypedDict

from raygge.config import Settings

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

_STORED_FIELDS = (
    *("key", "name", "settings", "test", "parent", "state", "history", "metrics", "error"),
    *("diagnostics", "inference", "chosen"),
)
_LATER_FIELDS = ("training_code", "source", "inference_seconds")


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

    key: str
    """This names the run's checkpoint folder, and identifies its MLflow run."""
    name: str
    settings: Settings
    test: TestAccess
    """When the worker scores the test split."""
    parent: str | None = None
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
    """A hash of raygge's own code that trained it, which the first release did not record."""
    source: str | None = None
    """The name of the results folder in which it trained, if that is another one."""

    search: str | None = None
    """For a trial, the name of its Optuna study."""
    number: int = -1
    """For a trial, its number in that study."""
    params: dict[str, Any] = field(default_factory=dict)
    """For a trial, the values that were drawn."""
    row: str = ""
    """For any other run, the name of the row that first asked for it."""
    code: str | None = None
    """For any other run, a hash of the user's own code behind it."""

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def is_repeat(self) -> bool:
        """Whether it repeats a finalist on a further seed. Its `parent` is then that trial."""
        return not self.search and self.test == "never"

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

        def extent(run: Run) -> tuple[int, int, bool, bool]:
            return (
                len(run.history),
                len(run.metrics),
                run.has_ended,
                "predictions" in run.diagnostics,
            )

        return other is None or extent(self) > extent(other)

    def to_record(self) -> dict[str, Any]:
        """Return the stored form of the run.

        Under `run`, the state "running" has always meant that the run has not ended. The exact
        state stands beside it, where earlier releases do not look.
        """
        stored = {name: getattr(self, name) for name in _STORED_FIELDS}
        stored["state"] = self.state if self.has_ended else "running"
        about: dict[str, Any] = (
            {"params": self.params} if self.search else {"row": self.row, "code": self.code}
        )
        about |= {name: getattr(self, name) for name in _LATER_FIELDS if getattr(self, name)}
        return {**about, "state": self.state, "run": stored}

    @classmethod
    def from_record(cls, record: Any, search: str | None = None, number: int = -1) -> Self:
        """Read what `to_record` gave in any release. A trial's study gives the other arguments."""
        stored = {name: record["run"][name] for name in _STORED_FIELDS}
        stored |= {name: record[name] for name in _LATER_FIELDS if name in record}
        if stored["state"] == "running":
            stored["state"] = record.get("state", "running")
        if search:
            return cls(**stored, search=search, number=number, params=record["params"])
        return cls(**stored, row=record["row"], code=record.get("code"))


def top_key(kind: str) -> str | None:
    """Return the key of the MLflow run above all of a command's runs. `train` has none."""
    return {"tune": "sweep", "ablate": "study", "compare": "comparison"}.get(kind)


def search_key(kind: str, search: str) -> str | None:
    """Return the key of the MLflow run above a search's trials."""
    return f"search-{search}" if kind == "compare" else top_key(kind)


def sign(objective: str) -> int:
    """Return 1 if more is better. Only the grounding of wrong answers should be low."""
    return -1 if objective.rpartition("/")[2].startswith("cgw") else 1
