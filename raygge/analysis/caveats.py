"""What a reader must know before quoting a table, in words."""

from collections import Counter
from collections.abc import Iterator

from raygge.analysis.controls import NAMES
from raygge.analysis.findings import Findings
from raygge.analysis.searches import SearchOutcome
from raygge.analysis.statistics import widest
from raygge.errors import some
from raygge.results.row import MeanAndSd

_NAMED = 8
_CURVE_AXES = ("val/accuracy", "test/accuracy")
_NEAR_TIE = 0.3  # points: about what a change of seed moves a score


def notes(found: Findings) -> list[str]:
    """Return the notes, with the gravest first."""
    return [
        *_standing(found),
        *_failures(found),
        *filter(None, [found.selection]),
        *_against_controls(found),
        *_against_curve(found),
        *_tuning(found),
        *(note for search in found.searches for note in _doubts(search, found)),
        *(note for search in found.searches for note in _selection(search, found)),
        *_budgets(found),
        *_sources(found),
        *_looks(found),
        *found.remarks,
    ]


def _standing(found: Findings) -> Iterator[str]:
    if found.oracle:
        yield "ORACLE: the search could see the test split, so these test scores are not held out."
    if not found.finished:
        yield "This work has not finished, so its figures will change."
    if any(row["n"] == 1 for row in found.results):
        yield "A row with one seed has no error bar, and its differences may be chance."
    count = found.evidence.missing if found.evidence else 0
    if count and any(row["n"] > 1 for row in found.results):
        yield (
            f"The answers of {count} {'run' if count == 1 else 'runs'} to each question are "
            "missing, so their intervals cover the seeds but not the test questions. Run the "
            "command again: it scores each model that is still there, and trains nothing."
        )


def _failures(found: Findings) -> Iterator[str]:
    for search in found.searches if found.finished else ():
        if search.unmet:
            yield f"There is no winner, as {search.unmet}"
        elif search.trials and not search.complete:
            cause = (search.trials[0]["error"] or "").partition("\n")[0]
            yield f"{search.name} has no row, as none of its trials finished. The first: {cause}"
    # Two controls share the baseline's runs.
    for row in (row for row in found.rows if row["method"] not in NAMES):
        for failure in row["failed"]:
            cause = (failure["error"] or "").partition("\n")[0]
            yield f"{row['name']}, seed {failure['seed']}, failed: {cause}"
    if any(row["failed"] and row["n"] for row in found.rows):
        yield "A mean covers only the seeds that finished, which flatters a row with failures."


def _against_controls(found: Findings) -> Iterator[str]:
    metric, doubts = found.headline, []
    for control in (row for row in found.controls if metric in row["metrics"]):
        level = control["metrics"][metric]["mean"]
        behind, unclear = [], []
        for row in (row for row in found.results if metric in row["metrics"]):
            if row["metrics"][metric]["mean"] <= level:
                behind.append(row["name"])
            elif found.lead_is_unclear(row, control):
                unclear.append(row["name"])
        target = f"the control {_listed([control['name']])} ({metric} {level:.2f})"
        if len(behind) == len(found.results) > 2:
            yield f"No row beats {target}."
        elif behind:
            verb = "does" if len(behind) == 1 else "do"
            yield f"{_listed(behind)} {verb} not beat {target}."
        if unclear:
            verb = "is" if len(unclear) == 1 else "are"
            doubts.append(
                f"{_listed(unclear)} {verb} above {target}, but not clearly: the 95% interval "
                "of the gap reaches zero."
            )
    yield from doubts


def _against_curve(found: Findings) -> Iterator[str]:
    rows = (row for row in found.results if "test/gain" in row["metrics"])
    methods = (row for row in rows if row["method"] not in ("baseline", "question_only"))
    if beaten := [row["name"] for row in methods if not beats_curve(found, row["metrics"])]:
        yield (
            f"{_listed(beaten)} {'does' if len(beaten) == 1 else 'do'} not beat the prior curve: "
            "the baseline less its prior does as well on test, with no less val/accuracy."
        )


def _tuning(found: Findings) -> Iterator[str]:
    if found.kind != "tune" or not found.results:
        return
    metric, tuned, last = found.headline, found.results[0], found.results[-1]
    if tuned["name"].endswith("(tuned)") and last["name"].endswith("(defaults)"):
        if tuned["keys"] and tuned["keys"] == last["keys"]:
            yield "The defaults won the search, so the tuned row and theirs are the same runs."
        elif change := found.lead(tuned, last):
            ends = widest(change)["interval"]
            interval = " (95% interval {:+.2f} to {:+.2f})".format(*ends) if ends else ""
            yield f"Tuning changed {metric} by {change['mean']:+.2f} from the defaults{interval}."
    yield (
        "The baseline is untuned. `raygge compare` gives it as many trials as each method, for a "
        "table that is fair to it."
    )


