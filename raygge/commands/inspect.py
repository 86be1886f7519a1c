"""`raygge inspect`: joins the predictions that a folder kept to the questions of its dataset."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas

from raygge.analysis.bootstrap import Source
from raygge.analysis.findings import Findings, read_findings
from raygge.analysis.questions import (
    ANSWER,
    OTHER,
    answer_lines,
    breakdown,
    differing,
    first_seed,
    kept_fields,
    telling,
)
from raygge.commands.locating import find_dataset, one_folder
from raygge.data.dataset import Dataset
from raygge.data.records import Question, questions_digest
from raygge.data.splits import Metric
from raygge.data.staging import preview_data
from raygge.data.views import held_out
from raygge.errors import InputError, some, unknown
from raygge.options import InspectOptions, Where
from raygge.results.folder import ResultsFolder
from raygge.results.predictions import StoredPredictions, column_name
from raygge.results.row import Difference, Row

log = logging.getLogger(__name__)

_RESCORE = "`raygge resume` scores each model that is still there, and trains nothing."


@dataclass(frozen=True)
class Inspection:
    fingerprint: str
    row: str
    against: str | None
    seeds: list[int]
    lines: pandas.DataFrame
    """A line for each question on each seed."""
    difference: Difference | None
    """The gap in accuracy between the two rows, over all the seeds that they share."""

    def groups(self, by: str) -> list[dict[str, Any]]:
        return _records(breakdown(self.lines, by))

    def describe(self, by: str, limit: int | None) -> dict[str, Any]:
        """Return what `--json` prints."""
        lines = self.lines
        questions = _records(
            differing(lines) if limit is None else telling(first_seed(lines), limit)
        )
        kept = kept_fields(lines)
        for question in questions:
            question["fields"] = {name: question.pop(name) for name in kept}
        return {
            "fingerprint": self.fingerprint,
            "row": self.row,
            "against": self.against,
            "seeds": self.seeds,
            "difference": self.difference,
            "groups": self.groups(by),
            "questions": questions,
        }


def _records(frame: pandas.DataFrame) -> list[dict[str, Any]]:
    """Return the lines as plain values, with None for whatever is missing."""
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


_Files = dict[int | None, tuple[StoredPredictions, Source]]
"""The file with a row's answers on each seed, and where in that file they are."""


def inspect(directory: Where, options: InspectOptions) -> Inspection:
    """Return the answers of `--row`, or of the first row, beside those of `--against`."""
    against, split = options.against, options.split
    folder = one_folder(directory)
    found = read_findings(folder)
    if not found.results:
        raise InputError(f"{found.name} has no tested run yet. Trials are never tested.")
    rows = [_row(found, options.row, split)]
    if against is not None:
        rows.append(_row(found, against, split))
        if rows[0] is rows[1]:
            raise InputError(f'"{against}" is compared with itself. Name another with --row.')
    files = [_files(folder, found, row, split) for row in rows]
    answers: dict[int | None, dict[str, np.ndarray]] = {}
    digests = set()
    for seed in _shared_seeds(rows, files, options.seed):
        answers[seed] = {}
        for names, by_seed in zip((ANSWER, OTHER), files, strict=False):
            file, source = by_seed.get(seed) or by_seed[None]
            answers[seed].update(zip(names, _answers(file, source, split), strict=True))
            digests.add(file.digests[split])
    if len(digests) > 1:
        raise InputError(f"these runs of {found.name} met different {split} questions. {_RESCORE}")
    lines = answer_lines(_questions(folder, found, split, digests.pop(), options.data), answers)
    gap = None
    if against is not None and options.seed is None:
        gap = found.bootstrap.difference(rows[0], rows[1], f"{split}/accuracy")
    seeds = [seed for seed in answers if seed is not None]
    return Inspection(found.fingerprint, rows[0]["name"], against, seeds, lines, gap)


def _row(found: Findings, name: str | None, split: str) -> Row:
    rows = {row["name"]: row for row in reversed(found.rows)}
    if name is not None and name not in rows:
        raise unknown("row", name, rows)
    row = found.results[0] if name is None else rows[name]
    if not row["n"]:
        raise InputError(f'"{row["name"]}" has no finished run. Name another with --row.')
    tested = dict.fromkeys(m.split for m in map(Metric.parse, row["metrics"]) if m.is_test)
    if not tested:
        raise InputError(
            f"the test questions of {found.name} have no answers, so no predictions were kept. "
            "`raygge predict` answers them."
        )
    if split not in tested:
        raise InputError(f"--split {split}: predictions are kept only for {some(tested, 20)}.")
    return row


def _files(folder: ResultsFolder, found: Findings, row: Row, split: str) -> _Files:
    runs = {run.key: run for run in folder.seed_runs()}
    files = {}
    for seed, source in found.bootstrap.sources(row).items():
        file = folder.predictions(runs[source.key])
        if file and split in file.digests:
            files[seed] = (file, source)
    if not files:
        raise InputError(f'{found.name} has no predictions of "{row["name"]}". {_RESCORE}')
    if missing := [seed for seed in row["seeds"] if seed not in files]:
        log.warning(f'"{row["name"]}" has no predictions for seed {some(missing)}. {_RESCORE}')
    return files


def _shared_seeds(rows: list[Row], files: list[_Files], asked: int | None) -> list[int | None]:
    """Return the seeds to show. A control with no model has the seed None, and goes with any."""
    trained = [by_seed for by_seed in files if None not in by_seed]
    if not trained:
        return [None]
    seeds = [seed for seed in trained[0] if seed in trained[-1]]
    if not seeds:
        raise InputError(f'"{rows[0]["name"]}" and "{rows[1]["name"]}" share no finished seed.')
    if asked is not None and asked not in seeds:
        raise InputError(f"--seed {asked}: choose from {some(seeds, 20)}.")
    return seeds if asked is None else [asked]


def _answers(file: StoredPredictions, source: Source, split: str) -> list[np.ndarray]:
    answers, scores = (
        file.column(split, column_name(name, source.control)) for name in ("answer", "score")
    )
    # A control only looks its answer up, and has no confidence in it.
    confidence = (
        np.full(len(scores), np.nan) if source.control else file.column(split, "confidence")
    )
    return [answers, confidence.astype(np.float64).round(4), (100 * scores).round(10)]


def _questions(
    folder: ResultsFolder, found: Findings, split: str, digest: str, data: str | None
) -> list[Question]:
    """Return the questions that the runs answered. An import with more kept fields has them too."""

    def matching(dataset: Dataset) -> list[Question]:
        try:
            view = held_out(dataset, found.experiment.dev_from_test)
        except InputError:
            return []
        questions = view.questions(split) if split in view.sizes else []
        return questions if questions_digest(questions) == digest else []

    if data is None:
        _, dataset = find_dataset(folder, found.experiment, will_do=lambda d: bool(matching(d)))
    else:
        dataset = preview_data(data)
    if questions := matching(dataset):
        return questions
    if dataset.fingerprint == found.fingerprint:
        raise InputError(
            f"{split} has been removed or replaced since {found.name} was scored on it. Put it "
            "back, or resume that work to score the new one."
        )
    raise InputError(
        f"{found.name} was made on the dataset with fingerprint {found.fingerprint}, but {data} "
        f"has the fingerprint {dataset.fingerprint} and other {split} questions."
    )
