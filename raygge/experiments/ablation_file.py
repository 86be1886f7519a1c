"""The YAML form of an ablation study. docs/ablations.md describes it for users."""

import itertools
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from raygge.config import Settings, Spec, flatten, identify_classes, validate
from raygge.data.dataset import Dataset
from raygge.errors import InputError, blame, unknown
from raygge.files import check_format
from raygge.search.space_file import lower_keys
from raygge.yaml_files import parse_yaml, read_yaml

FORMAT_VERSION = 1
_MOST_ROWS = 1000
_BOX_FEATURE_SIZE = 128  # of the regions that an import makes from COCO's boxes


class Published(Spec):
    source: str
    dataset: str
    train_questions: int
    """The count before validation is held out. With `test_questions`, it identifies the data."""
    test_questions: int
    feature_size: int | None = None
    """The size of a region's features in the paper."""
    metrics: list[str]
    rows: dict[str, list[float | None]]

    @field_validator("rows", mode="before")
    @classmethod
    def _names_as_text(cls, value: Any) -> Any:
        return {_name(name): v for name, v in value.items()} if isinstance(value, dict) else value

    def describes(self, dataset: Dataset) -> bool:
        sizes = dataset.sizes["train"] + dataset.sizes["val"], dataset.sizes["test"]
        return sizes == (self.train_questions, self.test_questions)

    def has_features_like(self, dataset: Dataset) -> bool:
        """Return False for grid or box features, whose scores say nothing of a paper's."""
        size = dataset.images.features.shape[1] if dataset.images else 0
        is_stand_in = bool(dataset.source.get("image_model")) or size == _BOX_FEATURE_SIZE
        return not is_stand_in and self.feature_size in (None, size)

    def figures(self) -> dict[str, dict[str, float]]:
        return {
            name: {m: x for m, x in zip(self.metrics, values, strict=True) if x is not None}
            for name, values in self.rows.items()
        }


class _File(Spec):
    format_version: int = FORMAT_VERSION
    base: dict[Any, Any] = Field(default_factory=dict)
    rows: dict[Any, Any] = Field(default_factory=dict)
    grid: dict[Any, Any] = Field(default_factory=dict)
    published: list[dict[Any, Any]] = Field(default_factory=list)


@dataclass(frozen=True)
class Ablation:
    """What a study file holds. In the code, "study" alone always means Optuna's."""

    path: Path
    base: Settings
    rows: dict[str, Settings]
    """What each row changes, with the grid multiplied out. The first is the reference."""
    published: list[Published]


def read_ablation(path: Path) -> Ablation:
    content = read_yaml(path)
    try:
        content = {key: value for key, value in lower_keys(content).items() if value is not None}
        check_format("the study", content.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
        if "params" in content:
            raise InputError("this is a search space, for `raygge tune`. A study has `rows`.")
        file = validate(_File, content)
        rows = _crossed(_named_rows(file.rows), flatten(file.grid))
        published = [validate(Published, lower_keys(x), "published") for x in file.published]
        _check(rows, published)
        rows = {name: identify_classes(row, path.parent) for name, row in rows.items()}
        return Ablation(path, identify_classes(flatten(file.base), path.parent), rows, published)
    except InputError as error:
        raise blame(error, path) from None


def rows_in(text: str) -> dict[str, Settings]:
    """Return what each row of a stored study changes, as it is written there."""
    content = lower_keys(parse_yaml(text, "the stored study"))
    return _crossed(_named_rows(content.get("rows") or {}), flatten(content.get("grid") or {}))


def _name(key: object) -> str:
    return " ".join((key if isinstance(key, str) else json.dumps(key)).split())


def _named_rows(given: dict[Any, Any]) -> dict[str, Settings]:
    rows = {}
    for key, changes in given.items():
        if not (name := _name(key)) or name in rows:
            raise InputError(f"the row name {key!r} is {'repeated' if name else 'empty'}.")
        if not isinstance(changes, dict | None):
            raise InputError(
                f"rows.{name} = {changes!r}: write the settings that the row changes, such as "
                "{method.biases: d}, or {} for none."
            )
        rows[name] = flatten(changes or {})
    return rows


def _crossed(rows: dict[str, Settings], grid: Settings) -> dict[str, Settings]:
    for path, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"grid.{path} = {values!r}: write a list of values, such as [1, 2].")
        if len({_name(value) for value in values}) < len(values):
            raise InputError(f"grid.{path}: a value is repeated.")
        if owner := next((name for name, row in rows.items() if path in row), None):
            raise InputError(f"both the grid and the row {owner!r} set {path}. Keep one.")
    if not rows and not grid:
        raise InputError("a study needs `rows`, a `grid`, or both.")
    if (count := max(len(rows), 1) * math.prod(map(len, grid.values()))) > _MOST_ROWS:
        raise InputError(
            f"this makes {count:,} rows, and the most is {_MOST_ROWS:,}. Search with `raygge tune`."
        )
    leaves = [path.rpartition(".")[2] for path in grid]
    labels = leaves if len(set(leaves)) == len(leaves) else list(grid)
    crossed = {}
    for (name, row), values in itertools.product(
        (rows or {"": {}}).items(), itertools.product(*grid.values())
    ):
        parts = [f"{label}={_name(value)}" for label, value in zip(labels, values, strict=True)]
        crossed[", ".join(filter(None, [name, *parts]))] = row | dict(
            zip(grid, values, strict=True)
        )
    return crossed


def _check(rows: dict[str, Settings], published: list[Published]) -> None:
    if name := next((name for name, row in rows.items() if "seed" in row), None):
        raise InputError(f"the row {name!r} sets `seed`, but all rows share theirs. Use --seeds.")
    for table in published:
        for name, values in table.rows.items():
            if name not in rows:
                raise InputError(f"under published, {unknown('row', name, rows)}")
            if len(values) != len(table.metrics):
                raise InputError(
                    f"under published, {name!r} has {len(values)} figures for "
                    f"{len(table.metrics)} metrics. Write null for a missing one."
                )
