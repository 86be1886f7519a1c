"""Which files in a report's folder raygge wrote, and so may replace or delete."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from raygge.errors import InputError, some
from raygge.files import read_text, write_text
from raygge.results import layout

FILE_NAMES = {"md": "report.md", "csv": "report.csv", "latex": "report.tex", "html": "report.html"}

_LIST = ".raygge-report"
"""The file that lists what reports have written to a folder."""
_PLOT = (
    r"plots/(?:\d+-[\w-]*)?"
    r"(?:differences|val_against_test|answers|history|pareto|importance|slices)"
)
# The first release kept no list, so its documents are known by what they say.
_FIRST_RELEASE = re.compile(
    rb"raygge \w+, on the data with fingerprint |\Aname,method,role,folder,fingerprint,"
)


class Ownership:
    def __init__(self, directory: Path) -> None:
        """Find what earlier reports left in `directory`."""
        self._directory, listing = directory, directory / _LIST
        self._is_listed = listing.exists()
        names = read_text(listing).splitlines() if self._is_listed else self._unlisted()
        self.files = {name for name in names if (directory / name).is_file()}

    @property
    def plots(self) -> set[str]:
        return {name for name in self.files if re.fullmatch(rf"{_PLOT}\.(png|pdf)", name)}

    def claim(self, names: Collection[str]) -> None:
        """Record `names` as a report's, unless one is taken by a file of the user's."""
        directory = self._directory
        taken = [n for n in names if n not in self.files and os.path.lexists(directory / n)]
        if not self._is_listed and self.files - {FILE_NAMES["csv"]}:
            # Only the first release's Markdown names its plots, and it may have written none.
            taken = [name for name in taken if name in FILE_NAMES.values()]
        is_own = directory.name == layout.REPORT and (directory.parent / layout.MANIFEST).is_file()
        if taken and not is_own:
            raise InputError(
                f"the report would replace {some(taken)} in {directory}, which raygge did not "
                "write. Move that away, or choose another --out."
            )
        self._record({*self.files, *names})

    def delete(self, names: Collection[str]) -> None:
        """Delete these files of an earlier report."""
        for name in names:
            (self._directory / name).unlink(missing_ok=True)
        if names:
            self._record(self.files - set(names))

    def delete_all(self) -> None:
        """Delete the whole report. A name in the list cannot reach outside its folder."""
        inside = self._directory.resolve()
        for file in (self._directory / name for name in (*self.files, _LIST)):
            if file.parent.resolve().is_relative_to(inside):
                file.unlink(missing_ok=True)

    def _record(self, names: set[str]) -> None:
        self.files = names
        write_text(self._directory / _LIST, "".join(f"{name}\n" for name in sorted(names)))

    def _unlisted(self) -> list[str]:
        """Return the documents that the first release wrote, and the plots that they name."""
        paths = (self._directory / name for name in FILE_NAMES.values())
        contents = {path.name: path.read_bytes() for path in paths if path.is_file()}
        documents = {name: text for name, text in contents.items() if _FIRST_RELEASE.search(text)}
        page = documents.get(FILE_NAMES["md"], b"").decode(errors="replace")
        stems = re.findall(rf"\]\(({_PLOT})\.png\)", page)
        return [*documents, *(f"{stem}.{kind}" for stem in stems for kind in ("png", "pdf"))]
