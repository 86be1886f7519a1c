"""What all parts of a report say alike of metrics, data, recipes, scores and intervals."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from raygge import plugins
from raygge.analysis.controls import CONTROLS
from raygge.analysis.findings import Findings
from raygge.analysis.statistics import Interval, widest
from raygge.data.splits import Metric
from raygge.reporting.document import ABOVE, BELOW
from raygge.reporting.wording import counted, joined, setting
from raygge.results.row import Row
from raygge.results.run import sign

IN_DOMAIN = "val/accuracy"
SIGNIFICANT = 0.05
BASELINES = ("baseline", "Baseline", "plain baseline")
STATISTICS = [
    ("pairs", "The seeds that both a row and the reference finished."),
    ("Holm p", "The two-sided p of a difference, raised by Holm's rule for the number of rows."),
]

_FIRST_TYPES = ("yes_no", "number", "other", "open", "closed")
_HEADINGS = {"accuracy": "All", "yes_no": "Yes/No"}
_QUESTIONS = {
    "test": "the test questions",
    "val": "the validation questions, which are held out from train or are the dataset's own",
    "dev": "the dev questions, which have shifted priors and are left out of every test figure",
}
_GROUNDING = {
    "cgr": "How often a right answer attends to a region that the hints call relevant",
    "cgw": "How often a wrong answer attends to a region that the hints call relevant",
    "cgd": "How much more often right answers attend to a relevant region than wrong ones do",
    "cgr_mass": "The summed hints of the regions that a right answer attends to",
    "cgw_mass": "The summed hints of the regions that a wrong answer attends to",
    "cgd_mass": "How much more of the hints right answers attend to than wrong ones do",
}
_SIGNALS = {
    "val/contrary": "How often the model leaves a question type's commonest answer and is then "
    "right, on validation. A model that only follows the prior scores 0.",
    "val/balanced": "Validation accuracy, with the answers of a question type weighed equally.",
    "val/tail": "Validation accuracy on the answers that are rare for their question type.",
    "val/robust": "The harmonic mean of two validation accuracies: one with a question type's "
    "answers weighed equally, and one on its rare answers.",
}
_CHECKS = {
    "gain": (
        "Gain",
        "Accuracy above the best point of the prior curve that has no less in-domain accuracy. "
        "That curve is the baseline with ever more of the answer prior taken from its logits, so a "
        "row with no gain only inverts the priors.",
    ),
    "shuffled_accuracy": (
        "Shuffled",
        "Accuracy on the same test questions, each with another test image.",
    ),
    "shuffled_drop": (
        "Drop",
        "What shuffling the images costs. A model that ignores them loses nothing.",
    ),
    "unseen_accuracy": (
        "Unseen",
        "Accuracy without the test questions that are also in train, with the same image and "
        "words.",
    ),
}
"""The heading and the meaning of each metric of a test set that is not an answer type."""


def papers_columns(rows: Sequence[Row], split: str) -> list[str]:
    """Return the papers' metrics: all of `split`, each answer type, and in-domain accuracy.

    Where test questions are also in train, the accuracy on the others stands with them.
    """
    metrics = dict.fromkeys(Metric.parse(name) for row in rows for name in row["metrics"])
    types = [m.name for m in metrics if m.split == split and _is_answer_type(m)]
    types = [*_FIRST_TYPES, *types] if len(types) > 1 else []
    names = ["accuracy", *types, "unseen_accuracy"]
    return present(rows, [*(f"{split}/{name}" for name in names), IN_DOMAIN])


def present(rows: Sequence[Row], metrics: Iterable[str]) -> list[str]:
    """Return those of `metrics` that any of the rows has, each once."""
    return [m for m in dict.fromkeys(metrics) if any(m in row["metrics"] for row in rows)]


def heading(metric: str, split: str) -> str:
    """Return the papers' heading for `metric` in a table of `split`, or else its name."""
    parsed = Metric.parse(metric)
    if parsed.split != split:
        return "In-domain" if metric == IN_DOMAIN else metric
    if parsed.name in _HEADINGS:
        return _HEADINGS[parsed.name]
    if parsed.name in _CHECKS:
        return _CHECKS[parsed.name][0]
    return parsed.name.replace("_", " ").capitalize() if _is_answer_type(parsed) else metric


def in_words(metric: str) -> str:
    """Return the name that a sentence gives to a headline metric."""
    return "validation accuracy" if metric == IN_DOMAIN else "test accuracy"


def explain(metrics: Iterable[str], split: str, controls: Sequence[Row]) -> list[tuple[str, str]]:
    """Return each metric and control, with a line that says what it is."""
    terms = {}
    for metric in metrics:
        name = heading(metric, split)
        terms[metric if name == metric else f"{name} ({metric})"] = _meaning(Metric.parse(metric))
    for row in controls:
        if row["method"] in CONTROLS:
            terms[f"{row['name']} (control)"] = CONTROLS[row["method"]].meaning
    return list(terms.items())


