"""The outcome of a search so far, read from its Optuna study."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import FloatDistribution, IntDistribution

from raygge.results.row import TrialSummary
from raygge.results.run import Run, best_trial

_FEWEST_FOR_IMPORTANCE = 3
_EDGE = 0.03  # of a range's width


class SearchOutcome:
    def __init__(
        self,
        study: optuna.Study,
        runs: Sequence[Run],
        objectives: Sequence[str],
        run_ids: Mapping[str, str],
    ) -> None:
        """Summarise a study's `runs`. Its storage may close afterwards."""
        self.name, self.objectives = study.study_name, list(objectives)
        self.trials = [_summarize(run, objectives, run_ids) for run in runs]
        self.complete = [trial for trial in self.trials if trial["state"] == "complete"]
        self.pareto = sorted(trial.number for trial in study.best_trials)
        self.winner = best_trial(runs, objectives[0])
        self._runs, self._directions = runs, study.directions
        self._frozen = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])

    def best_by(self, metric: str) -> TrialSummary | None:
        best = best_trial(self._runs, metric)
        return next(t for t in self.complete if t["number"] == best.number) if best else None

    @property
    def best(self) -> TrialSummary | None:
        return self.best_by(self.objectives[0])

    @property
    def scores(self) -> dict[int, float]:
        """The first objective of each complete trial, by the trial's number."""
        return {t["number"]: t["metrics"][self.objectives[0]] for t in self.complete}

    @property
    def distributions(self) -> dict[str, optuna.distributions.BaseDistribution]:
        """The range of each setting that a complete trial has drawn."""
        return {path: d for trial in self._frozen for path, d in trial.distributions.items()}

    def edges(self) -> dict[str, str]:
        """Return the winner's settings that lie at the `low` or `high` end of their ranges.

        A range that starts at 0 is taken to have nothing below it.
        """
        found, ranges = {}, self.distributions
        for path, value in (self.best["params"] if self.best else {}).items():
            limits = ranges.get(path)
            if isinstance(limits, FloatDistribution | IntDistribution) and not limits.single():
                low, high, at = (
                    math.log(x) if limits.log else x for x in (limits.low, limits.high, value)
                )
                if at >= high - _EDGE * (high - low):
                    found[path] = "high"
                elif at <= low + _EDGE * (high - low) and limits.low != 0:
                    found[path] = "low"
        return found

    def importances(self) -> dict[str, float]:
        """Return each setting's share of the first objective by PED-ANOVA, given enough trials."""
        scores = {trial.values[0] for trial in self._frozen}
        if len(self._frozen) < _FEWEST_FOR_IMPORTANCE or len(scores) < 2:
            return {}
        study = optuna.create_study(direction=self._directions[0])
        study.add_trials(
            optuna.create_trial(params=t.params, distributions=t.distributions, value=t.values[0])
            for t in self._frozen
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of few trials, which the plot's caption says
            evaluator = optuna.importance.PedAnovaImportanceEvaluator()
            return optuna.importance.get_param_importances(study, evaluator=evaluator)

    def describe(self) -> dict[str, Any]:
        pick = self.best_by("val/accuracy")
        return {
            "best": self.best,
            "pareto": self.pareto,
            "val_accuracy_pick": pick and pick["number"],
            "trials": self.trials,
        }


def _summarize(run: Run, objectives: Sequence[str], run_ids: Mapping[str, str]) -> TrialSummary:
    scores = {} if run.state == "failed" else run.latest
    return {
        "number": run.number,
        "state": run.state,
        "params": run.params,
        "inference": run.chosen,
        "values": [scores.get(name) for name in objectives],
        "run_id": run_ids.get(run.key),
        "epochs": len(run.history),
        "seconds": run.seconds,
        "metrics": {name: v for name, v in scores.items() if not name.startswith("train/")},
        "error": run.error,
    }
