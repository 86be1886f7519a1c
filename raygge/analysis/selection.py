"""The rule that chose a model, in the words that every output repeats."""

from collections.abc import Sequence

from raygge.config import Settings
from raygge.data.splits import Metric
from raygge.results.ranking import REPEATS, Rule
from raygge.results.run import sign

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
