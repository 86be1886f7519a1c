"""The files of a report of the first release, which kept no list of them."""

import re
from collections.abc import Mapping

_OWN_WORDS = re.compile(
    rb"raygge \w+, on the data with fingerprint |\Aname,method,role,folder,fingerprint,"
)
_PICTURE = re.compile(
    r"\]\((plots/(?:\d+-[\w-]*)?"
    r"(?:differences|val_against_test|answers|history|pareto|importance|slices))\.png\)"
)


def list_of_files(documents: Mapping[str, bytes]) -> list[str]:
    """Return those of `documents` whose words show them to be a report, and the plots they name."""
    own = {name: text for name, text in documents.items() if _OWN_WORDS.search(text)}
    stems = _PICTURE.findall(own.get("report.md", b"").decode(errors="replace"))
    return [*own, *(f"{stem}.{kind}" for stem in stems for kind in ("png", "pdf"))]
