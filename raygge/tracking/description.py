"""A run's description, which raygge shares with whoever types into it in MLflow."""

import difflib
import re
from collections.abc import Mapping, Sequence

from raygge.analysis.findings import Findings
from raygge.migrations import files as migrations
from raygge.reporting import markdown, tables

_NOTE = "mlflow.note.content"
_OURS = "mlflow.note.raygge.text"
"""The text that raygge last put there. MLflow does not show a tag with this prefix."""
_FEWEST_WORDS = 4  # A shorter run of raygge's words may stand in anyone's sentence.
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
    """Return tags that hold all that a person typed, and then the paragraphs `wanted` that fit."""
    note = stored.get(_NOTE, "")
    if _OURS in stored:
        typed = _added(stored[_OURS], note)
    else:
        typed = migrations.persons_text(note, stored, wanted)
    ours = ""
    for paragraph in wanted:
        if len(f"{typed}\n\n{ours}\n\n{paragraph}") <= _LIMIT:
            ours = f"{ours}\n\n{paragraph}".strip()
    return {_NOTE: f"{typed}\n\n{ours}".strip(), _OURS: ours}


def _added(ours: str, note: str) -> str:
    """Return what a person has put before, after or into raygge's text, a paragraph for each."""
    words = re.findall(r"\S+\s*", note)
    matcher = difflib.SequenceMatcher(None, ours.split(), note.split(), autojunk=False)
    pieces, start = [], 0
    for _, at, size in matcher.get_matching_blocks():
        if size >= _FEWEST_WORDS:
            pieces.append(words[start:at])
            start = at + size
    return "\n\n".join("".join(piece).strip() for piece in (*pieces, words[start:]) if piece)
