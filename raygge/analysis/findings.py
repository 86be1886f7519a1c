"""All that one results folder shows, whether or not its work has ended."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from raygge.analysis.bootstrap import Evidence
from raygge.analysis.searches import SearchOutcome
from raygge.analysis.statistics import Standing, difference, with_differences
from raygge.config import Settings
from raygge.results.row import Row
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
    """What the user calls the dataset, if that was recorded."""
    is_shifted: bool | None = None
    """Whether test's priors differ from train's by design, if the folder says."""
    labels: dict[str, str] = field(default_factory=dict)
    """The printed name of each row that the user has given one."""
    command: list[str] = field(default_factory=list)
    """The arguments that began the work, without any folder or host."""
    methods: list[str] = field(default_factory=list)
    training_code: frozenset[str] = frozenset()
    """The versions of raygge's own code that trained the table's runs, where they are known."""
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
            owner = f"{first.name}: " if len(self.searches) > 1 else ""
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

    @property
    def ranked(self) -> list[Row]:
        """The rows that have a score, best first. One that answered constants comes last."""
        scored = (row for row in self.results if self.headline in row["metrics"])
        return sorted(scored, key=lambda row: ("constant" in row, -self.mean(row)))

    @property
    def winner(self) -> Row | None:
        """The row of a lone search, which was chosen without test, and else the best row."""
        is_sweep = len(self.searches) == 1
        return next((row for row in self.ranked if "search" in row or not is_sweep), None)

    @property
    def strongest_control(self) -> Row | None:
        scored = (row for row in self.controls if self.headline in row["metrics"])
        return max(scored, key=self.mean, default=None)

    def row(self, name: str | None) -> Row | None:
        return next((row for row in self.rows if name in (row["name"], full_name(row))), None)

    def label(self, row: Row) -> str:
        """Return the name under which a row is printed."""
        return self.labels.get(row["name"], row["name"])

    def mean(self, row: Row, metric: str | None = None) -> float:
        """Return a row's mean, by default of the headline metric."""
        return row["metrics"][metric or self.headline]["mean"]

    def standing(
        self, row: Row, other: Row, metric: str | None = None, home: "Findings | None" = None
    ) -> Standing | None:
        """Return how a row stands to any other row or control, by default on the headline.

        `other` may have its `home` in another folder on the same data.
        """
        ours, theirs = self.evidence, (home or self).evidence
        compare = partial(ours.compare, elsewhere=theirs) if ours and theirs else None
        gap = difference(row, other, metric or self.headline, compare)
        return gap and Standing(self.mean(row, metric), self.mean(other, metric), gap)

    def against(self, reference: str | None) -> "Findings":
        """Return the findings with another reference, if they have a row of that name."""
        if not (row := self.row(reference)):
            return self
        compare = self.evidence.compare if self.evidence else None
        results = with_differences(self.results, row["name"], compare, self.controls)
        return replace(self, reference=row["name"], results=results)

    def table(self) -> dict[str, Any]:
        return {
            "reference": self.reference,
            "results": self.results,
            "controls": self.controls,
            "prior_curve": self.prior_curve,
            "selection": self.selection,
            "test_looks": self.test_looks,
        }


def full_name(row: Row) -> str:
    """Return a name that says whether the row was tuned, which a comparison's own names do not."""
    is_unmarked = "search" in row and not row["name"].endswith(" (tuned)")
    return f"{row['name']} (tuned)" if is_unmarked else row["name"]
