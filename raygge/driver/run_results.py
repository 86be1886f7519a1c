"""What an executor tells the scheduler about a run, and what the scheduler answers."""

import enum
from dataclasses import dataclass, field
from typing import Any, Self

from raygge.config import Settings
from raygge.errors import DatasetReplacedError, is_disk_full
from raygge.results.run import Epoch


class Decision(enum.Enum):
    CONTINUE = enum.auto()
    PAUSE = enum.auto()
    """Free the workers. The scheduler may suggest the run again, to go on from its checkpoint."""
    STOP = enum.auto()


@dataclass(frozen=True)
class Started:
    """The worker has its device and the data, and begins to train."""


@dataclass(frozen=True)
class Paced:
    """The worker has taken its first steps, from which it estimates the time of an epoch."""

    epoch_seconds: float


@dataclass(frozen=True)
class Progress:
    """The worker has saved a checkpoint. It sends every epoch, so a lost message costs nothing."""

    history: list[Epoch]


@dataclass(frozen=True)
class Completed:
    history: list[Epoch]
    metrics: dict[str, float]
    diagnostics: dict[str, Any] = field(default_factory=dict)
    chosen: Settings = field(default_factory=dict)
    inference_seconds: float = 0


@dataclass(frozen=True)
class Failed:
    """The run failed by its own fault, and would fail again."""

    error: str


@dataclass(frozen=True)
class WorkerLost:
    """A worker died without a word, so the run can go on elsewhere from its checkpoint."""

    cause: str
    was_preempted: bool = False


@dataclass(frozen=True)
class WorkerUnfit:
    """A worker cannot train any run, and nor would its like, so all must stop."""

    cause: str


@dataclass(frozen=True)
class StorageFailed:
    """The storage or the dataset failed. No run is to blame, but all may have to stop."""

    cause: str
    is_retryable: bool = True

    @classmethod
    def of(cls, error: Exception) -> Self:
        if is_disk_full(error):
            return cls(f"the disk is full ({error})", is_retryable=False)
        return cls(str(error), is_retryable=not isinstance(error, DatasetReplacedError))


RunResult = (
    Started | Paced | Progress | Completed | Failed | WorkerLost | WorkerUnfit | StorageFailed
)
