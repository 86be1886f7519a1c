"""Gives the image of each question one key, and remembers how the records wrote it."""

import sys
from collections.abc import Mapping
from typing import Any

from raygge.data.importing.arrow_files import Inside
from raygge.data.importing.cells import as_object
from raygge.data.importing.names import as_text, image_key, image_name
from raygge.errors import InputError


class QuestionImages:
    def __init__(self) -> None:
        self.aliases: dict[str, str] = {}
        """The id of each image that records give both a file name and an id."""
        self.written: dict[str, str] = {}
        """The name that the records first gave each key, where it is another."""
        self.inside: dict[str, Inside] = {}
        """The images whose bytes are in the question files."""
        self._keys: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def start_file(self) -> None:
        """Forget the spellings so far, since another file may pad the same ids differently."""
        self._keys.clear()
        self._names.clear()

    def key(self, values: Mapping[str, Any], inside: Inside | None) -> str:
        """Return the key of a record's image, which is empty if it names none."""
        name, number = _file_name(values.get("image")), as_text(values.get("image_id"))
        written = name or number or (inside.name if inside else "")
        key = self._key(written)
        if name and number:
            self.aliases[key] = image_key(number)
        if inside:
            # Tables often give their images no name, or give different ones the same.
            if not key or self.inside.setdefault(key, inside).digest != inside.digest:
                key = f"image-{inside.digest}"
            self.inside.setdefault(key, inside)
        if written and written != key:
            self.written.setdefault(key, written)
        return key

    def _key(self, written: str) -> str:
        if written not in self._keys:
            key, name = sys.intern(image_key(written)), image_name(written).lower()
            if (other := self._names.setdefault(key, name)) != name:
                raise InputError(
                    f"the images {other} and {name} differ only in their zeros, so they could be "
                    "one image or two. Write one alike each time, or give two different names."
                )
            self._keys[written] = key
        return self._keys[written]


def _file_name(value: Any) -> str:
    """An image of the Hugging Face hub is still an object once its table is saved as text."""
    if isinstance(value := as_object(value), dict) and value.keys() <= {"bytes", "path"}:
        if not value.get("path"):
            raise InputError("the image is bytes with no name. Import its Parquet or Arrow file.")
        value = value["path"]
    if isinstance(value, list | dict):
        raise InputError(f"the image should be one name, not {value!r:.60}.")
    return as_text(value)
