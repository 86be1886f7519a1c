"""Reads the lists and objects that JSON, Python or NumPy wrote into a cell of text."""

import ast
import contextlib
import json
import re
from typing import Any

from raygge.errors import InputError

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# The end of a value, and then the next value if nothing but space lies between them.
_GAP = re.compile(rf"""(?:{_QUOTED})(\s*(?=[-\w.'"\[{{]))?|[\w.)\]}}]+(\s+(?=[-\w.'"\[{{]))?""")


def parse_cell(cell: str) -> Any:
    """Return the value that `cell` spells. Nothing in it is run."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(cell, strict=False)
    try:
        tree = ast.parse(_GAP.sub(_with_comma, cell.strip()), mode="eval")
        return ast.literal_eval(_WithoutTypes().visit(tree) if "(" in cell else tree)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        raise InputError(
            f'the cell {cell[:60]!r} is malformed. Write a list as in ["a", "b"].'
        ) from None


def as_object(value: Any) -> Any:
    """Return the object that a text spells, or else `value` itself."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with contextlib.suppress(InputError):
            if isinstance(parsed := parse_cell(value), dict):
                return parsed
    return value


def _with_comma(match: re.Match[str]) -> str:
    """NumPy writes no commas, and Python would join two texts that have none between them."""
    if match[1] == "":
        raise ValueError("a quote is misplaced")
    return match[0] + "," * bool(match[1] or match[2])


class _WithoutTypes(ast.NodeTransformer):
    """Turns `array([1], dtype=object)` into `[1]`, and `np.str_('a')` into `'a'`."""

    def visit_Call(self, node: ast.Call) -> Any:
        return self.visit(node.args[0]) if node.args else node
