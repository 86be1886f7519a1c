"""Measures how well each rule for choosing a winner ranks runs by their test accuracy.

    python benchmarks/selection.py DATASET... [--pool DIR] [--jobs N] [--json]

For each imported dataset it trains a pool of varied runs under the `small` preset, once, and keeps
their predictions in `--pool`. A new rule is one more entry of `rules`, and needs no training.
docs/results.md explains the figures.
"""

import argparse
import json
import multiprocessing
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import scipy
import torch
import yaml

if __name__ == "__main__":
    sys.path[0] = os.environ["PYTHONPATH"] = str(Path(__file__).absolute().parent.parent)

from raygge.config import Settings
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.views import held_out
from raygge.errors import DivergedError
from raygge.files import atomic, digest
from raygge.installation import find
from raygge.search.space_file import SpaceFile
from raygge.training.config import RunConfig
from raygge.training.controls import rarest, runner_up
from raygge.training.evaluation import predict_split
from raygge.training.loop import fit
from raygge.training.metrics import accuracy_metrics, commonest_answers, group_sizes
from raygge.training.presets import resolve

Answers = Mapping[str, np.ndarray]
"""A run's predictions on `val`, on `dev`, on the rest of `test`, and on the `whole` of test."""

DEV_SHARE = 0.05
# Every method that needs no hints, with its defaults, and the GGE paper's main variants.
DEFAULTS: dict[str, Settings] = {
    **{
        name: {"method.name": name}
        for name in (
            *("baseline", "question_only", "rubi", "lm", "lmh", "lmh_rubi", "cf_vqa", "adv_reg"),
            *("mfe", "rand_img", "gge", "genb", "rmlvqa", "hqd_em", "sum_dq"),
        )
    },
    "css (words)": {"method.name": "css", "method.question_prob": 1},
    "gge d": {"method.name": "gge", "method.biases": "d"},
    "gge q": {"method.name": "gge", "method.biases": "q"},
    "gge iter": {"method.name": "gge", "method.schedule": "iter"},
}
DRAWS = {"rmlvqa": 6, "hqd_em": 1, "lmh": 2, "gge": 1, "baseline": 1}
"""How many random trials of each space join them."""


def pool_of(data: DataInfo) -> dict[str, Settings]:
    pool = {name: resolve(own, ["small"], data).settings() for name, own in DEFAULTS.items()}
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for name, count in DRAWS.items():
        space = SpaceFile(find("space", name), ["small"], {}, data)
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
        for number in range(count):
            trial = study.ask()
            params = space.draw(lambda path, found, trial=trial: found.suggest(trial, path))  # type: ignore[misc]
            settings = space.config(params).settings()
            for path, values in space.inference_for(settings).items():
                settings[path] = trial.suggest_categorical(path, values)
            pool[f"{name}, draw {number}"] = settings
    return pool


def train(dataset: Path, settings: Settings, file: Path) -> None:
    """Keep a run's answers in `file`, which stays empty if the run diverges."""
    torch.set_num_threads(1)
    config, whole = RunConfig.from_settings(settings), Dataset(dataset)
    view = held_out(whole, DEV_SHARE)
    places = {"whole": (whole, "test")} | {split: (view, split) for split in ("val", "dev", "test")}
    try:
        method = fit(config, whole).method()
        found = {key: predict_split(method, *at, 1024).answers for key, at in places.items()}
    except DivergedError:
        found = {}
    with atomic(file) as partial, partial.open("wb") as stream:
        np.savez_compressed(stream, allow_pickle=False, **found)
    print(f"trained {file}", file=sys.stderr)


