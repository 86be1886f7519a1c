"""Search spaces that were written for an earlier release."""

from typing import Any


def without_lock_step(search: dict[str, Any]) -> dict[str, Any]:
    """Return a space's `search` section without the key of 0.1.0 that batched small trials."""
    return {key: value for key, value in search.items() if key != "lock_step"}
