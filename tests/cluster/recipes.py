"""The commands of docs/clusters.md."""

import re
import shlex

from tests.support import ROOT


def recipe(heading, replaced):
    """Return the words of each command under a heading, after replacing some texts in them."""
    page = (ROOT / "docs/clusters.md").read_text(encoding="utf-8")
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    lines = "".join(re.findall(r"```sh\n(.*?) *```", section, re.S)).replace("\\\n", " ")
    for old, new in replaced.items():
        assert old in lines
        lines = lines.replace(old, str(new))
    return [shlex.split(line, comments=True) for line in lines.splitlines()]
