"""Configs, checkpoints, spaces, reports and MLflow's descriptions, as 0.1.0 wrote them."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from raygge.files import digest


def config_origin(text: str) -> dict[str, Any]:
    """Format 1 marked an oracle's settings only in the comment on its first line."""
    return {"oracle": True} if text.startswith("# ORACLE") else {}


def config_settings(version: int, settings: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no `method.combine`, and SUM-DQ always took the sum."""
    if version == 1 and settings.get("method.name") == "sum_dq":
        return {"method.combine": "sum"} | settings
    return settings


def checkpoint_header(header: dict[str, Any]) -> dict[str, Any]:
    """Format 3 has every key. Only an oracle's trial was scored on test after each epoch."""
    if header["format_version"] >= 3:
        return header
    is_oracle = any("test/accuracy" in epoch["metrics"] for epoch in header["history"])
    added = {"names": {}, "spellings": {}, "marks": {"oracle": is_oracle}, "code": None}
    return added | header


def without_lock_step(search: dict[str, Any]) -> dict[str, Any]:
    """Return a space's `search` section without the key of 0.1.0 that batched small trials."""
    return {key: value for key, value in search.items() if key != "lock_step"}


_OWN_WORDS = re.compile(
    rb"raygge \w+, on the data with fingerprint |\Aname,method,role,folder,fingerprint,"
)
_PICTURE = re.compile(
    r"\]\((plots/(?:\d+-[\w-]*)?"
    r"(?:differences|val_against_test|answers|history|pareto|importance|slices))\.png\)"
)


def list_of_files(documents: Mapping[str, bytes]) -> list[str]:
    """Return those of `documents` whose words show them to be a report, and the plots they name."""
    own = {name: text for name, text in documents.items() if _OWN_WORDS.search(text)}
    stems = _PICTURE.findall(own.get("report.md", b"").decode(errors="replace"))
    return [*own, *(f"{stem}.{kind}" for stem in stems for kind in ("png", "pdf"))]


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
