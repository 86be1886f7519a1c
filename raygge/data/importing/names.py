"""These functions give each id one spelling, however a file writes it."""

import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

from raygge.files import not_text, open_text

T = TypeVar("T")

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")
ARRAY_SUFFIXES = (".pth", ".pt", ".npz", ".npy")
_SUFFIXES = re.compile(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES + ARRAY_SUFFIXES))})+$")
_WHOLE_NUMBER = re.compile(r"0*([0-9]+)(\.0+)?")
# Terminal colours, control characters other than white space, zero-width spaces and stray marks.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_COCO = re.compile(r"^coco_[a-z]+[0-9]{4}_(?=[0-9]+$)")


def as_text(value: object) -> str:
    """Return a cell as text: 2 and 2.0 give "2", true gives "yes", and null or NaN gives ""."""
    if isinstance(value, str):
        text = (value if value.isprintable() else _INVISIBLE.sub("", value)).strip()
        return text if text.isascii() else unicodedata.normalize("NFC", text)
    if isinstance(value, bytes):
        try:
            return as_text(open_text(io.BytesIO(value), "utf-8").read())
        except UnicodeDecodeError as error:
            raise not_text(f"the value {value!r:.60}", error) from None
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def as_keyword(value: object) -> str:
    """Return `as_text(value)` with full-width letters and digits made plain."""
    return unicodedata.normalize("NFKC", as_text(value))


def id_key(value: object) -> str:
    """9, "9", "009" and "9.0" all give "9"."""
    if type(value) is int:
        return str(value)
    text = as_keyword(value)
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def image_key(value: object) -> str:
    """Return an image's id with its folders. "COCO_train2014_000000000009.jpg.npz" gives "9"."""
    if type(value) is int:
        return str(value)
    *folders, name = as_text(value).lower().replace("\\", "/").split("/")
    name = id_key(_COCO.sub("", _SUFFIXES.sub("", name)))
    return "/".join([*(folder for folder in folders if folder not in ("", ".")), name])


class ImageIndex(Generic[T]):
    """This index finds things by image key, where either side may leave out leading folders."""

    def __init__(self, items: Iterable[tuple[str, T]]) -> None:
        self._whole: dict[str, list[T]] = defaultdict(list)
        self._endings: dict[str, list[T]] = defaultdict(list)
        for key, item in items:
            self._whole[key].append(item)
            for ending in _endings(key):
                self._endings[ending].append(item)

    def find(self, key: str) -> list[T]:
        if found := self._whole.get(key) or self._endings.get(key):
            return found
        return next((self._whole[ending] for ending in _endings(key) if ending in self._whole), [])


def _endings(key: str) -> list[str]:
    """Return the key without its first folder, then without its first two, and so on."""
    return [key[position + 1 :] for position, mark in enumerate(key) if mark == "/"]
