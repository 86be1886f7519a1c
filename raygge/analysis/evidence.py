"""Compares the rows of a folder question by question, from the predictions that its runs kept."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from raygge.analysis import bootstrap
from raygge.analysis.differences import paired
from raygge.results.folder import ResultsFolder
from raygge.results.predictions import StoredPredictions, column_name
from raygge.results.row import Row, WithQuestions
from raygge.results.run import Run

_BLIND = ("prior", "inverted_prior")


class Source(NamedTuple):
    """Where the answers of one seed of a row are."""

    key: str
    """The run in whose file they are."""
    control: str | None = None
    """The method of a control that has no run of its own."""


class Evidence:
    """The bootstrap errors of every seed of every row, for each metric that is a mean score."""

    def __init__(
        self,
        folder: ResultsFolder,
        rows: Sequence[Row],
        runs: Mapping[str, Run],
        baseline: Sequence[Run],
    ) -> None:
        """Read the predictions of `rows`. The prior curve was traced on the `baseline` runs."""
        tested = {
            key: runs[key] for row in rows for key in row.get("keys", ()) if runs[key].is_tested
        }
        files = {key: found for key, run in tested.items() if (found := folder.predictions(run))}
        self.missing = len(tested) - len(files)
        """How many tested runs have no predictions."""
        self._baseline, self._anyone = baseline, next(iter(files), None)
        self._errors: dict[str, dict[Source, np.ndarray]] = {}
        self._sizes: dict[str, int] = {}
        wanted = dict.fromkeys(
            source for row in rows for source in self.sources(row).values() if source.key in files
        )
        # One seed gives no interval, so it needs no draws.
        if self._anyone and any(row["n"] > 1 for row in rows):
            for split in files[self._anyone].digests:
                self._resample(split, files[self._anyone], files, wanted)

    def compare(self, row: Row, other: Row, metric: str) -> WithQuestions | None:
        """Return what the questions add to `row` minus `other`, if each paired run kept them."""
        errors, ours, theirs = self._errors.get(metric, {}), *map(self.sources, (row, other))
        pairs = [
            (ours.get(seed), theirs.get(seed if other["seeds"] else None))
            for seed in row["seeds"]
            if seed in other["seeds"] or not other["seeds"]
        ]
        gaps = [errors[a] - errors[b] for a, b in pairs if a in errors and b in errors]
        if not (by_seed := paired(row, other, metric)) or len(gaps) < len(by_seed):
            return None
        return bootstrap.with_questions(by_seed, np.mean(gaps, 0), self._sizes[metric])

    def sources(self, row: Row) -> dict[int | None, Source]:
        """Return the source of each seed of `row`. A control with no model has the seed None."""
        if "keys" in row:
            return dict(zip(row["seeds"], map(Source, row["keys"]), strict=True))
        if row["method"] in _BLIND:
            return {None: Source(self._anyone, row["method"])} if self._anyone else {}
        # The first release corrected for the prior in another way than the predictions do.
        traced = (run for run in self._baseline if "prior_curve" in run.diagnostics)
        found = {run.settings["seed"]: Source(run.key, row["method"]) for run in traced}
        return {seed: found[seed] for seed in row["seeds"] if seed in found}

    def _resample(
        self,
        split: str,
        first: StoredPredictions,
        files: Mapping[str, StoredPredictions],
        wanted: Iterable[Source],
    ) -> None:
        bundle = bootstrap.bundles(first.column(split, "image"))
        types, size = first.column(split, "answer_type"), int(bundle.max()) + 1
        groups = {f"{split}/{name}": np.flatnonzero(types == name) for name in sorted({*types})}
        groups[f"{split}/accuracy"] = np.arange(len(bundle))
        shifts = {}
        for source in wanted:
            file, column = files[source.key], column_name("score", source.control)
            # While a replaced test set is being scored, some runs still have the old one.
            if file.digests.get(split) == first.digests[split] and column in file.columns:
                scores = 100 * file.column(split, column)
                for metric, own in groups.items():
                    shifts[metric, source] = bootstrap.residuals(scores[own], bundle[own], size)
        errors = bootstrap.resampled_errors(np.stack([*shifts.values()], 1))
        for (metric, source), found in zip(shifts, errors.T, strict=True):
            self._errors.setdefault(metric, {})[source] = found
        self._sizes |= {metric: len(np.unique(bundle[own])) for metric, own in groups.items()}
