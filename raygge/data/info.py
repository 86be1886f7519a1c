"""The sizes and training-set statistics from which models are built."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from raygge.data.dataset import Dataset
from raygge.data.vocabulary import Vocabulary
from raygge.errors import UnsuitedDataError


@dataclass(frozen=True)
class DataInfo:
    """What a model may know of its dataset. Nothing here depends on val's or test's labels."""

    vocabulary: Vocabulary
    train_size: int
    regions: int
    feature_size: int
    has_boxes: bool
    has_hints: bool
    """Whether any training question has one."""
    has_nouns: bool
    prior: Tensor
    """(question types, C) mean soft score: GGE's distribution bias. Rows need not sum to 1."""
    votes: Tensor
    """(question types, C) how many annotators gave each answer."""
    embeddings: Tensor | None = None
    """(words, E) pretrained word vectors."""
    image_model: str | None = None
    """The model that made the features, if they were extracted from images on import."""
    generated: bool = False
    """Whether this is raygge's generated data, on which the `small` preset has other values."""
    question_types: list[str | None] = field(default_factory=list)
    """The name of each row of `prior` and `votes`, or None if train has no such question."""
    kept: dict[str, list[str]] = field(default_factory=dict)
    """The values in train of each field that the import kept."""
    has_classes: bool = False
    """Whether each region has the name of its class."""

    @property
    def num_answers(self) -> int:
        return len(self.vocabulary.answers)

    @classmethod
    def of(cls, dataset: Dataset) -> "DataInfo":
        train, images, embeddings = dataset.split("train"), dataset.images, dataset.embeddings
        if not len(train.labels.values):
            raise UnsuitedDataError(
                f"no training question of {dataset.path.parent} has an answer that scores, so "
                "nothing can be learnt. Import it again with --normalize-annotator-answers, or "
                "with a lower --min-answer-count."
            )
        shape = len(dataset.question_types), len(dataset.vocabulary.answers)
        scores = train.labels.sum_by(train.question_types, shape)
        sizes = np.bincount(train.question_types, minlength=shape[0])[:, None]
        # A type that training never met gets the mean over all questions.
        prior = np.where(sizes > 0, scores / sizes.clip(1), scores.sum(0) / len(train))
        return cls(
            vocabulary=dataset.vocabulary,
            train_size=len(train),
            regions=images.regions if images else 0,
            feature_size=images.features.shape[1] if images else 0,
            has_boxes=images is not None and images.boxes is not None,
            has_hints=train.hints is not None and bool(train.hints.any()),
            has_nouns=train.nouns is not None,
            prior=torch.from_numpy(prior),
            votes=torch.from_numpy(train.votes.sum_by(train.question_types, shape)),
            embeddings=None if embeddings is None else torch.from_numpy(embeddings),
            image_model=dataset.source.get("image_model"),
            generated=bool(dataset.source.get("builtin")),
            question_types=dataset.known_types(),
            kept=train.kept_values(),
            has_classes=images is not None and images.classes is not None,
        )
