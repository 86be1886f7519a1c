"""What a command was given, so that MLflow can be filled in from the folder alone."""

import contextlib
import json
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Self


@dataclass(frozen=True)
class Provenance:
    """A folder of an earlier release has none, and reads as the empty one."""

    files: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The stem and the text of each search's YAML file, or of an ablation's under "study"."""
    code: dict[str, str] = field(default_factory=dict)
    """The source of the user's own classes. It runs only for a command that names its file."""
    data: str | None = None
    """The value of `--data`."""
    versions: dict[str, str] = field(default_factory=dict)
    commits: list[tuple[int, str | None]] = field(default_factory=list)
    """Each git commit under which the work ran, after its start in milliseconds since 1970."""
    storage: str | None = None
    """Where the checkpoints are, unless that is the folder itself."""
    tracker: str | None = None
    """MLflow's address without its secrets, unless that is the store beside the folder."""

    def commit_at(self, time: int) -> str | None:
        return next((commit for since, commit in reversed(self.commits) if since <= time), None)

    @property
    def data_name(self) -> str | None:
        """The name of the dataset's folder, or None if the folder has no provenance."""
        if self.data is None:
            return "generated data" if self.versions else None
        path = PurePosixPath(self.data)
        return (path.parent if path.suffix == ".h5" else path).name or self.data

    def to_record(self) -> dict[str, Any]:
        return {
            "files": self.files,
            "code": self.code,
            "data": self.data,
            "versions": self.versions,
            "commits": self.commits,
            "storage": self.storage,
            "tracker": self.tracker,
        }

    @classmethod
    def parse(cls, content: bytes) -> Self:
        """Read what `to_record` gave. Every start writes it afresh, so damage reads as none."""
        with contextlib.suppress(ValueError, KeyError, TypeError):
            record = json.loads(content)
            files = {key: (stem, text) for key, (stem, text) in record["files"].items()}
            commits = [(since, commit) for since, commit in record.get("commits", ())]
            places = record.get("storage"), record.get("tracker")
            return cls(files, record["code"], record["data"], record["versions"], commits, *places)
        return cls()