def lookups(dataset: Dataset) -> dict[str, Answers]:
    """Return the answers of blind tables, which no rule should prefer to a trained model."""
    prior, commonest = DataInfo.of(dataset).prior.numpy(), commonest_answers(dataset)
    second = runner_up(prior, commonest)
    by_type = {
        "commonest": commonest,
        "second": second,
        "rarest": rarest(group_sizes(dataset, "train")[:, :-1], commonest),
    }
    splits = {name: dataset.split(name) for name in ("val", "dev", "test")}
    found: dict[str, Answers] = {
        name: {key: guess[split.question_types] for key, split in splits.items()}
        for name, guess in by_type.items()
    }
    # The strongest of them: for each wording, its best answer that is not its type's commonest.
    train = dataset.split("train")
    totals: dict[bytes, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for row, answer, score in zip(*train.labels.entries(np.arange(len(train))), strict=True):
        if answer != commonest[train.question_types[row]]:
            totals[train.tokens[row].tobytes()][answer] += score
    best = {wording: max(own, key=own.__getitem__) for wording, own in totals.items()}
    found["by wording"] = {
        key: np.array(
            [
                best.get(tokens.tobytes(), second[kind])
                for tokens, kind in zip(split.tokens, split.question_types, strict=True)
            ]
        )
        for key, split in splits.items()
    }
    return found


def rules(dataset: Dataset) -> dict[str, Callable[[Answers], float]]:
    """Return raygge's metrics that a search may see, and two candidates that it does not ship."""
    val = dataset.split("val")
    types, commonest = val.question_types, commonest_answers(dataset)
    weights = (DataInfo.of(dataset).prior.numpy() + 0.02) ** -2
    rows, columns, scores = val.labels.entries(np.arange(len(val)))
    best = np.zeros(len(val))
    np.maximum.at(best, rows, scores * weights[types[rows], columns])

    def metric(split: str, name: str) -> Callable[[Answers], float]:
        return lambda run: accuracy_metrics(dataset, split, run[split]).get(f"{split}/{name}", 0)

    def other_credit(run: Answers) -> float:
        return float((val.labels.at(run["val"]) * (run["val"] != commonest[types])).mean())

    def weighted(run: Answers) -> float:
        earned = np.bincount(types, val.labels.at(run["val"]) * weights[types, run["val"]])
        shares = earned / np.bincount(types, best).clip(1e-12)
        return float(np.average(shares, weights=np.bincount(types)))

    names = ("accuracy", "balanced", "tail", "robust", "contrary")
    return {f"val/{name}": metric("val", name) for name in names} | {
        "credit of other answers": other_credit,
        "inverse-prior weights": weighted,
        "dev/accuracy": metric("dev", "accuracy"),
    }


def judge(dataset: Dataset, runs: Mapping[str, Answers]) -> dict[str, Any]:
    """Compare each rule's ranking of `runs` with their accuracy on the test images outside dev."""
    names, tables = list(runs), lookups(dataset)
    test = np.array([100 * dataset.split("test").labels.at(runs[n]["test"]).mean() for n in names])
    found = {}
    for name, rule in rules(dataset).items():
        values = np.array([rule(runs[run]) for run in names])
        found[name] = {
            "spearman": round(float(scipy.stats.spearmanr(values, test).statistic), 2),
            "points_lost": round(float(test.max() - test[values.argmax()]), 1),
            "pick": names[values.argmax()],
            "lookups_that_win": [n for n, table in tables.items() if rule(table) >= values.max()],
        }
    best = {"run": names[test.argmax()], "test/accuracy": round(float(test.max()), 1)}
    return {"runs": len(runs), "best": best, "rules": found}


def measure(path: Path, pool: Path, jobs: int) -> dict[str, Any]:
    whole = Dataset(path)
    settings = pool_of(DataInfo.of(whole))
    files = {n: pool / whole.fingerprint / f"{digest(own)}.npz" for n, own in settings.items()}
    missing = [(path, settings[name], file) for name, file in files.items() if not file.exists()]
    with multiprocessing.get_context("spawn").Pool(jobs) as workers:
        workers.starmap(train, missing, chunksize=1)
    runs = {name: answers for name, file in files.items() if (answers := dict(np.load(file)))}
    scores = {
        name: accuracy_metrics(whole, "test", run["whole"])
        | {"val/accuracy": accuracy_metrics(whole, "val", run["val"])["val/accuracy"]}
        for name, run in runs.items()
    }
    return judge(held_out(whole, DEV_SHARE), runs) | {
        "diverged": sorted(files.keys() - runs.keys()),
        "scores": {run: {m: round(x, 1) for m, x in own.items()} for run, own in scores.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--pool", type=Path, default=Path("runs/selection-pool"))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    found = {path.name: measure(path, given.pool, given.jobs) for path in given.datasets}
    print(json.dumps(found) if given.json else yaml.safe_dump(found, sort_keys=False))


if __name__ == "__main__":
    main()
