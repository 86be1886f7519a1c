"""Chooses a dataset's words and answers, and says where that choice loses something."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain

from raygge.data.encoding import Labeller, Vocabulary, collect_answers
from raygge.data.importing.reporting import Reporter
from raygge.data.records import Question
from raygge.data.text import lower_case, needs_its_marks, tokenize
from raygge.errors import InputError, some

_SAMPLE_SIZE = 2000
_POOR_COVERAGE = {"train": 0.7, "test": 0.5}
_NORMALIZE = "--normalize-annotator-answers"


def with_answers(
    vocabulary: Vocabulary,
    train: Sequence[Question],
    min_count: int,
    follows_papers: bool,
    reporter: Reporter,
) -> Vocabulary:
    """Return `vocabulary` with the answers of `train`, unless no question would then be labelled.

    Data that `follows_papers` gets the labels of the VQA papers' code, with that code's losses.
    """
    answers = collect_answers(train, min_count, keep_marks=not follows_papers)
    if len(answers) == 1 and not follows_papers:
        # A model with one answer has nothing to choose, so dissenting annotators count too.
        answers = collect_answers(train, min_count, keep_marks=True, every_answer=True)
    if not answers:
        cure = "Lower --min-answer-count." if min_count > 1 else "Give answers that score above 0."
        raise InputError(
            f"no answer belongs to {min_count} of the {len(train):,} training questions, so "
            f"nothing can be learnt. {cure}"
        )
    vocabulary = dataclasses.replace(vocabulary, answers=answers)
    labeller = Labeller(vocabulary)
    lost = [
        question.best_answer
        for question in train
        if question.has_annotators
        and not vocabulary.normalize_annotator_answers
        and (label := labeller.label(question.best_answer or "")) in labeller.ids
        and label not in question.answers
    ]
    if not lost:
        return vocabulary
    loss = (
        f"{len(lost):,} of the {len(train):,} training questions would score nothing for their own "
        f"best answer, such as {lost[0]!r}, if annotators' answers counted as written"
    )
    if not follows_papers:
        reporter.note(f"{loss}. So they are normalised, as under {_NORMALIZE}.")
        return dataclasses.replace(vocabulary, normalize_annotator_answers=True)
    if not any(map(labeller.scores, train)):
        raise InputError(
            "no training question has an annotator's answer that is in the vocabulary, so nothing "
            f"can be learnt. Pass {_NORMALIZE}, or check that the answers belong to the questions."
        )
    reporter.note(
        f"{len(lost):,} training questions score nothing for their own best answer, such as "
        f"{lost[0]!r}, as in the papers' code. {_NORMALIZE} would count them."
    )
    return vocabulary


def note_poor_fit(
    splits: Mapping[str, Sequence[Question]], vocabulary: Vocabulary, reporter: Reporter
) -> None:
    """VQA's conventions suit VQA's files. Say so where they would quietly ruin others."""
    labeller, sample = Labeller(vocabulary), _sample(splits["train"])
    if 10 * sum(len(tokenize(question.text)) == 1 for question in sample) > len(sample):
        reporter.note(
            "Many questions are a single token. Words are split at spaces, so segment languages "
            "such as Chinese first."
        )
    known = labeller.ids
    given = [answer for q in sample if q.has_annotators for answer in q.answers]
    lost = [answer for answer in given if answer not in known and labeller.label(answer) in known]
    if not vocabulary.normalize_annotator_answers and 20 * len(lost) > len(given):
        reporter.note(
            f"About {len(lost) / len(given):.0%} of the annotators' answers, such as {lost[0]!r}, "
            f"score nothing as written. {_NORMALIZE} would count them."
        )
    if len(known) == 1:
        reporter.note(f"Warning: a model can give only one answer, {vocabulary.answers[0]!r}.")
    for name, least in _POOR_COVERAGE.items():
        labelled = [question for question in _sample(splits[name]) if question.answers]
        if (covered := sum(bool(labeller.scores(q)) for q in labelled)) < least * len(labelled):
            reporter.note(
                f"Warning: answer coverage is poor. Only {covered / len(labelled):.0%} of the "
                f"{name} questions have an answer that a model can give. A lower "
                "--min-answer-count keeps more of train's answers, if it is above 1."
            )
    _note_merges(splits, labeller, reporter)


def _note_merges(
    splits: Mapping[str, Sequence[Question]], labeller: Labeller, reporter: Reporter
) -> None:
    questions = chain.from_iterable(splits.values())
    written = {a for q in questions for a in (q.answers if q.scores else [q.best_answer]) if a}
    groups = defaultdict(set)
    for answer in written:
        groups[labeller.label(answer)].add(lower_case(answer))
    merges = [
        sorted(own) for label, own in groups.items() if len(own) > 1 and label in labeller.ids
    ]
    if merges:
        # Those that lose a sign, or every word, are the likeliest to be different answers.
        merges.sort(key=lambda own: (not any(map(needs_its_marks, own)), own))
        shown = some(" = ".join(map(repr, own[:4])) for own in merges)
        reporter.note(
            f"Warning: normalising merges answers that are written differently: {shown}. Reword "
            "any that differ in meaning."
        )


def _sample(questions: Sequence[Question]) -> Sequence[Question]:
    return questions[:: max(1, len(questions) // _SAMPLE_SIZE)]
