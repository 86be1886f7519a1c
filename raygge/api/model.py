"""A trained model, loaded from a checkpoint."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from raygge.api.commands import as_text, as_tuple, as_warnings
from raygge.config import AnyCase
from raygge.errors import InputError
from raygge.methods import Method
from raygge.options import EvaluateOptions, Images, Where
from raygge.training.trained_model import Picture, TrainedModel

if TYPE_CHECKING:
    import pandas


class Model:
    """A trained model from `load_model`. It answers with its own vocabularies on any data."""

    def __init__(self, trained: TrainedModel) -> None:
        self._trained = trained

    @property
    def method(self) -> Method:
        """The torch module, in eval mode."""
        return self._trained.method

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that it was trained with, by dotted path."""
        return AnyCase(self._trained.settings)

    @property
    def answers(self) -> list[str]:
        """What each column of the method's scores stands for."""
        return list(self._trained.data.vocabulary.answers)

    def evaluate(
        self,
        data: Where | None = None,
        *,
        split: str = "test",
        images: Images = "own",
    ) -> dict[str, float]:
        """Return the metrics that `raygge evaluate` prints. `data` is the built-in set by default.

        It warns if the model trained on some of the questions, and adds `SPLIT/unseen_accuracy`.
        """
        from raygge.commands.evaluate import open_for, score_splits

        options = EvaluateOptions(split=(split,), images=images)
        with as_warnings():
            found = score_splits(self._trained, open_for(self._trained, as_text(data)), options)
        return dict(found["metrics"])

    def predict(self, data: Where | None = None, *, split: str = "test") -> "pandas.DataFrame":
        """Return a line for each question: `question_id`, `image`, `question` and `answer`."""
        import pandas

        from raygge.commands.evaluate import open_for

        with as_warnings():
            dataset = self._trained.as_tested(open_for(self._trained, as_text(data)))
        answers = self._trained.answers(dataset, split)
        both = zip(dataset.questions(split), answers, strict=True)
        return pandas.DataFrame(
            [(question.id, question.image, question.text, answer) for question, answer in both],
            columns=["question_id", "image", "question", "answer"],
        )

    def ask(
        self,
        question: str,
        *,
        image: Where | None = None,
        features: ArrayLike | None = None,
        boxes: ArrayLike | None = None,
        classes: Sequence[str] | None = None,
        top: int = 5,
    ) -> list[tuple[str, float]]:
        """Return the best answers with their scores, for an image file or for `features` (K, D).

        Only `vgqe` reads `classes`, the name of each region's class.
        """
        if top < 1:
            raise InputError(f"top must be 1 or more, not {top}.")
        if image is not None and features is not None:
            raise InputError("give either image or features, not both.")
        picture = None if image is None else self._trained.look_at(Path(image))
        if features is not None:
            corners = None if boxes is None else np.array(boxes)
            picture = Picture(np.array(features), corners, None if classes is None else [*classes])
        return self._trained.ask(question, picture, top).answers


def load_model(
    checkpoint: Where,
    *,
    row: str | None = None,
    seed: int | None = None,
    code: Where | Sequence[Where] = (),
) -> Model:
    """Open a checkpoint file, or the folder of a run or of a sweep.

    `row` and `seed` choose a model of the folder's table. The default seed is the row's first.
    A checkpoint never imports the code that it names. List your own files or modules in `code`.
    """
    with as_warnings():
        if row is None and seed is None:
            return Model(TrainedModel(Path(checkpoint), as_tuple(code)))
        from raygge.commands.evaluate import row_model
        from raygge.commands.locating import one_folder

        return Model(row_model(one_folder(checkpoint), row, seed, as_tuple(code)))


def evaluate_rows(
    directory: Where,
    *,
    data: Where | None = None,
    split: str | Sequence[str] = (),
    images: Images = "own",
    code: Where | Sequence[Where] = (),
) -> dict[str, Any]:
    """Score every seed of every row of a results folder, as `raygge evaluate --rows` does.

    It returns what `--json` prints. `data` is the folder's own dataset by default.
    """
    from raygge.commands.evaluate import score_rows
    from raygge.commands.locating import one_folder

    options = EvaluateOptions(
        data=as_text(data), split=as_tuple(split), images=images, code=as_tuple(code)
    )
    with as_warnings():
        return score_rows(one_folder(directory), options)
