"""An interval for a difference between rows that covers both the seeds and the test questions.

Questions on one image are alike, so the bootstrap draws whole images, and both rows meet the same
draw. A few seeds are too few to draw from, so their part comes from Student's t.
"""

import functools
import math
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy  # loads `special` on first use

from raygge.analysis.controls import FROM_DATA, PriorCurve
from raygge.analysis.statistics import (
    NO_SPREAD,
    correct_together,
    estimate,
    paired,
    subtract_by_seed,
)
from raygge.data.splits import Metric
from raygge.results.folder import ResultsFolder
from raygge.results.predictions import StoredPredictions, column_name, curve_point
from raygge.results.row import Difference, Row, WithQuestions
from raygge.results.run import Run

DRAWS = 4999
_MOST_BUNDLES = 2000
_DRAWS_AT_ONCE = 500
_TAIL = 0.05
_SIGNS = np.resize([1.0, -1.0], DRAWS)


def bundles(images: np.ndarray) -> np.ndarray:
    """Return the bundle of each question, given its image's number. Bundles are what is drawn.

    Each image is a bundle of its own. A larger test set's images are dealt out at random, which
    leaves the bundles independent, and makes the draws cost the same at any size.
    """
    return np.random.default_rng(0).permutation(int(images.max()) + 1)[images] % _MOST_BUNDLES


def residuals(scores: np.ndarray, bundle: np.ndarray, size: int) -> np.ndarray:
    """Return how far each of `size` bundles moves the mean of `scores` when it is drawn once."""
    return np.bincount(bundle, scores - scores.mean(), size) / len(scores)


def resampled_errors(shifts: np.ndarray) -> np.ndarray:
    """Return how each draw moves each mean (DRAWS, means), from `residuals` (bundles, means)."""
    rng, size, parts = np.random.default_rng(0), len(shifts), []
    for start in range(0, DRAWS, _DRAWS_AT_ONCE):
        count = min(_DRAWS_AT_ONCE, DRAWS - start)
        drawn = rng.integers(size, size=(count, size)) + size * np.arange(count)[:, None]
        times = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(count, size)
        parts.append(times.astype(np.float64) @ shifts)
    return np.concatenate(parts)


def with_questions(by_seed: Sequence[float], errors: np.ndarray, size: int) -> WithQuestions:
    """Return the 95% interval of the mean of `by_seed`, and the two-sided p for a mean of 0.

    Args:
        by_seed: The difference between the rows on each seed. One seed tells nothing of the others,
            and so gives no interval.
        errors: The `resampled_errors` of that mean.
        size: The number of bundles that have a question of this metric.
    """
    found = WithQuestions(interval=None, p=None, p_holm=None)
    seeds = len(by_seed)
    if seeds < 2 or size < 2:
        return found
    mean = statistics.fmean(by_seed)
    from_seeds = np.abs(statistics.stdev(by_seed) / math.sqrt(seeds) * _student(seeds - 1))
    distances = np.sort(np.abs(from_seeds * _SIGNS + errors * _widening(size)))
    # The draws' own chance must not make the interval narrower than that of the seeds alone.
    distances = np.maximum(distances, np.sort(from_seeds))
    half = float(distances[-round(_TAIL * (DRAWS + 1))])
    if half >= NO_SPREAD:
        found["interval"] = [mean - half, mean + half]
        found["p"] = (1 + int((distances >= abs(mean)).sum())) / (DRAWS + 1)
    return found


@functools.cache
def _student(degrees: int) -> np.ndarray:
    """Return evenly spaced quantiles of |t|, since random draws would miss its heavy tail."""
    levels = np.arange(1, DRAWS + 1) / (DRAWS + 1)
    return np.asarray(scipy.special.stdtrit(degrees, (1 + levels) / 2))


def _widening(size: int) -> float:
    """Return the factor that makes up for the bootstrap's narrowness on few bundles."""
    level = 1 - _TAIL / 2
    ratio = scipy.special.stdtrit(size - 1, level) / scipy.special.ndtri(level)
    return float(ratio) * math.sqrt(size / (size - 1))


class Source(NamedTuple):
    """Where the answers of one seed of a row are."""

    key: str
    """The run in whose file they are."""
    control: str | None = None
    """The method of a control that has no run of its own."""


