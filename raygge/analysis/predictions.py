"""What a folder keeps of the answers of models and controls, so that it reports without data."""

import numpy as np

from raygge.analysis.controls import NAMES
from raygge.analysis.statistics import scored
from raygge.data.dataset import Dataset
from raygge.data.records import questions_digest
from raygge.results import predictions
from raygge.results.predictions import AnsweredSet, column_name, curve_point
from raygge.results.row import Row
from raygge.training.controls import blind_answers
from raygge.training.diagnostics import STRENGTHS, Diagnosis, Marker, blind_tables


def blind_controls(dataset: Dataset) -> list[Row]:
    """Return the rows of the two controls that need no model."""
    marker = Marker(dataset)
    return [
        scored(NAMES[method], method, [marker.metrics(answers)])
        for method, answers in blind_tables(blind_answers(dataset)).items()
    ]


def predictions_file(dataset: Dataset, found: Diagnosis) -> bytes:
    """Return the content of a run's file of predictions.

    The controls that have no run of their own answer in it too, so that a row can be compared with
    them question by question when the dataset is out of reach.
    """
    words = np.array(dataset.spelt_answers(), object)
    sets = {}
    for split, confidence in found.confidence.items():
        arrays = dataset.split(split)
        columns = {
            "image": _in_order_of_appearance(arrays.images),
            "answer_type": np.array(dataset.answer_types, object)[arrays.answer_types],
            "confidence": confidence.astype(np.float16),
            "seen": found.seen[split],
        }
        for control, by_split in found.answers.items():
            given, shuffled = by_split[split]
            columns[column_name("answer", control)] = words[given]
            columns[column_name("score", control)] = arrays.labels.at(given)
            columns[column_name("shuffled_score", control)] = arrays.labels.at(shuffled)
        if split in found.curve:
            for strength, given in zip(STRENGTHS, found.curve[split].T, strict=True):
                columns[column_name("score", curve_point(strength))] = arrays.labels.at(given)
        sets[split] = AnsweredSet(questions_digest(dataset.questions(split)), columns)
    return predictions.encode(sets)


def _in_order_of_appearance(images: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(images, return_index=True, return_inverse=True)
    return first.argsort().argsort()[inverse].astype(np.int32)
