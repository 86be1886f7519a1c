"""A new changing-priors split of a dataset that is already imported."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from raygge.data.dataset import Dataset
from raygge.data.encoding import positions
from raygge.data.images import Images
from raygge.data.importing.assembly import Contents, Options, assemble
from raygge.data.importing.draft import open_draft
from raygge.data.importing.features import Located
from raygge.data.importing.reporting import Reporter
from raygge.data.importing.sources import Entry, Regions, Source
from raygge.data.importing.splitting import note_shortfall, split_by_groups
from raygge.data.records import Question
from raygge.data.splits import ROLES
from raygge.data.text import needs_its_marks
from raygge.errors import InputError


def resplit(
    dataset: Dataset,
    test_fraction: float,
    changes: Mapping[str, Any],
    out: Path,
    overwrite: bool,
    reporter: Reporter,
) -> None:
    """Pool the labelled questions and divide them anew. `changes` replace the dataset's options."""
    if not 0 < test_fraction < 1:
        raise InputError(f"--test-fraction {test_fraction}: choose more than 0, under 1.")
    options = dataclasses.replace(_options_of(dataset), **changes)
    with open_draft(out, overwrite, reporter, dataset.paths()) as draft:
        with reporter.step("Reading the dataset"):
            images = _stored_images(dataset)
            questions, hints, nouns = _pool(dataset, images)
        if dropped := sum(dataset.sizes.get(name, 0) for name in ROLES) - len(questions):
            reporter.note(f"Left out {dropped:,} questions that have no answer.")
        train, test = split_by_groups(questions, test_fraction, options.seed, "test")
        note_shortfall((train, test), test_fraction, "test", reporter)

        def embed(words: Sequence[str]) -> np.ndarray:
            assert dataset.embeddings is not None
            rows, padded = positions(dataset.vocabulary.words), dataset.embeddings
            padded = np.vstack([padded, np.zeros_like(padded[:1])])
            return padded[[rows.get(word, -1) for word in words]]

        def mark_nouns(chosen: Sequence[Question], width: int) -> np.ndarray:
            return np.array([nouns[question.id] for question in chosen], bool).reshape(-1, width)

        contents = Contents(
            {"train": train, "test": test},
            images,
            hints,
            None if dataset.embeddings is None else embed,
            mark_nouns if dataset.has_nouns else None,
            {
                "resplit_of": dataset.fingerprint,
                "test_fraction": test_fraction,
                "image_model": dataset.source.get("image_model"),
            },
            dataset.written("test"),
            # Answers that kept their marks in the dataset keep them here.
            names_the_best=not any(a and needs_its_marks(a) for a in dataset.vocabulary.answers),
        )
        assemble(contents, options, draft, reporter)


def _options_of(dataset: Dataset) -> Options:
    source, vocabulary = dataset.source, dataset.vocabulary
    return Options(
        dtype=str(dataset.images.features.dtype) if dataset.images else "float32",
        min_answer_count=source.get("min_answer_count"),
        max_question_length=vocabulary.max_question_length,
        normalize_annotator_answers=vocabulary.normalize_annotator_answers,
        question_vocab_splits=source.get("question_vocab_splits", "all"),
    )


def _pool(
    dataset: Dataset, images: Mapping[str, Located]
) -> tuple[list[Question], dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return the labelled questions, and their hints and noun masks by id."""
    splits = {name: dataset.questions(name) for name in ROLES if name in dataset.sizes}
    uses = Counter(q.id for questions in splits.values() for q in questions if q.answers)
    pooled, hints, nouns = [], {}, {}
    for name, questions in splits.items():
        split_hints, split_nouns = dataset.hints(name), dataset.nouns(name)
        for row, question in enumerate(questions):
            if not question.answers:
                continue
            if uses[question.id] > 1:  # train and test were numbered apart
                question = dataclasses.replace(question, id=f"{name}-{question.id}")
            pooled.append(question)
            if split_hints is not None and split_hints[row].any():
                hints[question.id] = split_hints[row, : images[question.image].entry.regions]
            if split_nouns is not None:
                nouns[question.id] = split_nouns[row]
    return pooled, hints, nouns


def _stored_images(dataset: Dataset) -> dict[str, Located]:
    if dataset.images is None:
        return {}
    source = _StoreSource(dataset, dataset.images)
    return {entry.key: Located(source, entry) for entry in source.scan(lambda _: True, Reporter())}


class _StoreSource(Source):
    def __init__(self, dataset: Dataset, images: Images) -> None:
        self._dataset, self._images = dataset, images

    def scan(self, is_wanted: Callable[[str], bool], reporter: Reporter) -> Iterator[Entry]:
        size, has_boxes = self._images.features.shape[1], self._images.boxes is not None
        offsets, names = self._images.offsets.tolist(), self._dataset.region_classes()
        for row, key in enumerate(self._dataset.image_ids):
            if is_wanted(key):
                start, end = offsets[row : row + 2]
                own = () if names is None else tuple(names[start:end])
                yield Entry(key, self._dataset.path, row, end - start, size, has_boxes, classes=own)

    def read(self, entries: Sequence[Entry]) -> Iterator[Regions]:
        images = self._images
        for entry in entries:
            rows = slice(*images.offsets[entry.position : entry.position + 2])
            yield Regions(
                images.features[rows], None if images.boxes is None else images.boxes[rows]
            )
