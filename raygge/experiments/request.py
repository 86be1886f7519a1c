"""What every command that trains is given, checked before anything starts."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from raygge.config import Settings, anchor_classes
from raygge.data.info import DataInfo
from raygge.data.loading import epoch_batches
from raygge.data.splits import Metric
from raygge.data.staging import preview_data
from raygge.errors import InputError
from raygge.files import digest
from raygge.methods import method_class
from raygge.plugins import Sources
from raygge.results import layout
from raygge.results.folder import ResultsFolder
from raygge.search.objectives import check_selection_metric
from raygge.search.space import Space
from raygge.storage import Location
from raygge.training.config import RunConfig
from raygge.training.own_metrics import own_names
from raygge.training.presets import choose_presets, resolve
from raygge.training.rehearsal import rehearse


@dataclass(frozen=True)
class Options:
    """The flags that mean the same in every command. docs/commands.md describes them."""

    data: str | None = None
    presets: Sequence[str] = ()
    overrides: Settings = field(default_factory=dict)
    seed: int | None = None
    dev_from_test: float | None = None
    out: Path = Path("runs")
    name: str | None = None
    workers: int = 1
    gpus_per_worker: float | None = None
    concurrency: int | None = None
    address: str | None = None
    storage: str | None = None
    tracking_uri: str | None = None


class Request:
    """The options of a command, checked, with the dataset open.

    The features of a dataset in a bucket stay there until something on this machine trains.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        if options.name is not None:
            _check_name(options.name)
        self.out = options.out.expanduser().absolute()
        self.storage = Location.parse(options.storage, "--storage") if options.storage else None
        self.dataset = preview_data(options.data)
        self.remote_data = self.dataset.file.origin
        self.presets = choose_presets(options.presets, self.dataset)
        self.info = DataInfo.of(self.dataset)
        if options.dev_from_test is not None and not 0 < options.dev_from_test < 1:
            raise InputError(
                f"--dev-from-test {options.dev_from_test:g}: give a share of the test images, "
                "above 0 and under 1, such as 0.05."
            )
        flags = {"seed": options.seed, "train.dev_from_test": options.dev_from_test}
        self.overrides = anchor_classes(options.overrides) | {
            path: value for path, value in flags.items() if value is not None
        }

    def with_overrides(self, more: Settings) -> Self:
        other = copy.copy(self)
        other.overrides = self.overrides | more
        return other

    def folder(self, name: str) -> ResultsFolder:
        return ResultsFolder(self.out / name, self.storage / name if self.storage else None)

    def resolve(self, settings: Settings) -> RunConfig:
        return resolve(settings, self.presets, self.info).with_selection_metric(self.dataset)

    def space(self, path: Path, overrides: Settings) -> Space:
        return Space(path, self.presets, overrides, self.info)

    def setup(self, **details: Any) -> dict[str, Any]:
        """Return what makes two commands the same work, which no count or resource affects."""
        overrides = {"seed": 0} | self.overrides
        return {
            "data": self.dataset.fingerprint,
            "presets": self.presets,
            "set": overrides,
            **details,
        }

    def name(self, stem: str, setup: dict[str, Any]) -> str:
        return self.options.name or re.sub(r"[^\w-]+", "_", stem)[:60] + "-" + digest(setup)

    def check(self, config: RunConfig) -> None:
        """Refuse a run that these resources and this data cannot serve."""
        train, workers = config.train, self.options.workers
        dataset = train.view(self.dataset)
        if train.checkpoint_selection == "best_val" and (metric := train.selection_metric):
            if train.include_val and Metric.parse(metric).split == "val":
                raise InputError(
                    "train.checkpoint_selection is best_val, but train.include_val leaves no val "
                    "split. Set train.checkpoint_selection=last."
                )
            check_selection_metric(metric, dataset, own_names([method_class(config.method.name)]))
        batches = epoch_batches(dataset.sizes["train"], train.batch_size, 0, 0)
        if (smallest := min(map(len, batches))) < workers:
            raise InputError(
                f"with train.batch_size {train.batch_size}, a batch has only {smallest} questions "
                f"for {workers} workers. Change the batch size, or lower --workers."
            )

    def own_code(self, configs: Sequence[RunConfig]) -> Sources:
        """Return the user's code behind `configs`, once a first batch has gone through it."""
        code: Sources = {}
        for config in {(*c.class_names, *c.outside_files()): c for c in configs}.values():
            rehearse(config, self.dataset)
            code |= config.sources()
        return code


def code_setup(code: Sources) -> dict[str, Any]:
    """Return the part of a set-up that makes edited code different work."""
    return {"code": digest(code, 12)} if code else {}


def _check_name(name: str) -> None:
    reserved = name.startswith((".", layout.MLFLOW_STORE)) or name == "datasets"
    if (
        reserved
        or not name.strip()
        or re.search(r"[/\\\x00-\x1f]", name)
        or len(name.encode()) > 200
    ):
        raise InputError(
            f"--name {name!r} cannot name a results folder. Use up to 200 characters, with no "
            "slash and no leading dot; --out chooses where it goes."
        )
