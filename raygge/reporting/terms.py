"""What a report calls each metric, and what each metric and control means."""

from collections.abc import Iterable, Sequence

from raygge.data.splits import Metric
from raygge.results.row import Row

IN_DOMAIN = "val/accuracy"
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
_GAIN = (
    "Accuracy above the prior curve at the same in-domain accuracy. That curve is the baseline "
    "with ever more of the answer prior taken from its logits, so a row with no gain only inverts "
    "the priors."
)
_CONTROLS = {
    "prior": "Gives each question type its best training answer, and sees no image.",
    "inverted_prior": "Gives each question type its second or its rarest training answer, "
    "whichever rule does better on test, and sees no image.",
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
    is_other = metric.name in ("accuracy", "gain", *_GROUNDING) or str(metric) in _SIGNALS
    return not is_other and "/" not in metric.name


def _meaning(metric: Metric) -> str:
    questions = _QUESTIONS.get(metric.split) or f"the test set {metric.split.partition('/')[2]}"
    if metric.name == "accuracy":
        return f"The mean soft VQA score on {questions}."
    if metric.name == "gain":
        return _GAIN
    if metric.name in _GROUNDING:
        return f"{_GROUNDING[metric.name]}, on {metric.split}."
    kind = "yes/no" if metric.name == "yes_no" else metric.name
    otherwise = f'Accuracy on the {metric.split} questions whose answer type is "{kind}".'
    return _SIGNALS.get(str(metric), otherwise)
