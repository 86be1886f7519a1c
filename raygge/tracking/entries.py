"""What an MLflow run should hold, as plain values."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from raygge.results.run import Epoch, Run
from raygge.training.config_file import config_text


@dataclass(frozen=True)
class Entry:
    key: str
    name: str
    state: str
    """running, complete, pruned, failed or interrupted."""
    parent: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    """Logged once. MLflow refuses to change them."""
    history: tuple[Epoch, ...] = ()
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Final values, logged at the last epoch's step."""
    tags: Mapping[str, str] = field(default_factory=dict)
    artifacts: Mapping[str, str | Path] = field(default_factory=dict)
    """Texts or files, by their name in the run."""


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
        state=run.state,
        parent=run.parent,
        params=run.settings,
        history=tuple(run.history),
        metrics=final,
        tags={name: note for name, note in notes.items() if note} | dict(tags or {}),
        artifacts={"config.yaml": config_text(run.settings)},
    )


def param_text(value: Any) -> str:
    """A value as `--set` would take it."""
    return value if isinstance(value, str) else json.dumps(value)
