"""The settings of one run."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch
from pydantic import Field, field_validator

from raygge import plugins
from raygge.backbones import Backbone, BackboneFactory, backbone_class
from raygge.backbones.pinned import Pinned
from raygge.backbones.text import TextSettings
from raygge.config import (
    AnyCase,
    Settings,
    Spec,
    identify_classes,
    merged,
    nest,
    settings_of,
    validate,
)
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.views import WholeTrain, held_out
from raygge.errors import SettingError
from raygge.methods import Method, Stage, method_class
from raygge.methods.base import OptimizerName, checked_stages, require_hints

MAX_SEED = 2**31 - 1
BLIND_OBJECTIVE = "val/contrary"


def default_objective(dataset: Dataset) -> str:
    """Return the metric that chooses among trials and epochs, unless the user names one."""
    if "dev" in dataset.sizes:
        return "dev/accuracy"
    if dataset.is_shifted and not val_holds_out_groups(dataset):
        return BLIND_OBJECTIVE
    return "val/accuracy"


def val_holds_out_groups(dataset: Dataset) -> bool:
    """Return whether val was carved by (question type, answer), which shifts its priors too."""
    return dataset.source.get("val_by") == "groups" and not dataset.source.get("val")


class TrainConfig(Spec):
    epochs: int = Field(20, ge=1)
    """Passes over the training split. `hint` and `scr` train their earlier stages first."""
    batch_size: int = Field(512, ge=1)
    """Questions in each step, over all workers together."""
    learning_rate: float = Field(1e-3, gt=0)
    """The backbone's learning rate."""
    optimizer: OptimizerName = "adamax"
    """With PyTorch's default betas."""
    weight_decay: float = Field(0, ge=0)
    """`adamw` shrinks the weights by this times the learning rate at each update, and the others
    add it as an L2 penalty. Biases and gains are spared."""
    accumulate: int = Field(1, ge=1)
    """Batches whose gradients are averaged for each update."""
    grad_clip_norm: float | None = Field(0.25, gt=0)
    """The largest L2 norm of the gradient in each update; null turns clipping off."""
    lr_schedule: Literal["constant", "linear", "cosine", "step"] = "constant"
    """`linear` and `cosine` take every learning rate to 0 at the end. `step` cuts them at
    `lr_steps`."""
    lr_decay_fraction: float = Field(0.3, gt=0, le=1)
    """The last share of the steps, over which `linear` and `cosine` fall."""
    lr_steps: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.6, 0.8)
    """The shares of the steps after which `step` cuts the rates."""
    lr_step_factor: float = Field(0.1, gt=0, le=1)
    """What each cut multiplies them by."""
    warmup: float = Field(0, ge=0, le=1)
    """The first share of the steps, over which every learning rate rises from 0."""
    init_from: str | None = None
    """A checkpoint, or the folder of a finished run or sweep, whose weights the run starts from."""
    init_revision: str | None = None
    """The hash of that checkpoint. raygge fills it in."""
    checkpoint_selection: Literal["last", "best_val"] = "last"
    """Keep the last epoch's weights, or those with the best `selection_metric`."""
    selection_metric: str | None = None
    """The `val/` or `dev/` metric by which `best_val` chooses. raygge fills in the search's
    objective, or the dataset's default one."""
    precision: Literal["float32", "bfloat16", "float64"] = "float32"
    """`bfloat16` applies to the backbone's fusion and classifier; weights and losses stay float32.
    It is slower on a CPU that only emulates it. On a GPU, `float32` products use TF32."""
    compile: bool = False
    """Train the backbone's fusion and classifier through `torch.compile`. Each run pays for
    compiling first, and dropout draws other masks."""
    onednn: bool = False
    """On a CPU, multiply the fusion's and the classifier's large `float32` matrices through oneDNN.
    It is meant for AMD's CPUs with AVX-512, and changes only the rounding."""
    cuda_graph: bool = False
    """On a GPU, replay each step as one CUDA graph where the method allows. `train/captured` is
    the share of the questions so trained. This has not yet run on a real card."""
    batching: Literal["shuffled", "by_image"] = "shuffled"
    """`by_image` keeps each image's questions together, so that a CPU projects the image once. It
    changes which questions share a batch."""
    include_val: bool = False
    """Train on the validation questions too, as the papers do. There are then no val scores."""
    dev_from_test: float = Field(0, ge=0, lt=1)
    """The share of the test images that becomes `dev`, and leaves every test figure.
    `--dev-from-test` sets it."""

    @field_validator("selection_metric")
    @classmethod
    def _not_on_test(cls, name: str | None) -> str | None:
        name = name and name.strip().lower()
        if name is not None and not name.startswith(("val/", "dev/")):
            raise ValueError("should be a val/ or dev/ metric, such as val/accuracy")
        return name

    def view(self, dataset: Dataset) -> Dataset:
        """Return `dataset` as a run with these settings sees it."""
        dataset = held_out(dataset, self.dev_from_test)
        return WholeTrain(dataset) if self.include_val and dataset.sizes["val"] else dataset

    @property
    def dtype(self) -> torch.dtype:
        return torch.float64 if self.precision == "float64" else torch.float32

    @property
    def start(self) -> Pinned | None:
        """The checkpoint from whose weights the run starts, if any."""
        return Pinned(self.init_from, self.init_revision) if self.init_from else None

    def during(self, stage: Stage) -> "TrainConfig":
        """Return these settings, with the stage's own in their place."""
        own = {name: getattr(stage, name, None) for name in type(self).model_fields}
        return self.model_copy(update={k: v for k, v in own.items() if v is not None})

    def rate_factor(self, progress: float, step: float = 0) -> float:
        """Return what multiplies every learning rate, when `progress` of the steps are done.

        The warm-up counts the coming `step` too, so that the first update is not wasted.
        """
        left = min(1, (1 - progress) / self.lr_decay_fraction)
        factor = {
            "constant": 1,
            "linear": left,
            "cosine": (1 - math.cos(math.pi * left)) / 2,
            "step": self.lr_step_factor ** sum(progress >= at - 1e-9 for at in self.lr_steps),
        }[self.lr_schedule]
        if self.warmup:
            factor *= min(1, (progress + step) / self.warmup)
        return factor


