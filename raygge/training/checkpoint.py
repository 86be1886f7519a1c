"""Checkpoints: one safetensors file each, with a JSON header. Loading one runs no code.

A run's folder holds its two newest `epoch-N.safetensors`, with every optimiser, while it trains.
When it ends they give way to `model.safetensors`, which needs no dataset to predict.
"""

import dataclasses
import json
import logging
import re
import shlex
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import safetensors.torch
import torch
from torch import Tensor

from raygge import distributed, plugins
from raygge.config import CLASS_PATHS, Settings, flatten, section
from raygge.data.info import DataInfo
from raygge.data.vocabulary import Vocabulary
from raygge.errors import DivergedError, InputError
from raygge.files import atomic, check_format, digest
from raygge.methods import Method
from raygge.migrations import files as migrations
from raygge.results import layout
from raygge.results.experiment import NO_MARKS, Marks
from raygge.results.run import Epoch
from raygge.training.config import RunConfig

log = logging.getLogger(__name__)

FORMAT_VERSION = 3
KEPT_EPOCHS = 2
_LARGEST_DENSE = 2**20
"""Tables with more entries than this are stored by their entries that are not 0."""


class DamagedCheckpointError(InputError):
    pass


class _Content(NamedTuple):
    tensors: dict[str, Tensor]
    header: str


@dataclass
class Checkpoint:
    """A run after some epoch, or its final model if it has `metrics`."""

    settings: Settings
    data: DataInfo
    fingerprint: str
    weights: dict[str, Tensor]
    history: list[Epoch]
    optimizers: dict[str, Tensor] = field(default_factory=dict)
    """By `GROUP.WEIGHT_NUMBER.STATE`."""
    selected: dict[str, Tensor] = field(default_factory=dict)
    """The best epoch's weights so far, under `checkpoint_selection: best_val`."""
    metrics: dict[str, float] | None = None
    """The scores of `weights`, once the run has ended."""
    trained_on: Tensor | None = None
    """The `overlap.train_hashes` of the run. Only final models may have them."""
    spellings: dict[str, str] = field(default_factory=dict)
    """The `answer_spellings` of its dataset. Only final models may have them."""
    marks: Marks = NO_MARKS
    code: str | None = None
    """The `code_hash` of the user's own classes, if that was recorded."""

    def method(self, code: Sequence[str] = (), copies: Path | None = None) -> Method:
        """Return the trained method, in eval mode on the CPU.

        A checkpoint may come from anyone, so the outside code that it names is never imported on
        its word. `code` lists the files and modules that the user vouches for, and `copies` is
        the folder with the run's own copy of them.
        """
        names = {path: _supplied(self.settings[path], code, copies) for path in CLASS_PATHS}
        config = RunConfig.from_settings(self.settings | names)
        if self.code not in (None, code_hash(config)):
            advice = f" The code that it was trained with is in {copies}." if copies else ""
            log.warning(
                f"{' or '.join(code)} has been edited since this model was trained, so its answers "
                f"may differ from the recorded ones.{advice}"
            )
        with torch.random.fork_rng([]):
            method = config.build(self.data)
        try:
            method.load_state_dict(self.weights)
        except RuntimeError as error:
            raise InputError(
                f"the checkpoint's weights do not fit {' with '.join(names.values())}. Use the "
                f"code that it was trained with. {error}"
            ) from None
        return method.eval()

    def rebuilt(self, config: RunConfig, device: torch.device) -> Method:
        """Return the trained method of a run that this process has just trained or resumed."""
        method = config.build(self.data).to(device)
        method.load_state_dict(self.weights)
        return method

    def save(self, path: Path) -> None:
        _write(path, self.content())

    def content(self) -> _Content:
        """Return the file's tensors and header, which share nothing with a run that goes on."""
        sizes = {k: v for k, v in vars(self.data).items() if isinstance(v, int | str)}
        del sizes["generated"], sizes["has_classes"]  # Only presets read the first.
        names = {k: getattr(self.data, k) for k in ("question_types", "kept", "has_classes")}
        tables = {"prior": self.data.prior, "votes": self.data.votes}
        if self.data.prior.numel() > _LARGEST_DENSE:
            tables = _sparse("prior", self.data.prior) | _sparse("votes", self.data.votes)
        header = {
            "format_version": FORMAT_VERSION,
            "settings": self.settings,
            "vocabulary": dataclasses.asdict(self.data.vocabulary),
            "data": sizes,
            "names": names,
            "fingerprint": self.fingerprint,
            "history": self.history,
            "metrics": self.metrics,
            "spellings": self.spellings,
            "marks": self.marks.model_dump(mode="json"),
            "code": self.code,
        }
        parts = {
            "weights": self.weights,
            "optimizers": self.optimizers,
            "selected": self.selected,
            "data": tables,
            "trained_on": {} if self.trained_on is None else {"questions": self.trained_on},
        }
        # Copies, because safetensors refuses tensors that share memory, as cuDNN's GRU weights do.
        tensors = {
            f"{part}.{name}": tensor.detach().to("cpu", copy=True).contiguous()
            for part, found in parts.items()
            for name, tensor in found.items()
        }
        return _Content(tensors, json.dumps(header))

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            with safetensors.safe_open(path, "pt") as file:
                header: dict[str, Any] = json.loads((file.metadata() or {})["raygge"])
                check_format(path, header.get("format_version"), FORMAT_VERSION)
                header = migrations.checkpoint_header(header)
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except FileNotFoundError:
            raise InputError(f"there is no checkpoint at {path}.") from None
        except (safetensors.SafetensorError, KeyError, json.JSONDecodeError, OSError) as error:
            raise DamagedCheckpointError(
                f"{path} is damaged or is not a raygge checkpoint ({error})."
            ) from None
        return cls(
            settings=flatten(header["settings"]),
            data=DataInfo(
                Vocabulary(**header["vocabulary"]),
                **header["data"],
                **header["names"],
                prior=_table(tensors, "data.prior"),
                votes=_table(tensors, "data.votes"),
            ),
            fingerprint=header["fingerprint"],
            weights=section(tensors, "weights"),
            history=header["history"],
            optimizers=section(tensors, "optimizers"),
            selected=section(tensors, "selected"),
            metrics=header["metrics"],
            trained_on=tensors.get("trained_on.questions"),
            spellings=header["spellings"],
            marks=Marks.model_validate(header["marks"]),
            code=header["code"],
        )


