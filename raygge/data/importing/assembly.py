"""The last steps, which import and resplit share: validation, vocabularies and the store."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from raygge import __version__
from raygge.data import store
from raygge.data.encoding import Vocabulary, collect_words
from raygge.data.importing.draft import Draft
from raygge.data.importing.features import Located
from raygge.data.importing.reporting import Reporter
from raygge.data.importing.splitting import ValBy, carve_validation, note_shortfall
from raygge.data.importing.vocabularies import note_poor_fit, with_answers
from raygge.data.records import ImageStream, Question, Written
from raygge.data.splits import in_order
from raygge.errors import InputError, some

_BYTES_PER_QUESTION = 400  # VQA v2 takes about half of this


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
    shift: Literal["yes", "no"] | None = None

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
    written: Written | None
    names_the_best: bool
    """Whether the data gives a best answer beside its annotators', as VQA's does."""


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
        vocabulary, options = _vocabulary(contents, train, options, reporter)
    if options.val_by == "groups" and "val" not in contents.splits:
        note_shortfall((train, val), options.val_fraction, "validation", reporter)
    splits = {**contents.splits, "train": train, "val": val}
    # The order decides how a text-only set numbers its images, and so its fingerprint.
    splits = {name: splits[name] for name in in_order(splits)}
    note_poor_fit(splits, vocabulary, reporter)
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
    source = {"raygge": __version__, **contents.origin, **dataclasses.asdict(options)}
    draft.finish(images, source, contents.written and contents.written.about(everything))


def image_layout(
    images: Mapping[str, Located], shared: Sequence[str], has_boxes: bool, dtype: str
) -> ImageStream:
    """Lay out `images`, and after them the `shared` ones, whose regions another store holds."""
    entries = [located.entry for located in images.values()]
    counts = [entry.regions for entry in entries] + [0] * len(shared)
    has_classes = all(entry.classes for entry in entries)
    classes = [name for entry in entries for name in entry.classes] if has_classes else None
    size = entries[0].feature_size
    return ImageStream([*images, *shared], counts, size, has_boxes, None, dtype, classes)


def _layout(images: Mapping[str, Located], dtype: str, reporter: Reporter) -> ImageStream:
    boxless = [image for image, located in images.items() if not located.entry.has_boxes]
    unnamed = [image for image, located in images.items() if not located.entry.classes]
    for kind, lacking in (("boxes", boxless), ("class names", unnamed)):
        if 0 < len(lacking) < len(images):
            reporter.note(f"No {kind} are stored, because these images have none: {some(lacking)}.")
    return image_layout(images, (), not boxless, dtype)


def _vocabulary(
    contents: Contents, train: list[Question], options: Options, reporter: Reporter
) -> tuple[Vocabulary, Options]:
    """Return the vocabulary, and `options` with what the data has decided."""
    everything = (question for questions in contents.splits.values() for question in questions)
    words = collect_words(everything if options.question_vocab_splits == "all" else train)
    empty = Vocabulary(words, [], options.max_question_length, options.normalize_annotator_answers)
    is_annotated = any(question.has_annotators for question in train)
    count = options.min_answer_count or (9 if is_annotated else 1)
    found = with_answers(empty, train, count, is_annotated and contents.names_the_best, reporter)
    normalizes = found.normalize_annotator_answers
    return found, dataclasses.replace(
        options, min_answer_count=count, normalize_annotator_answers=normalizes
    )
