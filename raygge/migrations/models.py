"""Configs of format 1, and checkpoints of formats 1 and 2, which carried no marks."""

from typing import Any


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
