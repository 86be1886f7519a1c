"""`raygge ablate`: a study's file, and its rows, which are each trained on the same seeds."""

import itertools
import json
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from raygge import plugins
from raygge.config import (
    CLASS_PATHS,
    Settings,
    Spec,
    flatten,
    identify_classes,
    lower_keys,
    merged,
    validate,
)
from raygge.data.dataset import Dataset
from raygge.errors import InputError, UnsuitedDataError, blaming, some, unknown
from raygge.experiments.request import Request
from raygge.experiments.shared_settings import (
    applicable,
    baseline_for,
    check_same_test,
    check_used,
    for_another_method,
    is_plain,
    own_paths,
    shared_width,
)
from raygge.files import check_format, digest, read_text
from raygge.installation import find
from raygge.options import AblateOptions, check_count
from raygge.results.experiment import Experiment
from raygge.training.config import RunConfig
from raygge.training.config_file import read_config
from raygge.yaml_files import parse_yaml, read_yaml

log = logging.getLogger(__name__)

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
    """What a study file holds. Such a study is an ablation, and not one of Optuna's."""

    path: Path
    base: Settings
    rows: dict[str, Settings]
    """What each row changes, with the grid multiplied out. The first is the reference."""
    published: list[Published]


def read_ablation(path: Path) -> Ablation:
    content = read_yaml(path)
    with blaming(path):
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


def rows_in(text: str) -> dict[str, Settings]:
    """Return what each row of a stored study changes, as it is written there."""
    content = lower_keys(parse_yaml(text, "the stored study"))
    return _crossed(_named_rows(content.get("rows") or {}), flatten(content.get("grid") or {}))


def _name(key: object) -> str:
    return " ".join((key if isinstance(key, str) else json.dumps(key)).split())


def _named_rows(given: dict[Any, Any]) -> dict[str, Settings]:
    rows = {}
    for key, changes in given.items():
        name = _name(key)
        if not name or name in rows:
            raise InputError(f"the row name {key!r} is {'repeated' if name else 'empty'}.")
        if not isinstance(changes, dict | None):
            raise InputError(
                f"rows.{name} = {changes!r}: write the settings that the row changes, such as "
                "{method.biases: d}, or {} for none."
            )
        rows[name] = flatten(changes or {})
    return rows


def _crossed(rows: dict[str, Settings], grid: Settings) -> dict[str, Settings]:
    """Return each row with each combination of the grid's values."""
    for path, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"grid.{path} = {values!r}: write a list of values, such as [1, 2].")
        if len({_name(value) for value in values}) < len(values):
            raise InputError(f"grid.{path}: a value is repeated.")
        if owner := next((name for name, row in rows.items() if path in row), None):
            raise InputError(f"both the grid and the row {owner!r} set {path}. Keep one.")
    if not rows and not grid:
        raise InputError("a study needs `rows`, a `grid`, or both.")
    count = max(len(rows), 1) * math.prod(map(len, grid.values()))
    if count > _MOST_ROWS:
        raise InputError(
            f"this makes {count:,} rows, and the most is {_MOST_ROWS:,}. Search with `raygge tune`."
        )
    leaves = [path.rpartition(".")[2] for path in grid]
    labels = leaves if len(set(leaves)) == len(leaves) else list(grid)
    crossed = {}
    for name, row in (rows or {"": {}}).items():
        for values in itertools.product(*grid.values()):
            parts = [f"{label}={_name(value)}" for label, value in zip(labels, values, strict=True)]
            full_name = ", ".join([name, *parts] if name else parts)
            crossed[full_name] = row | dict(zip(grid, values, strict=True))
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


_BASELINE_CONTROL = "plain baseline"


def build(request: Request, options: AblateOptions) -> Experiment:
    check_count("--seeds", options.seeds, 1)
    ablation, config = read_ablation(find("study", options.study, "studies")), options.config
    from_file = _read_winner(config, options.code, ablation) if config else {}
    request = request.after(config)
    if options.reproduce:
        request = request.with_overrides({"train.include_val": True})
    rows = resolve_rows(ablation, from_file, request, options.skip)
    name, reference = next(iter(rows.items()))
    plain = (
        n for n, c in rows.items() if is_plain(request, c) and c.backbone == reference.backbone
    )
    baseline, controls = next(plain, None), {}
    if baseline is None:
        given = ablation.base | _inherited(ablation, from_file, None, request)
        given |= {p: v for p, v in ablation.rows[name].items() if p.startswith("backbone.")}
        given |= request.overrides | {"train.dev_from_test": reference.train.dev_from_test}
        controls[_BASELINE_CONTROL] = baseline_for(request, reference, given).settings()
    on_this_data = (p for p in ablation.published if p.describes(request.dataset))
    published = next((p for p in on_this_data if p.has_features_like(request.dataset)), None)
    return request.experiment(
        "ablate",
        ablation.path.stem,
        # Rows are no part of the request, so a new row joins the runs that exist.
        request.typed(study={"base": ablation.base, "config": from_file}),
        marks=request.marks([*rows.values()]),
        rows={name: row.settings() for name, row in rows.items()},
        controls=controls,
        top="study",
        seeds=options.seeds,
        dev_from_test=reference.train.dev_from_test,
        master_seed=reference.seed,
        reference=name,
        baseline=baseline or _BASELINE_CONTROL,
        published=published.figures() if published else {},
        published_source=f"{published.source}, on {published.dataset}" if published else None,
        remarks=[
            *_not_inherited(ablation, from_file, rows, request),
            *_same_rows(rows),
            *_unlike_the_paper(ablation, published, reference, request),
        ],
        code=request.own_code(list(rows.values())),
        study=(ablation.path.stem, read_text(ablation.path)),
    )


