"""Config files: what `train --config` reads, and what a sweep saves as `best.yaml`."""

import contextlib
import logging
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from raygge import plugins
from raygge.config import CLASS_PATHS, Settings, Spec, flatten, identify_classes, section, validate
from raygge.data.dataset import Dataset
from raygge.data.views import held_out
from raygge.errors import InputError, blaming
from raygge.files import check_format, read_text
from raygge.migrations import files as migrations
from raygge.results import layout
from raygge.results.experiment import Experiment, Marks
from raygge.results.run import Run
from raygge.training.overlap import dev_marks
from raygge.yaml_files import dump_yaml, read_yaml

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
_MOST_CHARACTERS = 2 << 20  # A config may hold a hash for each of 100,000 dev images.


class _Origin(Spec):
    """What a config says of where it came from, under `origin`."""

    code: list[str] = Field(default_factory=list)
    """The version of each of the user's files for which it was written."""
    presets: list[str] = Field(default_factory=list)
    oracle: bool = False
    dev_images: str = ""
    """The hashes of `Marks`, with spaces between them."""


def read_config(path: Path, code: Sequence[str] = ()) -> Settings:
    """Return a file's settings. `code` lists the files and modules that the user vouches for."""
    settings, origin = _read(path)
    with blaming(path):
        for key in CLASS_PATHS:
            if plugins.is_outside(name := settings.get(key, "")):
                settings[key] = plugins.vouched(name, code) or _trusted(name, path, origin)
        return identify_classes(settings)


def read_origin(path: Path, dataset: Dataset) -> tuple[Marks, list[str] | None]:
    """Return a file's marks, and the presets behind it. Those are None if it leaves sizes open."""
    settings, origin = _read(path)
    marks = Marks(oracle=origin.oracle, dev_images=frozenset(origin.dev_images.split()))
    is_whole = {"train.epochs", "train.batch_size", "backbone.hidden_size"} <= settings.keys()
    share = settings.get("train.dev_from_test")
    if is_whole and isinstance(share, float) and not marks.dev_images:
        with contextlib.suppress(InputError):  # Without hashes, the share tells which they were.
            marks |= dev_marks(held_out(dataset, share))
    return marks, origin.presets if is_whole else None


def _read(path: Path) -> tuple[Settings, _Origin]:
    content = read_yaml(path, _MOST_CHARACTERS)
    with blaming(path):
        settings = flatten(content)
        version = settings.pop("format_version", FORMAT_VERSION)
        check_format("the config", version, FORMAT_VERSION)
        settings = migrations.config_settings(int(version), settings)
        origin = migrations.config_origin(read_text(path)) | section(settings, "origin")
        own = {key: value for key, value in settings.items() if not key.startswith("origin.")}
        return own, validate(_Origin, origin, "origin")


def _trusted(name: str, config: Path, origin: _Origin) -> str:
    """Return the class that a config names, if it may run without `--code`, and say where it is."""
    where, _ = plugins.split(name)
    place = str(plugins.locate(where, config.parent)) if where.endswith(".py") else where
    cure = f"If you trust that code, add --code {shlex.quote(place)}"
    if any((folder / layout.FETCHED).exists() for folder in config.absolute().parents):
        raise InputError(f"it was fetched from a storage, and would run {place}. {cure}")
    identified = plugins.identified(name, config.parent)
    version, _ = plugins.split(identified)
    written_for = [found for found in origin.code if Path(found).name == Path(version).name]
    if written_for and version not in written_for:
        raise InputError(f"{place} has been edited since this file was written. {cure}")
    log.info(f"Loading the code in {place}, which {config} names.")
    return identified


def run_config_text(
    run: Run, experiment: Experiment, comment: str = "", files: Mapping[str, str] | None = None
) -> str:
    """Return the config that trains a run again, with what it must not forget under `origin`.

    `files` gives the path to write for each of the user's files. The default is its bare name.
    """
    settings, marks, versions = run.final_settings, experiment.marks_of(run), []
    for path in CLASS_PATHS:
        if ".py:" not in settings.get(path, ""):
            continue
        where, attribute = plugins.split(settings[path])
        settings[path] = f"{(files or {}).get(where, Path(where).name)}:{attribute}"
        if source := experiment.code.get(where):
            versions.append(plugins.versioned(Path(where).name, source.text))
    origin = {
        "origin.presets": experiment.presets,
        "origin.code": versions,
        "origin.oracle": marks.oracle,
        "origin.dev_images": " ".join(sorted(marks.dev_images)),
    }
    return config_text(settings | {path: value for path, value in origin.items() if value}, comment)


def config_text(settings: Settings, comment: str = "") -> str:
    nested: dict[str, Any] = {"format_version": FORMAT_VERSION}
    for path, value in settings.items():
        part, dot, name = path.partition(".")
        if dot:
            nested.setdefault(part, {})[name] = value
        else:
            nested[part] = value
    header = "".join(f"# {line}\n" for line in comment.splitlines())
    return header + dump_yaml(nested)
