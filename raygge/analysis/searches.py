"""The outcome of a search so far, read from its Optuna study."""

import math
import random
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import FloatDistribution, IntDistribution

from raygge.config import Settings
from raygge.data.splits import Metric
from raygge.results.ranking import REPEATS, Rule, shortfall
from raygge.results.row import TrialSummary, summarize_trial
from raygge.results.run import Run, sign

_FEWEST_FOR_IMPORTANCE = 30
_HALVES, _LEAST_AGREEING = 20, 0.8
_MOST_MOVED = 0.25  # of all importance
_EDGE = 0.03  # of a range's width


class SearchOutcome:
    def __init__(
        self,
        study: optuna.Study,
        runs: Mapping[str, Run],
        objectives: Sequence[str],
        rule: Rule,
        run_ids: Mapping[str, str],
        begins_with_defaults: bool = True,
    ) -> None:
        """Summarise a study, whose trials are among `runs`. Its storage may close afterwards."""
        self.name, self.objectives, self.rule = study.study_name, list(objectives), rule
        self.runs = [run for run in runs.values() if run.search == self.name]
        self.trials = [summarize_trial(run, objectives, rule, run_ids) for run in self.runs]
        self.complete = [trial for trial in self.trials if trial["state"] == "complete"]
        self.pareto = sorted(trial.number for trial in study.best_trials)
        self.finalists = rule.standings(self.name, runs)
        ranked = rule.ranked(self.name, runs)
        self.winner = next(iter(ranked), None)
        self._by_number = {trial["number"]: trial for trial in self.trials}
        self.ranked = [self._by_number[run.number] for run in ranked]
        """The trials that may win, with the winner first."""
        self.begins_with_defaults = begins_with_defaults
        """Whether trial 0 has the defaults. A space may enqueue others before them."""
        self._directions = study.directions
        self._frozen = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])

    def best_by(self, metric: str) -> TrialSummary | None:
        """Return the trial that this metric alone would pick."""
        leaders = Rule(metric).leaders(self.name, self.runs)
        return self._by_number[leaders[0].number] if leaders else None

    @property
    def best(self) -> TrialSummary | None:
        return next(iter(self.ranked), None)

    @property
    def defaults_won(self) -> bool:
        """Whether the winner is the trial with the defaults, as they are."""
        if not (winner := self.winner) or winner.number != 0 or not self.begins_with_defaults:
            return False
        return winner.final_settings == winner.settings

    @property
    def unmet(self) -> str | None:
        """Why there is no winner, if trials are complete and none meets the requirements."""
        if self.winner or not (missing := [t for t in self.complete if t["unmet"]]):
            return None
        requirements = self.rule.requirements
        closest = min(missing, key=lambda trial: shortfall(requirements, trial["metrics"]))
        metrics = dict.fromkeys(requirement.metric for requirement in requirements)
        scores = " and ".join(f"{name} {closest['metrics'][name]:.2f}" for name in metrics)
        return (
            f"no trial meets {' and '.join(map(str, requirements))}. Of the {len(missing)} that "
            f"are complete, trial {closest['number']} comes closest, with {scores}."
        )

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
        """Return each setting's share of the first objective by PED-ANOVA, if that is stable.

        It is stable if most random halves of the trials name the same leader, with like shares.
        """
        trials = self._frozen
        if len(trials) < _FEWEST_FOR_IMPORTANCE or not (shares := self._importances(trials)):
            return {}
        rng, agreeing = random.Random(0), 0
        for _ in range(_HALVES):
            other = self._importances(rng.sample(trials, len(trials) // 2))
            moved = sum(abs(share - other.get(path, 0)) for path, share in shares.items()) / 2
            agreeing += next(iter(other), None) == next(iter(shares)) and moved <= _MOST_MOVED
        return shares if agreeing >= _LEAST_AGREEING * _HALVES else {}

    def _importances(self, trials: Sequence[optuna.trial.FrozenTrial]) -> dict[str, float]:
        if len({trial.values[0] for trial in trials}) < 2:
            return {}
        study = optuna.create_study(direction=self._directions[0])
        study.add_trials(
            optuna.create_trial(params=t.params, distributions=t.distributions, value=t.values[0])
            for t in trials
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the evaluator is experimental
            evaluator = optuna.importance.PedAnovaImportanceEvaluator()
            return optuna.importance.get_param_importances(study, evaluator=evaluator)

    def describe(self) -> dict[str, Any]:
        pick = self.best_by("val/accuracy")
        return {
            "best": self.best,
            "pareto": self.pareto,
            "val_accuracy_pick": pick and pick["number"],
            "trials": self.trials,
            "finalists": [
                {"number": f.trial.number, "mean": f.mean(self.rule.objective), "n": len(f.scores)}
                for f in self.finalists
            ],
        }


_SOURCES = {
    "val": "Val is held out from train, so no test label took part in the choice.",
    "dev": "Dev has shifted priors, and its images are left out of every test figure.",
    "test": "That is an oracle's choice, so the test scores are not held out.",
}


def selection_rule(
    objectives: Sequence[str],
    settings: Settings,
    rule: Rule | None = None,
    finalists: int | None = None,
) -> str:
    """Describe how a command with these `objectives`, if any, picks among runs like `settings`.

    Once the search has ended, `finalists` is how many trials really trained on further seeds.
    """
    by_epoch = settings.get("train.checkpoint_selection") == "best_val"
    epoch = f"epoch with the highest {settings['train.selection_metric']}" if by_epoch else None
    if not objectives:
        parts = [f"No search ran here, and each run keeps its {epoch or 'last epoch'}."]
    else:
        parts = [_among_trials(rule or Rule(objectives[0]), finalists)]
        if epoch:
            parts.append(f"Each run keeps its {epoch}.")
    judged = [*objectives[:1], *([settings["train.selection_metric"]] if by_epoch else ())]
    roles = {Metric.parse(name).split.partition("/")[0] for name in judged}
    if share := settings.get("train.dev_from_test"):
        roles.discard("dev")
        parts.append(
            f"Dev is {100 * share:g}% of the test images, which are left out of every test figure."
        )
    if len(roles) > 1 or (share and len(set(judged)) > 1):
        roles.discard("val")
    return " ".join([*parts, *(text for role, text in _SOURCES.items() if role in roles)])


def _among_trials(rule: Rule, finalists: int | None) -> str:
    best = f"{'highest' if sign(rule.objective) > 0 else 'lowest'} {rule.objective}"
    if rule.requirements:
        best += f", among those with {' and '.join(map(str, rule.requirements))}"
    count = rule.finalists if finalists is None else finalists
    if count > 1:
        comma = "," if rule.requirements else ""
        return (
            f"The {count} trials with the {best}{comma} train on {REPEATS} more seeds, which the "
            "table does not use, and the best mean wins."
        )
    text = f"The winner is the trial with the {best}."
    if rule.finalists > 1:
        text += " No finalist trained on further seeds, as fewer than two trials could win."
    return text
