import dataclasses
import math

import numpy as np
import pytest
import torch

from raygge.data.info import DataInfo
from raygge.data.loading import Loader
from raygge.errors import InputError
from raygge.installation import find
from raygge.methods import METHODS
from raygge.methods.inverse_supervision import learn
from raygge.search.space_file import SpaceFile
from raygge.training.presets import PRESETS, choose_presets, resolve
from raygge.training.step import Stepper


@pytest.fixture(scope="module")
def data(tiny):
    return DataInfo.of(tiny)


def changes(data, settings):
    """What `released` sets differently from `paper`."""
    paper = resolve(settings, ["paper"], data).settings()
    released = resolve(settings, ["released"], data).settings()
    return {path: value for path, value in released.items() if paper.get(path) != value}


def named(text):
    """Settings from "gge biases=q", for short tables."""
    name, *pairs = text.split()
    found = dict(pair.split("=") for pair in pairs)
    return {"method.name": name} | {k if "." in k else f"method.{k}": v for k, v in found.items()}


GGE = {"train.epochs": 25, "method.pseudo_label_detach": False, "method.shortcut_head": "rubi"}
INNER = GGE | {"method.shortcut_tap": "inner"}
RELEASED = {
    "baseline": {"train.epochs": 25},
    "baseline backbone.name=vision_only": {"train.epochs": 25, "backbone.attention": "question"},
    "gge": INNER,
    "gge biases=sf": GGE,
    "gge schedule=iter": INNER | {"method.stale_momentum": True},
    "gge biases=q": INNER,
    "gge biases=q shortcut_squash=none": GGE,
    "gge backbone.name=ban": INNER,
    "gge backbone.name=smrl": INNER,
    "gge loss_family=sxce": {p: v for p, v in INNER.items() if p != "method.pseudo_label_detach"},
    "genb": {},
    "rmlvqa": {},
    "rubi": {"train.epochs": 30, "train.learning_rate": 2e-3},
    "lmh": {"train.epochs": 25},
    "css": {},
    "hqd_em": {
        "backbone.name": "ban",
        "backbone.glimpses": 4,
        "backbone.counter": True,
        "backbone.glimpse_relu": False,
        "backbone.region_dropout": 0.5,
        "method.supcon_form": "batch",
        "method.hqd_sampling": "padded_batch",
        "method.hqd_every": 2,
        "method.debias_image": "noise",
        "method.hqd_margin_mode": "none",
        "method.beta_schedule": "step",
        "method.ce_form": "broadcast",
    },
}


@pytest.mark.parametrize("text", RELEASED)
def test_released_differs_from_paper_in_these_settings_only(data, text):
    assert changes(data, named(text)) == RELEASED[text]


# optimizer, learning rate, batch size, epochs
TRAINING = {
    "baseline": ("adamax", 1e-3, 512, 20),
    "gge": ("adamax", 1e-3, 512, 20),
    "hint": ("adam", 2e-5, 384, 12),
    "scr": ("adam", 1e-4, 512, 9),
    "genb": ("adamax", 1e-3, 512, 25),
    "rmlvqa": ("adamax", 2e-3, 512, 30),
    "hqd_em": ("adamax", 5e-4, 300, 60),
}
MARGIN = "angular_scale=16 margin_noise_std=0.1 beta_step_size=0.1 beta_step_epochs=15 "
MARGIN += "beta_start=1 beta_end=0 supcon_temperature=1 angular_weight=1 ce_weight=1 "
MARGIN += "supcon_weight=1 inference_alpha=0.5"
BIAS = "gt_weight=1 gan_weight=1 distill_weight=5 noise_size=128 "
BIAS += "generator_bn_eps=0.8 debias_image=real debias_loss=bce debias_weight=1 "
BIAS += "standardize_generated=false"
PAPER = [
    "baseline loss_family=bce inverse_supervision=false inverse_top_n=5 train.grad_clip_norm=0.25 "
    "train.lr_schedule=constant train.checkpoint_selection=last backbone.name=updn "
    "backbone.hidden_size=1024 backbone.embedding_size=300 backbone.attention_dropout=0.2 "
    "backbone.classifier_dropout=0.5 backbone.initialization=default",
    "gge biases=dq schedule=tog loss_family=bce pseudo_label=paper pseudo_label_detach=true "
    "shortcut_head=mlp2 shortcut_tap=output shortcut_squash=sigmoid shortcut_hidden_size=1024 "
    "branch_loss_weight=1",
    "rubi question_loss_weight=1 input=question shortcut_hidden_size=1024",
    "lm entropy_weight=0 smooth_init=-1",
    "lmh entropy_weight=0.36 smooth_init=-1",
    "hint weight=2 invert_hints=false baseline_epochs=20 baseline_optimizer=adamax "
    "baseline_learning_rate=1e-3 baseline_batch_size=512",
    "scr proposals=5 competitors=4 influence_weight=3 critical_weight=1000 influence_epochs=7 "
    "influence_learning_rate=5e-5",
    "css base=lmh question_prob=0.5 top_hint=9 top_words=1 mass=0.65 sharpness=10 pick_order=hint",
    "cf_vqa question_weight=1 vision_weight=1",
    "adv_reg adv_weight=0.005 entropy_gap_weight=0.05",
    "rand_img random_weight=5",
    "poe smoothing=0.01",
    "sum_dq combine=mean",
    f"genb {BIAS} distill_form=raw_logit bias_learning_rate=1e-3 disc_learning_rate=1e-3",
    f"rmlvqa {MARGIN} margin_temperature=0.2 margin_min_count=50 margin_entropy_limit=4.5 "
    "beta_schedule=step supcon_form=batch inference_temperature=0.2",
    f"hqd_em {BIAS} {MARGIN} bias_learning_rate=5e-4 disc_learning_rate=5e-4 "
    "margin_temperature=0.3 margin_min_count=50 margin_entropy_limit=4.5 beta_schedule=linear "
    "supcon_form=per_anchor inference_temperature=0.3 hqd_prefix=first_tokens hqd_prefix_tokens=2 "
    "hqd_keep_nouns=false hqd_sampling=per_question hqd_every=1 hqd_subnet=projection "
    "hqd_fusion=sum hqd_margin_mode=instance hqd_margin_weight=0.5 target_update=two_step "
    "use_em=true distill_form=softmax_kl backbone.name=updn",
]


