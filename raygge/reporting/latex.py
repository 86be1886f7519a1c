"""A report as a LaTeX document, and each of its tables as a file that a paper can input."""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence

from raygge.reporting.document import ABOVE, BELOW, Cell, Section, Table
from raygge.reporting.wording import one_line

_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2.5cm]{geometry}
\usepackage{booktabs}
\usepackage{graphicx}
\usepackage{longtable}
\begin{document}"""
_PAGE_LINES = 36
"""A table with more lines than this breaks across pages. Any other floats, as papers prefer."""
# Widths are in characters, each of which is about half an em.
_PAGE_WIDTH, _COLUMN_WIDTH = 110, 70
_WIDEST_TEXT, _NARROWEST_TEXT = 40, 22
_GAP = 2
_MARKS = {ABOVE: "$^*$", BELOW: r"$^\dagger$", "": ""}
_RAGGED = r"\rightskip0pt plus 20em\hangindent1em\relax "
_ADVICE = re.compile(r"`--[a-z]|`raygge | --[a-z-]+\.$|Run the command")
_SENTENCE = re.compile(r'(?:"[^"]*"|.)+?(?:\.(?= [A-Z`])|$)')


def render(sections: Sequence[Section]) -> str:
    """Return a document with every section's verdict, tables and notes."""
    blocks, tables = [_PREAMBLE], iter(table_files(sections).values())
    for section in sections:
        text = functools.partial(_with_labels, labels=section.labels)
        blocks += [f"\\section*{{{escape(section.title)}}}\n{escape(section.subtitle)}"]
        blocks += _list(map(text, section.verdict))
        blocks += (next(tables).strip() for _ in section.tables)
        blocks += _list(map(text, filter(None, map(_without_advice, section.notes))), "Notes")
        terms = (
            f"\\textbf{{{escape(term)}:}} {escape(meaning)}" for term, meaning in section.terms
        )
        blocks += _list(terms, "Terms")
        blocks += (next(tables).strip() for _ in section.details)
        blocks.append(r"\clearpage")
    return "\n\n".join([*blocks, r"\end{document}"]) + "\n"


def table_files(sections: Sequence[Section]) -> dict[str, str]:
    """Return each table alone, by the stem of its file. The first section's go by their keys."""
    files: dict[str, str] = {}
    labels = set[str]()
    for section in sections:
        for table in (*section.tables, *section.details):
            title, key = (_slug(text) for text in (section.title, table.key))
            stem = _unique(key if section is sections[0] else f"{title}-{key}", files, "-")
            label = _unique(f"tab:{title}:{key}", labels, ":")
            labels.add(label)
            files[stem] = "\n".join(_Typesetter(table, label, section.labels).lines()) + "\n"
    return files


def _slug(text: str) -> str:
    return re.sub("[^A-Za-z0-9]+", "-", text).strip("-").lower()[:60]


def _unique(name: str, taken: Collection[str], separator: str) -> str:
    unique, number = name, 2
    while unique in taken:
        unique, number = f"{name}{separator}{number}", number + 1
    return unique


def _with_labels(text: str, labels: Collection[str]) -> str:
    """Return `text` escaped, but for the user's own labels in it."""
    if not labels:
        return escape(text)
    pattern = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    parts = re.split(f"({pattern})", _OPENING_QUOTE.sub("“", one_line(text)))
    # The labels are at the odd places. A quote after one closes it, although it starts a part.
    parts[::2] = [escape(re.sub('^"', "”", part)) for part in parts[::2]]
    return "".join(parts)


def _without_advice(note: str) -> str:
    """Leave out each sentence that names a flag or a command, which a paper has no use for."""
    sentences = _SENTENCE.findall(re.sub(r": see --[a-z-]+", "", one_line(note)))
    return "".join(s for s in sentences if not _ADVICE.search(re.sub('"[^"]*"', "", s))).strip()


def _list(items: Iterable[str], title: str = "") -> list[str]:
    body = "".join(f"\\item[$\\bullet$] {item}\n" for item in items)
    heading = f"\\subsection*{{{title}}}\n" if title else ""
    start = r"\begin{itemize}\raggedright\itemsep0pt"
    return [f"{heading}{start}\n{body}\\end{{itemize}}"] if body else []


