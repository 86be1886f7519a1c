"""What every command that trains is given, checked before anything starts."""

import copy
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from raygge import plugins
from raygge.backbones.pinned import locate
from raygge.config import Settings, identify_classes
from raygge.data.info import DataInfo
from raygge.data.loading import epoch_batches
from raygge.data.splits import Metric, is_test
from raygge.data.staging import preview_data
from raygge.data.views import held_out
from raygge.errors import InputError
from raygge.files import digest
from raygge.methods import method_class
from raygge.options import Options
from raygge.plugins import Sources
from raygge.results import layout
from raygge.results.experiment import NO_MARKS, Experiment, Kind, Marks
from raygge.results.folder import ResultsFolder
from raygge.search.objectives import check_metrics
from raygge.search.space_file import SpaceFile
from raygge.storage import Location
from raygge.training.checkpoint import Checkpoint
from raygge.training.config import RunConfig
from raygge.training.config_file import read_origin
from raygge.training.evaluation import own_metric_names
from raygge.training.overlap import dev_marks, marks_of
from raygge.training.presets import choose_presets, resolve
from raygge.training.rehearsal import rehearse
from raygge.yaml_files import parse_overrides


class Request:
    """The options of a command, checked, with the dataset open.

    The features of a dataset in a bucket stay there until something on this machine trains.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        overrides = parse_overrides(list(options.set))
        if options.name is not None:
            _check_name(options.name)
        self.out = options.out.expanduser().absolute()
        self.storage = Location.parse(options.storage, "--storage") if options.storage else None
        self.dataset = preview_data(options.data)
        self.presets = choose_presets(options.preset, self.dataset)
        self._named_presets, self._marks = self.presets, NO_MARKS
        self.info = DataInfo.of(self.dataset)
        if options.dev_from_test is not None and not 0 < options.dev_from_test < 1:
            raise InputError(
                f"--dev-from-test {options.dev_from_test:g}: give a share of the test images, "
                "above 0 and under 1, such as 0.05."
            )
        flags = {"seed": options.seed, "train.dev_from_test": options.dev_from_test}
        self._overrides = overrides | {
            path: value for path, value in flags.items() if value is not None
        }

    @property
    def overrides(self) -> Settings:
        """The settings that the flags give, with the user's files named by their text."""
        return identify_classes(self._overrides)

    def with_overrides(self, more: Settings) -> Self:
        other = copy.copy(self)
        other._overrides = self._overrides | more
        return other

    def after(self, config: Path | None) -> Self:
        """Return this request with the marks of a config file, and with its presets by default."""
        other = copy.copy(self)
        if config:
            other._marks, presets = read_origin(config, self.dataset)
            if presets is not None:  # Its sizes lie over those of any other preset.
                other.presets = choose_presets(self.options.preset or presets, self.dataset)
                other._named_presets = presets
        return other

    def folder(self, name: str) -> ResultsFolder:
        return ResultsFolder(self.out / name, self.storage / name if self.storage else None)

    def resolve(self, settings: Settings) -> RunConfig:
        return resolve(settings, self.presets, self.info).with_selection_metric(self.dataset)

    def space(self, path: Path, overrides: Settings) -> SpaceFile:
        return SpaceFile(path, self.presets, overrides, self.info)

    def typed(self, **more: Any) -> dict[str, Any]:
        """Return the parts of a request that the commands with a table share, and `more`."""
        return {"presets": self.options.preset, "set": {"seed": 0} | self.overrides, **more}

    def experiment(
        self, kind: Kind, stem: str, typed: dict[str, Any], marks: Marks, **fields: Any
    ) -> Experiment:
        """Return new work. Its default name is `stem` and a hash of what was `typed`."""
        typed = comparable({"data": self.dataset.fingerprint, "oracle": marks.oracle} | typed)
        default_name = re.sub(r"[^\w-]+", "_", stem)[:60] + "-" + digest(typed)
        return Experiment(
            kind=kind,
            name=self.options.name or default_name,
            request=typed,
            fingerprint=self.dataset.fingerprint,
            presets=self._named_presets,
            is_shifted=self.dataset.is_shifted,
            marks=marks,
            **fields,
        )

    def marks(self, configs: Sequence[RunConfig]) -> Marks:
        """Return the marks of these runs' models, or refuse to test them on what chose them."""
        inherited = self._marks
        for start in {config.train.start for config in configs if config.train.start}:
            inherited |= marks_of(Checkpoint.load(locate(start)), self.dataset)
        view = held_out(self.dataset, configs[0].train.dev_from_test)
        for split in filter(is_test, view.sizes):
            if inherited.dev_images and (seen := inherited.among(view.image_names(split))):
                raise InputError(
                    f"--config or train.init_from was chosen on {len(seen):,} of the images of "
                    f"this run's {split} split, so its scores would be too high. Give the "
                    "--dev-from-test, or the dataset with the dev split, on which it was chosen."
                )
        return inherited | dev_marks(view)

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
            own = own_metric_names([method_class(config.method.name)])
            check_metrics("train.selection_metric", [metric], dataset, own)
        batches = epoch_batches(dataset.sizes["train"], train.batch_size, 0, 0)
        smallest = min(map(len, batches))
        if smallest < workers:
            raise InputError(
                f"with train.batch_size {train.batch_size}, a batch has only {smallest} questions "
                f"for {workers} workers. Change the batch size, or lower --workers."
            )

    def own_code(self, configs: Sequence[RunConfig]) -> Sources:
        """Return the user's code behind `configs`, once a first batch has gone through it."""
        code: Sources = {}
        one_of_each = {(*c.class_names, *c.outside_files()): c for c in configs}
        for config in one_of_each.values():
            rehearse(config, self.dataset)
            code |= config.sources()
        return code


def code_part(code: Sources) -> dict[str, str]:
    """Return the part of a request that makes edited code different work."""
    return {"code": digest(sorted({source.text for source in code.values()}), 12)} if code else {}


def comparable(value: Any) -> Any:
    """Return `value` as JSON holds it, and without the versions of the user's files in it."""

    def shortened(found: Any) -> Any:
        if isinstance(found, dict):
            return {key: shortened(inner) for key, inner in found.items()}
        if isinstance(found, list):
            return [shortened(inner) for inner in found]
        return plugins.short_name(found) if isinstance(found, str) and ".py:" in found else found

    return shortened(json.loads(json.dumps(value)))


def _check_name(name: str) -> None:
    reserved = name.startswith((".", layout.MLFLOW_STORE)) or name == "datasets"
    is_malformed = not name.strip() or re.search(r"[/\\\x00-\x1f]", name)
    if reserved or is_malformed or len(name.encode()) > 200:
        raise InputError(
            f"--name {name!r} cannot name a results folder. Use up to 200 characters, with no "
            "slash and no leading dot; --out chooses where it goes."
        )
