"""Trains the real runs on which searches and pruners are compared. None is scored on test.

    python -m benchmarks.search.pool DATASET POOL.jsonl [--space hqd_em] [--runs 20]

Each run adds a line to the file, so the command can be stopped and run again. Half of the runs are
drawn at random. TPE draws the next three tenths, so that the surrogate knows the good region, and
the rest repeat the leaders on other seeds, which shows how much of a score is luck.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import optuna
import torch

from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.errors import DivergedError
from raygge.installation import find
from raygge.results.folder import ResultsFolder
from raygge.results.run import InferenceSearch
from raygge.search.space import Params, Space
from raygge.search.space_file import SpaceFile
from raygge.training.config import BLIND_OBJECTIVE
from raygge.training.inference_search import choose_inference
from raygge.training.loop import fit

OBJECTIVES = (BLIND_OBJECTIVE, "dev/accuracy")
DEV_SHARE = 0.05

Record = dict[str, Any]


def open_space(name: str, dataset: Dataset) -> Space:
    """Return a shipped space as `raygge tune --preset small --dev-from-test 0.05` opens it."""
    return SpaceFile(
        find("space", name), ["small"], {"train.dev_from_test": DEV_SHARE}, DataInfo.of(dataset)
    )


def read(pool: Path) -> list[Record]:
    return [json.loads(line) for line in pool.read_text().splitlines()] if pool.exists() else []


def of_sweep(space: Space, folder: Path) -> list[Record]:
    """Return the runs that `raygge tune` made in this space by `val/contrary`, but for trial 0."""
    with ResultsFolder(folder) as results:
        runs = [run for run in results.runs() if run.state == "complete" and run.number != 0]
    return [
        {
            "params": run.params or space.nearest(run.settings)[0],
            "seed": run.settings["seed"],
            "curve": {BLIND_OBJECTIVE: [own["metrics"][BLIND_OBJECTIVE] for own in run.history]},
            "value": {BLIND_OBJECTIVE: run.metrics[BLIND_OBJECTIVE]},
        }
        for run in runs
        if run.settings["method.name"] != "baseline"
    ]


def judged_by(objective: str, records: list[Record]) -> list[Record]:
    """Return the runs with that objective's `curve` and `value`, which is None on divergence."""
    return [
        record | {"curve": record["curve"].get(objective), "value": record["value"].get(objective)}
        for record in records
        if objective in record["value"] or not record["value"]
    ]


def train(space: Space, dataset: Dataset, params: Params, seed: int) -> Record:
    """Return each objective's `curve` by epoch, and its `value` after the inference grid.

    A run that diverges has neither.
    """
    config, started = space.config(params | {"seed": seed}), time.process_time()
    record: Record = {"params": params, "seed": seed, "curve": {}, "value": {}}
    try:
        final = fit(config, dataset)
    except DivergedError:
        return record
    grid, with_dev = space.inference_for(config.settings()), config.train.view(dataset)
    for objective in OBJECTIVES:
        search = InferenceSearch(grid=grid, objective=objective, sign=1)
        _, metrics = choose_inference(search, final, with_dev, "never", torch.device("cpu"))
        record["curve"][objective] = [epoch["metrics"][objective] for epoch in final.history]
        record["value"][objective] = metrics[objective]
    return record | {"seconds": time.process_time() - started}


def next_run(space: Space, done: list[Record], runs: int) -> tuple[Params, int]:
    """Return the settings and the seed of the run that follows those `done`."""
    count, scored = len(done), [record for record in done if record["value"]]
    if count == 0:
        return space.defaults()[0], 0
    if (repeat := count - round(0.8 * runs)) >= 0:
        firsts = sorted(
            (r for r in scored if r["seed"] == 0), key=lambda r: -r["value"][BLIND_OBJECTIVE]
        )
        return firsts[repeat // 2 * 2]["params"], 1 + repeat % 2  # every other one of the leaders
    is_random = count < runs // 2
    sampler = optuna.samplers.RandomSampler if is_random else optuna.samplers.TPESampler
    study = optuna.create_study(direction="maximize", sampler=sampler(seed=count))
    for record in scored:
        params = record["params"]
        ranges = {path: space.ranges[path].distribution() for path in params}
        value = record["value"][BLIND_OBJECTIVE]
        study.add_trial(optuna.create_trial(params=params, distributions=ranges, value=value))
    live = study.ask()
    return space.draw(lambda path, found: found.suggest(live, path)), 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("pool", type=Path)
    parser.add_argument("--space", default="hqd_em")
    parser.add_argument("--runs", type=int, default=20)
    given = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    torch.set_num_threads(1)
    data = Dataset(given.dataset)
    searched = open_space(given.space, data)
    while len(records := read(given.pool)) < given.runs:
        line = json.dumps(train(searched, data, *next_run(searched, records, given.runs)))
        with given.pool.open("a") as file:
            print(line, file=file)
