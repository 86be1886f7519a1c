"""Chooses the settings that only prediction reads, from one trained model and never on test."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from raygge.backbones.base import Backbone, Output
from raygge.config import Settings
from raygge.data.batch import Inputs
from raygge.data.dataset import Dataset
from raygge.data.splits import Metric
from raygge.methods import Method
from raygge.results.ranking import Requirement, shortfall
from raygge.results.run import InferenceSearch, TestAccess
from raygge.training.checkpoint import Checkpoint
from raygge.training.config import RunConfig
from raygge.training.evaluation import epoch_metrics, predict_together, scored_splits


def choose_inference(
    search: InferenceSearch,
    final: Checkpoint,
    dataset: Dataset,
    test: TestAccess,
    device: torch.device,
) -> tuple[Settings, dict[str, float]]:
    """Return the best combination and the model's scores with it. Its own values win a tie."""
    assert final.metrics is not None
    grid, objective = search["grid"], search["objective"]
    requirements = [Requirement.parse(text) for text in search.get("require", ())]
    metrics = [objective, *(requirement.metric for requirement in requirements)]
    needed = {Metric.parse(metric).split for metric in metrics}
    splits = scored_splits(dataset, test=test != "never")
    judged = [split for split in splits if split in needed]

    def merit(found: dict[str, float]) -> tuple[float, float]:
        return -shortfall(requirements, found), search["sign"] * found.get(objective, 0)

    own = {path: final.settings[path] for path in grid}
    choices = (dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values()))
    others = [choice for choice in choices if choice != own]
    tried = zip(others, _scores(final, others, dataset, judged, device), strict=True)
    best, found = max([(own, final.metrics), *tried], key=lambda each: merit(each[1]))
    if best is not own:
        rest = [split for split in splits if split not in needed]
        found |= _scores(final, [best], dataset, rest, device)[0]
    return best, final.metrics | found


def _scores(
    final: Checkpoint,
    choices: list[Settings],
    dataset: Dataset,
    splits: list[str],
    device: torch.device,
) -> list[dict[str, float]]:
    """Return the metrics of each choice. They share their weights, and one pass of the backbone."""
    found: list[dict[str, float]] = [{} for _ in choices]
    if not choices or not splits:
        return found
    methods: list[Method] = []
    for choice in choices:
        method = final.rebuilt(RunConfig.from_settings(final.settings | choice), device)
        if methods:
            method.load_state_dict(methods[0].state_dict(), assign=True)
            method.backbone = methods[0].backbone
        methods.append(method)
    batch_size = final.settings["train.batch_size"]
    with _answering_once(methods[0].backbone):
        for split in splits:
            predicted = predict_together(methods, dataset, split, batch_size)
            for metrics, own in zip(found, predicted, strict=True):
                metrics |= epoch_metrics(methods[0], dataset, split, own)
    return found


@contextlib.contextmanager
def _answering_once(backbone: Backbone) -> Iterator[None]:
    """Make the backbone repeat its last output, for as long as it gets the very same inputs."""
    forward = backbone.forward
    last: tuple[Inputs, Output] | None = None

    def remembering(inputs: Inputs, *others: Any, **named: Any) -> Output:
        nonlocal last
        if others or named:
            return forward(inputs, *others, **named)
        if last is None or last[0] is not inputs:
            last = inputs, forward(inputs)
        # A method may change what it gets in place.
        return Output._make(part if part is None else part.clone() for part in last[1])

    vars(backbone)["forward"] = remembering
    try:
        yield
    finally:
        del vars(backbone)["forward"]
