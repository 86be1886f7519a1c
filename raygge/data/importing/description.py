"""The description of a file of questions: where its records are, and which key is which field."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, Literal, NamedTuple

import yaml

from raygge.data.importing.values import ABSENT, as_text, root_among, value_at
from raygge.errors import InputError, unknown
from raygge.options import ListMeaning

Record = dict[str, Any]
Keys = tuple[str, ...]
Fields = Mapping[str, Keys]
"""The keys, or dotted paths, of each field. A record's value is under the first that it has."""

KNOWN = yaml.safe_load(resources.files(__package__).joinpath("layouts.yaml").read_text("utf-8"))
NESTING = frozenset({"each", "turns", "texts_by_source"})
"""The fields that hold several questions."""
ANSWERS = frozenset({"answer", "answers", "scores"})
OWN_KEY = "(its key)"
"""The key under which a record is given its own key, in an object of records."""
_FIELDS = (*KNOWN["usual_keys"], *NESTING, "scores", "labels_by_source", "blanks")


@dataclass(frozen=True)
class Layout:
    """A public dataset's quirks, from layouts.yaml."""

    name: str = ""
    when: Sequence[str] = ()
    """The keys by which its records are known."""
    lines: str = ""
    """The pattern of a question's line, in a text where each is followed by its answer's."""
    fields: Mapping[str, str] = field(default_factory=dict)
    """What `--field` would have to say."""
    answers: ListMeaning | None = None
    replace: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For a field, patterns in its text and what takes their place."""


LAYOUTS = [Layout(name, **quirks) for name, quirks in KNOWN["layouts"].items()]


@dataclass(frozen=True, eq=False)
class FieldFlags:
    """What `--field` and `--keep` say. An empty name means that no key holds the field."""

    fields: Mapping[str, str]
    keep: Keys

    @classmethod
    def parse(cls, assignments: Iterable[str] = (), keep: Iterable[str] = ()) -> "FieldFlags":
        fields = {}
        for assignment in assignments:
            kind, sign, name = (part.strip() for part in assignment.partition("="))
            if not sign:
                raise InputError(
                    f"--field {assignment!r}: write FIELD=NAME, as in question=prompt."
                )
            if kind.lower() not in _FIELDS:
                raise unknown("field", kind, _FIELDS)
            fields[kind.lower()] = name
        names = tuple(dict.fromkeys(map(as_text, keep)))
        if not all(names):
            raise InputError("--keep needs the name of a key or column, as in --keep modality.")
        return cls(fields, names)


class Place(NamedTuple):
    """Where JSON holds records. `columns` and `rows` are pandas' two ways to write a table."""

    path: tuple[str | int, ...]
    shape: Literal["list", "keyed", "columns", "rows", "one"]


@dataclass(frozen=True)
class Description:
    """All that is needed to read a file."""

    format: Literal["JSON", "CSV", "Arrow", "lines"]
    places: Sequence[Place] = ()
    separator: str = ""
    skipped_lines: int = 0
    """The titles and the header of a CSV file."""
    keys: Keys = ()
    """Every key that a record has. For a table, these are its columns in order."""
    image_column: str = ""
    """The column that holds the bytes of images."""
    layout: Layout = field(default_factory=Layout)
    fields: Fields = field(default_factory=dict)
    keep: Keys = ()

    @property
    def has_image(self) -> bool:
        return bool(self.image_column or self.fields.keys() & {"image", "image_id"})

    def needed(self) -> list[str]:
        """Return the columns whose values are read."""
        names = (*(keys[0] for keys in self.fields.values()), *self.keep)
        roots = {root_among(self.keys, name) for name in names}
        return [key for key in self.keys if key in roots]

    def values(self, record: Record) -> dict[str, Any]:
        """Return the value of each field that `record` has."""
        values = {}
        for kind, key, is_path in self._worst_first:
            if key in record:
                values[kind] = record[key]
            elif is_path and (value := value_at(record, key)) is not ABSENT:
                values[kind] = value
        return values

    @functools.cached_property
    def _worst_first(self) -> list[tuple[str, str, bool]]:
        return [(kind, key, "." in key) for kind, own in self.fields.items() for key in own[::-1]]

    def summary(self) -> dict[str, Any]:
        """Return what is printed and stored."""
        paths = (".".join(key for key in p.path if isinstance(key, str)) for p in self.places)
        found = {
            "format": self.format,
            "layout": self.layout.name,
            "records under": ", ".join(dict.fromkeys(filter(None, paths))),
            "separator": self.separator,
            "fields": " ".join(f"{kind}={keys[0]}" for kind, keys in self.fields.items()),
        }
        return {name: value for name, value in found.items() if value}
