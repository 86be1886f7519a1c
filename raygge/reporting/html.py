"""A report as one HTML page that loads nothing else."""

import base64
import functools
import html
import re
from collections.abc import Mapping, Sequence

import jinja2

from raygge.reporting.document import Section
from raygge.reporting.wording import one_line


def render(sections: Sequence[Section], links: Mapping[str, str]) -> str:
    """Return the page. `links` are the names of the files beside it, by what they hold."""
    return _template().render(sections=sections, links=links)


def _with_code(note: str) -> str:
    """Return a note as HTML, with the flags and commands that it names set as code."""
    return re.sub(r"`((?:--[a-z]|raygge )[^`]*)`", r"<code>\1</code>", html.escape(one_line(note)))


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("raygge.reporting", ""),
        autoescape=True,
        # A macro's output is markup, which is a subclass of str.
        finalize=lambda value: one_line(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["with_code"] = _with_code
    return environment.get_template("page.html")
