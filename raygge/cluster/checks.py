"""One finding of `raygge doctor` or `raygge aws`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    """Unless its status is "ok", its detail names the cause and the cure."""

    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
