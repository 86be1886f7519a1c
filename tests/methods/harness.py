"""Stand-ins that let a method's real `train_step` run on given tensors."""

import random
from dataclasses import dataclass

import torch
from torch import nn

from raygge.backbones import Backbone, BackboneFactory, Output
from raygge.data.batch import Batch, Inputs
from raygge.data.info import DataInfo
from raygge.data.vocabulary import Vocabulary
from raygge.methods import method_class
from raygge.methods.shortcut import Shortcut
from raygge.training.config import RunConfig
from tests.support import assert_golden

PAD = 9
# Golden files name a switch with its owner's prefix, which settings leave out.
PREFIXES = ("gge_", "css_", "ban_", "vision_only_", "hint_")


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def leaves(case, *names):
    found = case["inputs"]
    return {name: tensor(found[name]).requires_grad_() for name in names if name in found}


def switches(case):
    """A case's switches under their names in a config."""
    return {
        name.removeprefix(next((p for p in PREFIXES if name.startswith(p)), "")): value
        for name, value in case["switches"].items()
        if name not in ("method", "backbone")
    }


def info(answers=7, prior=None, regions=3, feature_size=2, words=PAD):
    prior = torch.ones(6, answers, dtype=torch.float64) / answers if prior is None else prior
    return DataInfo(
        vocabulary=Vocabulary([f"w{n}" for n in range(words)], [f"a{n}" for n in range(answers)]),
        train_size=6,
        regions=regions,
        feature_size=feature_size,
        has_boxes=True,
        has_hints=True,
        has_nouns=True,
        prior=prior,
        votes=torch.ones_like(prior),
    )


def batch_of(labels, *, regions=3, hints=None):
    """Each question has its own type, so a table's rows are the questions' rows."""
    size = len(labels)
    features = torch.zeros(size, regions, 2, dtype=torch.float64)
    return Batch(
        inputs=Inputs(features, torch.arange(5).repeat(size, 1)),
        labels=labels,
        question_types=torch.arange(size),
        lengths=torch.full((size,), 5),
        prefix_lengths=torch.full((size,), 2),
        hints=hints,
    )


def build(name, data=None, *, backbone="updn", **options):
    """A small method in float64, with the paper's settings under `options`."""
    settings = method_class(name).paper | {
        "method.name": name,
        "backbone.name": backbone,
        "backbone.hidden_size": 5,
        "backbone.embedding_size": 3,
        "backbone.attention_dropout": 0,
        "backbone.classifier_dropout": 0,
        "train.precision": "float64",
    }
    narrow = {"shortcut_hidden_size": 4, "generator_sizes": [4], "discriminator_sizes": [4]}
    fields = method_class(name).Config.model_fields
    options = {key: value for key, value in narrow.items() if key in fields} | options
    settings |= {f"method.{key}": value for key, value in options.items()}
    return RunConfig.from_settings(settings).build(data or info())


def fixed_backbone(logits, joint=None):
    """A backbone whose logits are given, or are a function of its inputs."""

    class Fixed(Backbone):
        def forward(self, inputs, words=None):
            found = logits(inputs) if callable(logits) else logits
            blank = found.new_zeros(len(found), 5)
            return Output(found, blank if joint is None else joint, blank, None)

    config = Backbone.Config(name="fixed", hidden_size=5, embedding_size=3)
    return BackboneFactory(Fixed, config, info())().double()


class FixedBranch(nn.Module):
    def __init__(self, logits, inner=None):
        super().__init__()
        self.shortcut = Shortcut(logits, logits if inner is None else inner)

    def forward(self, feature):
        return self.shortcut


def share_weight(module, name, leaf):
    """Make `leaf` the module's weight, so that gradients arrive at it."""
    delattr(module, name)
    setattr(module, name, leaf)


@dataclass
class Update:
    loss: torch.Tensor
    groups: tuple[str, ...]
    clip_apart: bool


class Recorder:
    """A `Step` that keeps what it is given and moves nothing."""

    def __init__(self, *, epoch=0, epochs=1, batch_index=0, stage="main", noise=None, seed=0):
        self.epoch, self.epochs, self.batch_index, self.stage = epoch, epochs, batch_index, stage
        self.progress = epoch / epochs
        self.shared_rng = random.Random(seed)
        self.size, self.noise = 6, noise
        self.generator = torch.Generator().manual_seed(seed)
        self.updates, self.logged = [], {}

    def update(self, loss, *groups, clip_apart=False):
        self.updates.append(Update(loss, groups, clip_apart))

    def gather(self, x):
        return x

    def randn(self, *shape):
        if self.noise is not None and self.noise.shape[1:] == shape:
            return self.noise
        return torch.randn(self.size, *shape, dtype=torch.float64, generator=self.generator)

    def rand(self, *shape):
        return torch.rand(self.size, *shape, dtype=torch.float64, generator=self.generator)

    def log(self, **values):
        self.logged |= values


def spy(function, calls):
    """`function`, which now also appends its arguments to `calls`."""

    def wrapper(*arguments):
        calls.append(arguments)
        return function(*arguments)

    return wrapper


def assert_outputs(case, found):
    """Every output that the case lists, so none can be passed over."""
    for name, expected in case["outputs"].items():
        assert_golden(found[name], expected)


def assert_gradients(expected, loss, inputs):
    assert expected
    for name, values in expected.items():
        (found,) = torch.autograd.grad(
            loss, inputs[name], retain_graph=True, materialize_grads=True
        )
        assert_golden(found, values)
