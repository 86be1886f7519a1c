"""Trains the real runs to which the surrogate is fitted. None of them is scored on test.

    python -m benchmarks.search.pool DATASET POOL.jsonl [--space rmlvqa] [--runs 200]

Each run adds a line to the file, so the command can be stopped and run again. Half of the runs are
drawn at random. TPE draws the next three tenths, so that the surrogate knows the good region, and
the rest repeat the leaders on other seeds, which shows how much of a score is luck.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import optuna
import torch

from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.errors import DivergedError
from raygge.installation import find
from raygge.results.run import Epoch, InferenceSearch
from raygge.search.space import Params, Space
from raygge.training.config import BLIND_OBJECTIVE
from raygge.training.inference_search import choose_inference
from raygge.training.loop import fit

EPOCHS = 3
"""This is what `small` trains on the VQA-CP v2 sample. On less data, the runs are shorter."""

Record = dict[str, Any]


def open_space(name: str, dataset: Dataset) -> Space:
    return Space(find("space", name), ["small"], {"train.epochs": EPOCHS}, DataInfo.of(dataset))


def read(pool: Path) -> list[Record]:
    return [json.loads(line) for line in pool.read_text().splitlines()] if pool.exists() else []


def train(
    space: Space,
    dataset: Dataset,
    params: Params,
    seed: int,
    directory: Path | None = None,
    report: Callable[[list[Epoch]], None] = lambda history: None,
) -> Record:
    """Return the objective after each epoch, and its final `value`, which is None on divergence."""
    config, started = space.config(params | {"seed": seed}), time.process_time()
    record: Record = {"params": params, "seed": seed, "curve": [], "value": None}
    try:
        final = fit(config, dataset, directory, report=report)
    except DivergedError:
        return record
    grid = space.inference_for(config.settings())
    search = InferenceSearch(grid=grid, objective=BLIND_OBJECTIVE, sign=1)
    _, metrics = choose_inference(search, final, dataset, "never", torch.device("cpu"))
    return record | {
        "curve": [epoch["metrics"][BLIND_OBJECTIVE] for epoch in final.history],
        "value": metrics[BLIND_OBJECTIVE],
        "seconds": time.process_time() - started,
    }


def next_run(space: Space, done: list[Record], runs: int) -> tuple[Params, int]:
    """Return the settings and the seed of the run that follows those `done`."""
    count, scored = len(done), [record for record in done if record["value"] is not None]
    if count == 0:
        return space.defaults()[0], 0
    if (repeat := count - round(0.8 * runs)) >= 0:
        firsts = sorted((r for r in scored if r["seed"] == 0), key=lambda r: -r["value"])
        return firsts[repeat // 2 * 2]["params"], 1 + repeat % 2  # every other one of the leaders
    is_random = count < runs // 2
    sampler = optuna.samplers.RandomSampler if is_random else optuna.samplers.TPESampler
    study = optuna.create_study(direction="maximize", sampler=sampler(seed=count))
    for record in scored:
        params = record["params"]
        ranges = {path: space.ranges[path].distribution() for path in params}
        trial = optuna.create_trial(params=params, distributions=ranges, value=record["value"])
        study.add_trial(trial)
    live = study.ask()
    return space.draw(lambda path, found: found.suggest(live, path)), 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("pool", type=Path)
    parser.add_argument("--space", default="rmlvqa")
    parser.add_argument("--runs", type=int, default=200)
    given = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    torch.set_num_threads(1)
    data = Dataset(given.dataset)
    searched = open_space(given.space, data)
    while len(records := read(given.pool)) < given.runs:
        line = json.dumps(train(searched, data, *next_run(searched, records, given.runs)))
        with given.pool.open("a") as file:
            print(line, file=file)
