"""Any text as LaTeX in plain ASCII, which prints it as it was written."""

import re
import unicodedata

from raygge.reporting.document import one_line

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
