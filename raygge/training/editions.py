"""What the presets were when older work began, so that the same command still resumes it.

An edition is a set of defaults: the presets, the shipped spaces and the default objective. A
results folder keeps the edition that it began with, which is its format's version.
"""

from raygge.config import Settings
from raygge.data.info import DataInfo
from raygge.results import layout

EDITION = layout.FORMAT_VERSION

# Settings that the first edition lacked, with the values that mean what their absence did.
_ADDED: dict[str, Settings] = {
    "": {
        "train.dev_from_test": 0,
        "train.weight_decay": 0,
        "train.accumulate": 1,
        "train.lr_steps": [0.6, 0.8],
        "train.lr_step_factor": 0.1,
        "train.warmup": 0,
        "train.cuda_graph": False,
        "train.onednn": False,
        "train.init_from": None,
        "train.init_revision": None,
        "backbone.text_encoder": "gru",
        "backbone.text_revision": None,
        "backbone.text_learning_rate": None,
        "backbone.freeze_text": False,
        "backbone.text_dropout": True,
    },
    "gge": {"method.stale_momentum": False},
    "rmlvqa": {"method.ce_form": "plain"},
    "hqd_em": {"method.ce_form": "plain"},
    "cf_vqa": {"method.labels": "soft"},
}
_FIRST_PAPER: dict[str, Settings] = {
    "hqd_em": {"method.margin_min_count": 0, "method.margin_entropy_limit": None}
}


def without_unused_additions(settings: Settings) -> Settings:
    """Return what names a run, which stays the same when a release adds a setting.

    Empty mappings have never been part of a name.
    """
    settings = {path: value for path, value in settings.items() if value != {}}
    added = _ADDED[""] | _ADDED.get(settings["method.name"], {})
    return {p: value for p, value in settings.items() if p not in added or added[p] != value}


def first_paper(method: str) -> Settings:
    """Return where the first edition's `paper` preset differed from today's."""
    return _FIRST_PAPER.get(method, {})


def first_released(settings: Settings, data: DataInfo) -> Settings:
    """Return where the first edition's `released` preset differed from today's."""
    name = settings["method.name"]
    values = dict(_ADDED.get(name, {}))
    if name == "gge" and settings["method.biases"] == "q":
        values["method.shortcut_tap"] = "inner"
    if name == "hqd_em":
        values["method.ce_weight"] = settings["train.batch_size"] / data.num_answers
        values |= {"method.margin_min_count": 50, "method.margin_entropy_limit": 4.5}
    return values
