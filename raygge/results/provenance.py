"""What a command was given, so that MLflow can be filled in from the folder alone."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Self


@dataclass(frozen=True)
class Provenance:
    """A folder of an earlier release has none, and reads as the empty one."""

    files: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The stem and the text of each search's YAML file, or of an ablation's under "study"."""
    code: dict[str, str] = field(default_factory=dict)
    """The source of the user's own classes. It is shown and copied, and never run from here."""
    data: str | None = None
    """The value of `--data`."""
    versions: dict[str, str] = field(default_factory=dict)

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
        }

    @classmethod
    def from_record(cls, record: Any) -> Self:
        files = {key: (stem, text) for key, (stem, text) in record["files"].items()}
        return cls(files, record["code"], record["data"], record["versions"])