def _write(path: Path, content: _Content) -> None:
    with atomic(path) as partial:
        # Python's own write, so that a full disk is an OSError with its number.
        partial.write_bytes(safetensors.torch.save(content.tensors, {"raygge": content.header}))


def _sparse(name: str, table: Tensor) -> dict[str, Tensor]:
    (places,) = table.flatten().nonzero(as_tuple=True)
    parts = {"shape": torch.tensor(table.shape), "places": places, "values": table.take(places)}
    return {f"{name}.{part}": tensor for part, tensor in parts.items()}


def _table(tensors: dict[str, Tensor], name: str) -> Tensor:
    """Return a table that was stored whole, or by `_sparse`."""
    if name in tensors:
        return tensors[name]
    parts = section(tensors, name)
    return parts["values"].new_zeros(parts["shape"].tolist()).put_(parts["places"], parts["values"])


def code_hash(config: RunConfig) -> str | None:
    """Return a hash of the text of the user's own classes, wherever their files are."""
    texts = {source.text.replace("\r\n", "\n") for source in config.sources().values()}
    return digest(sorted(texts), 12) if texts else None


def _supplied(name: str, code: Sequence[str], copies: Path | None) -> str:
    """Return `name`, pointing at the user's copy of its file or module."""
    if not plugins.is_outside(name):
        return name
    if found := plugins.vouched(name, code):
        return found
    where, _ = plugins.split(name)
    advised = Path(where).name
    if copies and where.endswith(".py"):
        own = (copies / where.lstrip("/"), copies / advised)
        advised = next((str(copy) for copy in own if copy.is_file()), advised)
    raise InputError(
        f"this checkpoint was trained with {plugins.short_name(name)}, which is not part of "
        f"raygge. If you trust that code, supply it with --code {shlex.quote(advised)}"
    )


