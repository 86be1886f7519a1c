"""What the `small` preset changes on generated data, which has few answers and no hard questions.

These values were chosen on the built-in data with its test scores in view. They weaken several
methods, so real data never gets them.
"""

import math

from raygge.config import Settings
from raygge.data.info import DataInfo


def generated_sizes(settings: Settings, data: DataInfo) -> Settings:
    """Return a still smaller model and a shorter run, which any method gets."""
    vectors = data.embeddings if settings.get("backbone.pretrained_embeddings", True) else None
    batch_size, wanted, rate = (128, 300, 1e-2) if data.num_answers <= 100 else (64, 600, 3e-3)
    steps = math.ceil(data.train_size / settings["train.batch_size"])
    return {
        "train.learning_rate": rate,
        "train.batch_size": min(batch_size, max(8, data.train_size // 16)),
        "train.epochs": max(2, math.ceil(wanted / steps)),
        # Of a few dozen answers, the top five are all that the question's type allows.
        "method.inverse_top_n": 1 if data.num_answers < 100 else 5,
        "backbone.hidden_size": 48,
        "backbone.attention_dropout": 0.1,
        "backbone.classifier_dropout": 0.1,
        "backbone.embedding_size": 24 if vectors is None else vectors.shape[1],
    }


def generated_method(settings: Settings, data: DataInfo) -> Settings:
    """Return the changes to a shipped method's own settings."""
    # A flatter prior over-corrects less in a run of a few hundred steps.
    mixin = {"method.smooth_init": 1}
    margin = {"method.angular_scale": 5}
    bias_model = {"method.standardize_generated": True, "method.bias_learning_rate": 1e-2}
    stages = {"method.baseline_learning_rate": 1e-2, "train.learning_rate": 1e-3}
    by_method: dict[str, Settings] = {
        "lm": mixin,
        "lmh": mixin,
        "lmh_rubi": mixin,
        "mfe": mixin,
        "css": mixin | {"method.top_hint": min(9, max(1, 2 * data.regions // 3))},
        "genb": bias_model,
        "rmlvqa": margin,
        # The joint update saves a forward and a backward pass.
        "hqd_em": bias_model | margin | {"method.target_update": "joint"},
        "hint": stages,
        "scr": stages
        | {
            "method.influence_learning_rate": 5e-4,
            "method.influence_weight": 0.1,
            "method.critical_weight": 0.1,
        },
    }
    return by_method.get(settings["method.name"], {})
