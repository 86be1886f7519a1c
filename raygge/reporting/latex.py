"""A report's finding, tables and notes as a LaTeX document."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from raygge.reporting.document import Cell, Section, Table, one_line

_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2.5cm]{geometry}
\usepackage{booktabs}
\usepackage{graphicx}
\usepackage{longtable}
\begin{document}"""
_PAGE_LINES = 36
"""A table with more lines than this breaks across pages. Any other floats, as papers prefer."""
# Widths are in characters, each of which is about half an em.
_PAGE_WIDTH = 110
_WIDEST_TEXT, _NARROWEST_TEXT = 40, 22
_GAP = 2
_RAGGED = r"\rightskip0pt plus 20em\hangindent1em\relax "
_ADVICE = re.compile(r"`--[a-z]|`raygge | --[a-z-]+\.$|Run the command")
_SENTENCE = re.compile(r'(?:"[^"]*"|.)+?(?:\.(?= [A-Z`])|$)')


def render(sections: Sequence[Section]) -> str:
    blocks, labels = [_PREAMBLE], set[str]()
    for section in sections:
        blocks += [f"\\section*{{{escape(section.title)}}}\n{escape(section.subtitle)}"]
        blocks += _list(map(escape, section.finding))
        blocks += (_table(table, _label(section, table, labels)) for table in section.tables)
        blocks += _list(map(escape, filter(None, map(_without_advice, section.notes))), "Notes")
        terms = (f"\\textbf{{{escape(term)}:}} {escape(text)}" for term, text in section.terms)
        blocks += _list(terms, "Terms")
        blocks += (_table(table, _label(section, table, labels)) for table in section.details)
        blocks.append(r"\clearpage")
    return "\n\n".join([*blocks, r"\end{document}"]) + "\n"


def _without_advice(note: str) -> str:
    """Leave out each sentence that names a flag or a command, which a paper has no use for."""
    sentences = _SENTENCE.findall(re.sub(r": see --[a-z-]+", "", one_line(note)))
    return "".join(s for s in sentences if not _ADVICE.search(re.sub('"[^"]*"', "", s))).strip()


def _list(items: Iterable[str], title: str = "") -> list[str]:
    body = "".join(f"\\item[$\\bullet$] {item}\n" for item in items)
    heading = f"\\subsection*{{{title}}}\n" * bool(title)
    start = r"\begin{itemize}\raggedright\itemsep0pt"
    return [f"{heading}{start}\n{body}\\end{{itemize}}"] if body else []


def _label(section: Section, table: Table, taken: set[str]) -> str:
    """Return a label that no earlier table has, and add it to those `taken`."""
    names = (re.sub("[^A-Za-z0-9]+", "-", x).strip("-").lower() for x in (section.title, table.key))
    label = stem = ":".join(["tab", *names])
    number = 1
    while label in taken:
        label = f"{stem}:{(number := number + 1)}"
    taken.add(label)
    return label