class _Typesetter:
    """Sets one table. A short one floats, across both columns of a paper if it needs them."""

    def __init__(self, table: Table, label: str, labels: Collection[str]) -> None:
        """`label` is what `\\ref` takes, and `labels` are the user's names for rows."""
        self._table, self._label = table, label
        self._text = functools.partial(_with_labels, labels=labels)
        self._caption = self._text(f"{table.title}. {table.full_caption}".strip())
        self._widths = _widths([table.header, *table.lines])

    def lines(self) -> list[str]:
        longest = (max(map(len, line[: self._table.text_columns])) for line in self._table.lines)
        height = sum(1 + length // _WIDEST_TEXT for length in longest)
        return [r"\clearpage", *self._long()] if height > _PAGE_LINES else self._float()

    def _float(self) -> list[str]:
        columns = range(len(self._widths))
        width = sum(min(own, _WIDEST_TEXT) + _GAP for own in self._widths)
        kind, place = ("table*", "!tp") if width > _COLUMN_WIDTH else ("table", "!htbp")
        return [
            f"\\begin{{{kind}}}[{place}]",
            r"\centering",
            f"\\caption{{{self._caption}}}",
            f"\\label{{{self._label}}}",
            r"\smallskip\small\setlength{\tabcolsep}{4pt}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            f"\\begin{{tabular}}{{{self._alignment(columns, _WIDEST_TEXT)}}}",
            r"\toprule",
            *self._spans(),
            *self._head(self._table.header, columns),
            *self._body(columns, _WIDEST_TEXT),
            r"\bottomrule",
            r"\end{tabular}}",
            f"\\end{{{kind}}}",
        ]

    def _long(self) -> Iterator[str]:
        """A long table cannot be scaled, so columns that do not fit go on in a further one."""
        table, title = self._table, self._text(self._table.title)
        numbers = sum(width + _GAP for width in self._widths[table.text_columns :])
        room = (_PAGE_WIDTH - numbers) // table.text_columns - _GAP
        wrap = min(max(room, _NARROWEST_TEXT), _WIDEST_TEXT)
        caption = f"\\caption{{{self._caption}}}\\label{{{self._label}}}"
        for columns in self._blocks(wrap):
            head = [r"\toprule", *self._head(table.flat_header, columns)]
            yield from [
                r"{\footnotesize\setlength{\tabcolsep}{4pt}\setlength{\LTcapwidth}{\linewidth}",
                f"\\begin{{longtable}}{{{self._alignment(columns, wrap)}}}",
                caption + r" \\",
                *head,
                r"\endfirsthead",
                f"\\caption[]{{{title}, continued.}} \\\\",
                *head,
                r"\endhead",
                r"\bottomrule",
                r"\endfoot",
                *self._body(columns, wrap),
                r"\end{longtable}}",
            ]
            caption = f"\\caption{{{title}, further columns.}}"

    def _blocks(self, wrap: int) -> list[list[int]]:
        """Return runs of columns that each fit the page. All begin with the columns of text."""
        widths = _widths([self._table.flat_header, *self._table.lines])
        texts = range(self._table.text_columns)
        room = _PAGE_WIDTH - sum(min(widths[column], wrap) + _GAP for column in texts)
        blocks: list[list[int]] = [[]]
        for column in range(len(texts), len(widths)):
            if blocks[-1] and sum(widths[own] + _GAP for own in [*blocks[-1], column]) > room:
                blocks.append([])
            blocks[-1].append(column)
        return [[*texts, *numbers] for numbers in blocks]

    def _alignment(self, columns: Sequence[int], wrap: int) -> str:
        """Return the types of the columns. One of text that is wider than `wrap` is wrapped."""
        texts = self._widths[: self._table.text_columns]
        types = [f"p{{{wrap // 2}em}}" if width > wrap else "l" for width in texts]
        return "".join(types) + "r" * (len(columns) - len(texts))

    def _spans(self) -> list[str]:
        cells, rules = [""] * self._table.text_columns, []
        first = len(cells) + 1
        for title, count in self._table.spans:
            cells.append(f"\\multicolumn{{{count}}}{{c}}{{{escape(title)}}}")
            rules.append(f"\\cmidrule(lr){{{first}-{first + count - 1}}}")
            first += count
        return [" & ".join(cells) + r" \\", " ".join(rules)] if rules else []

    def _head(self, header: Sequence[str], columns: Sequence[int]) -> list[str]:
        return [" & ".join(self._text(header[column]) for column in columns) + r" \\", r"\midrule"]

    def _body(self, columns: Sequence[int], wrap: int) -> Iterator[str]:
        marked = {column for line in self._table.cells for column in columns if line[column].mark}
        for number, line in enumerate(self._table.cells):
            if number == self._table.rule:
                yield r"\midrule"
            cells = (
                _number(line[column], column in marked)
                if line[column].is_number
                else self._name(line[column].text, self._widths[column] > wrap)
                for column in columns
            )
            yield " & ".join(cells) + r" \\"

    def _name(self, name: str, is_wrapped: bool) -> str:
        text = self._text(name)
        if is_wrapped and len(name) > _NARROWEST_TEXT:
            return _RAGGED + re.sub(r"\\_|=", r"\g<0>\\penalty500{}", text)
        # After the end of a line, a label's bracket or star would be read as an argument.
        return "{}" + text if text.startswith(("[", "*", "(")) else text


def _widths(lines: Sequence[Sequence[str]]) -> list[int]:
    """Return the width of each column."""
    return [max(map(len, column)) for column in zip(*lines, strict=True)]


def _number(cell: Cell, has_marks: bool) -> str:
    """Return a cell with a small sd. Every cell of a column leaves room for its sd and its mark."""
    # A hyphen is too short for a minus sign.
    text = "--" if cell.text == "-" else escape(cell.text).replace("-", "$-$")
    if cell.is_best:
        text = f"\\textbf{{{text}}}"
    widest = " ± " + "0" * (cell.room - 6) + ".00" if cell.room else ""
    missing = "0" * (cell.room - len(cell.spread)) if cell.spread else widest
    spread, missing = (escape(own.replace(" ± ", "±")) for own in (cell.spread, missing))
    if missing:
        spread += f"\\phantom{{{missing}}}"
    if spread:
        text += f"\\,{{\\scriptsize{{}}{spread}}}"
    if has_marks:
        text += f"\\makebox[0.5em][l]{{{_MARKS[cell.mark]}}}"
    return text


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
    "†": r"$\dagger$",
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
_OPENING_QUOTE = re.compile(r'(?<!\S)"(?=\S)')  # LaTeX prints " as a closing quote
_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=')(?=')|(?<=[!?])(?=[‘“])")
"""The gaps between characters that TeX would join into another."""


def escape(text: str) -> str:
    text = _OPENING_QUOTE.sub("“", one_line(text))
    parts = _LIGATURE.split(unicodedata.normalize("NFC", text))
    return "{}".join("".join(map(_character, part)) for part in parts)


def _character(character: str) -> str:
    if character in _SYMBOLS or character.isascii():
        return _SYMBOLS.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"  # pdfLaTeX's own fonts lack it
