"""Chooses the settings that only prediction reads, from one trained model and never on test."""

import itertools

import torch

from raygge.config import Settings
from raygge.data.dataset import Dataset
from raygge.data.splits import Metric
from raygge.results.run import InferenceSearch, TestAccess
from raygge.training.checkpoint import Checkpoint
from raygge.training.config import RunConfig
from raygge.training.evaluation import evaluate, scored_splits


def choose_inference(
    search: InferenceSearch,
    final: Checkpoint,
    dataset: Dataset,
    test: TestAccess,
    device: torch.device,
) -> tuple[Settings, dict[str, float]]:
    """The best combination, and the model's scores with it. Its own values win a tie."""
    assert final.metrics is not None

    def scores(choice: Settings, splits: list[str]) -> dict[str, float]:
        config = RunConfig.from_settings(final.settings | choice)
        method = final.rebuilt(config, device)
        return evaluate(method, dataset, splits, config.train.batch_size)

    grid, splits = search["grid"], scored_splits(dataset, test=test != "never")
    judged = [split for split in splits if split == Metric.parse(search["objective"]).split]
    own = {path: final.settings[path] for path in grid}
    choices = (dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values()))
    tried = [(own, final.metrics), *((c, scores(c, judged)) for c in choices if c != own)]
    best, found = max(tried, key=lambda each: search["sign"] * each[1].get(search["objective"], 0))
    if best is not own:
        found |= scores(best, [split for split in splits if split not in judged])
    return best, final.metrics | found
