"""Lets runs that begin alike share the checkpoint of their first stage.

The runs of a fine-tuning method would each train the same baseline first. Every epoch is reseeded
and every stage has its own optimisers, so a run that goes on from another's first stage ends with
the very weights that it would have had alone.
"""

import contextlib
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from raygge import plugins
from raygge.config import settings_of
from raygge.errors import InputError
from raygge.files import digest
from raygge.methods import Method, method_class
from raygge.methods.grounding import FineTuning
from raygge.results import layout
from raygge.results.run import Run
from raygge.storage import Location
from raygge.training.checkpoint import Checkpoint
from raygge.training.config import RunConfig


def first_stage_key(run: Run) -> str | None:
    """Return a hash of all that the run's first stage reads, or None if it has none to share."""
    name = run.settings["method.name"]
    if plugins.is_outside(name) or not issubclass(method_class(name), FineTuning):
        return None
    config = RunConfig.from_settings(run.settings)
    shared = config.method.model_dump(mode="json", include={*Method.Config.model_fields} - {"name"})
    train = config.train.during(config.method.stages()[0])
    read = [settings_of(config.backbone, "backbone"), settings_of(train, "train"), shared]
    return layout.stage_key(digest([*read, config.seed, run.test == "every_epoch"], 12))


def take_first_stage(shared: Location, config: RunConfig, directory: Path) -> None:
    """Give a run that has no checkpoint the one that ends its first stage, if another left it."""
    name = layout.epoch_file(config.stage_epochs[0])
    if any(layout.CHECKPOINT_FILE.fullmatch(path.name) for path in directory.glob("*")):
        return
    with contextlib.suppress(OSError, InputError), tempfile.TemporaryDirectory() as scratch:
        (shared / name).download(copy := Path(scratch, name))
        found, now = Checkpoint.load(copy), time.time_ns() // 10**6
        for epoch in found.history:
            epoch["seconds"], epoch["ended"] = 0, now
        replace(found, settings=config.settings()).save(directory / name)


def offer_first_stage(shared: Location, config: RunConfig, directory: Path, epochs: int) -> None:
    """Leave the checkpoint that ends the first stage for later runs, if this epoch was its last."""
    name = layout.epoch_file(epochs)
    with contextlib.suppress(OSError):
        if epochs == config.stage_epochs[0] and (shared / name).size() is None:
            (shared / name).upload(directory / name)
