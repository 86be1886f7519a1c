"""The file that says which work a results folder holds."""

import json
import shlex
from dataclasses import dataclass
from typing import Any, Self

from raygge.config import differences
from raygge.errors import DamagedFileError, InputError
from raygge.files import check_format
from raygge.results import layout


@dataclass(frozen=True)
class Manifest:
    kind: str
    """The command: train, tune, ablate or compare."""
    setup: dict[str, Any]
    """What makes two commands the same work."""
    id: str
    starts: int = 0
    """The count of starts, which tells whether a folder or a snapshot of it is newer."""
    format_version: int = layout.FORMAT_VERSION

    @classmethod
    def parse(cls, content: bytes, source: object) -> Self:
        try:
            found = dict(json.loads(content))
            check_format(source, found.get("format_version"), layout.FORMAT_VERSION)
            version = int(found["format_version"])
            return cls(found["kind"], found["setup"], found["id"], found["starts"], version)
        except InputError:
            raise
        except (ValueError, TypeError, KeyError):
            raise DamagedFileError(
                f"{source} is damaged. Restore it, or choose another --name."
            ) from None

    def to_record(self) -> dict[str, Any]:
        return {
            "format_version": self.format_version,
            "kind": self.kind,
            "id": self.id,
            "starts": self.starts,
            "setup": self.setup,
        }

    def check_same_work(self, kind: str, setup: dict[str, Any], where: object) -> None:
        """Refuse a command that is not the one which began this work."""
        if self.kind != kind:
            raise InputError(f"{where} holds the results of `{self.kind}`. Choose another --name.")
        # The set-up goes through JSON, where tuples become lists.
        if changes := differences(self.setup, json.loads(json.dumps(setup))):
            listed = "".join(f"\n  {change}" for change in changes)
            carry = f" With it, --from {shlex.quote(str(where))} keeps the trials that still fit."
            raise InputError(
                f"{where} was started with another set-up. Go back to that, or choose another "
                f"--name.{carry * (kind == 'tune')}{listed}"
            )
