"""The steps that all imports share: leaving images out, val, the vocabularies and the store."""

import logging
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from raygge import __version__
from raygge.data import store
from raygge.data.importing.draft import Draft
from raygge.data.importing.features import DamagedImagesError, Entry
from raygge.data.importing.input_files import files_under
from raygge.data.importing.splitting import with_validation
from raygge.data.records import ImageStream, Question, Splits, WrittenIds
from raygge.data.splits import in_order
from raygge.data.text import lower_case, meaning_of, tokenize
from raygge.data.vocabulary import Labeller, Vocabulary, collect_answers, collect_words
from raygge.errors import InputError, some
from raygge.options import ImportOptions
from raygge.progress import step

logger = logging.getLogger(__name__)

_BYTES_PER_QUESTION = 400  # VQA v2 takes about half of this.
_SAMPLE_SIZE = 2000
_POOR_COVERAGE = {"train": 0.7, "test": 0.5}
_NORMALIZE = "--normalize-annotator-answers"


@dataclass(frozen=True)
class Contents:
    """What a new dataset holds beside its questions, from files or from another dataset."""

    images: Mapping[str, Entry]
    """Empty for a text-only set."""
    hints: Mapping[str, np.ndarray]
    embed: Callable[[Sequence[str]], np.ndarray] | None
    """Gives the vectors of these words."""
    mark_nouns: Callable[[Sequence[Question], int], np.ndarray] | None
    """Gives the noun mask of these questions, for this many tokens."""
    origin: Mapping[str, Any]
    written: WrittenIds | None
    names_the_best: bool
    """Whether the data gives a best answer beside its annotators', as VQA's does."""


def assemble(splits: Splits, contents: Contents, options: ImportOptions, draft: Draft) -> None:
    """Carve val if there is none, choose the vocabularies, and write the store."""
    hints = contents.hints
    everything = [question for questions in splits.values() for question in questions]
    # In order of first mention, so that the layout of the features leaves no trace.
    images = {q.image: contents.images[q.image] for q in everything} if contents.images else {}
    boxless = [image for image, entry in images.items() if not entry.has_boxes]
    unnamed = [image for image, entry in images.items() if not entry.classes]
    for kind, lacking in (("boxes", boxless), ("class names", unnamed)):
        if 0 < len(lacking) < len(images):
            logger.info(f"No {kind} are stored, because these images have none: {some(lacking)}.")
    layout = image_layout(images, (), not boxless, options.dtype) if images else None
    size = _BYTES_PER_QUESTION * len(everything) + sum(hint.nbytes for hint in hints.values())
    draft.check_space(size + (layout.size if layout else 0))

    with step("Building vocabularies"):
        splits = with_validation(splits, options)
        # The order decides how a text-only set numbers its images, and so its fingerprint.
        splits = {name: splits[name] for name in in_order(splits)}
        has_votes = any(question.has_annotators for question in splits["train"])
        # A word that train lacks could only keep its random vector, unless it has a pretrained one.
        word_splits = options.question_vocab_splits or ("all" if contents.embed else "train")
        count = options.min_answer_count or (9 if has_votes else 1)
        options = replace(options, question_vocab_splits=word_splits, min_answer_count=count)
        words = collect_words(everything if word_splits == "all" else splits["train"])
        follows_papers = has_votes and contents.names_the_best
        vocabulary = _vocabulary(words, splits["train"], follows_papers, options)
    _note_poor_fit(splits, vocabulary)
    embeddings = contents.embed(words) if contents.embed else None
    nouns = None
    if mark := contents.mark_nouns:
        with step("Marking nouns"):
            nouns = {name: mark(part, options.max_question_length) for name, part in splits.items()}
    with step("Encoding questions"):
        store.write_unsealed(draft.outline, splits, vocabulary, layout, embeddings, hints, nouns)
    options = replace(options, normalize_annotator_answers=vocabulary.normalize_annotator_answers)
    source = {"raygge": __version__, **recorded(options), **contents.origin}
    draft.finish(images, source, contents.written and contents.written.about(everything))


def write_usable(splits: Splits, options: ImportOptions, write: Callable[[Splits], None]) -> None:
    """Call `write`, and under --drop-missing call it again without the images that it refuses."""
    try:
        write(splits)
    except DamagedImagesError as error:
        # Some damage shows only in the values, by when the store has been laid out.
        if not options.drop_missing:
            raise
        logger.info(f"Starting again without the images {some(error.images)}.")
        images = {question.image for questions in splits.values() for question in questions}
        write(with_images(splits, images.difference(error.images)))


def with_images(splits: Splits, images: Container[str]) -> Splits:
    """Return the questions about `images`, and say how many others are left out."""
    kept = {name: [q for q in split if q.image in images] for name, split in splits.items()}
    for name, questions in splits.items():
        if not kept[name]:
            raise InputError(f"no {name} question has usable features. Add the files with them.")
        if dropped := len(questions) - len(kept[name]):
            logger.info(f"Left out {dropped:,} of {len(questions):,} {name} questions.")
    return kept


