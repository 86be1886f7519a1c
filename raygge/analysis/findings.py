"""All that one results folder shows, whether or not its work has ended."""

from dataclasses import dataclass, field
from typing import Any

from raygge.analysis.bootstrap import Evidence
from raygge.analysis.searches import SearchOutcome
from raygge.analysis.statistics import difference, widest
from raygge.config import Settings
from raygge.results.row import Difference, Row
from raygge.results.run import Shares


@dataclass(frozen=True)
class Findings:
    name: str
    kind: str
    """The command: train, tune, ablate or compare."""
    fingerprint: str
    results: list[Row]
    controls: list[Row] = field(default_factory=list)
    reference: str | None = None
    """The name of the row that the others are compared with."""
    baseline: str | None = None
    """The name of the row or control that is the plain model."""
    objectives: list[str] = field(default_factory=list)
    oracle: bool = False
    searches: list[SearchOutcome] = field(default_factory=list)
    published_source: str | None = None
    """Where the rows' `published` figures come from."""
    remarks: list[str] = field(default_factory=list)
    """What the command knew at its start, such as how far its objective can be trusted."""
    selection: str = ""
    """The rule that chose among runs, in words."""
    dev_from_test: float = 0
    prior_curve: list[dict[str, Any]] = field(default_factory=list)
    """The baseline's `metrics` at each `strength` of the correction for the prior."""
    test_looks: dict[str, int] = field(default_factory=dict)
    """How often test was scored: `here`, and `in_all`, which counts the neighbouring folders."""
    true_answers: dict[str, Shares] = field(default_factory=dict)
    """The shares of the true answers, by split."""
    predicted_answers: dict[str, Shares] = field(default_factory=dict)
    """The shares of each row's answers on test, averaged over its seeds."""
    finished: bool = True
    data_name: str | None = None
    """What the user calls the dataset. A folder of the first release does not say."""
    presets: list[str] = field(default_factory=list)
    settings: dict[str, Settings] = field(default_factory=dict)
    """The settings of each row and trained control, by its name."""
    time_budget: float | None = None
    out_of_time: list[str] = field(default_factory=list)
    """The searches that the budget ended."""
    sources: dict[str, int] = field(default_factory=dict)
    """How many of the table's runs trained in each other folder, by its name."""
    evidence: Evidence | None = field(default=None, compare=False, repr=False)
    """What the runs' predictions tell about the test questions."""

    @property
    def data(self) -> str:
        """Names the questions behind the scores. Only rows that share it can be compared."""
        if not self.dev_from_test:
            return self.fingerprint
        return f"{self.fingerprint}, with {100 * self.dev_from_test:g}% of the test images as dev"

    @property
    def rows(self) -> list[Row]:
        return [*self.results, *self.controls]

    @property
    def headline(self) -> str:
        """The metric by which rows are compared. Test questions may have no labels."""
        tested = any("test/accuracy" in row["metrics"] for row in self.rows)
        return "test/accuracy" if tested else "val/accuracy"

    @property
    def failure(self) -> str | None:
        """Why the work has nothing to show, if no trial or no run of it completed."""
        if self.searches:
            if any(search.winner for search in self.searches):
                return None
            first = self.searches[0]
            if first.unmet:
                return (
                    f"{first.unmet} Raise --trials, or ask for less under another --name, where "
                    "--from keeps these trials."
                )
            failed = next((trial for trial in first.trials if trial["error"]), None)
            owner = f"{first.name}: " * (self.kind == "compare")
            cause = failed and f" The first cause, in trial {failed['number']}: {failed['error']}"
            return f"{owner}none of the {len(first.trials)} trials finished.{cause or ''}"
        failures = [(row["name"], seed) for row in self.results for seed in row["failed"]]
        if not failures or any(row["n"] for row in self.results):
            return None
        name, seed = failures[0]
        if self.kind == "train":
            return seed["error"]
        return (
            f"none of the {len(failures)} runs finished. The first cause, in {name}, seed "
            f"{seed['seed']}: {seed['error']}"
        )

    def lead(self, row: Row, other: Row) -> Difference | None:
        """Return how far a row is ahead of any other row or control, on the headline metric."""
        return difference(
            row, other, self.headline, self.evidence.compare if self.evidence else None
        )

    def lead_is_unclear(self, row: Row, other: Row) -> bool:
        """Return whether the 95% interval of a row's lead reaches zero."""
        ends = widest(gap)["interval"] if (gap := self.lead(row, other)) else None
        return ends is not None and ends[0] <= 0

    def table(self) -> dict[str, Any]:
        return {
            "reference": self.reference,
            "results": self.results,
            "controls": self.controls,
            "prior_curve": self.prior_curve,
            "selection": self.selection,
            "test_looks": self.test_looks,
        }
