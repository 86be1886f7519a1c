"""Draws every plot that a folder's findings allow."""

import functools
import io
import re
import warnings
from collections.abc import Callable

import matplotlib
import matplotlib.style

from raygge.analysis.findings import Findings
from raygge.reporting import row_plots, search_plots
from raygge.reporting.canvas import STYLE, Drawing
from raygge.reporting.document import Plot
from raygge.reporting.palette import Palette

_DOTS_PER_INCH = 125


def draw(
    found: Findings, palette: Palette, prefix: str, warn: Callable[[str], None], *, pdf: bool
) -> list[Plot]:
    """A plot that fails is reported and left out. `prefix` starts each file name."""
    makers: dict[str, tuple[str, Callable[[], Drawing | None]]] = {
        "differences": ("", lambda: row_plots.differences(found, palette)),
        "val_against_test": ("", lambda: row_plots.validation_against_test(found, palette)),
        "answers": ("", lambda: row_plots.answers(found, palette)),
    }
    for number, search in enumerate(found.searches, start=1):
        several = found.kind == "compare"
        stem = f"{number}-{re.sub(r'[^A-Za-z0-9_-]+', '_', search.name)[:40]}-" * several
        colour = palette.of_search(search.name, found).colour
        for plot in (
            search_plots.history,
            search_plots.pareto,
            search_plots.importance,
            search_plots.slices,
        ):
            owner = f"{search.name}: " * several
            makers[stem + plot.__name__] = owner, functools.partial(plot, search, colour)
    plots = []
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for name, (owner, make) in makers.items():
            try:
                if drawing := make():
                    plots.append(_save(prefix + name, owner, drawing, found.oracle, pdf))
            except Exception as error:  # no picture is worth the tables
                warn(f"could not draw the plot {name}: {type(error).__name__}: {error}")
    return plots


def _save(name: str, owner: str, drawing: Drawing, oracle: bool, pdf: bool) -> Plot:
    if oracle:
        drawing.figure.text(0.995, 0.005, "ORACLE", ha="right", va="bottom", color="red")

    def content(kind: str, **options: object) -> bytes:
        drawing.figure.savefig(buffer := io.BytesIO(), format=kind, **options)  # type: ignore[arg-type]
        return buffer.getvalue()

    png = content("png", dpi=_DOTS_PER_INCH)
    drawing.figure.set_layout_engine("none")  # Laying it out again would double the PDF's cost.
    return Plot(
        name,
        owner + drawing.title,
        drawing.caption,
        drawing.figure.get_figwidth(),
        png,
        content("pdf", metadata={"CreationDate": None}) if pdf else None,
    )
