"""The further fields of each record that `--keep` asks for."""

import functools
import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from raygge.data.importing.fields import plain_name
from raygge.data.importing.names import as_text
from raygge.data.records import Kept
from raygge.errors import InputError, some

_ABSENT = object()


class KeptFields:
    """Names are compared as those of `Fields` are. `types.semantic` reaches into an object."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._names = list(dict.fromkeys(map(as_text, names)))
        if not all(self._names):
            raise InputError("--keep needs the name of a key or column, as in --keep modality.")
        self._unused = dict.fromkeys(self._names)
        self._offered: dict[str, None] = {}

    def of(self, record: Mapping[str, Any]) -> Kept:
        """Return the text of each kept field that `record` has."""
        found = []
        for name in self._names:
            if (value := _value(record, name)) is not _ABSENT:
                self._unused.pop(name, None)
                found.append((name, sys.intern(_text(value))))
        if self._unused:
            self._offered |= dict.fromkeys(record)
        return tuple(found)

    def check_all_used(self) -> None:
        for name in self._unused:
            others = f" They have {some(map(repr, self._offered), 20)}." * bool(self._offered)
            raise InputError(f"--keep {name}: no question has such a key or column.{others}")


def merged(first: Kept, second: Kept) -> Kept:
    """Return the fields of both. Where both have one, the second's value stands."""
    return tuple((dict(first) | dict(second)).items()) if first and second else first or second


def _value(record: Any, name: str) -> Any:
    if not isinstance(record, Mapping):
        return _ABSENT
    if (key := _key_among(tuple(record), name)) is not None:
        return record[key]
    outer, dot, inner = name.partition(".")
    return _value(_value(record, outer), inner) if dot else _ABSENT


@functools.lru_cache(maxsize=1024)
def _key_among(keys: tuple[str, ...], name: str) -> str | None:
    alike = (key for key in keys if plain_name(key) == plain_name(name))
    return name if name in keys else next(alike, None)


def _text(value: Any) -> str:
    is_nested = isinstance(value, list | dict)
    return as_text(json.dumps(value, ensure_ascii=False) if is_nested else value)
