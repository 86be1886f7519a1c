"""Lays a tested model's answers out beside those of the controls, for the results folder."""

import numpy as np

from raygge.analysis.controls import blind_guesses
from raygge.data.dataset import Dataset
from raygge.data.records import questions_digest
from raygge.results import predictions
from raygge.results.predictions import AnsweredSet, column_name
from raygge.training.diagnostics import Diagnosis


def predictions_file(dataset: Dataset, found: Diagnosis) -> bytes:
    """Return the content of a run's file of predictions.

    The controls that have no run of their own answer in it too, so that a row can be compared with
    them question by question when the dataset is out of reach.
    """
    guesses = blind_guesses(dataset)
    words = np.array(dataset.spelt_answers(), object)
    sets = {}
    for split, own in found.predictions.items():
        assert own.confidence is not None
        arrays = dataset.split(split)
        answers: dict[str | None, np.ndarray] = {None: own.answers}
        answers |= {method: guess[arrays.question_types] for method, guess in guesses.items()}
        if split in found.prior_corrected:
            answers["prior_corrected"] = found.prior_corrected[split]
        columns = {
            "image": _in_order_of_appearance(arrays.images),
            "answer_type": np.array(dataset.answer_types, object)[arrays.answer_types],
            "confidence": own.confidence.astype(np.float16),
        }
        for control, chosen in answers.items():
            columns[column_name("answer", control)] = words[chosen]
            columns[column_name("score", control)] = arrays.labels.at(chosen).astype(np.float64)
        sets[split] = AnsweredSet(questions_digest(dataset.questions(split)), columns)
    return predictions.encode(sets)


def _in_order_of_appearance(images: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(images, return_index=True, return_inverse=True)
    return first.argsort().argsort()[inverse].astype(np.int32)
