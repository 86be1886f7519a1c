"""`raygge report`: tables and plots from finished or running work."""

from collections.abc import Callable, Sequence
from pathlib import Path

from raygge.analysis.findings import Findings
from raygge.errors import InputError
from raygge.experiments.folder import SETUP_FILE
from raygge.experiments.results import read_findings
from raygge.files import digest
from raygge.reporting.files import write_report

REPORT_FOLDER = "report"


def report(
    directories: Sequence[Path],
    formats: Sequence[str],
    out: Path | None,
    warn: Callable[[str], None],
) -> tuple[list[Findings], dict[str, Path]]:
    """What each folder shows, and the files written, by name."""
    folders = results_folders(directories)
    findings = [read_findings(folder) for folder in folders]
    if len({found.data for found in findings}) > 1:
        warn("these folders used different datasets, so their rows are in separate tables.")
    if out:
        target = out.expanduser().absolute()
    elif len(folders) == 1:
        target = folders[0] / REPORT_FOLDER
    else:
        target = folders[0].parent / f"{REPORT_FOLDER}-{digest([*map(str, folders)])}"
    try:
        return findings, write_report(findings, target, formats, warn, pdf=True)
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error.strerror}. Use --out.") from None


def results_folders(directories: Sequence[Path]) -> list[Path]:
    if not directories:
        raise InputError("name a results folder, such as runs/NAME, or runs for all of them.")
    return list(dict.fromkeys(found for given in directories for found in _expand(given)))


def _expand(given: Path) -> list[Path]:
    """The folder itself, or the results folders in it."""
    folder = given.expanduser().resolve()
    if (folder / SETUP_FILE).is_file():
        return [folder]
    if inside := sorted(setup.parent for setup in folder.glob(f"*/{SETUP_FILE}")):
        return inside
    problem = "holds no results" if folder.is_dir() else "is not a folder"
    raise InputError(
        f"{given} {problem}. Name a folder that tune, ablate, compare or train made, such as "
        "runs/NAME."
    )
