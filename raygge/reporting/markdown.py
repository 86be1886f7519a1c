"""A report as GitHub-flavoured Markdown."""

import re
from collections.abc import Mapping, Sequence

from raygge.reporting.document import Cell, Section, Table
from raygge.reporting.wording import one_line

# An underscore between letters or digits is never emphasis, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@")
_LIST_MARK = re.compile(r"^(\s*\d*)([-+=.)])(?=\s|[-=]|$)")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def render(sections: Sequence[Section], links: Mapping[str, str]) -> str:
    """Return the page. `links` are the names of the files beside it, by what they hold."""
    blocks = []
    for section in sections:
        blocks += [f"# {escape(section.title)}", escape(section.subtitle)]
        blocks.append(list_text(section.verdict))
        if links and section is sections[0]:
            listed = ", ".join(f"[{escape(kind)}]({name})" for kind, name in links.items())
            blocks.append(f"See also {listed}.")
        blocks += map(table_text, section.tables)
        if section.notes:
            blocks.append(notes_text(section.notes))
        if section.terms:
            blocks += ["## Terms", list_text([f"{term}: {text}" for term, text in section.terms])]
        for plot in section.plots:
            title = escape(plot.title)
            blocks += [f"## {title}", f"![{title}](plots/{plot.name}.png)"]
            blocks.append(f"{escape(plot.caption)} [PDF](plots/{plot.name}.pdf)")
        blocks += map(table_text, section.details)
    return "\n\n".join(blocks) + "\n"


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text)).translate(_ENTITIES)


def list_text(items: Sequence[str]) -> str:
    return "\n".join("- " + _LIST_MARK.sub(r"\1\\\2", escape(item).strip()) for item in items)


def notes_text(notes: Sequence[str]) -> str:
    return f"## Notes\n\n{list_text(notes)}"


def table_text(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def text(cell: Cell) -> str:
        bold = "**" if cell.is_best else ""
        return f"{bold}{escape(cell.text)}{bold}{escape(cell.spread + cell.mark)}"

    numbers = len(table.header) - table.text_columns
    body = [line([*map(text, cells)]) for cells in table.cells]
    if table.rule:  # Markdown has no inner rule.
        body.insert(table.rule, line(["———", *[""] * (len(table.header) - 1)]))
    alignment = ["---"] * table.text_columns + ["---:"] * numbers
    lines = [line([*map(escape, table.flat_header)]), line(alignment), *body]
    parts = [f"## {escape(table.title)}", "\n".join(lines), escape(table.full_caption)]
    return "\n\n".join(filter(None, parts))
