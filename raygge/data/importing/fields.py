"""Finds which key or column of a record holds what."""

import functools
import json
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from raygge.data.importing.cells import as_object
from raygge.data.importing.names import as_text
from raygge.data.records import Kept
from raygge.errors import InputError, some, unknown

Record = dict[str, Any]

# These are the names in use for each field, best first.
_NAMES = {
    "question_id": ("question_id", "qid", "ques_id", "id"),
    "question": ("question", "question_text", "sent", "query", "text", "questions", "sentf"),
    "image": (
        *("image_name", "img_name", "image_file", "image_filename", "image_path", "img_path"),
        *("file_name", "image", "img"),
    ),
    "image_id": ("image_id", "img_id", "iid"),
    "answer": ("multiple_choice_answer", "answer", "answer_text", "gt_answer", "ans"),
    "answers": ("answers",),
    "scores": (),
    "answer_scores": ("answer_scores", "scores", "weights"),
    "question_type": ("question_type", "ques_type", "qtype"),
    "answer_type": ("answer_type", "ans_type", "atype"),
    "split": ("split",),
}
# These count only in a record that has no other answers.
_SPARE_NAMES = {"answers": ("direct_answers",), "scores": ("label", "labelf")}
_ABSENT = object()


class Fields:
    """Knows the usual names, those that `--field` gives, and those that `--keep` asks for.

    Names are compared without case, spaces or punctuation, and a dot reaches into an object.
    """

    def __init__(self, assignments: Iterable[str] = (), keep: Iterable[str] = ()) -> None:
        self.given: dict[str, str] = {}
        for assignment in assignments:
            field, _, name = (part.strip() for part in assignment.partition("="))
            if not name:
                raise InputError(
                    f"--field {assignment!r}: write FIELD=NAME, as in question=prompt."
                )
            if field.lower() not in _NAMES:
                raise unknown("field", field, _NAMES)
            self.given[field.lower()] = name
        self._keep = list(dict.fromkeys(map(as_text, keep)))
        if not all(self._keep):
            raise InputError("--keep needs the name of a key or column, as in --keep modality.")
        self._unused = dict.fromkeys([*self.given.values(), *self._keep])
        self._offered: dict[str, None] = {}
        self._known: dict[tuple[str, ...], Mapping[str, str]] = {}

    def among(self, keys: tuple[str, ...]) -> Mapping[str, str]:
        """Return the key, or the dotted path, of each field that a record with `keys` has."""
        if keys not in self._known:
            free, found = {plain_name(key): key for key in keys}, {}
            for field, name in self.given.items():
                if (key := _root_among(keys, name)) is not None:
                    is_whole = plain_name(key) == plain_name(name)
                    found[field] = key if is_whole else name
                    free.pop(plain_name(key), None)
                    if is_whole:
                        self._unused.pop(name, None)
            for table in (_NAMES, _SPARE_NAMES):
                for field, names in table.items():
                    match = next((name for name in map(plain_name, names) if name in free), None)
                    if match:
                        found.setdefault(field, free[match])
                if found.keys() & {"answer", "answers", "scores"}:
                    break
            self._known[keys] = found
        return self._known[keys]

    def describes_questions(self, keys: tuple[str, ...]) -> bool:
        """Return whether these are the keys of a question or of an annotation."""
        found = self.among(keys).keys() - {"split"}
        return len(found) > 1 and bool(found & {"question", "answer", "answers"})

    def needed(self, keys: tuple[str, ...]) -> list[str]:
        """Return the keys whose values are read."""
        roots = {_root_among(keys, name) for name in (*self.among(keys).values(), *self._keep)}
        return [key for key in keys if key in roots]

    def reaches_into(self, key: str) -> bool:
        """Return whether a flag names something inside `key`."""
        names = (*self.given.values(), *self._keep)
        return any(name.lower().startswith(f"{key}.") for name in names)

    def values(self, record: Record) -> dict[str, Any]:
        """Return the value of each field that `record` has."""
        return {field: self._at(record, key) for field, key in self.among(tuple(record)).items()}

    def value(self, record: Record, field: str) -> Any:
        """Return the value of one field, or None if `record` lacks it."""
        key = self.among(tuple(record)).get(field)
        return None if key is None else self._at(record, key)

    def kept(self, record: Record) -> Kept:
        """Return the text of each kept field that `record` has."""
        if self._unused:
            self._offered |= dict.fromkeys(record)
        values = [(name, self._find(record, name)) for name in self._keep]
        return tuple([(name, _text(value)) for name, value in values if value is not _ABSENT])

    def check_all_used(self) -> None:
        """Refuse a name that no record had, which is likely to be mistyped."""
        others = f" They have {some(map(repr, self._offered), 20)}." * bool(self._offered)
        for field, name in self.given.items():
            if name in self._unused:
                raise InputError(
                    f"--field {field}={name}: no file has a key or column {name!r}.{others}"
                )
        for name in self._unused:
            raise InputError(f"--keep {name}: no question has such a key or column.{others}")

    def _at(self, record: Record, key: str) -> Any:
        value = record[key] if key in record else self._find(record, key)
        return None if value is _ABSENT else value

    def _find(self, record: Record, name: str) -> Any:
        if (value := _value_at(record, name)) is not _ABSENT:
            self._unused.pop(name, None)
        return value


def plain_name(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())


def _value_at(value: Any, name: str) -> Any:
    """Follow a dotted path. In a list of objects, it is followed in each."""
    if isinstance(value := as_object(value), list):
        items = [_value_at(item, name) for item in value]
        return items if items and _ABSENT not in items else _ABSENT
    if not isinstance(value, dict) or (key := _root_among(tuple(value), name)) is None:
        return _ABSENT
    if key == _key_among(tuple(value), name):
        return value[key]
    return _value_at(value[key], name.partition(".")[2])


def _root_among(keys: tuple[str, ...], name: str) -> str | None:
    """Return the key that is the whole of `name`, or else the one at which its path starts."""
    whole = _key_among(keys, name)
    return _key_among(keys, name.partition(".")[0]) if whole is None else whole


@functools.lru_cache(maxsize=1024)
def _key_among(keys: tuple[str, ...], name: str) -> str | None:
    alike = (key for key in keys if plain_name(key) == plain_name(name))
    return name if name in keys else next(alike, None)


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return sys.intern(as_text(value))
