"""What an MLflow run should hold, as plain values."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from raygge.results.run import Epoch, Run
from raygge.training.config_file import config_text


@dataclass(frozen=True)
class Entry:
    key: str
    name: str
    state: str
    """A run's own state, or "interrupted" if its driver stopped before the run had ended."""
    parent: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    """These are logged once, because MLflow refuses to change them."""
    history: tuple[Epoch, ...] = ()
    metrics: Mapping[str, float] = field(default_factory=dict)
    """The final values, which are logged at the last epoch's step."""
    tags: Mapping[str, str] = field(default_factory=dict)
    artifacts: Mapping[str, str | Path] = field(default_factory=dict)
    """Texts or files, by their name in the run."""

    @property
    def is_open(self) -> bool:
        return self.state in ("running", "paused")

    def ended(self, **more: Mapping[str, Any]) -> Self:
        """Return this entry as complete, with more `metrics`, `tags` or `artifacts`."""
        merged: dict[str, Any] = {
            name: {**getattr(self, name), **new} for name, new in more.items()
        }
        return replace(self, state="complete", **merged)


def entry_of(run: Run, tags: Mapping[str, str] | None = None) -> Entry:
    last = run.history[-1]["metrics"] if run.history else {}
    # With `best_val` or chosen settings, the final scores are not the last epoch's.
    final = {
        f"selected/{name}" if name in last else name: value
        for name, value in run.metrics.items()
        if last.get(name) != value and not name.startswith("train/")
    }
    hosts = ", ".join(dict.fromkeys(epoch.get("host", "") for epoch in run.history))
    notes = {"raygge.error": run.error, "raygge.hosts": hosts}
    notes |= {f"selected/{path}": param_text(value) for path, value in run.chosen.items()}
    return Entry(
        key=run.key,
        name=run.name,
        state="running" if run.state == "queued" else run.state,  # It waits for another attempt.
        parent=run.parent,
        params=run.settings,
        history=tuple(run.history),
        metrics=final,
        tags={name: note for name, note in notes.items() if note} | dict(tags or {}),
        artifacts={"config.yaml": config_text(run.settings)},
    )


def param_text(value: Any) -> str:
    """Return a value as `--set` would take it."""
    return value if isinstance(value, str) else json.dumps(value)
