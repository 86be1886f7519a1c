"""Loads a model and its tokenizer with `transformers`. No code from the model's files is run."""

import functools
from typing import Any

import torch

from raygge.backbones.pinned import Pinned, locate, missing_extra
from raygge.errors import InputError


@functools.lru_cache(maxsize=8)
def model_config(source: Pinned) -> Any:
    return _load("AutoConfig", source)


@functools.lru_cache(maxsize=8)
def tokenizer(source: Pinned) -> Any:
    found = _load("AutoTokenizer", source)
    # Without its files, a tokenizer is still built, and knows only its special pieces.
    if not found.is_fast or len(found) <= len(found.all_special_ids):
        raise InputError(f"{source.name} has no usable tokenizer. Save one beside the model.")
    return found


def model(source: Pinned) -> Any:
    """Return a new copy in float32. Loading leaves the run's random draws as they were."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)  # for layers that the files lack, such as a pooler
        return _load("AutoModel", source, dtype=torch.float32)


def _load(kind: str, source: Pinned, **options: Any) -> Any:
    try:
        import transformers
    except ImportError:
        raise missing_extra(source.name) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder = locate(source)
    try:
        return getattr(transformers, kind).from_pretrained(
            folder, trust_remote_code=False, **options
        )
    except MemoryError:
        raise
    except Exception as error:  # Each file format has errors of its own.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"transformers cannot load {source.name}: {reason}") from None
