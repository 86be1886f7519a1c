"""A run's description, which raygge shares with whoever types into it in MLflow."""

import re
from collections.abc import Mapping, Sequence

from raygge.analysis.findings import Findings
from raygge.files import digest
from raygge.reporting import markdown, tables

_NOTE = "mlflow.note.content"
_OURS = "mlflow.note.raygge"
"""The hashes of raygge's own paragraphs. MLflow does not show a tag with this prefix."""
_LIMIT = 8000  # characters of an MLflow tag
_GAP = "&emsp;"

RUNNING = ("This work is running. Its tables appear here when it ends.",)
STOPPED = ("This work stopped before its end. `raygge resume` goes on with it.",)


def of_findings(found: Findings) -> tuple[str, ...]:
    """Return the verdict, tables and notes of work that has ended, as paragraphs of Markdown."""
    section = tables.section(found)
    # MLflow puts no space between columns, so neighbouring numbers would run together.
    spaced = (re.sub(r" \| (?!---)", f" | {_GAP}", markdown.table_text(t)) for t in section.tables)
    pointer = "Open `report.html` under Artifacts for the plots."
    return markdown.list_text(section.verdict), pointer, *spaced, markdown.notes_text(section.notes)


def merged_tags(stored: Mapping[str, str], wanted: Sequence[str]) -> dict[str, str]:
    """Return tags that hold each paragraph a person wrote, and then those `wanted` that fit."""
    ours = {*stored.get(_OURS, "").split(), *map(digest, _paragraphs("\n\n".join(wanted)))}
    text = "\n\n".join(
        paragraph
        for paragraph in _paragraphs(stored.get(_NOTE, ""))
        # The first release kept no hashes, and its tables are known by their spacing.
        if digest(paragraph) not in ours and (_OURS in stored or _GAP not in paragraph)
    )
    written = []
    for block in wanted:
        if len(longer := f"{text}\n\n{block}".strip()) <= _LIMIT:
            text = longer
            written += _paragraphs(block)
    return {_NOTE: text, _OURS: " ".join(map(digest, written))}


def _paragraphs(text: str) -> list[str]:
    return [part.strip("\r\n") for part in re.split(r"\r?\n\r?\n", text) if part.strip()]
