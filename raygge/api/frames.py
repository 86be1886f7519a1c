"""Results folders as pandas tables. The work in them may still be running."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raygge.api.commands import as_text, as_warnings
from raygge.options import InspectOptions, Where

if TYPE_CHECKING:
    import pandas

    from raygge.analysis.findings import Findings

_FOLDER = ["folder", "fingerprint", "oracle"]


def load_results(*directories: Where) -> "pandas.DataFrame":
    """Return a line for each finished seed of each row and control, with its metrics and settings.

    A directory is a results folder, or holds several.
    """
    lines = []
    for found in _read(directories):
        for place, row in enumerate(found.rows):
            is_control = place >= len(found.results)
            about = {"name": row["name"], "method": row["method"], "control": is_control}
            for n in range(row["n"]):
                line = _about(found) | about
                line |= {metric: values[n] for metric, values in row["values"].items()}
                line |= found.settings.get(row["name"], {})
                # A control that needs no model has no seed and no run.
                line["seed"] = row["seeds"][n] if row["seeds"] else None
                line["run_id"] = row["run_ids"][n] if row["run_ids"] else None
                lines.append(line)
    first = [*_FOLDER, "name", "method", "control", "seed", "run_id"]
    return _frame(lines, first).astype({"seed": "Int64"})


def load_trials(*directories: Where) -> "pandas.DataFrame":
    """Return a line for each trial, with a column for each searched setting and each metric."""
    own = ["number", "state", "epochs", "seconds", "error"]
    lines = []
    for found in _read(directories):
        for search in found.searches:
            for trial in search.trials:
                line = _about(found) | {"search": search.name}
                line |= {key: value for key, value in trial.items() if key in own}
                lines.append(line | trial["params"] | trial["inference"] | trial["metrics"])
    return _frame(lines, [*_FOLDER, "search", *own])


def load_predictions(
    directory: Where,
    *,
    row: str | None = None,
    against: str | None = None,
    by: str | None = None,
    split: str = "test",
    seed: int | None = None,
    data: Where | None = None,
) -> "pandas.DataFrame":
    """Return a line for each test question on each seed of a row, as `raygge inspect` finds them.

    `against` keeps the lines on which another row answers differently. With `by` there is a line
    for each group of questions instead, which covers all of them.
    """
    from raygge.analysis.questions import breakdown, differing
    from raygge.commands.inspect import inspect

    options = InspectOptions(row=row, against=against, split=split, seed=seed, data=as_text(data))
    with as_warnings():
        found = inspect(directory, options)
    return differing(found.lines) if by is None else breakdown(found.lines, by)


def _read(directories: Sequence[Where]) -> list["Findings"]:
    from raygge.analysis.findings import read_findings
    from raygge.results.folder import ResultsFolder

    return [read_findings(folder) for folder in ResultsFolder.find([*map(Path, directories)])]


def _about(found: "Findings") -> dict[str, Any]:
    return dict(zip(_FOLDER, (found.name, found.fingerprint, found.oracle), strict=True))


def _frame(lines: list[dict[str, Any]], first: list[str]) -> "pandas.DataFrame":
    import pandas

    columns = dict.fromkeys([*first, *(key for line in lines for key in line)])
    return pandas.DataFrame(lines, columns=list(columns))
