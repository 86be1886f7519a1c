"""The last steps, which import and resplit share: validation, vocabularies and the store."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from raygge import __version__
from raygge.data import store
from raygge.data.encoding import Vocabulary, collect_answers, collect_words
from raygge.data.importing.draft import Draft
from raygge.data.importing.features import Located
from raygge.data.importing.reporting import Reporter
from raygge.data.importing.splitting import ValBy, carve_validation, note_shortfall
from raygge.data.records import ImageStream, Question
from raygge.data.text import normalize_answer, tokenize
from raygge.errors import InputError, some

_BYTES_PER_QUESTION = 400  # VQA v2 takes about half of this
_SAMPLE_SIZE = 2000


@dataclass(frozen=True)
class Options:
    """Flags of `raygge data import`, whose help explains them. A store records them."""

    dtype: str = "float32"
    val_fraction: float = 0.1
    val_by: ValBy = "images"
    seed: int = 0
    min_answer_count: int | None = None
    max_question_length: int = 14
    normalize_annotator_answers: bool = False
    question_vocab_splits: Literal["all", "train"] = "all"

    def __post_init__(self) -> None:
        if not 0 <= self.val_fraction < 1:
            raise InputError(f"--val-fraction {self.val_fraction}: choose at least 0, under 1.")
        if self.min_answer_count is not None and self.min_answer_count < 1:
            raise InputError(f"--min-answer-count {self.min_answer_count}: choose 1 or more.")
        if not 1 <= self.max_question_length <= 1000:
            raise InputError(f"--max-question-length {self.max_question_length}: choose 1 to 1000.")


@dataclass(frozen=True)
class Contents:
    splits: Mapping[str, list[Question]]
    """The questions of `train` and `test`, and of any other split. A missing `val` is carved."""
    images: Mapping[str, Located]
    """Empty for a text-only set."""
    hints: Mapping[str, np.ndarray]
    embed: Callable[[Sequence[str]], np.ndarray] | None
    """Gives the vectors of these words."""
    mark_nouns: Callable[[Sequence[Question], int], np.ndarray] | None
    """Gives the noun mask of these questions, for this many tokens."""
    origin: Mapping[str, Any]


def assemble(contents: Contents, options: Options, draft: Draft, reporter: Reporter) -> None:
    everything = [question for questions in contents.splits.values() for question in questions]
    # In order of first mention, so that the layout of the features leaves no trace.
    images = {q.image: contents.images[q.image] for q in everything} if contents.images else {}
    layout = _layout(images, options.dtype, reporter) if images else None
    size = _BYTES_PER_QUESTION * len(everything) + sum(h.nbytes for h in contents.hints.values())
    draft.check_space(size + (layout.size if layout else 0))

    with reporter.step("Building vocabularies"):
        train, val = contents.splits["train"], contents.splits.get("val")
        if val is None:
            train, val = carve_validation(train, options.val_fraction, options.val_by, options.seed)
        if options.min_answer_count is None:
            is_single = all(len(question.answers) == 1 for question in train)
            options = dataclasses.replace(options, min_answer_count=1 if is_single else 9)
        vocabulary = _vocabulary(train, everything, options)
    if options.val_by == "groups" and "val" not in contents.splits:
        note_shortfall((train, val), options.val_fraction, "validation", reporter)
    _note_poor_fit(train, vocabulary, reporter)
    splits = {**contents.splits, "train": train, "val": val}
    embeddings = contents.embed(vocabulary.words) if contents.embed else None
    nouns = None
    if mark := contents.mark_nouns:
        with reporter.step("Marking nouns"):
            nouns = {name: mark(part, options.max_question_length) for name, part in splits.items()}
    with reporter.step("Encoding questions"):
        store.write_unsealed(
            draft.outline,
            splits,
            vocabulary,
            images=layout,
            embeddings=embeddings,
            hints=dict.fromkeys(splits, contents.hints) if contents.hints else None,
            nouns=nouns,
        )
    draft.finish(images, {"raygge": __version__, **contents.origin, **dataclasses.asdict(options)})


def _layout(images: Mapping[str, Located], dtype: str, reporter: Reporter) -> ImageStream:
    entries = [located.entry for located in images.values()]
    boxless = [image for image, located in images.items() if not located.entry.has_boxes]
    if 0 < len(boxless) < len(images):
        reporter.note(f"No boxes are stored, because these images have none: {some(boxless)}.")
    counts = [entry.regions for entry in entries]
    return ImageStream(list(images), counts, entries[0].feature_size, not boxless, None, dtype)


def _vocabulary(train: list[Question], everything: list[Question], options: Options) -> Vocabulary:
    answers = collect_answers(train, options.min_answer_count or 1)
    if not answers:
        raise InputError(
            f"no answer belongs to {options.min_answer_count} of the {len(train):,} training "
            "questions. Lower --min-answer-count."
        )
    return Vocabulary(
        collect_words(everything if options.question_vocab_splits == "all" else train),
        answers,
        options.max_question_length,
        options.normalize_annotator_answers,
    )


def _note_poor_fit(train: list[Question], vocabulary: Vocabulary, reporter: Reporter) -> None:
    """VQA's conventions suit VQA's files. Say so where they would quietly ruin others."""
    sample = train[:: max(1, len(train) // _SAMPLE_SIZE)]
    if 10 * sum(len(tokenize(question.text)) == 1 for question in sample) > len(sample):
        reporter.note(
            "Many questions are a single token. Words are split at spaces, so segment languages "
            "such as Chinese first."
        )
    known = set(vocabulary.answers)
    given = [answer for q in sample if len(q.answers) > 1 for answer in q.answers]
    lost = [answer for answer in given if answer not in known and normalize_answer(answer) in known]
    if not vocabulary.normalize_annotator_answers and 20 * len(lost) > len(given):
        reporter.note(
            f"About {len(lost) / len(given):.0%} of the annotators' answers, such as {lost[0]!r}, "
            "score nothing as written. --normalize-annotator-answers would count them."
        )