@pytest.mark.parametrize("name", TRAINING)
def test_the_papers_training_settings(data, name):
    train = resolve(named(name), ["paper"], data).train
    assert (train.optimizer, train.learning_rate, train.batch_size, train.epochs) == TRAINING[name]


@pytest.mark.parametrize("text", PAPER, ids=lambda text: text.split()[0])
def test_the_papers_method_settings(data, text):
    assert resolve(named(text.split()[0]), ["paper"], data) == resolve(named(text), [], data)


def test_later_layers_win(data):
    def config(*presets, **settings):
        return resolve({"method.name": "gge", **settings}, presets, data)

    assert config("small", "released").train.epochs == 25
    assert config("small", "released").backbone.hidden_size == config("small").backbone.hidden_size
    assert config("released", "small").train == config("small").train
    assert config("released", "small").method.shortcut_head == "rubi"
    assert config("small", "paper") == config()
    assert config("small", **{"train.epochs": 7}).train.epochs == 7


@pytest.mark.parametrize("settings", [{}, {"train.batch_size": 200}])
def test_small_trains_for_at_least_300_steps(data, settings):
    train = resolve({"method.name": "hqd_em"} | settings, ["small"], data).train
    assert train.epochs * math.ceil(data.train_size / train.batch_size) >= 300


SIZES_AND_RATES = ("_size", "_sizes", "_learning_rate", "_optimizer")
STAGE_LENGTHS = ("method.baseline_epochs", "method.influence_epochs", "method.concept_epochs")


def maths(settings):
    """The method's own settings, less those that only size it or drive an optimiser."""
    return {
        path: value
        for path, value in settings.items()
        if path.startswith("method.") and path not in STAGE_LENGTHS
        if path == "method.beta_step_size" or not path.endswith(SIZES_AND_RATES)
    }


def test_on_real_data_small_gives_gge_the_released_branch(data):
    real = dataclasses.replace(data, generated=False)
    small, released = (resolve(named("gge"), [name], real) for name in ("small", "released"))
    assert maths(small.settings()) == maths(released.settings())


def test_under_small_the_rate_and_the_length_follow_the_width(data):
    large = dataclasses.replace(data, generated=False, train_size=50_000)

    def recipe(text):
        config = resolve(named(text), ["small"], large)
        return config.backbone, config.train

    assert recipe("gge") == recipe("baseline backbone.hidden_size=256")
    assert recipe("gge backbone.hidden_size=64") == recipe("baseline")
    (_, wide), (_, narrow) = recipe("gge"), recipe("baseline")
    assert wide.epochs > narrow.epochs
    assert wide.learning_rate < narrow.learning_rate


@pytest.mark.parametrize("name", [name for name in METHODS if name != "gge"])
def test_on_real_data_small_keeps_the_papers_method_and_its_ranges(data, name):
    real = dataclasses.replace(data, generated=False)
    paper, small = (
        SpaceFile(find("space", name), [preset], {}, real) for preset in ("paper", "small")
    )
    assert maths(small.config({}).settings()) == maths(paper.config({}).settings())
    assert maths(small.ranges) == maths(paper.ranges)
    assert small.inference == paper.inference
    assert small.config({}).backbone.hidden_size <= 128
    for size in (2_000, 400_000):
        sized = dataclasses.replace(real, train_size=size)
        assert SpaceFile(find("space", name), ["small"], {}, sized).defaults()[1] == []


def test_the_hqd_em_space_reaches_the_released_margin(data):
    real = dataclasses.replace(data, generated=False)
    space = SpaceFile(find("space", "hqd_em"), ["small"], {}, real)
    released = resolve(named("hqd_em"), ["released"], real).settings()
    found = space.config(space.draw(lambda path, own: own.nearest(released[path]))).settings()
    margin = [p for p in released if "margin" in p or "beta" in p or p.endswith("angular_scale")]
    assert {path: found[path] for path in margin} == {path: released[path] for path in margin}


def test_an_unknown_preset_is_refused(tiny):
    with pytest.raises(InputError, match="Did you mean 'small'"):
        choose_presets(["smal"], tiny)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("name", METHODS)
def test_every_method_takes_a_step_under_every_preset(tiny, data, name, preset):
    # The paper's width only makes the same step slow.
    config = resolve({"method.name": name, "backbone.hidden_size": 16}, [preset], data)
    cpu = torch.device("cpu")
    method, batch = config.build(data), Loader(tiny, "train", cpu).batch(np.arange(8))
    *_, last = (method.backbone.classifier or method.backbone).parameters()
    before = last.clone()
    stepper = Stepper(method, config.train, 0, cpu)
    for epoch in (0, config.epochs - 1):
        stepper.start_epoch(epoch)
        stepper.start_batch(0, 1, 8)
        learn(method, batch, stepper)
        assert stepper.finish_epoch()
    assert not torch.equal(last, before)
    assert method.eval().predict(batch.inputs).scores.isfinite().all()
