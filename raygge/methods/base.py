"""The contract between a method and the training loop."""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, get_args

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from raygge.backbones import BackboneFactory, Output, backbone_class
from raygge.config import Settings, Spec
from raygge.data.batch import Batch, Inputs
from raygge.data.info import DataInfo
from raygge.errors import InputError, UnsuitedDataError

OptimizerName = Literal["adamax", "adam", "adamw"]


@dataclass(frozen=True)
class Group:
    """Weights that have an optimiser of their own."""

    module: nn.Module
    learning_rate: float | None = None
    """None means `train.learning_rate`. Every group follows the same schedule."""
    clip: bool = True


@dataclass(frozen=True)
class Stage:
    """Epochs with fresh optimisers and a schedule of their own. None means the `train.*` value."""

    name: str
    epochs: int | None = None
    optimizer: OptimizerName | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    hinted_only: bool = False
    """Train only on the questions that have hints."""


class Prediction(NamedTuple):
    scores: Tensor  # (B, C); the answer is the arg-max
    attention: Tensor | None  # (B, K)


class Step(Protocol):
    """What the loop does for a method during one batch.

    With several workers each sees a part of the batch, and all must make the same calls in the same
    order. So choose for a whole batch with `shared_rng`, and for single questions with masks.
    """

    stage: str
    """The name of the current `Stage`."""
    epoch: int
    """Counted from 0 in each stage."""
    epochs: int
    """Of this stage."""
    batch_index: int
    """Counted from 0 in each epoch."""
    progress: float
    """The share of the stage's batches already done, from 0 to just under 1."""
    shared_rng: random.Random
    """Gives the same draws on every worker."""

    def update(self, loss: Tensor, *groups: str, clip_apart: bool = False) -> None:
        """Take one optimiser step on `loss`, a mean over questions, moving only `groups`.

        Their gradients are clipped as one vector, or each group alone with `clip_apart`.
        """

    def gather(self, x: Tensor) -> Tensor:
        """Return the rows of the whole batch, from this worker's. It is differentiable."""

    def randn(self, *shape: int) -> Tensor:
        """Return N(0, 1) noise (B, *shape), which does not depend on the number of workers."""

    def rand(self, *shape: int) -> Tensor:
        """Do as `randn` does, with noise that is uniform on [0, 1)."""

    def log(self, **values: Tensor | float) -> None:
        """Record scalars. Each is averaged over the epoch as `train/NAME`."""


class EpochPlan(Protocol):
    """What the loop does for a method before an epoch. All workers must make the same calls."""

    stage: str
    epoch: int
    """Counted from 0 in each stage."""
    epochs: int
    """Of this stage."""

    def over_train(self, measure: Callable[[Batch], Tensor]) -> Tensor:
        """Return `measure`'s value (N, ...) for every training question, by `Batch.indices`.

        It is called on each batch in eval mode and without gradients, and returns (B, ...).
        """

    def sample_by(self, weights: Tensor) -> None:
        """Draw this epoch's questions with replacement, in proportion to `weights` (N,)."""


class Answered(NamedTuple):
    """How a model did on the N questions of `val` or `dev`. Each array has N entries."""

    scores: np.ndarray
    """The soft score of the model's answer, from 0 to 1."""
    answers: np.ndarray
    question_types: np.ndarray
    answer_types: np.ndarray
    kept: Mapping[str, np.ndarray]
    """The fields that the import kept, with None where a question lacks one."""


