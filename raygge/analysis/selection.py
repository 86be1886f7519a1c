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


def selection_rule(objectives: Sequence[str], settings: Settings, rule: Rule | None = None) -> str:
    """Describe how a command with these `objectives`, if any, picks among runs like `settings`."""
    by_epoch = settings.get("train.checkpoint_selection") == "best_val"
    epoch = f"epoch with the highest {settings['train.selection_metric']}" if by_epoch else None
    if objectives:
        best = "highest" if sign(objectives[0]) > 0 else "lowest"
        bounds = " and ".join(map(str, rule.requirements if rule else ()))
        among = f", among those with {bounds}" * bool(bounds)
        parts = [f"The winner is the trial with the {best} {objectives[0]}{among}."]
        if rule and rule.finalists > 1:
            among += "," * bool(among)
            parts = [
                f"The {rule.finalists} trials with the {best} {objectives[0]}{among} train on "
                f"{REPEATS} more seeds, which the table does not use, and the best mean wins."
            ]
        parts += [f"Each run keeps its {epoch}."] * by_epoch
    else:
        parts = [f"No search ran here, and each run keeps its {epoch or 'last epoch'}."]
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
