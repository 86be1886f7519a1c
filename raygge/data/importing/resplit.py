"""A new changing-priors split of a dataset that is already imported."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from raygge.data.dataset import Dataset, Images
from raygge.data.importing.build import Contents, assemble
from raygge.data.importing.draft import open_draft
from raygge.data.importing.features import Entry, Regions, Source
from raygge.data.importing.splitting import split_by_groups
from raygge.data.records import Question
from raygge.data.splits import ROLES
from raygge.data.text import needs_its_marks
from raygge.data.vocabulary import positions
from raygge.errors import InputError
from raygge.options import ImportOptions
from raygge.progress import step

logger = logging.getLogger(__name__)


def resplit(dataset: Dataset, test_fraction: float, options: ImportOptions) -> None:
    """Pool the labelled questions and divide them anew. `options` say only how to divide them."""
    if not 0 < test_fraction < 1:
        raise InputError(f"--test-fraction {test_fraction}: choose more than 0, under 1.")
    source, vocabulary = dataset.source, dataset.vocabulary
    is_halved = dataset.images and dataset.images.features.dtype == np.float16
    options = dataclasses.replace(
        options,
        dtype="float16" if is_halved else "float32",
        min_answer_count=source.get("min_answer_count"),
        max_question_length=vocabulary.max_question_length,
        normalize_annotator_answers=vocabulary.normalize_annotator_answers,
        question_vocab_splits=source.get("question_vocab_splits"),
        allow_overlap=source.get("allow_overlap", False),
    )
    with open_draft(Path(options.out), options.overwrite, dataset.paths()) as draft:
        with step("Reading the dataset"):
            entries = _StoreSource(dataset, dataset.images).scan(bool) if dataset.images else ()
            images = {entry.key: entry for entry in entries}
            questions, hints, nouns = _pool(dataset, images)
        if dropped := sum(dataset.sizes.get(name, 0) for name in ROLES) - len(questions):
            logger.info(f"Left out {dropped:,} questions that have no answer.")
        train, test = split_by_groups(questions, test_fraction, options.seed, "test")

        def embed(words: Sequence[str]) -> np.ndarray:
            rows, vectors = positions(vocabulary.words), np.asarray(dataset.embeddings)
            return np.pad(vectors, [(0, 1), (0, 0)])[[rows.get(word, -1) for word in words]]

        def mark_nouns(chosen: Sequence[Question], width: int) -> np.ndarray:
            return np.array([nouns[question.id] for question in chosen], bool).reshape(-1, width)

        origin = {"resplit_of": dataset.fingerprint, "test_fraction": test_fraction}
        answers = filter(None, vocabulary.answers)
        kept_marks = vocabulary.marked is not None or any(map(needs_its_marks, answers))
        contents = Contents(
            images,
            hints,
            None if dataset.embeddings is None else embed,
            mark_nouns if nouns else None,
            origin | {"image_model": source.get("image_model")},
            dataset.written("test"),
            names_the_best=not kept_marks,
        )
        assemble({"train": train, "test": test}, contents, options, draft)


def _pool(
    dataset: Dataset, images: Mapping[str, Entry]
) -> tuple[list[Question], dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return the labelled questions, and their hints and noun masks by id."""
    splits = {name: dataset.questions(name) for name in ROLES if name in dataset.sizes}
    uses = Counter(q.id for questions in splits.values() for q in questions if q.answers)
    pooled, hints, nouns = [], {}, {}
    for name, questions in splits.items():
        split = dataset.split(name)
        for row, question in enumerate(questions):
            if not question.answers:
                continue
            if uses[question.id] > 1:  # train and test were numbered apart
                question = dataclasses.replace(question, id=f"{name}-{question.id}")
            pooled.append(question)
            if split.hints is not None and split.hints[row].any():
                hints[question.id] = split.hints[row, : images[question.image].regions]
            if split.nouns is not None:
                nouns[question.id] = split.nouns[row]
    return pooled, hints, nouns


class _StoreSource(Source):
    def __init__(self, dataset: Dataset, images: Images) -> None:
        self._dataset, self._images = dataset, images

    def scan(self, is_wanted: Callable[[str], bool]) -> Iterator[Entry]:
        size, has_boxes = self._images.features.shape[1], self._images.boxes is not None
        offsets, names = self._images.offsets.tolist(), self._dataset.region_classes()
        path = self._dataset.path
        for row, key in enumerate(self._dataset.image_ids):
            start, end = offsets[row : row + 2]
            own = () if names is None else tuple(names[start:end])
            yield Entry(self, key, path, row, end - start, size, has_boxes, classes=own)

    def read(self, entries: Sequence[Entry]) -> Iterator[Regions]:
        features, boxes = self._images.features, self._images.boxes
        for entry in entries:
            rows = slice(*self._images.offsets[entry.position : entry.position + 2])
            yield Regions(features[rows], None if boxes is None else boxes[rows])