class _Seed(Spec):
    seed: int = Field(0, ge=0, le=MAX_SEED)


@dataclass(frozen=True)
class RunConfig:
    """All that decides a run's weights, apart from the data."""

    method: Method.Config
    backbone: Backbone.Config
    train: TrainConfig
    seed: int

    @classmethod
    def from_settings(cls, settings: Settings) -> "RunConfig":
        """Validate flat settings. Methods and backbones are open sets, so `name` picks the type."""
        settings = identify_classes(merged(settings))
        specs: dict[str, type[Spec]] = {
            "method": method_class(settings.get("method.name")).Config,
            "backbone": backbone_class(settings.get("backbone.name")).Config,
            "train": TrainConfig,
        }
        for path, example in _EXAMPLES.items():
            if path in settings:
                cure = f"write a setting under it, such as {example}."
                raise SettingError(f"{path} = {settings[path]!r}: {cure}", path)
        values = nest(specs, {path: v for path, v in settings.items() if path != "seed"})
        parts = {name: validate(spec, values[name], name) for name, spec in specs.items()}
        return cls(**parts, seed=validate(_Seed, {"seed": settings.get("seed", 0)}).seed)  # type: ignore[arg-type]

    @property
    def stage_epochs(self) -> list[int]:
        return [self.train.during(stage).epochs for stage in self.method.stages()]

    @property
    def epochs(self) -> int:
        """The length of the whole run: `train.epochs`, and any stages before those."""
        return sum(self.stage_epochs)

    @property
    def class_names(self) -> tuple[str, str]:
        return self.method.name, self.backbone.name

    def with_selection_metric(self, dataset: Dataset) -> "RunConfig":
        """Return this config, with the default objective if `best_val` has no metric yet."""
        if self.train.checkpoint_selection == "last" or self.train.selection_metric:
            return self
        metric = default_objective(self.train.view(dataset))
        return replace(self, train=self.train.model_copy(update={"selection_metric": metric}))

    def sources(self) -> plugins.Sources:
        """Return the user's code behind this run, which `plugins.provided` makes importable."""
        return plugins.sources(self.class_names)

    def settings(self) -> Settings:
        """Return every setting as a JSON value, which `from_settings` reads back."""
        return {
            **settings_of(self.method, "method"),
            **settings_of(self.backbone, "backbone"),
            **settings_of(self.train, "train"),
            "seed": self.seed,
        }

    def outside_files(self) -> list[Pinned]:
        """Return the pretrained model and the checkpoint that this run starts from, if any."""
        files = TextSettings.of(self.backbone).model, self.train.start
        return [file for file in files if file]

    def check(self, data: DataInfo) -> None:
        """Raise `InputError` if this run cannot train on `data`."""
        method_class(self.method.name).check(AnyCase(self.settings()), data)
        backbone_class(self.backbone.name).check(self.backbone, data)
        with plugins.explained(f"the stages of {self.method.name} cannot be listed"):
            stages = checked_stages(self.method)
        for stage in stages:
            if stage.hinted_only and stage.epochs != 0:
                require_hints(f"the stage {stage.name!r} of {self.method.name}", data)

    def build(self, data: DataInfo) -> Method:
        """Return the method with its starting weights, which depend only on the seed."""
        torch.manual_seed(self.seed)
        make_backbone = BackboneFactory(backbone_class(self.backbone.name), self.backbone, data)
        method = method_class(self.method.name)(self.method, make_backbone, data)
        for module in method.modules():
            if isinstance(module, Backbone):
                module.use_bfloat16 = self.train.precision == "bfloat16"
                module._use_onednn = self.train.onednn and self.train.precision == "float32"
        return method.to(self.train.dtype)


_EXAMPLES = {
    "method": "method.name: gge",
    "backbone": "backbone.name: updn",
    "train": "train.epochs: 3",
}
