"""These functions read ids as a file writes them, and match those that two files write apart."""

import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Generic, TypeVar

from raygge.errors import InputError, some
from raygge.files import not_text, open_text

T = TypeVar("T")

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")
ARRAY_SUFFIXES = (".pth", ".pt", ".npz", ".npy")
_SUFFIXES = re.compile(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES + ARRAY_SUFFIXES))})+$", re.I)
_WHOLE_NUMBER = re.compile(r"(0*([0-9]+))(\.0+)?")
# Terminal colours, control characters other than white space, zero-width spaces and stray marks.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_COCO = re.compile(r"^coco_[a-z]+[0-9]{4}_0*(?=[0-9]+$)", re.I)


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


def id_text(value: object) -> str:
    """Return an id with its leading zeros. Only a float's ending goes, so "9.0" gives "9"."""
    if type(value) is int:
        return str(value)
    number = _WHOLE_NUMBER.fullmatch(text := as_keyword(value))
    return number[1] if number else text


def id_key(value: object) -> str:
    """Return an id without its leading zeros, so that 9, "9" and "009" all give "9"."""
    if type(value) is int:
        return str(value)
    number = _WHOLE_NUMBER.fullmatch(text := id_text(value))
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
    """This index finds things by image key, where either side may leave out leading folders."""

    def __init__(self, items: Iterable[tuple[str, T]]) -> None:
        self._whole: dict[str, list[T]] = defaultdict(list)
        self._endings: dict[str, list[T]] = defaultdict(list)
        for name, item in items:
            self._whole[key := image_key(name)].append(item)
            for ending in _endings(key):
                self._endings[ending].append(item)

    def find(self, name: str) -> list[T]:
        if found := self._whole.get(key := image_key(name)) or self._endings.get(key):
            return found
        return next((self._whole[ending] for ending in _endings(key) if ending in self._whole), [])


def _endings(key: str) -> list[str]:
    """Return the key without its first folder, then without its first two, and so on."""
    return [key.split("/", count)[-1] for count in range(1, key.count("/") + 1)]
