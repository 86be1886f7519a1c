"""Plain records of what runs did, for checkpoints, reports and JSON files."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypedDict

from raygge.config import Settings

TestAccess = Literal["never", "at_end", "every_epoch"]
State = Literal["running", "complete", "pruned", "failed"]


class Epoch(TypedDict):
    metrics: dict[str, float]
    seconds: float
    """Time spent training and evaluating."""
    host: str
    """Where the first worker ran."""
    ended: int
    """Milliseconds since 1970. Stored, so that logging an epoch twice gives the same record."""


class InferenceSearch(TypedDict):
    grid: dict[str, list[Any]]
    """The values to try, by setting."""
    objective: str
    sign: int
    """1 if more is better."""


@dataclass
class Run:
    """A trial or a seed, as the driver knows it."""

    key: str
    """Names its checkpoint folder and its MLflow run."""
    name: str
    settings: Settings
    test: TestAccess
    parent: str | None = None
    """The key of the MLflow run that it nests under."""
    state: State = "running"
    history: list[Epoch] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    """The final model's scores, once the run is complete."""
    error: str | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)
    """For reports, from a complete run that was tested at its end."""
    inference: InferenceSearch | None = None
    """What to try on the trained model."""
    chosen: Settings = field(default_factory=dict)
    """The best of those, to which `metrics` belong."""

    @property
    def final_settings(self) -> Settings:
        return self.settings | self.chosen

    @cached_property
    def epochs(self) -> int:
        """How many it will have at the end."""
        from raygge.training.config import RunConfig  # loads torch

        return RunConfig.from_settings(self.settings).epochs

    @property
    def latest(self) -> dict[str, float]:
        return self.metrics or (self.history[-1]["metrics"] if self.history else {})

    @property
    def seconds(self) -> float:
        return sum(epoch["seconds"] for epoch in self.history)
