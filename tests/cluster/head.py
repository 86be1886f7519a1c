"""Checks a sweep that lost a node. `laptop.py` runs it on the head, where the results are."""

import json
import sys
from pathlib import Path

from raygge.data.dataset import Dataset
from tests.faults.sweeps import assert_as_if_unbroken, stored_trials

if __name__ == "__main__":
    directory = Path(sys.argv[1])
    result = json.loads((directory / "result.json").read_text())
    assert_as_if_unbroken(result, Dataset(Path("/tmp/data")), trials=3)
    print(*sorted({epoch["host"] for trial in stored_trials(directory) for epoch in trial.history}))
