"""Which of a difference's two intervals a report shows."""

from collections.abc import Sequence
from typing import NamedTuple

from raygge.analysis.differences import widest
from raygge.results.row import Difference


class Interval(NamedTuple):
    ends: Sequence[float] | None
    p_holm: float | None
    has_questions: bool
    """Whether it covers the choice of test images as well as that of seeds."""

    @property
    def covers(self) -> str:
        return "seeds and test images" if self.has_questions else "seeds only"


def shown(difference: Difference) -> Interval:
    """Return the interval over seeds and test images if there is one, and else that over seeds."""
    found = widest(difference)
    return Interval(found["interval"], found["p_holm"], has_questions=found is not difference)


def described(intervals: Sequence[Interval]) -> str:
    """Return the sentence that says what these intervals cover."""
    kinds = {interval.has_questions for interval in intervals if interval.ends}
    if len(kinds) == 2:
        return "Some intervals cover seeds and test images, and those so marked cover seeds only."
    if True in kinds:
        return "The intervals cover both seeds and test images, by a paired bootstrap."
    if kinds:
        return "The intervals are t intervals over seeds only, and do not cover the test questions."
    return "There is no interval without a spread over seeds."


def is_marked(interval: Interval, among: Sequence[Interval]) -> bool:
    """Return whether `interval` covers less than some of its neighbours, and so must say so."""
    return bool(interval.ends) and interval.has_questions < any(i.has_questions for i in among)
