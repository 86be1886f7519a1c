"""The end of a command that makes a table: its report, its MLflow parent and its JSON."""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from raygge.analysis.findings import Findings
from raygge.analysis.verdicts import notes
from raygge.errors import RunError
from raygge.experiments.campaign import winner
from raygge.experiments.report import REPORT_FOLDER
from raygge.experiments.results import read_findings
from raygge.experiments.session import Session
from raygge.files import digest, write_text
from raygge.reporting import markdown, tables
from raygge.reporting.files import FILE_NAMES, write_report
from raygge.search.study import Search
from raygge.tracking.entries import Entry
from raygge.training.config_file import config_text

_DESCRIPTION_LIMIT = 5000  # characters of an MLflow tag


def save_settings(session: Session, search: Search, file: Path, selection: str) -> str:
    """Write the winner's settings, and return the command that trains them."""
    best, objective = winner(search), search.objectives[0]
    data = session.request.options.data
    command = shlex.join(
        ["raygge", "train", "--config", str(file), *(["--data", data] if data else [])]
    )
    comment = (
        f"Trial {best.number} of {session.work.name}: "
        f"{objective} {best.run.metrics[objective]:.2f}\n{selection}\n"
        f"Train it again with: {command}"
    )
    if session.work.setup.get("oracle"):
        comment = f"ORACLE: these settings may have been chosen on the test split.\n{comment}"
    write_text(file, config_text(best.run.final_settings, comment))
    return command


def with_winner(parent: Entry, search: Search) -> Entry:
    """The MLflow run above a search's trials, once they have ended."""
    best = winner(search)
    return replace(
        parent,
        state="complete",
        metrics={f"best/{name}": best.run.metrics[name] for name in search.objectives},
        tags={
            **parent.tags,
            "raygge.best_trial": str(best.number),
            "raygge.trials": str(len(search.trials)),
        },
    )


def publish(session: Session, parent: Entry) -> Findings:
    """Write the report, and end the top MLflow run with it."""
    session.flush()
    found = read_findings(session.directory, session.run_ids)
    failures = [(row["name"], failure) for row in found.results for failure in row["failed"]]
    if found.kind == "ablate" and not any(row["n"] for row in found.results):
        session.record(replace(parent, state="failed"))
        name, first = failures[0]
        raise RunError(
            f"none of the {len(failures)} runs finished. The first cause, in {name}, seed "
            f"{first['seed']}: {first['error']}"
        )
    files, tags = {}, {}
    try:
        folder = session.directory / REPORT_FOLDER
        files = write_report([found], folder, FILE_NAMES, session.warn, pdf=False)
        tags = {
            "mlflow.note.content": _description(found),
            # MLflow's writer sees a change of tags, but not of an artifact's content.
            "raygge.report": digest(files[FILE_NAMES["md"]].read_text(encoding="utf-8")),
        }
    except Exception as error:  # the results matter more than their report
        session.warn(f"could not write the report ({type(error).__name__}: {error}).")
    session.record(
        replace(
            parent,
            state="complete",
            tags={**parent.tags, **tags, "raygge.selection": found.selection},
            artifacts={**parent.artifacts, **files},
        )
    )
    session.flush()
    return found


def conclude(session: Session, found: Findings, parent: Entry, **own: Any) -> dict[str, Any]:
    run_id = session.run_ids.get(parent.key)
    return session.conclude({"run_id": run_id, **own, **found.table(), "notes": notes(found)})


def _description(found: Findings) -> str:
    """Markdown for the run's overview page: as many whole tables as fit, then the notes."""
    section, text = tables.section(found), "Open `report.html` under Artifacts for the plots."
    # MLflow puts no space between columns, so neighbouring numbers would run together.
    spaced = (re.sub(r" \| (?!---)", " | &emsp;", markdown.table_text(t)) for t in section.tables)
    for block in (*spaced, markdown.notes_text(section.notes)):
        if len(text) + len(block) + 2 <= _DESCRIPTION_LIMIT:
            text += f"\n\n{block}"
    return text
