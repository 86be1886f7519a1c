"""The outcome of a search so far, and the rule that chooses its winner, in words."""

import math
import random
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import FloatDistribution, IntDistribution

from raygge.config import Settings
from raygge.data.splits import Metric
from raygge.results.experiment import Experiment
from raygge.results.ranking import REPEATS, Rule, shortfall
from raygge.results.row import SearchCost, TrialSummary, summarize_trial
from raygge.results.run import Run, sign

_FEWEST_FOR_IMPORTANCE = 30
_HALVES, _LEAST_AGREEING = 20, 0.8
_MOST_MOVED = 0.25  # of all importance
_EDGE = 0.03  # of a range's width
_ABOUT_SPLITS = {
    "val": "Val is held out from train, so no test label took part in the choice.",
    "dev": "Dev has shifted priors, and its images are left out of every test figure.",
    "test": "That is an oracle's choice, so the test scores are not held out.",
}


class SearchOutcome:
    def __init__(
        self,
        study: optuna.Study,
        experiment: Experiment,
        runs: Mapping[str, Run],
        run_ids: Mapping[str, str],
    ) -> None:
        """Summarise a study, whose trials are among `runs`. Its storage may close afterwards."""
        self.name, self.objectives = study.study_name, experiment.objectives
        self.rule = rule = experiment.rule
        self.runs = [run for run in runs.values() if run.search == self.name]
        self.trials = [summarize_trial(run, self.objectives, rule, run_ids) for run in self.runs]
        self.complete = [trial for trial in self.trials if trial["state"] == "complete"]
        self.pareto = sorted(trial.number for trial in study.best_trials)
        self.finalists = rule.standings(self.name, runs)
        ranked = rule.ranked(self.name, runs)
        self.winner = next(iter(ranked), None)
        self._by_number = {trial["number"]: trial for trial in self.trials}
        self.ranked = [self._by_number[run.number] for run in ranked]
        """The trials that may win, with the winner first."""
        self.best = next(iter(self.ranked), None)
        """The summary of the winner."""
        # A space, or --from, may put other trials before the one with the defaults.
        self._begins_with_defaults = not (
            experiment.searches[self.name].enqueue or experiment.earlier
        )
        self._direction = study.directions[0]
        self._optuna_trials = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])

    def best_by(self, metric: str) -> TrialSummary | None:
        """Return the trial that this metric alone would pick."""
        leaders = Rule(metric).leaders(self.name, self.runs)
        return self._by_number[leaders[0].number] if leaders else None

    @property
    def defaults_won(self) -> bool:
        """Whether the winner is the trial with the defaults, as they are."""
        if not self.winner or self.winner.number != 0 or not self._begins_with_defaults:
            return False
        return self.winner.final_settings == self.winner.settings

    @property
    def unmet(self) -> str | None:
        """Why there is no winner, if trials are complete and none meets the requirements."""
        missing = [trial for trial in self.complete if trial["unmet"]]
        if self.winner or not missing:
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
    def distributions(self) -> dict[str, optuna.distributions.BaseDistribution]:
        """The range of each setting that a complete trial has drawn."""
        return {path: d for trial in self._optuna_trials for path, d in trial.distributions.items()}

    def edges(self) -> dict[str, str]:
        """Return the winner's settings that lie at the `low` or `high` end of their ranges.

        A range that starts at 0 is taken to have nothing below it.
        """
        found, ranges = {}, self.distributions
        for path, value in (self.best["params"] if self.best else {}).items():
            limits = ranges.get(path)
            if not isinstance(limits, FloatDistribution | IntDistribution) or limits.single():
                continue
            low, high, at = map(math.log if limits.log else float, (limits.low, limits.high, value))
            if at >= high - _EDGE * (high - low):
                found[path] = "high"
            elif at <= low + _EDGE * (high - low) and limits.low != 0:
                found[path] = "low"
        return found

    def importances(self) -> dict[str, float]:
        """Return each setting's share of the first objective by PED-ANOVA, if that is stable.

        It is stable if most random halves of the trials name the same leader, with like shares.
        """
        trials = self._optuna_trials
        shares = self._importances(trials) if len(trials) >= _FEWEST_FOR_IMPORTANCE else {}
        if not shares:
            return {}
        rng, agreeing = random.Random(0), 0
        for _ in range(_HALVES):
            other = self._importances(rng.sample(trials, len(trials) // 2))
            moved = sum(abs(share - other.get(path, 0)) for path, share in shares.items()) / 2
            if next(iter(other), None) == next(iter(shares)) and moved <= _MOST_MOVED:
                agreeing += 1
        return shares if agreeing >= _LEAST_AGREEING * _HALVES else {}

    def _importances(self, trials: Sequence[optuna.trial.FrozenTrial]) -> dict[str, float]:
        if len({trial.values[0] for trial in trials}) < 2:
            return {}
        study = optuna.create_study(direction=self._direction)
        study.add_trials(
            optuna.create_trial(params=t.params, distributions=t.distributions, value=t.values[0])
            for t in trials
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the evaluator is experimental
            evaluator = optuna.importance.PedAnovaImportanceEvaluator()
            return optuna.importance.get_param_importances(study, evaluator=evaluator)

    def cost(self) -> SearchCost:
        return {
            "trials": len(self.trials),
            "epochs": sum(trial["epochs"] for trial in self.trials),
            "seconds": sum(trial["seconds"] for trial in self.trials),
        }

    def describe(self) -> dict[str, Any]:
        """Return the part of a command's JSON that holds the search."""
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


def selection_rule(
    settings: Settings, rule: Rule | None = None, finalists: int | None = None
) -> str:
    """Describe how a model is chosen among runs like `settings`. Only a search has a `rule`.

    Once the search has ended, `finalists` is how many trials really trained on further seeds.
    """
    sentences, metrics, epoch = [], set(), "last epoch"
    keeps_best = settings.get("train.checkpoint_selection") == "best_val"
    if keeps_best:
        metrics.add(settings["train.selection_metric"])
        epoch = f"epoch with the highest {settings['train.selection_metric']}"
    if rule:
        metrics.add(rule.objective)
        sentences.append(_among_trials(rule, finalists))
        if keeps_best:
            sentences.append(f"Each run keeps its {epoch}.")
    else:
        sentences.append(f"No search ran here, and each run keeps its {epoch}.")
    splits = {Metric.parse(name).split.partition("/")[0] for name in metrics}
    if share := settings.get("train.dev_from_test"):
        splits.discard("dev")
        sentences.append(
            f"Dev is {100 * share:g}% of the test images, which are left out of every test figure."
        )
    # What is said of val holds only if no other split took part.
    if len(splits) > 1 or (share and len(metrics) > 1):
        splits.discard("val")
    sentences += [text for split, text in _ABOUT_SPLITS.items() if split in splits]
    return " ".join(sentences)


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