class Bootstrap:
    """Compares a folder's rows. It holds the errors of each seed, for each mean test score."""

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
        # A run of format 1 has no curve, and its correction is not the one in the predictions.
        self._traced = [run for run in baseline if "prior_curve" in run.diagnostics]
        self._blind_files = {
            row["method"]: _file_with(row, files) for row in rows if row["method"] in FROM_DATA
        }
        self._errors: dict[str, dict[Source, np.ndarray]] = {}
        self._sizes: dict[str, int] = {}
        wanted = [source for row in rows for source in self.sources(row).values()]
        wanted += [
            Source(run.key, curve_point(point["strength"]))
            for run in self._traced
            for point in run.diagnostics["prior_curve"]
        ]
        wanted = [source for source in dict.fromkeys(wanted) if source.key in files]
        # One seed gives no interval, so it needs no draws.
        if files and any(row["n"] > 1 for row in rows):
            first = max(files.values(), key=lambda file: "seen" in file.columns)
            for split in first.digests:
                self._resample(split, first, files, wanted)

    def difference(
        self, row: Row, other: Row, metric: str, elsewhere: Self | None = None
    ) -> Difference | None:
        """Return `row` minus `other`, or None if they have no seed with this metric in common.

        It covers the questions too, if each paired run kept its answers. `other` may be from
        `elsewhere`, a folder on the same questions, whose draws are the same.
        """
        if not (by_seed := paired(row, other, metric)):
            return None
        found = estimate(by_seed)
        theirs = (elsewhere or self)._errors_by_seed(other, metric)
        gaps = subtract_by_seed(self._errors_by_seed(row, metric), theirs)
        if len(gaps) == len(by_seed):
            found["with_questions"] = with_questions(by_seed, np.mean(gaps, 0), self._sizes[metric])
        return found

    def with_differences(self, rows: Sequence[Row], reference: Row) -> list[Row]:
        """Add each row's `differences` from the reference. Holm's family is one metric's rows."""
        found: list[dict[str, Difference]] = [{} for _ in rows]
        for metric in reference["metrics"]:
            for row, own in zip(rows, found, strict=True):
                if row is not reference and (gap := self.difference(row, reference, metric)):
                    own[metric] = gap
            correct_together([own[metric] for own in found if metric in own])
        return [row | {"differences": own} for row, own in zip(rows, found, strict=True)]

    def with_intervals(self, row: Row, curve: PriorCurve) -> Row:
        """Add the `intervals` of the row's gains, and of its drops under shuffled images."""
        intervals = {}
        for name, by_seed in row["values"].items():
            metric = Metric.parse(name)
            if not row["seeds"] or metric.name not in ("gain", "shuffled_drop"):
                continue
            intervals[name] = found = estimate(by_seed)
            found["mean"] = row["metrics"][name]["mean"]
            # A gain is an accuracy less that of a point of the curve.
            scores = f"{metric.split}/accuracy" if metric.name == "gain" else name
            errors = self._mean_errors(self.sources(row).values(), scores)
            if metric.name == "gain" and (rival := curve.rival(row, metric.split)):
                points = [Source(run.key, curve_point(rival.strength)) for run in self._traced]
                theirs = self._mean_errors(points, scores)
                errors = None if errors is None or theirs is None else errors - theirs
            if errors is not None:
                found["with_questions"] = with_questions(by_seed, errors, self._sizes[scores])
        return row | {"intervals": intervals} if intervals else row

    def sources(self, row: Row) -> dict[int | None, Source]:
        """Return the source of each seed of `row`. A control with no model has the seed None."""
        if "keys" in row:
            return dict(zip(row["seeds"], map(Source, row["keys"]), strict=True))
        if key := self._blind_files.get(row["method"]):
            return {None: Source(key, row["method"])}
        keys = {run.settings["seed"]: run.key for run in self._traced}
        return {seed: Source(keys[seed], row["method"]) for seed in row["seeds"] if seed in keys}

    def _errors_by_seed(self, row: Row, metric: str) -> dict[int | None, np.ndarray]:
        errors, sources = self._errors.get(metric, {}), self.sources(row)
        return {seed: errors[source] for seed, source in sources.items() if source in errors}

    def _mean_errors(self, sources: Collection[Source], metric: str) -> np.ndarray | None:
        """Return the errors of the mean of `sources`, if each of them kept its scores."""
        errors = self._errors.get(metric, {})
        if not sources or any(source not in errors for source in sources):
            return None
        return np.asarray(np.mean([errors[source] for source in sources], 0))

    def _resample(
        self,
        split: str,
        first: StoredPredictions,
        files: Mapping[str, StoredPredictions],
        wanted: Iterable[Source],
    ) -> None:
        """Draw the errors of `wanted` on one test set, whose questions `first` describes."""
        bundle = bundles(first.column(split, "image"))
        types, size = first.column(split, "answer_type"), int(bundle.max()) + 1
        groups = {name: types == name for name in sorted({*types})}
        groups["accuracy"] = np.ones(len(bundle), bool)
        if "seen" in first.columns and not first.column(split, "seen").all():
            groups["unseen_accuracy"] = ~first.column(split, "seen")
        sizes = {name: len(np.unique(bundle[own])) for name, own in groups.items()}
        sizes["shuffled_accuracy"] = sizes["shuffled_drop"] = size
        shifts = {}
        for source in wanted:
            file = files[source.key]
            given, shuffled = (column_name(n, source.control) for n in ("score", "shuffled_score"))
            # While a replaced test set is being scored, some runs still have the old one.
            if file.digests.get(split) != first.digests[split] or given not in file.columns:
                continue
            scores = 100 * file.column(split, given)
            for name, own in groups.items():
                shifts[name, source] = residuals(scores[own], bundle[own], size)
            if shuffled in file.columns:
                others = 100 * file.column(split, shuffled)
                shifts["shuffled_accuracy", source] = residuals(others, bundle, size)
                shifts["shuffled_drop", source] = residuals(scores - others, bundle, size)
        errors = resampled_errors(np.stack([*shifts.values()], 1))
        for (name, source), found in zip(shifts, errors.T, strict=True):
            self._errors.setdefault(f"{split}/{name}", {})[source] = found
        self._sizes |= {f"{split}/{name}": count for name, count in sizes.items()}


def _file_with(control: Row, files: Mapping[str, StoredPredictions]) -> str | None:
    """Return the key of a file with a blind control's answers.

    An earlier release's control answered otherwise, so the file must give the row's own score.
    """
    column = column_name("score", control["method"])
    for key, file in files.items():
        if column not in file.columns:
            continue
        if "test" not in file.digests:
            return key
        accuracy = 100 * float(file.column("test", column).mean())
        if math.isclose(accuracy, control["values"]["test/accuracy"][0], abs_tol=NO_SPREAD):
            return key
    return None
