"""A model of a pool of real runs, on which a search can be repeated cheaply."""

import warnings

import numpy as np
from scipy.stats import spearmanr
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.model_selection import KFold

from benchmarks.search.pool import Record
from raygge.files import digest
from raygge.search.space import Params, Space


class Surrogate:
    """The mean of a Gaussian process and a forest, so that neither's own kind of sampler gains.

    Each run gets noise with the covariance, across epochs, that real runs show between seeds.
    """

    def __init__(self, space: Space, records: list[Record]) -> None:
        self._space = space
        scored = [record for record in records if record["value"] is not None]
        worst = np.min([_curve(record) for record in scored], axis=0)
        self._x = np.array([self._encoded(record["params"]) for record in records])
        self._y = np.array([worst if r["value"] is None else _curve(r) for r in records])
        self._models = _fitted(self._x, self._y)
        # The runs on seed 0 were picked for being good, so they would overstate the noise.
        repeats: dict[str, list[np.ndarray]] = {}
        for record in (record for record in scored if record["seed"]):
            repeats.setdefault(digest(record["params"]), []).append(_curve(record))
        gaps = np.vstack([own - np.mean(own, axis=0) for own in repeats.values()])
        self._noise = gaps / np.sqrt(len(gaps) - len(repeats))
        self._means: dict[str, np.ndarray] = {}

    @property
    def seed_sd(self) -> float:
        return float(np.linalg.norm(self._noise[:, -1]))

    def held_out_correlation(self) -> float:
        """Return Spearman's correlation with the final scores of settings that it has not seen."""
        rows = np.sort(np.unique(self._x, axis=0, return_index=True)[1])
        x, y, guessed = self._x[rows], self._y[rows], np.zeros(len(rows))
        for known, new in KFold(5, shuffle=True, random_state=0).split(x):
            guessed[new] = np.mean([m.predict(x[new]) for m in _fitted(x[known], y[known])], 0)[
                :, -1
            ]
        return float(spearmanr(guessed, y[:, -1]).statistic)

    def score(self, params: Params, seed: int, epoch: int) -> float:
        """Return the objective after that many epochs. The last one has the inference grid."""
        luck = np.random.default_rng(int(digest([params, seed], 12), 16))
        noise = luck.standard_normal(len(self._noise)) @ self._noise
        return float((self._mean(params) + noise)[epoch - 1])

    def quality(self, params: Params) -> float:
        """Return the objective that these settings reach on average when they are retrained."""
        return float(self._mean(params)[-1])

    def _mean(self, params: Params) -> np.ndarray:
        if (key := digest(params, 16)) not in self._means:
            x = np.array([self._encoded(params)])
            self._means[key] = np.mean([model.predict(x)[0] for model in self._models], axis=0)
        return self._means[key]

    def _encoded(self, params: Params) -> list[float]:
        found: list[float] = []
        for path, own in self._space.ranges.items():
            if own.choice:
                found += [float(params.get(path) == value) for value in own.choice]
            else:
                scale = np.log if own.log else np.asarray
                found.append(
                    np.interp(scale(params[path]), scale(own.bounds), (0, 1))
                    if path in params
                    else 0.5
                )
        return found


def _curve(record: Record) -> np.ndarray:
    return np.array([*record["curve"][:-1], record["value"]])


def _fitted(x: np.ndarray, y: np.ndarray) -> list[GaussianProcessRegressor | ExtraTreesRegressor]:
    shape = kernels.ConstantKernel() * kernels.Matern(np.ones(x.shape[1]), (0.1, 100), nu=2.5)
    with warnings.catch_warnings(action="ignore"):  # A setting with no effect reaches its bound.
        final = GaussianProcessRegressor(shape + kernels.WhiteKernel(0.1), normalize_y=True)
        final.fit(x, y[:, -1])
    process = GaussianProcessRegressor(final.kernel_, optimizer=None, normalize_y=True)
    forest = ExtraTreesRegressor(30, min_samples_leaf=2, random_state=0)
    return [process.fit(x, y), forest.fit(x, y)]
