"""Tiny Hugging Face models with random weights, saved as the real ones are."""

import atexit
import functools
import shutil
import string
import tempfile
from pathlib import Path

import torch

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_WORDS = ["what", "color", "is", "the", "red", "cup", "how", "many"]
_LETTERS = string.ascii_lowercase + string.digits
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "?", "'", *_WORDS, *_LETTERS]
PIECES += [f"##{letter}" for letter in _LETTERS]
_SIZES = {"vocab_size": len(PIECES), "hidden_size": 16, "num_attention_heads": 2}
_SIZES |= {"intermediate_size": 16, "initializer_range": 0.2}


def _saved(kind, **options):
    import transformers

    folder = Path(tempfile.mkdtemp(prefix="raygge-model-")).resolve()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **_SIZES | options)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    vocabulary = {piece: number for number, piece in enumerate(PIECES)}
    transformers.BertTokenizer(vocabulary).save_pretrained(folder)
    return str(folder)


@functools.cache
def tiny_text(kind="bert"):
    return _saved(kind, num_hidden_layers=1, pad_token_id=0)


@functools.cache
def tiny_lxmert(feature_size):
    return _saved("lxmert", l_layers=1, x_layers=1, r_layers=1, visual_feat_dim=feature_size)


def with_model(settings, feature_size):
    """Give a run on LXMERT a tiny one. Its weights are random, so they need a high rate."""
    if settings.get("backbone.name") != "lxmert":
        return settings
    rates = {"backbone.text_learning_rate": 3e-3, "backbone.fusion_learning_rate": 3e-3}
    return {"backbone.text_encoder": tiny_lxmert(feature_size)} | rates | settings
