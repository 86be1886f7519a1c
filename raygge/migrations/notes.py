"""Descriptions in MLflow that 0.1.0 wrote. It kept no copy of its own text beside them."""

import re
from collections.abc import Collection, Mapping

from raygge.files import digest

_HASHES = "mlflow.note.raygge"


def persons_text(note: str, tags: Mapping[str, str], known: Collection[str]) -> str:
    """Return `note` without raygge's paragraphs: those `known`, and those whose hashes it kept."""
    hashes, kept = {*tags.get(_HASHES, "").split(), *map(digest, known)}, []
    for paragraph in re.split(r"\r?\n\r?\n", note):
        # The first stores have no hashes, and their tables are known by their spacing.
        if _HASHES in tags or "&emsp;" not in paragraph:
            lines = paragraph.strip("\r\n").splitlines()
            ends = (n for n in range(len(lines) + 1) if digest("\n".join(lines[:n])) in hashes)
            kept.append("\n".join(lines[max(ends, default=0) :]))
    return "\n\n".join(text for text in kept if text.strip())