class Method(nn.Module):
    """Subclasses write `train_step`, and `groups` if they have more than one.

    A run builds the method from its seed, calls `train_step` for each batch, and calls `predict` in
    eval mode after each epoch. Checkpoints hold `state_dict()` and the optimisers, nothing else.
    """

    class Config(Spec):
        name: str
        """Which method."""
        inverse_supervision: bool = False
        """After each update, do another without the labels that the model ranked highest."""
        inverse_top_n: int = Field(5, ge=1)
        """How many top-ranked answers lose their label in that second update."""

        def stages(self) -> list[Stage]:
            """Return the parts of a run, in order. The kept weights come from the last."""
            return [Stage("main")]

    paper: ClassVar[Settings] = {}
    """The paper's `train.*` and `backbone.*` settings, where they differ from the defaults."""
    small_width: ClassVar[int] = 64
    """`backbone.hidden_size` under `small` on a large dataset. Rows of one table share a width."""
    needs_images: ClassVar[bool] = True
    needs_hints: ClassVar[bool] = False
    needs_question: ClassVar[bool] = False
    """Whether the method is pointless on a backbone that ignores the question."""
    inference_settings: ClassVar[tuple[str, ...]] = ()
    """Fields of `Config` that only `predict` reads. A search can try them without retraining."""
    validation_metrics: ClassVar[Mapping[str, Callable[[Answered], float]]] = {}
    """Further metrics, for which more is better. Each becomes `val/NAME` and `dev/NAME`, and can be
    an objective. They are plain functions, so that no label reaches the method."""

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__()
        self.config = config
        self.backbone = make_backbone()

    @classmethod
    def released(cls, settings: Settings, data: DataInfo) -> Settings:
        """Return the `released` preset: what the authors' code does, given the other settings."""
        return {}

    @classmethod
    def small(cls, settings: Settings, data: DataInfo) -> Settings:
        """Return this method's part of the `small` preset. `settings` has the shared part already.

        Values under `data.generated` were chosen on the built-in data with its test scores in view.
        """
        return {}

    @classmethod
    def check(cls, settings: Settings, data: DataInfo) -> None:
        """Raise `InputError` if the method cannot train with these settings on `data`."""
        if cls.needs_images and not data.regions:
            raise UnsuitedDataError(
                f"{settings['method.name']} needs images, and this dataset is text only. Import it "
                "again with --features or --images, or use the method question_only."
            )
        if cls.needs_hints:
            require_hints(settings["method.name"], data)
        backbone = settings["backbone.name"]
        if cls.needs_question and not backbone_class(backbone).uses_question(settings):
            raise InputError(
                f"{settings['method.name']} needs a model that reads the question, and with these "
                f"settings {backbone} ignores it. Choose another backbone, or for vision_only "
                "--set backbone.attention=question."
            )
        if cls.isolates_question(settings) and settings.get("backbone.text_encoder") == "vgqe":
            raise InputError(
                f"with these settings {settings['method.name']} has a branch that must not see the "
                "image, and vgqe mixes the image into the question. Choose another "
                "backbone.text_encoder."
            )

    @classmethod
    def isolates_question(cls, settings: Settings) -> bool:
        """Return whether some part of the method must see the question and not the image."""
        return False

    def groups(self) -> dict[str, Group]:
        """Return disjoint sets of weights, by the names that `step.update` takes."""
        return {"model": Group(self)}

    def plan_epoch(self, plan: EpochPlan) -> None:
        """Prepare an epoch. This is called before each one, and so between stages too.

        Keep what later epochs need in buffers. torch's random draws are the same on every worker.
        """

    def train_step(self, batch: Batch, step: Step) -> Tensor:
        """Learn from one batch. Return the backbone's first logits, for inverse supervision."""
        raise NotImplementedError

    def predict(self, inputs: Inputs) -> Prediction:
        output = self.backbone(inputs)
        return Prediction(output.logits, output.attention)


def checked_stages(config: Method.Config) -> list[Stage]:
    """Return the method's stages, or raise `InputError` if the loop cannot do what they say."""
    stages = config.stages()
    is_list = isinstance(stages, list | tuple) and all(isinstance(s, Stage) for s in stages)
    if not is_list or not stages:
        raise InputError(f"{config.name}: stages() should return a list of one or more Stage.")
    names = [stage.name for stage in stages]
    for stage in stages:
        # An earlier stage may be switched off, but the kept weights come from the last.
        fewest = int(stage is stages[-1])
        rules = {
            "name": (isinstance(stage.name, str), "text"),
            "epochs": (_fits(stage.epochs, Integral, fewest), f"a whole number from {fewest}"),
            "optimizer": (
                stage.optimizer in (None, *get_args(OptimizerName)),
                " or ".join(get_args(OptimizerName)),
            ),
            "learning_rate": (_fits(stage.learning_rate, Real, 0), "a finite number from 0"),
            "batch_size": (_fits(stage.batch_size, Integral, 1), "a whole number from 1"),
            "hinted_only": (stage.hinted_only in (True, False), "True or False"),
        }
        for field, (holds, wanted) in rules.items():
            if not holds:
                raise InputError(
                    f"{config.name}, stage {stage.name!r}: {field} = {getattr(stage, field)!r}: "
                    f"should be {wanted}."
                )
        if names.count(stage.name) > 1:
            raise InputError(f"{config.name}: two stages are named {stage.name!r}. Rename one.")
    return stages


def _fits(value: Any, kind: type, least: int) -> bool:
    """Return whether `value` is None, or a finite number of this kind that is at least `least`."""
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    return value is None or (is_number and least <= value < math.inf)


def require_hints(name: str, data: DataInfo, alternative: str = "") -> None:
    if not data.has_hints:
        raise UnsuitedDataError(
            f"{name} needs region hints, and no training question of this dataset has one. Import "
            f"it again with --hints{alternative}."
        )


class SingleStep(Method):
    """A method with one loss and one update for each batch. Subclasses write `loss`."""

    def loss(self, output: Output, batch: Batch, step: Step) -> Tensor:
        raise NotImplementedError

    def train_step(self, batch: Batch, step: Step) -> Tensor:
        output = self.backbone(batch.inputs)
        loss = self.loss(output, batch, step)
        step.log(loss=loss)
        step.update(loss, *self.groups())
        return output.logits


class TypeTable(nn.Module):
    """A fixed (question types, C) table of training statistics, such as `DataInfo.prior`."""

    table: Tensor

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.register_buffer("table", table, persistent=False)

    def forward(self, batch: Batch) -> Tensor:
        """Return each question's row, (B, C)."""
        return self.table[batch.question_types]
