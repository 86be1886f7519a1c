"""`raygge report`: tables and plots from finished or running work."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raygge.analysis.findings import Findings, read_findings
from raygge.commands.locating import named_folders
from raygge.errors import InputError, unknown
from raygge.files import digest
from raygge.options import Where
from raygge.reporting.notes import notes
from raygge.reporting.report_files import FILE_NAMES, write_report
from raygge.reporting.tables import Choice
from raygge.reporting.verdict import verdict


def report(
    directories: Sequence[str], format: str | None, out: Where | None, choice: Choice
) -> tuple[list[Findings], dict[str, Path]]:
    """Return what each folder shows, and the files written, by name. No format means all."""
    if format is not None and format not in FILE_NAMES:
        raise unknown("format", format, FILE_NAMES)
    folders = named_folders(directories)
    findings = choice.applied([read_findings(folder) for folder in folders])
    if out is not None:
        target = Path(out).expanduser().absolute()
    elif len(folders) == 1:
        target = folders[0].report
    else:
        target = folders[0].path.parent / f"report-{digest([str(f.path) for f in folders])}"
    formats = [format] if format else list(FILE_NAMES)
    try:
        return findings, write_report(findings, target, formats, choice=choice)
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error.strerror}. Use --out.") from None


def summary(findings: Sequence[Findings], files: dict[str, Path]) -> dict[str, Any]:
    """Return what `--json` prints."""
    folders = [
        {
            "name": found.name,
            "fingerprint": found.fingerprint,
            "oracle": found.oracle,
            "finished": found.finished,
            **found.table(),
            "verdict": verdict(found),
            "notes": notes(found),
        }
        for found in findings
    ]
    return {"files": [*map(str, files.values())], "folders": folders}