def resolve_rows(
    study: Ablation, from_file: Settings, request: Request, skip: Sequence[str] = ()
) -> dict[str, RunConfig]:
    """Return each row's run. Later layers win: presets < base < --config < the row < --set."""
    for name in skip:
        if name not in study.rows:
            raise InputError(f"--skip: {unknown('row', name, study.rows)}")
    rows, lacking = {}, {}
    methods = {
        name: (study.base | from_file | changes | request.overrides).get("method.name")
        for name, changes in study.rows.items()
    }
    mixes_methods = len(set(map(str, methods.values()))) > 1
    for name, changes in study.rows.items():
        with blaming(f"{study.path}, row {name!r}", request.overrides):
            base = merged(study.base, _inherited(study, from_file, methods[name], request))
            given = base | changes | request.overrides
            try:
                paths = own_paths(given, request)
                settings = merged(
                    applicable(base, paths), changes, applicable(request.overrides, paths)
                )
                config = request.resolve(settings)
                if mixes_methods and (width := shared_width(config.method.name, request)):
                    config = request.resolve(width | settings)
                request.check(config)
            except InputError as error:
                if name in skip:
                    continue
                # What the data lacks is cured by leaving the row out, but a typo is not.
                if not isinstance(error, UnsuitedDataError):
                    raise
                lacking[name] = error
            else:
                rows[name] = config
    if lacking:
        first = next(iter(lacking))
        raise InputError(
            f"{study.path}, row {first!r}: {lacking[first]} To go on without, give --skip for "
            f"each of: {some(map(repr, lacking), 12)}."
        )
    if rows.keys() <= set(skip):
        raise InputError("--skip leaves no row.")
    with blaming(f"{study.path}, under base", request.overrides):
        check_used(study.base | request.overrides, rows.values())
    rows = {name: config for name, config in rows.items() if name not in skip}
    if len({config.train.include_val for config in rows.values()}) > 1:
        raise InputError(
            f"{study.path}: rows differ in train.include_val, so they would train on different "
            "data. Set it under base, or use --reproduce."
        )
    check_same_test(rows.values())
    return rows


def _read_winner(config: Path, code: Sequence[str], study: Ablation) -> Settings:
    """Return the settings of `--config`, which must be of the study's method."""
    settings = read_config(config, code)
    for path in CLASS_PATHS:
        if path not in study.base or path not in settings:
            continue
        ours, theirs = (plugins.short_name(found[path]) for found in (study.base, settings))
        if ours == theirs and study.base[path] != settings[path]:
            log.warning(
                f"{ours} has been edited since {config} was written. The rows run the edit."
            )
            settings[path] = study.base[path]
        elif ours != theirs and path == "method.name":
            raise InputError(
                f"{config} holds settings of {theirs}, and {study.path.stem} is a study of {ours}. "
                "Give a config of that method, or another study."
            )
    if all(path in settings for path in CLASS_PATHS):
        with blaming(config):
            RunConfig.from_settings(settings)
    return settings


def _inherited(study: Ablation, from_file: Settings, method: object, request: Request) -> Settings:
    """Return what a row of `method` takes from `--config`, so that it stays what its name says."""
    decided = _decided_by_rows(study, from_file)
    taken = {path: value for path, value in from_file.items() if path not in decided}
    if from_file.get("method.name", method) == method:
        return taken
    return for_another_method(taken, from_file, request)


def _decided_by_rows(study: Ablation, from_file: Settings) -> set[str]:
    """Return the settings on which the study's rows differ, and which `--config` must not move.

    A row that is silent on a switch which another row turns means the switch's default. A tuned
    number is no switch, unless it is the very value that another row is there to try.
    """
    decided = set()
    for changes in study.rows.values():
        for path in (changes.keys() & from_file.keys()) - set(CLASS_PATHS):
            is_number = type(from_file[path]) in (int, float)
            if not is_number or from_file[path] == changes[path]:
                decided.add(path)
    return decided


def _not_inherited(
    study: Ablation, from_file: Settings, rows: dict[str, RunConfig], request: Request
) -> Iterator[str]:
    changed = []
    for path in sorted(_decided_by_rows(study, from_file) - request.overrides.keys()):
        silent = (config for name, config in rows.items() if path not in study.rows[name])
        if any(c.settings().get(path, from_file[path]) != from_file[path] for c in silent):
            changed.append(path)
    if changed:
        yield (
            f"The rows are there to compare values of {some(changed, 12)}, so they do not take "
            "those from --config."
        )


def _unlike_the_paper(
    study: Ablation, published: Published | None, reference: RunConfig, request: Request
) -> Iterator[str]:
    if not published and any(table.describes(request.dataset) for table in study.published):
        yield "The published figures are not shown, as they come from other image features."
    elif study.published and not published:
        names = " or ".join(dict.fromkeys(p.dataset for p in study.published))
        yield f"The published figures are not shown, as this data is not {names}."
    if published and reference.train.dev_from_test:
        yield "The paper tested on all of test, and these runs leave dev's images out."
    if reference.train.include_val:
        yield "Every run trained on all of train, so there are no validation scores."
    elif published and request.dataset.sizes["val"]:
        yield "The paper trained on all of train, and these runs did not: see --reproduce."


def _same_rows(rows: dict[str, RunConfig]) -> Iterator[str]:
    first: dict[str, str] = {}
    for name, config in rows.items():
        twin = first.setdefault(digest(config.settings(), 16), name)
        if twin != name:
            yield f"{name} has the same settings as {twin} here, so they share their runs."