def file_in(path: Path) -> Path:
    """Return the checkpoint at a path: a file, a run's folder, or a sweep's (its winner)."""
    if not path.is_dir():
        return path
    for name in (layout.BEST_MODEL, layout.MODEL):
        if (path / name).is_file():
            return path / name
    raise InputError(
        f"{path} holds neither {layout.MODEL} nor {layout.BEST_MODEL}. Name a checkpoint file, "
        "or the folder of a finished run or sweep."
    )


def is_intact(path: Path) -> bool:
    """Return whether there is a checkpoint of its full length at `path`. No weight is read."""
    try:
        with safetensors.safe_open(path, "pt"):
            return True
    except (safetensors.SafetensorError, OSError):
        return False


def newest(directory: Path) -> Checkpoint | None:
    """Return the most advanced checkpoint of a run that can still be read."""
    for path in [*directory.glob(layout.MODEL), *reversed(_epoch_files(directory))]:
        try:
            return Checkpoint.load(path)
        except DamagedCheckpointError:
            continue
    return None


def save_final(final: Checkpoint, directory: Path) -> None:
    """Save a run's final model, and only then delete the checkpoints of its epochs."""
    final.save(directory / layout.MODEL)
    _delete_epochs(directory, kept=[])


def _delete_epochs(directory: Path, kept: Sequence[Path]) -> None:
    for path in [*_epoch_files(directory), *_named(directory, layout.PARTIAL_CHECKPOINT)]:
        if path not in kept:
            path.unlink(missing_ok=True)


def _epoch_files(directory: Path) -> list[Path]:
    return _named(directory, layout.EPOCH_FILE)


def _named(directory: Path, pattern: re.Pattern[str]) -> list[Path]:
    """Return the files with exactly such a name. A copy that the user renamed is not among them."""
    return sorted(path for path in directory.glob("*") if pattern.fullmatch(path.name))


Reporter = Callable[[list[Epoch]], None]

_BATCHES_BETWEEN_ASKING = 20
"""Several workers must report together, and asking the first of them makes each wait."""


class Saver:
    """Saves, publishes and reports each epoch, in that order. `loop.fit` describes the arguments.

    Reports always come from the thread that trains.
    """

    def __init__(
        self,
        directory: Path | None,
        publish: Callable[[int], None],
        report: Reporter,
        in_background: bool,
    ) -> None:
        self._directory, self._publish, self._report = directory, publish, report
        self._thread = ThreadPoolExecutor(1, "checkpoint") if in_background else None
        self._pending: tuple[Future[None], list[Epoch]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            # All workers diverge together. After another error, one could wait for ever to report.
            shared = DivergedError if distributed.world_size() > 1 else Exception
            if error is None or isinstance(error, shared):
                self.wait()
        finally:
            if self._thread:
                self._thread.shutdown()

    def start(self, state: Checkpoint) -> None:
        """Save the run as it is now, however it changes meanwhile."""
        self.wait()  # Memory holds one copy of a checkpoint at a time.
        history = [*state.history]
        content = state.content() if self._directory else None
        if self._thread:
            self._pending = self._thread.submit(self._save, content, len(history)), history
        else:
            self._save(content, len(history))
            self._report(history)

    def _save(self, content: _Content | None, epochs: int) -> None:
        if self._directory and content:
            path = self._directory / layout.epoch_file(epochs)
            _write(path, content)
            so_far = [file for file in _epoch_files(self._directory) if file <= path]
            _delete_epochs(self._directory, kept=so_far[-KEPT_EPOCHS:])
        self._publish(epochs)

    def after_batch(self, index: int) -> None:
        """Report the epoch that was being saved, if that has ended."""
        if not self._pending or (distributed.world_size() > 1 and index % _BATCHES_BETWEEN_ASKING):
            return
        if distributed.from_first_rank(self._pending[0].done()):
            self.wait()

    def wait(self) -> None:
        """Return once all is saved and reported, or raise the error of either."""
        if self._pending:
            (saving, history), self._pending = self._pending, None
            saving.result()
            self._report(history)
