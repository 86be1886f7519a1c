"""`raygge report`: tables and plots from finished or running work."""

from collections.abc import Callable, Sequence
from pathlib import Path

from raygge.analysis.findings import Findings
from raygge.analysis.reading import read_findings
from raygge.commands.fetch import fetch, is_storage
from raygge.errors import InputError
from raygge.files import digest
from raygge.reporting.files import write_report
from raygge.results import layout
from raygge.results.folder import ResultsFolder
from raygge.storage import Location


def report(
    directories: Sequence[str],
    formats: Sequence[str],
    out: Path | None,
    say: Callable[[str], None],
) -> tuple[list[Findings], dict[str, Path]]:
    """Return what each folder shows, and the files written, by name."""

    def warn(message: str) -> None:
        say(f"Warning: {message}")

    stored = [given for given in directories if is_storage(given)]
    local = [Path(given) for given in directories if given not in stored]
    folders = ResultsFolder.find(local) if local or not stored else []
    for given in stored:
        here = Path("runs").absolute()
        folders += fetch(Location.parse(given, "the folder"), here, here / layout.MLFLOW_STORE, say)
    findings = [read_findings(folder) for folder in folders]
    if len({found.data for found in findings}) > 1:
        warn("these folders used different datasets, so their rows are in separate tables.")
    if out:
        target = out.expanduser().absolute()
    elif len(folders) == 1:
        target = folders[0].report
    else:
        target = folders[0].path.parent / f"report-{digest([str(f.path) for f in folders])}"
    try:
        return findings, write_report(findings, target, formats, warn, pdf=True)
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error.strerror}. Use --out.") from None
