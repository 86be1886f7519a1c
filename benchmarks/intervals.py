"""How often the intervals of a difference hold the truth, and what they cost at full size.

python benchmarks/intervals.py
"""

import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.special import ndtr

from raygge.analysis import bootstrap
from raygge.analysis.bootstrap import Bootstrap
from raygge.analysis.statistics import estimate, summarize
from raygge.results.folder import ResultsFolder
from raygge.results.predictions import AnsweredSet, checksum, encode
from raygge.results.run import Run

# A model answers rightly where a sum of normal terms is above 0. These are their sds, for terms
# that both rows share, that all seeds of one row share, and that each run has to itself.
_SHARED, _OF_ROW, _OF_RUN = 0.6, 0.3, 0.3
_LEAD = 0.05


def coverage(images: int, seeds: int, seed_sd: float, studies: int) -> dict[str, float]:
    """Return the percentage of simulated studies in which each interval held the true difference.

    Each study draws new images, with 4 questions on average, and new seeds for two rows.
    `seed_sd` is about how many points a seed moves a row's accuracy.
    """
    rng = np.random.default_rng(0)
    variance = 2 * _SHARED**2 + 2 * _OF_ROW**2 + _OF_RUN**2
    of_seed = seed_sd / 100 * np.sqrt(2 * np.pi * variance)
    truth = 100 * (ndtr(_LEAD / np.sqrt(variance + of_seed**2)) - 0.5)
    by_seed, shifts = [], []
    for _ in range(studies):
        image = np.repeat(np.arange(images), rng.geometric(0.25, images))
        skill = np.array([_LEAD, 0])[:, None, None] + rng.normal(0, of_seed, (2, seeds, 1))
        for sd, shape in ((_SHARED, (1, 1)), (_OF_ROW, (2, 1))):
            skill = skill + rng.normal(0, sd, (*shape, images))[..., image]
            skill = skill + rng.normal(0, sd, (*shape, len(image)))
        ours, theirs = 100.0 * (rng.normal(skill, _OF_RUN) > 0)
        by_seed.append((ours - theirs).mean(1).tolist())
        bundle = bootstrap.bundles(image)
        shifts.append(bootstrap.residuals((ours - theirs).mean(0), bundle, bundle.max() + 1))
    held: Counter[str] = Counter()
    for gaps, errors in zip(
        by_seed, bootstrap.resampled_errors(np.stack(shifts, 1)).T, strict=True
    ):
        intervals = {
            "seeds": estimate(gaps)["interval"],
            "questions": np.mean(gaps) + np.percentile(errors, [2.5, 97.5]),
            "both": bootstrap.with_questions(gaps, errors, len(shifts[0]))["interval"],
        }
        for name, ends in intervals.items():
            if ends is not None:
                held[name] += bool(ends[0] <= truth <= ends[1])
    return {name: 100 * count / studies for name, count in held.items()}


def cost(questions: int = 220_000, images: int = 98_000, rows: int = 20, seeds: int = 3) -> float:
    """Return the CPU-seconds that it takes to read a table's predictions and compare its rows."""
    rng = np.random.default_rng(0)
    types = np.array(["yes_no", "number", "other"], object)
    about = {"image": np.sort(rng.integers(images, size=questions, dtype=np.int32))}
    about["answer_type"] = rng.choice(types, questions)
    with tempfile.TemporaryDirectory() as scratch:
        folder, runs, table = ResultsFolder(Path(scratch)), {}, []
        for row in range(rows):
            keys = [f"run-{row}-{seed}" for seed in range(seeds)]
            for seed, key in enumerate(keys):
                scores = rng.choice([0, 0.3, 0.6, 0.9, 1], questions)
                columns = about | {"confidence": rng.random(questions).astype(np.float16)}
                content = encode({"test": AnsweredSet("", columns | {"score": scores})})
                folder.stored_predictions(key).write(content)
                metrics = {f"test/{name}": 100 * scores.mean() for name in ("accuracy", *types)}
                runs[key] = Run(
                    *(key, key, {"seed": seed, "method.name": "gge"}, "at_end"),
                    state="complete",
                    metrics=metrics,
                    diagnostics={"predictions": checksum(content)},
                )
            table.append(summarize(str(row), [runs[key] for key in keys], {}) | {"keys": keys})
        started = time.process_time()
        found = Bootstrap(folder, table, runs, []).with_differences(table, table[0])
        assert found[-1]["differences"]["test/other"]["with_questions"]["interval"]
        return time.process_time() - started


if __name__ == "__main__":
    print("images, seed sd, seeds, coverage in percent")
    for images, seed_sd in ((30, 0.5), (500, 0), (500, 0.5), (500, 2), (5000, 0.5)):
        for seeds in (1, 2, 3, 5):
            print(images, seed_sd, seeds, coverage(images, seeds, seed_sd, 2000), flush=True)
    print(f"220,000 questions, 20 rows, 3 seeds: {cost():.1f} CPU-seconds")
