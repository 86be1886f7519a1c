"""A finished model, which answers with its own vocabularies whatever the data."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from raygge.backbones.text import TextSettings
from raygge.data.batch import Inputs
from raygge.data.dataset import Dataset
from raygge.data.splits import is_test
from raygge.data.text import tokenize, type_among
from raygge.data.views import HeldOut, Reencoded, Retyped, held_out
from raygge.data.vocabulary import encode_names, encode_text
from raygge.errors import InputError, unknown
from raygge.results import layout
from raygge.training.checkpoint import Checkpoint, file_in
from raygge.training.devices import move_for_scoring
from raygge.training.evaluation import predict_split
from raygge.training.metrics import Predictions
from raygge.training.overlap import are_among, dev_share, would_train_on

if TYPE_CHECKING:
    from raygge.data.importing.images import GridEncoder

log = logging.getLogger(__name__)


class Picture(NamedTuple):
    """The regions of one image."""

    features: np.ndarray  # (K, D)
    boxes: np.ndarray | None = None  # (K, 4) as fractions of the image
    classes: list[str] | None = None


class Reply(NamedTuple):
    answers: list[tuple[str, float]]
    """With the method's own scores, best first."""
    attention: np.ndarray | None  # (K,)
    unknown_words: list[str]


class TrainedModel:
    def __init__(self, path: Path, code: Sequence[str] = (), copies: Path | None = None) -> None:
        """`path` is a checkpoint or a results folder. The others are as in `Checkpoint.method`."""
        self._saved = saved = Checkpoint.load(file_in(path))
        if saved.marks.oracle:
            log.warning("ORACLE: this model was chosen with test scores, so they are not held out.")
        folders = (path.absolute(), *path.absolute().parents)
        own = next((f / layout.CODE for f in folders if layout.is_results_folder(f)), None)
        self.data, self.fingerprint, self.settings = saved.data, saved.fingerprint, saved.settings
        self.is_oracle = saved.marks.oracle
        self.method = saved.method(code, copies or own)
        self._device = move_for_scoring(self.method)
        self.needs_images = self.method.needs_images
        self._encoders: dict[str, GridEncoder] = {}

    def view(self, dataset: Dataset) -> Dataset:
        """Return `dataset` in this model's vocabularies."""
        images = dataset.images
        regions = Picture(images.features, images.boxes) if images else None
        self._check(regions, str(dataset.path.parent))
        if dataset.vocabulary != self.data.vocabulary:
            dataset = Reencoded(dataset, self.data.vocabulary)
        return Retyped(dataset, self.data.question_types)

    def as_tested(self, view: Dataset) -> Dataset:
        """Return `view` without the test images on which this model may have been chosen."""
        share, marks = dev_share(self._saved, view), self._saved.marks
        tested = held_out(view, share)
        if not marks.dev_images:
            return tested
        tests = filter(is_test, tested.sizes)
        seen = marks.among(image for split in tests for image in tested.image_names(split))
        if not seen:
            return tested
        log.warning(
            f"this model was chosen on {len(seen):,} of the test images. They are left out."
        )
        return HeldOut(view, share, seen)

    def seen(self, view: Dataset, splits: Sequence[str]) -> dict[str, np.ndarray] | None:
        """Return which questions of each split this model trained on, or None if nothing tells."""
        if self._saved.trained_on is not None:
            known = self._saved.trained_on.numpy()
        elif view.fingerprint == self.fingerprint:
            known = would_train_on(self._saved, view)
        else:
            return None
        return {name: are_among(view, name, known) for name in splits}

    def predict(self, view: Dataset, split: str) -> Predictions:
        if split not in view.sizes:
            raise unknown("split", split, view.sizes)
        if not view.sizes[split]:
            raise InputError(f"the {split} split of {view.path.parent} is empty.")
        return predict_split(self.method, view, split, self.settings["train.batch_size"])

    def answers(self, view: Dataset, split: str) -> list[str]:
        """Return the answer to each question, spelt as this data or the model's own spells it."""
        names = view.spelt_answers(self._saved.spellings)
        return [names[answer] for answer in self.predict(view, split).answers]

    def look_at(self, path: Path, image_model: str | None = None) -> Picture:
        """Return the features of an image file, made as those of the training data were."""
        name = image_model or self.data.image_model
        if name is None:
            raise InputError(
                f"this model was trained on ready-made features, so it cannot read {path}. Import "
                "that image's features, and name their dataset with --data."
            )
        from raygge.data.importing.images import CELLS, GridEncoder, load_pixels

        pixels = load_pixels(path)
        if isinstance(pixels, str):  # It is the reason why the file cannot be read.
            raise InputError(f"{path}: {pixels}.")
        if name not in self._encoders:
            self._encoders[name] = GridEncoder(name)
        return Picture(self._encoders[name].encode([pixels])[0], CELLS)

    @torch.no_grad()
    def ask(self, question: str, picture: Picture | None, top: int = 5) -> Reply:
        """Answer one question about one image."""
        vocabulary = self.data.vocabulary
        if not (words := tokenize(question)):
            raise InputError("the question is empty.")
        self._check(picture, "the input")
        features, boxes, classes = picture or Picture(np.zeros((0, 0)))
        weight = next(self.method.parameters())

        def batch_of_one(array: np.ndarray) -> torch.Tensor:
            return weight.new_tensor(array)[None]

        def ids(values: object) -> torch.Tensor:
            return torch.tensor(values, dtype=torch.long, device=self._device)

        types = self.data.question_types
        kind = type_among(question, filter(None, types))
        inputs = Inputs(
            batch_of_one(features),
            ids(encode_text([question], vocabulary)[0]),
            boxes=None if boxes is None else batch_of_one(boxes),
            texts=[question],
            question_types=ids([types.index(kind) if kind in types else -1]),
            region_words=ids(encode_names(classes, vocabulary))[None] if classes else None,
        )
        scores, attention = self.method.predict(inputs)
        # Stable, so that the first is the arg-max that a split's prediction takes.
        best = scores[0].argsort(descending=True, stable=True)[:top].tolist()
        found = [(vocabulary.answers[answer], float(scores[0, answer])) for answer in best]
        has_own_tokenizer = TextSettings.of(self.method.backbone.config).model is not None
        return Reply(
            [(self._saved.spellings.get(answer, answer), score) for answer, score in found],
            None if attention is None else attention[0].cpu().numpy(),
            [] if has_own_tokenizer else sorted(set(words).difference(vocabulary.words)),
        )

    def _check(self, picture: Picture | None, source: str) -> None:
        """Refuse regions that this model cannot read. `source` says where they come from."""
        if not self.needs_images:
            return
        size = self.data.feature_size
        if picture is None:
            raise InputError(f"this model needs image features, and {source} has none.")
        if picture.features.shape[1:] != (size,) or not len(picture.features):
            raise InputError(
                f"this model reads regions of {size} features, and {source} has regions of shape "
                f"{picture.features.shape[1:]}. Use features of the kind that it was trained on."
            )
        if picture.classes and len(picture.classes) != len(picture.features):
            raise InputError(f"{source} has not one class for each of its regions.")
        backbone = self.method.backbone
        if backbone.needs_boxes(backbone.config) and picture.boxes is None:
            raise InputError(f"this model needs the regions' boxes, and {source} has none.")
