"""Starts a run from the weights of the checkpoint that `train.init_from` names."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from raygge.backbones.pinned import locate
from raygge.config import section
from raygge.data.dataset import Dataset
from raygge.data.vocabulary import Vocabulary, positions
from raygge.errors import InputError
from raygge.methods import Method
from raygge.training.checkpoint import Checkpoint
from raygge.training.config import RunConfig
from raygge.training.overlap import are_among, train_hashes

_PRETRAINED = "encoder.model."


def start_from(config: RunConfig, method: Method, dataset: Dataset) -> None:
    """Load the backbone. The same method, on the same data, also gets whatever else fits."""
    if config.train.start is None:
        return
    path, saved = config.train.init_from, Checkpoint.load(locate(config.train.start))
    own, given = method.backbone.state_dict(), section(saved.weights, "backbone")
    # A text encoder that was frozen is not in its checkpoint, and may now be tuned from the start.
    given = {name: w for name, w in own.items() if name.startswith(_PRETRAINED)} | given
    if saved.data.vocabulary != dataset.vocabulary:
        given |= _with_known_rows(own, given, dataset.vocabulary, saved.data.vocabulary)
    if misfits := [n for n in own | given if _shape(own, n) != _shape(given, n)]:
        raise InputError(
            f"train.init_from: {path} holds another backbone. Its {misfits[0]} is "
            f"{_shape(given, misfits[0])}, and this run's is {_shape(own, misfits[0])}. Use the "
            "backbone settings that it was trained with."
        )
    before = saved.settings.get("backbone.text_encoder", "gru")
    if before != config.settings().get("backbone.text_encoder", "gru"):
        raise InputError(f"train.init_from: {path} has another backbone.text_encoder, {before}.")
    is_same_method = saved.settings["method.name"] == config.method.name
    if is_same_method and saved.fingerprint == dataset.fingerprint:
        whole = method.state_dict()
        fitting = {n: w for n, w in saved.weights.items() if _shape(whole, n) == tuple(w.shape)}
        method.load_state_dict(fitting, strict=False)
    method.backbone.load_state_dict(given)


def check_unseen(config: RunConfig, dataset: Dataset) -> None:
    """Refuse a checkpoint that has learnt the questions on which this run will be scored."""
    if config.train.start is None:
        return
    path, saved = config.train.init_from, Checkpoint.load(locate(config.train.start))
    if saved.trained_on is None:
        return
    dataset = config.train.view(dataset)
    # A question that this run's own train repeats is no fault of the checkpoint.
    learnt = np.setdiff1d(saved.trained_on.numpy(), train_hashes(dataset))
    if not len(learnt):
        return
    for split in dataset.sizes:
        if split != "train" and (seen := are_among(dataset, split, learnt).sum()):
            raise InputError(
                f"train.init_from: {path} was trained on {seen:,} of the {dataset.sizes[split]:,} "
                f"questions of this dataset's {split} split, so its scores would be too high."
            )


def _shape(weights: dict[str, Tensor], name: str) -> object:
    return tuple(weights[name].shape) if name in weights else "absent"


def _with_known_rows(
    own: dict[str, Tensor], given: dict[str, Tensor], new: Vocabulary, old: Vocabulary
) -> dict[str, Tensor]:
    """Return the layers that have a row for each word or answer, with the known rows filled in."""
    lists = {
        "encoder.embedding.weight": (new.words, old.words),
        "classifier.2.weight": (new.answers, old.answers),
        "classifier.2.bias": (new.answers, old.answers),
    }
    found = {}
    for name in lists.keys() & own.keys() & given.keys():
        if own[name].shape[1:] == given[name].shape[1:]:
            ours, theirs = _shared_rows(*lists[name])
            found[name] = own[name].clone()
            found[name][ours] = given[name][theirs].to(own[name])
    if (matrix := found.get("classifier.2.weight")) is not None:
        # The layer divides by its matrix's norm, which the other rows have changed.
        scale = given["classifier.2.gain"] / given["classifier.2.weight"].norm()
        found["classifier.2.gain"] = matrix.norm() * scale.to(matrix)
    return found


def _shared_rows(new: Sequence[str], old: Sequence[str]) -> Tensor:
    """Return the rows (2, n) of the names that both lists have."""
    rows = positions(old)
    pairs = [(row, rows[name]) for row, name in enumerate(new) if name in rows]
    return torch.tensor(pairs, dtype=torch.long).view(-1, 2).T
