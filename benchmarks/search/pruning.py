"""Replays sweeps with each pruner on the pool's real curves, one trial at a time."""

from dataclasses import replace

import numpy as np
import optuna

from benchmarks.search.pool import Record
from raygge.results.run import Epoch, Run
from raygge.search.study import Asha


def with_optuna(pruner: optuna.pruners.BasePruner, curves: list[list[float]]) -> list[int]:
    """Return the epochs that each trial trains."""
    study, trained = optuna.create_study(direction="maximize", pruner=pruner), []
    for curve in curves:
        trial = study.ask()
        for epoch, score in enumerate(curve, 1):
            trial.report(score, epoch)
            if epoch == len(curve):
                study.tell(trial, score)
            elif trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        trained.append(epoch)
    return trained


def with_asha(asha: Asha, curves: list[list[float]]) -> list[int]:
    """Return the epochs that each trial trains. A promotion goes before a new trial."""
    runs, epochs = list[Run](), len(curves[0])
    while True:
        held = asha.held(runs)
        free = [run for run in runs if len(run.history) < epochs and run.key not in held]
        if free:
            run = free[0]
        elif len(runs) < len(curves):
            runs.append(run := Run(str(len(runs)), "", {}, "never", number=len(runs)))
        elif all(len(run.history) < epochs for run in runs):
            run = asha.leader(runs)
        else:
            return [len(run.history) for run in runs]
        score = curves[run.number][len(run.history)]
        epoch = Epoch(metrics={"score": score}, seconds=0, host="", ended=0)
        runs[run.number] = replace(run, history=[*run.history, epoch])


def replay(
    pruner: str, grace: int, records: list[Record], trials: int, startup: int, repeats: int
) -> dict[str, float]:
    """Average over sweeps of the defaults, which are the first record, and other runs at random."""
    defaults, *others = (r for r in records if r["seed"] == 0 and r["value"] is not None)
    random, found = np.random.default_rng(0), []
    for _ in range(repeats):
        sweep = [defaults, *(others[n] for n in random.permutation(len(others))[: trials - 1])]
        curves, values = [r["curve"] for r in sweep], np.array([r["value"] for r in sweep])
        if pruner == "asha":
            trained = with_asha(Asha("score", grace), curves)
        elif pruner == "median":
            trained = with_optuna(optuna.pruners.MedianPruner(startup, grace), curves)
        else:
            halving = optuna.pruners.SuccessiveHalvingPruner(grace, reduction_factor=3)
            trained = with_optuna(halving, curves)
        share = np.array(trained) / len(curves[0])
        lost = values.max() - values[share == 1].max()
        found.append((100 * (lost == 0), lost, 100 * (1 - share.mean())))
    names = "winner_survives_percent", "points_lost", "epochs_saved_percent"
    return dict(zip(names, np.mean(found, axis=0).tolist(), strict=True))
