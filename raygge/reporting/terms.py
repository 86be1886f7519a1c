"""A report's words for its metrics, controls, data, recipes and intervals."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from raygge.analysis.findings import Findings
from raygge.analysis.statistics import widest
from raygge.data.splits import Metric
from raygge.reporting.wording import counted, joined
from raygge.results.row import Difference, MeanAndSd, Row

IN_DOMAIN = "val/accuracy"
SIGNIFICANT = 0.05
BASELINES = ("baseline", "Baseline", "plain baseline")
STATISTICS = [
    ("pairs", "The seeds that both a row and the reference finished."),
    ("Holm p", "The two-sided p of a difference, raised by Holm's rule for the number of rows."),
]

_FIRST_TYPES = ("yes_no", "number", "other", "open", "closed")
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
    "gain": "Accuracy above the best point of the prior curve that has no less in-domain accuracy. "
    "That curve is the baseline with ever more of the answer prior taken from its logits, so a row "
    "with no gain only inverts the priors.",
    "shuffled_accuracy": "Accuracy on the same test questions, each with another test image.",
    "shuffled_drop": "What shuffling the images costs. A model that ignores them loses nothing.",
    "unseen_accuracy": "Accuracy without the test questions that are also in train, with the same "
    "image and words.",
}
_HEADINGS = {
    "gain": "Gain",
    "shuffled_accuracy": "Shuffled",
    "shuffled_drop": "Drop",
    "unseen_accuracy": "Unseen",
}
_CONTROLS = {
    "prior": "Gives each question type its best training answer, and sees no image.",
    "inverted_prior": "A table of answers that sees no image. It is learnt from train by a few "
    "fixed rules, most of which avoid the commonest answer, and takes those that do best on test.",
    "baseline_inverted": "The inverted prior where the wording asks for yes, no or a number, and "
    "the baseline's own models elsewhere.",
    "prior_corrected": "The baseline's own models, with the answer prior taken from their logits.",
    "question_only": "A model that is trained without the image, and is not tuned.",
    "baseline": "The same backbone, trained without debiasing.",
}


def answer_types(rows: Iterable[Row], split: str) -> list[str]:
    """Return the metrics of the answer types of `split`, in the papers' order."""
    metrics = dict.fromkeys(Metric.parse(name) for row in rows for name in row["metrics"])
    names = [m.name for m in metrics if m.split == split and _is_answer_type(m)]
    ordered = dict.fromkeys([*(name for name in _FIRST_TYPES if name in names), *names])
    return [f"{split}/{name}" for name in ordered]


def grounding(split: str) -> list[str]:
    """Return the grounding metrics that the papers report."""
    return [f"{split}/cgd", f"{split}/cgd_mass"]


def heading(metric: str, split: str) -> str:
    """Return the papers' heading for `metric` in a table of `split`, or else its name."""
    parsed = Metric.parse(metric)
    if parsed == (split, "accuracy"):
        return "All"
    if parsed.split == split and _is_answer_type(parsed):
        return "Yes/No" if parsed.name == "yes_no" else parsed.name.replace("_", " ").capitalize()
    if parsed.split == split and parsed.name in _HEADINGS:
        return _HEADINGS[parsed.name]
    return "In-domain" if metric == IN_DOMAIN else metric


def in_words(metric: str) -> str:
    """Return the name that a sentence gives to a headline metric."""
    return "validation accuracy" if metric == IN_DOMAIN else "test accuracy"


def explain(metrics: Iterable[str], split: str, controls: Sequence[Row]) -> list[tuple[str, str]]:
    """Return each metric and control, with a line that says what it is."""
    terms = [
        (m if (name := heading(m, split)) == m else f"{name} ({m})", _meaning(Metric.parse(m)))
        for m in dict.fromkeys(metrics)
    ]
    known = {row["name"]: _CONTROLS.get(row["method"]) for row in controls}
    return [*terms, *((f"{name} (control)", text) for name, text in known.items() if text)]


def _is_answer_type(metric: Metric) -> bool:
    is_other = metric.name in ("accuracy", *_CHECKS, *_GROUNDING) or str(metric) in _SIGNALS
    return not is_other and "/" not in metric.name


def _meaning(metric: Metric) -> str:
    questions = _QUESTIONS.get(metric.split) or f"the test set {metric.split.partition('/')[2]}"
    if metric.name == "accuracy":
        return f"The mean soft VQA score on {questions}."
    if metric.name in _CHECKS:
        return _CHECKS[metric.name]
    if metric.name in _GROUNDING:
        return f"{_GROUNDING[metric.name]}, on {metric.split}."
    kind = "yes/no" if metric.name == "yes_no" else metric.name
    otherwise = f'Accuracy on the {metric.split} questions whose answer type is "{kind}".'
    return _SIGNALS.get(str(metric), otherwise)


def data_name(found: Findings) -> str:
    """Return what the user calls the dataset, or its fingerprint if the folder does not say."""
    return found.data_name or f"dataset {found.fingerprint}"


def dev_share(found: Findings) -> str:
    """Return the share of the test images that became dev, or nothing."""
    return f"{100 * found.dev_from_test:g}% of test as dev" if found.dev_from_test else ""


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
    parts = [epochs(found)]
    if found.presets:
        parts.insert(
            0, f"{'presets' if len(found.presets) > 1 else 'preset'} {joined(found.presets)}"
        )
    return [*filter(None, parts)]


class Interval(NamedTuple):
    ends: Sequence[float] | None
    p_holm: float | None
    has_questions: bool
    """Whether it covers the choice of test images as well as that of seeds."""

    @property
    def covers(self) -> str:
        return "seeds and test images" if self.has_questions else "seeds only"


def shown_interval(difference: Difference) -> Interval:
    """Return the interval over seeds and test images if there is one, and else that over seeds."""
    found = widest(difference)
    return Interval(found["interval"], found["p_holm"], has_questions=found is not difference)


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


def is_marked(interval: Interval, among: Sequence[Interval]) -> bool:
    """Return whether `interval` covers less than some of its neighbours, and so must say so."""
    return bool(interval.ends) and interval.has_questions < any(i.has_questions for i in among)


def method_of(name: str) -> str:
    """Return a row's name without the word that a sweep adds to its method's."""
    while name.endswith((" (tuned)", " (defaults)")):
        name = name.rpartition(" (")[0]
    return name


def mean_text(found: MeanAndSd | None) -> str:
    if not found:
        return "-"
    return f"{found['mean']:z.2f}" + ("" if found["sd"] is None else f" ± {found['sd']:.2f}")