def _doubts(search: SearchOutcome, found: Findings) -> Iterator[str]:
    if not (best := search.best):
        return
    owner, objective = f"{search.name}: " * (len(found.searches) > 1), search.objectives[0]
    scores = {finalist.trial.number: finalist.mean(objective) for finalist in search.finalists}
    scores = scores or {trial["number"]: trial["metrics"][objective] for trial in search.ranked}
    gaps = {n: abs(scores[best["number"]] - s) for n, s in scores.items() if n != best["number"]}
    seeds = f"{len(search.finalists[0].scores)} seeds" if search.finalists else "one seed"
    if gaps and (gap := min(gaps.values())) < _NEAR_TIE:
        yield (
            f"{owner}Trial {best['number']} won in a near tie: it leads trial "
            f"{min(gaps, key=gaps.__getitem__)} by {gap:.2f} in {objective}, on {seeds}. Another "
            "seed may rank them the other way."
        )
    if edges := [f"{path} ({end} end)" for path, end in search.edges().items()]:
        yield (
            f"{owner}The winner is at the edge of the range of {some(edges, _NAMED)}. Better "
            "values may lie beyond."
        )


def beats_curve(found: Findings, scores: dict[str, MeanAndSd]) -> bool:
    """Return whether a row with these scores, `test/gain` among them, is above the prior curve."""
    # Far out the curve falls again, so a row with a gain can still lose to an earlier point.
    return scores["test/gain"]["mean"] > 0 and not any(
        all(point["metrics"][m]["mean"] >= scores[m]["mean"] for m in _CURVE_AXES)
        for point in found.prior_curve
    )


def _listed(names: list[str]) -> str:
    """Join the names in quotes, since those of a grid's rows hold commas."""
    quoted = [f'"{name}"' for name in names]
    if 1 < len(quoted) <= _NAMED:
        return f"{', '.join(quoted[:-1])} and {quoted[-1]}"
    return some(quoted, _NAMED)


def _selection(search: SearchOutcome, found: Findings) -> Iterator[str]:
    best, pick = search.best, search.best_by("val/accuracy")
    objective = search.objectives[0]
    if not best or not pick or objective == "val/accuracy":
        return
    owner = f"{search.name}: " if len(found.searches) > 1 else ""
    start = f"{owner}{objective} picked trial {best['number']}"
    if pick is best:
        yield f"{start}, and plain validation accuracy would have picked it too."
    else:
        yield (
            f"{start}. Plain validation accuracy would have picked trial {pick['number']} "
            f"(val/accuracy {pick['metrics']['val/accuracy']:.2f} against "
            f"{best['metrics']['val/accuracy']:.2f}; {objective} {pick['values'][0]:.2f} against "
            f"{best['values'][0]:.2f})."
        )


def _budgets(found: Findings) -> Iterator[str]:
    most = max((len(search.trials) for search in found.searches), default=0)
    for search in found.searches if found.finished else ():
        if search.name in found.out_of_time:
            owner = f"{search.name}'s" if found.kind == "compare" else "the"
            yield f"The time budget ended {owner} search after {len(search.trials)} of its trials."
        elif len(search.trials) < most and found.time_budget:
            yield f"{search.name} had {len(search.trials)} trials, and did not use all of its time."
        elif len(search.trials) < most:
            yield (
                f"{search.name} had {len(search.trials)} of {most} trials, as its space has no "
                "more settings."
            )


def _sources(found: Findings) -> Iterator[str]:
    trials = Counter(t["source"] for search in found.searches for t in search.trials if t["source"])
    for what, counts in (("trials", trials), ("runs in the table", found.sources)):
        if counts:
            listed = some(f"{count} from {name}" for name, count in counts.items())
            yield f"Some {what} had been trained before, and were taken over: {listed}."


def _looks(found: Findings) -> Iterator[str]:
    def times(count: int) -> str:
        return "once" if count == 1 else f"{count:,} times"

    here, in_all = found.test_looks.get("here", 0), found.test_looks.get("in_all", 0)
    start = (
        f"The test split has been looked at {times(here)} here"
        if here
        else "The test split has not been looked at here"
    )
    beside = f", and {times(in_all)} counting the folders beside this one" * (in_all > here)
    yield f"{start}{beside}.{' Each scoring of a trained model is one look.' * bool(in_all)}"
