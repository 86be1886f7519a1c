"""Turns the values in files into texts, lists, ids and names of images, and matches those."""

import ast
import contextlib
import functools
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, Generic, TypeVar

from raygge.errors import InputError, some
from raygge.files import not_text

T = TypeVar("T")

ABSENT = object()
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")
ARRAY_SUFFIXES = (".pth", ".pt", ".npz", ".npy")
_SUFFIXES = re.compile(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES + ARRAY_SUFFIXES))})+$", re.I)
_WHOLE_NUMBER = re.compile(r"(0*([0-9]+))(\.0+)?")
# Terminal colours, control characters other than white space, zero-width spaces and stray marks.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_COCO = re.compile(r"^coco_[a-z]+[0-9]{4}_0*(?=[0-9]+$)", re.I)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# The end of a value, and then the next value if nothing but space lies between them.
_GAP = re.compile(rf"""(?:{_QUOTED})(\s*(?=[-\w.'"\[{{]))?|[\w.)\]}}]+(\s+(?=[-\w.'"\[{{]))?""")
_WORD = re.compile(
    r"(?<![a-z])(?:(?P<train>train(ing|val)?)|(?P<val>val(id|idate|idation)?)|(?P<dev>dev)"
    r"|(?P<test>test(ing|dev)?))(?![a-z])"
)


def as_text(value: object) -> str:
    """Return a cell as text: 2 and 2.0 give "2", true gives "yes", and null or NaN gives ""."""
    if isinstance(value, str):
        text = (value if value.isprintable() else _INVISIBLE.sub("", value)).strip()
        return text if text.isascii() else unicodedata.normalize("NFC", text)
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        try:
            return as_text(value.decode())
        except UnicodeDecodeError as error:
            raise not_text(f"the value {value!r:.60}", error) from None
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def as_keyword(value: object) -> str:
    """Return `as_text(value)` with full-width letters and digits made plain."""
    return unicodedata.normalize("NFKC", as_text(value))


def id_text(value: object) -> str:
    """Return an id with its leading zeros. Only a float's ending goes, so "9.0" gives "9"."""
    if type(value) is int:
        return str(value)
    text = as_keyword(value)
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def id_key(value: object) -> str:
    """Return an id without its leading zeros, so that 9, "9" and "009" all give "9"."""
    text = id_text(value)
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[2] if number else text


def match_ids(given: Collection[str], known: Collection[str], source: object) -> dict[str, str]:
    """Return the `known` question id that each `given` one stands for, where there is one.

    One side may have lost its leading zeros, but two ids never stand for the same question.
    """
    found = {key: key for key in given if key in known}
    if len(found) < len(given):
        free = defaultdict(list)
        for key in known:
            if key not in found:
                free[id_key(key)].append(key)
        for key in (key for key in given if key not in known):
            bare = id_key(key)
            fits = [own for own in free.get(bare, ()) if bare in (key, own)]
            if len(fits) > 1:
                raise InputError(
                    f"{source}: the id {key} could be any of the questions {some(fits)}. Write it "
                    "as text, with its zeros."
                )
            if fits:
                found[key] = fits[0]
                free[bare].remove(fits[0])
    return found


def image_name(value: object) -> str:
    """Return an image's folders and name. "COCO_train2014_000000000009.jpg.npz" gives "9"."""
    if type(value) is int or (type(value) is str and value.isdecimal() and value.isascii()):
        return str(value)
    *folders, name = as_text(value).replace("\\", "/").split("/")
    name = id_text(_COCO.sub("", _SUFFIXES.sub("", name)))
    return "/".join([*(folder for folder in folders if folder not in ("", ".")), name])


def image_key(value: object) -> str:
    """Return `image_name(value)` without capitals or leading zeros, which is how images match."""
    if type(value) is str and value.isdecimal() and value.isascii():
        return value.lstrip("0") or "0"
    folders, slash, name = image_name(value).lower().rpartition("/")
    return folders + slash + id_key(name)


class ImageIndex(Generic[T]):
    """Finds items by their image's name, where either side may leave out leading folders."""

    def __init__(self, items: Iterable[tuple[str, T]]) -> None:
        self._whole: dict[str, list[T]] = defaultdict(list)
        self._endings: dict[str, list[T]] = defaultdict(list)
        for name, item in items:
            key = image_key(name)
            self._whole[key].append(item)
            for ending in _endings(key):
                self._endings[ending].append(item)

    def find(self, name: str) -> list[T]:
        key = image_key(name)
        if found := self._whole.get(key) or self._endings.get(key):
            return found
        return next((self._whole[ending] for ending in _endings(key) if ending in self._whole), [])


def _endings(key: str) -> list[str]:
    """Return the key without its first folder, then without its first two, and so on."""
    return [key.split("/", count)[-1] for count in range(1, key.count("/") + 1)]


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
    """Add the comma that NumPy omits, since Python would join two texts that have none."""
    if match[1] == "":
        raise ValueError("a quote is misplaced")
    return f"{match[0]}," if match[1] or match[2] else match[0]


class _WithoutTypes(ast.NodeTransformer):
    """Turns `array([1], dtype=object)` into `[1]`, and `np.str_('a')` into `'a'`."""

    def visit_Call(self, node: ast.Call) -> Any:
        return self.visit(node.args[0]) if node.args else node


@functools.lru_cache(maxsize=1024)
def role_of(name: str) -> str | None:
    """Return the split that a name speaks of. "data/validation-00000.parquet" gives "val"."""
    matches = (_WORD.search(piece) for piece in reversed(name.lower().split("/")))
    return next((match.lastgroup for match in matches if match), None)


@functools.lru_cache(maxsize=4096)
def plain_name(name: object) -> str:
    """Return a key's name without case, spaces or punctuation, which is how keys match."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def value_at(value: Any, name: str) -> Any:
    """Return the value at a dotted path, or `ABSENT`. A list of objects gives a list."""
    value = as_object(value)
    if isinstance(value, list):
        items = [value_at(item, name) for item in value]
        return items if items and ABSENT not in items else ABSENT
    key = root_among(tuple(value), name) if isinstance(value, dict) else None
    if key is None:
        return ABSENT
    is_whole = plain_name(key) == plain_name(name)
    return value[key] if is_whole else value_at(value[key], name.partition(".")[2])


@functools.lru_cache(maxsize=1024)
def root_among(keys: tuple[str, ...], name: str) -> str | None:
    """Return the key that is the whole of `name`, or else the one at which its path starts."""
    for wanted in (name, name.partition(".")[0]):
        if alike := [key for key in keys if plain_name(key) == plain_name(wanted)]:
            return wanted if wanted in alike else alike[0]
    return None