def _is_answer_type(metric: Metric) -> bool:
    is_other = metric.name in ("accuracy", *_CHECKS, *_GROUNDING) or str(metric) in _SIGNALS
    return not is_other and "/" not in metric.name


def _meaning(metric: Metric) -> str:
    questions = _QUESTIONS.get(metric.split) or f"the test set {metric.split.partition('/')[2]}"
    if metric.name == "accuracy":
        return f"The mean soft VQA score on {questions}."
    if metric.name in _CHECKS:
        return _CHECKS[metric.name][1]
    if metric.name in _GROUNDING:
        return f"{_GROUNDING[metric.name]}, on {metric.split}."
    kind = "yes/no" if metric.name == "yes_no" else metric.name
    otherwise = f'Accuracy on the {metric.split} questions whose answer type is "{kind}".'
    return _SIGNALS.get(str(metric), otherwise)


def data_name(found: Findings) -> str:
    """Return what the user calls the dataset, or its fingerprint if the folder does not say."""
    return found.experiment.data_name or f"dataset {found.fingerprint}"


def data_id(found: Findings) -> str:
    """Return what identifies the questions behind the scores. Rows compare only within it."""
    if not (share := found.experiment.dev_from_test):
        return found.fingerprint
    return f"{found.fingerprint}, with {100 * share:g}% of the test images as dev"


def dev_share(found: Findings) -> list[str]:
    """Return the share of the test images that became dev, if any did."""
    share = found.experiment.dev_from_test
    return [f"{100 * share:g}% of test as dev"] if share else []


def epochs(found: Findings) -> str:
    """Return the rows' `train.epochs`, or the leading trials' if there is no row yet."""
    runs = [found.settings.get(row["name"], {}) for row in found.results]
    runs = runs or [search.winner.settings for search in found.searches if search.winner]
    if not (counts := sorted({run["train.epochs"] for run in runs if "train.epochs" in run})):
        return ""
    longest = counted(counts[-1], "epoch")
    return f"{counts[0]} to {longest}" if len(counts) > 1 else longest


def recipe(found: Findings) -> list[str]:
    """Return whichever are known of the presets and the epochs."""
    parts = []
    if presets := found.experiment.presets:
        parts.append(f"{'presets' if len(presets) > 1 else 'preset'} {joined(presets)}")
    if length := epochs(found):
        parts.append(length)
    return parts


def coverage(intervals: Sequence[Interval]) -> str:
    """Return the sentence that says what these intervals cover."""
    kinds = {interval.has_questions for interval in intervals if interval.ends}
    if len(kinds) == 2:
        return "Some intervals cover seeds and test images, and those so marked cover seeds only."
    if True in kinds:
        return "The intervals cover both seeds and test images, by a paired bootstrap."
    if kinds:
        return "The intervals are t intervals over seeds only, and do not cover the test questions."
    return "There is no interval without a spread over seeds."


def covers_less(interval: Interval, among: Sequence[Interval]) -> bool:
    """Return whether `interval` covers seeds only and a neighbour more, so that it must say so."""
    is_narrow = bool(interval.ends) and not interval.has_questions
    return is_narrow and any(other.has_questions for other in among)


def mark(row: Row, metric: str) -> str:
    """Return the sign of a row's difference from the reference, if that is significant."""
    difference = row.get("differences", {}).get(metric)
    p = widest(difference).p_holm if difference else None
    if not difference or p is None or p >= SIGNIFICANT:
        return ""
    return ABOVE if sign(metric) * difference["mean"] > 0 else BELOW


def marks_explained(reference: str) -> str:
    return f"{ABOVE} is better and {BELOW} worse than {reference}, at a Holm p under {SIGNIFICANT}."


def method_of(name: str) -> str:
    """Return a row's name without the word that a sweep adds to its method's."""
    while name.endswith((" (tuned)", " (defaults)")):
        name = name.rpartition(" (")[0]
    return name


def mean_text(row: Mapping[str, Any], metric: str) -> str:
    """Return the mean and sd of `metric` in a row, or in a point of the prior curve."""
    if not (found := row["metrics"].get(metric)):
        return "-"
    text = f"{found['mean']:z.2f}"
    return text if found["sd"] is None else f"{text} ± {found['sd']:.2f}"


def value_text(value: Any) -> str:
    """Return a setting's value without the version or the folder of a file that it names."""
    if not isinstance(value, str):
        return setting(value)
    if value.startswith("/"):
        return "/".join(PurePosixPath(value).parts[1:][-2:])
    return plugins.short_name(value)


def titled(found: Findings, title: str) -> str:
    """Return the title of a table of scores, which says so if they are an oracle's."""
    return f"ORACLE (the search could see the test split): {title}" if found.oracle else title


def planned_seeds(row: Row) -> int:
    """Return how many seeds a row was to train on. A control that needs no model has none."""
    return len(row["seeds"]) + len(row["failed"]) + len(row["unfinished"])


def score(row: Row, metric: str) -> float | None:
    """Return the mean with which a row competes. One that answered constants does not."""
    if "constant" in row or metric not in row["metrics"]:
        return None
    return row["metrics"][metric]["mean"]
