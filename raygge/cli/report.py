"""`raygge report`."""

import sys
from pathlib import Path
from typing import Literal

from raygge.cli import tables
from raygge.cli.flags import Json
from raygge.cli.terminal import console, print_json, say


def report(
    *directory: str,
    format: Literal["md", "latex", "csv", "html"] | None = None,
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """Write tables and plots from finished or running work.

    Args:
        directory: Results folders, such as runs/NAME, or one that holds several. Those in a
            --storage, such as s3://BUCKET/raygge/NAME, are first fetched into runs.
        format: Write only this format, and print it too. The default writes all four.
        out: The folder for the report. The default is DIRECTORY/report.
    """
    from raygge.analysis.verdicts import notes
    from raygge.commands.report import report as make_report
    from raygge.reporting.files import FILE_NAMES

    formats = [format] if format else list(FILE_NAMES)
    findings, files = make_report(directory, formats, out, say)
    if as_json:
        folders = [
            {"name": f.name, "fingerprint": f.fingerprint, "oracle": f.oracle}
            | {"finished": f.finished, **f.table(), "notes": notes(f)}
            for f in findings
        ]
        print_json({"files": [*map(str, files.values())], "folders": folders})
        return
    if format:
        sys.stdout.write(files[FILE_NAMES[format]].read_text(encoding="utf-8"))
    else:
        for found in findings:
            console().print(f"\n{found.name} (data {found.fingerprint})", style="bold underline")
            tables.print_findings(found, with_trials=not found.results)
    written = [files[FILE_NAMES[name]] for name in formats]
    plots = sum(name.endswith(".png") for name in files)
    lines = [*map(str, written), *[f"{written[0].parent / 'plots'} (PNG and PDF)"] * bool(plots)]
    say("\nWrote" + "".join(f"\n  {line}" for line in lines))
