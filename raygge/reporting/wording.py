"""How names, values, counts and durations are worded in a report and in a terminal."""

import json
import re
from collections.abc import Sequence
from typing import Any


def one_line(text: str) -> str:
    """Return `text` with spaces for line breaks, control characters and unpaired surrogates."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]+", " ", text)


def setting(value: Any) -> str:
    """Return the value of a setting, with a float cut to four digits."""
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list):
        return f"[{', '.join(map(setting, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def counted(count: int, noun: str) -> str:
    """Return "1 seed" or "3 seeds"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def joined(texts: Sequence[str]) -> str:
    """Return "a, b and c"."""
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def duration(seconds: float) -> str:
    if seconds < 600:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