def _table(table: Table, label: str) -> str:
    caption = escape(f"{table.title}. {table.full_caption}".strip())
    if sum(_height(line, table.labels) for group in table.groups for line in group) > _PAGE_LINES:
        return "\n".join([r"\clearpage", *_long_tables(table, caption, label)])
    columns = range(len(table.header))
    return "\n".join(
        [
            r"\begin{table}[!htbp]",
            r"\centering",
            f"\\caption{{{caption}}}",
            f"\\label{{{label}}}",
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            f"\\begin{{tabular}}{{{_alignment(table, columns, _WIDEST_TEXT)}}}",
            *_head(table, columns),
            *_body(table, columns, _WIDEST_TEXT),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
    )


def _long_tables(table: Table, caption: str, label: str) -> Iterator[str]:
    """A long table cannot be scaled, so columns that do not fit go on in a further one."""
    numbers = sum(_width(table, c) + _GAP for c in range(table.labels, len(table.header)))
    room = (_PAGE_WIDTH - numbers) // table.labels - _GAP
    wrap = min(max(room, _NARROWEST_TEXT), _WIDEST_TEXT)
    for number, columns in enumerate(_blocks(table, wrap)):
        first = f"{escape(table.title)}, further columns." if number else caption
        yield from [
            r"{\footnotesize\setlength{\tabcolsep}{4pt}\setlength{\LTcapwidth}{\linewidth}",
            f"\\begin{{longtable}}{{{_alignment(table, columns, wrap)}}}",
            f"\\caption{{{first}}}" + f"\\label{{{label}}}" * (not number) + r" \\",
            *_head(table, columns),
            r"\endfirsthead",
            f"\\caption[]{{{escape(table.title)}, continued.}} \\\\",
            *_head(table, columns),
            r"\endhead",
            r"\bottomrule",
            r"\endfoot",
            *_body(table, columns, wrap),
            r"\end{longtable}}",
        ]


def _blocks(table: Table, wrap: int) -> list[list[int]]:
    """Return runs of columns that each fit the page. All begin with the columns of text."""

    def width(column: int) -> int:
        characters = _width(table, column)
        return _GAP + (min(characters, wrap) if column < table.labels else characters)

    blocks = [list(range(table.labels))]
    for column in range(table.labels, len(table.header)):
        if len(blocks[-1]) > table.labels and sum(map(width, [*blocks[-1], column])) > _PAGE_WIDTH:
            blocks.append(list(range(table.labels)))
        blocks[-1].append(column)
    return blocks


def _width(table: Table, column: int) -> int:
    return max(len(line[column]) for group in ([table.header], *table.groups) for line in group)


def _height(line: Sequence[str], labels: int) -> int:
    return 1 + max(map(len, line[:labels]), default=0) // _WIDEST_TEXT


def _wrapped(table: Table, wrap: int) -> set[int]:
    """Return the columns of text that are wider than `wrap`."""
    return {column for column in range(table.labels) if _width(table, column) > wrap}


def _alignment(table: Table, columns: Sequence[int], wrap: int) -> str:
    wrapped = _wrapped(table, wrap)
    return "".join(
        f"p{{{wrap // 2}em}}" if c in wrapped else "l" if c < table.labels else "r" for c in columns
    )


def _head(table: Table, columns: Sequence[int]) -> list[str]:
    cells = " & ".join(escape(table.header[column]) for column in columns)
    return [r"\toprule", cells + r" \\", r"\midrule"]


def _body(table: Table, columns: Sequence[int], wrap: int) -> Iterator[str]:
    wrapped = _wrapped(table, wrap)
    for number, group in enumerate(table.cells()):
        yield from [r"\midrule"] * (number > 0)
        for line in group:
            cells = (_cell(line[c], c in wrapped) for c in columns)
            yield " & ".join(cells) + r" \\"


def _cell(cell: Cell, is_wrapped: bool) -> str:
    text = escape(cell.text)
    if is_wrapped:
        return _RAGGED + re.sub(r"\\_|=", r"\g<0>\\penalty500{}", text)
    if not cell.is_number:
        return text
    # A hyphen is too short for a minus sign.
    text = "--" if text == "-" else text.replace("-", "$-$")
    if cell.is_best:
        text = f"\\textbf{{{text}}}"
    widest = " ± " + "0" * (cell.room - 6) + ".00" if cell.room else ""
    missing = "0" * (cell.room - len(cell.spread)) if cell.spread else widest
    return text + escape(cell.spread) + f"\\phantom{{{escape(missing)}}}" * bool(missing)


_SYMBOLS = {
    **{mark: f"\\{mark}" for mark in "&%#_{}"},
    # After \\ or a rule, a bare bracket or star would be read as an argument.
    **{mark: f"{{{mark}}}" for mark in "[]*("},
    "$": r"{\char36}",
    "\\": r"\textbackslash{}",
    "~": r"$\sim$",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "`": "{`}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "→": r"$\rightarrow$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "–": "--",
    "—": "---",
    "‘": "`",
    "’": "'",
    "“": "``",
    "”": "''",
    "\xa0": "~",
    **{
        letter: f"{{\\{name}}}"
        for letter, name in zip("ßæÆœŒøØłŁ", "ss ae AE oe OE o O l L".split(), strict=True)  # noqa: SIM905
    },
    **{
        letter: f"$\\{name.capitalize() if letter.isupper() else name}$"
        for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
        for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
    },
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=')(?=')|(?<=[!?])(?=[‘“])")
"""The gaps between characters that TeX would join into another."""


def escape(text: str) -> str:
    text = re.sub(r'(?<!\S)"(?=\S)', "“", one_line(text))  # LaTeX prints " as a closing quote
    parts = _LIGATURE.split(unicodedata.normalize("NFC", text))
    return "{}".join("".join(map(_character, part)) for part in parts)


def _character(character: str) -> str:
    if character in _SYMBOLS or character.isascii():
        return _SYMBOLS.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"  # pdfLaTeX's own fonts lack it