def input_paths(options: ImportOptions) -> Iterator[Path]:
    """Yield each file that a flag names, and those within a folder of --features."""
    for value in vars(options).values():
        given = value if isinstance(value, tuple) else [value]
        yield from (path for path in given if isinstance(path, Path))
    for folder in options.features:
        yield from files_under(folder)


def recorded(options: ImportOptions) -> dict[str, Any]:
    """Return what a store keeps of its import's flags."""
    unrecorded = ("out", "overwrite", "test_set")
    return {name: _plain(value) for name, value in vars(options).items() if name not in unrecorded}


def _plain(value: Any) -> Any:
    """Return `value` for JSON and without folders, as stores get shared and paths name people."""
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.name if isinstance(value, Path) else value


def image_layout(
    images: Mapping[str, Entry], shared: Sequence[str], has_boxes: bool, dtype: str
) -> ImageStream:
    """Lay out `images`, and after them the `shared` ones, whose regions another store holds."""
    entries = list(images.values())
    counts = [entry.regions for entry in entries] + [0] * len(shared)
    has_classes = all(entry.classes for entry in entries)
    classes = [name for entry in entries for name in entry.classes] if has_classes else None
    size = entries[0].feature_size
    return ImageStream([*images, *shared], counts, size, has_boxes, None, dtype, classes)


def _vocabulary(
    words: list[str], train: list[Question], follows_papers: bool, options: ImportOptions
) -> Vocabulary:
    """Choose the answers. With `follows_papers`, labels lose what VQA's papers' code loses."""
    count = options.min_answer_count or 1
    answers = collect_answers(train, count, keep_marks=not follows_papers)
    if len(answers) == 1 and not follows_papers:
        # A model with one answer has nothing to choose, so dissenting annotators count too.
        answers = collect_answers(train, count, keep_marks=True, every_answer=True)
    if not answers:
        cure = "Lower --min-answer-count." if count > 1 else "Give answers that score above 0."
        raise InputError(
            f"no answer belongs to {count} of the {len(train):,} training questions, so nothing "
            f"can be learnt. {cure}"
        )
    marked = None if follows_papers else {n: a for n, a in answers.items() if meaning_of(a).marks}
    normalizes = options.normalize_annotator_answers
    vocabulary = Vocabulary(words, [*answers], options.max_question_length, normalizes, marked)
    labeller = Labeller(vocabulary)
    best = ((q, labeller.label(q.best_answer or "")) for q in train if q.has_annotators)
    lost = [q.best_answer for q, label in best if label in answers and label not in q.answers]
    if normalizes or not lost:
        return vocabulary
    loss = f"{len(lost):,} training questions score nothing for their best answer, as {lost[0]!r}"
    if not follows_papers:
        logger.info(f"As written, {loss}. So answers are normalised, as under {_NORMALIZE}.")
        return replace(vocabulary, normalize_annotator_answers=True)
    if not any(map(labeller.scores, train)):
        raise InputError(
            "no training question has an annotator's answer that is in the vocabulary, so nothing "
            f"can be learnt. Pass {_NORMALIZE}, or check that the answers belong to the questions."
        )
    logger.info(f"As in the papers' code, {loss}. {_NORMALIZE} would count them.")
    return vocabulary


def _note_poor_fit(splits: Splits, vocabulary: Vocabulary) -> None:
    """Warn where VQA's conventions, which suit its own files, would quietly ruin these."""
    samples = {name: own[:: max(1, len(own) // _SAMPLE_SIZE)] for name, own in splits.items()}
    labeller, train = Labeller(vocabulary), samples["train"]
    if 10 * sum(len(tokenize(question.text)) == 1 for question in train) > len(train):
        logger.warning(
            "Many questions are a single token. Words are split at spaces, so segment languages "
            "such as Chinese first."
        )
    known, given = labeller.ids, [a for q in train if q.has_annotators for a in q.answers]
    lost = [answer for answer in given if answer not in known and labeller.label(answer) in known]
    if not vocabulary.normalize_annotator_answers and 20 * len(lost) > len(given):
        logger.info(
            f"About {len(lost) / len(given):.0%} of the annotators' answers, such as {lost[0]!r}, "
            f"score nothing as written. {_NORMALIZE} would count them."
        )
    if len(known) == 1:
        logger.warning(f"A model can give only one answer, {vocabulary.answers[0]!r}.")
    for name, least in _POOR_COVERAGE.items():
        labelled = [question for question in samples[name] if question.answers]
        covered = sum(bool(labeller.scores(question)) for question in labelled)
        if covered < least * len(labelled):
            logger.warning(
                f"Answer coverage is poor. Only {covered / len(labelled):.0%} of the {name} "
                "questions have an answer that a model can give. A lower --min-answer-count keeps "
                "more of train's answers, if it is above 1."
            )
    groups = defaultdict(set)
    for answer in {q.best_answer for own in splits.values() for q in own if q.best_answer}:
        groups[labeller.label(answer)].add(lower_case(answer))
    if merges := sorted(sorted(own) for n, own in groups.items() if len(own) > 1 and n in known):
        shown = some(" = ".join(map(repr, own[:4])) for own in merges)
        logger.info(f"Normalising merges answers that are written differently: {shown}.")
