"""An interval for a difference between rows that covers both the seeds and the test questions.

Questions on one image are alike, so the bootstrap draws whole images, and both rows meet the same
draw. A few seeds are too few to draw from, so their part comes from Student's t.
"""

import functools
import math
import statistics
from collections.abc import Sequence

import numpy as np
import scipy  # loads `special` on first use

from raygge.analysis.differences import NO_SPREAD
from raygge.results.row import WithQuestions

DRAWS = 4999
_MOST_BUNDLES = 2000
_DRAWS_AT_ONCE = 500
_TAIL = 0.05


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
    if (seeds := len(by_seed)) < 2 or size < 2:
        return found
    mean = statistics.fmean(by_seed)
    from_seeds = np.abs(statistics.stdev(by_seed) / math.sqrt(seeds) * _student(seeds - 1))
    distances = np.sort(np.abs(from_seeds * _signs() + errors * _widening(size)))
    # The draws' own chance must not make the interval narrower than that of the seeds alone.
    distances = np.maximum(distances, np.sort(from_seeds))
    if (half := float(distances[-round(_TAIL * (DRAWS + 1))])) >= NO_SPREAD:
        found["interval"] = [mean - half, mean + half]
        found["p"] = (1 + int((distances >= abs(mean)).sum())) / (DRAWS + 1)
    return found


@functools.cache
def _student(degrees: int) -> np.ndarray:
    """Return evenly spaced quantiles of |t|, since random draws would miss its heavy tail."""
    levels = np.arange(1, DRAWS + 1) / (DRAWS + 1)
    return np.asarray(scipy.special.stdtrit(degrees, (1 + levels) / 2))


@functools.cache
def _signs() -> np.ndarray:
    return np.resize([1.0, -1.0], DRAWS)


def _widening(size: int) -> float:
    """Return the factor that makes up for the bootstrap's narrowness on few bundles."""
    level = 1 - _TAIL / 2
    ratio = scipy.special.stdtrit(size - 1, level) / scipy.special.ndtri(level)
    return float(ratio) * math.sqrt(size / (size - 1))
