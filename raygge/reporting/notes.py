"""The notes of a report: what else a reader must know before quoting a table."""

from collections import Counter
from collections.abc import Iterator, Sequence

from raygge.analysis.controls import FROM_BASELINE
from raygge.analysis.findings import Findings
from raygge.analysis.statistics import Standing, own_standing
from raygge.errors import some
from raygge.reporting.wording import counted, joined
from raygge.results.row import Row

_NAMED = 8
_NEAR_TIE = 0.3  # points: about what a change of seed moves a score


def notes(found: Findings) -> list[str]:
    """Return the notes, with the gravest first."""
    return [
        *_provisos(found),
        *_failures(found),
        *faults(found),
        found.selection,
        *_against_control(found),
        *_against_curve(found),
        *_untuned_baseline(found),
        *_narrow_wins(found),
        *_against_plain_validation(found),
        *_budgets(found),
        *_sources(found),
        *_looks(found),
        *found.experiment.remarks,
    ]


def faults(found: Findings) -> list[str]:
    """Return the notes that make a score unfit to quote, even that of a single run."""
    return [*_constant(found), *_overlap(found)]


def _provisos(found: Findings) -> Iterator[str]:
    if found.oracle:
        yield "ORACLE: the search could see the test split, so these test scores are not held out."
    if not found.finished:
        yield "This work has not finished, so its figures will change."
    if any(row["n"] == 1 for row in found.results):
        yield "A row with one seed has no error bar, and its differences may be chance."
    missing = found.bootstrap.missing
    if missing and any(row["n"] > 1 for row in found.results):
        yield (
            f"The answers of {counted(missing, 'run')} to each question are missing, so their "
            "intervals cover the seeds but not the test questions. Run the command again: it "
            "scores each model that is still there, and trains nothing."
        )


def _failures(found: Findings) -> Iterator[str]:
    for search in found.searches if found.finished else ():
        if search.unmet:
            yield f"There is no winner, as {search.unmet}"
        elif search.trials and not search.complete:
            cause = (search.trials[0]["error"] or "").partition("\n")[0]
            yield f"{search.name} has no row, as none of its trials finished. The first: {cause}"
    for row in found.rows:
        if row["method"] in FROM_BASELINE:  # Its failures are the baseline's.
            continue
        for failure in row["failed"]:
            cause = (failure["error"] or "").partition("\n")[0]
            yield f"{row['name']}, seed {failure['seed']}, failed: {cause}"
    if any(row["failed"] and row["n"] for row in found.rows):
        yield "A mean covers only the seeds that finished, which flatters a row with failures."


def _constant(found: Findings) -> Iterator[str]:
    if rows := [row for row in found.rows if "constant" in row]:
        yield (
            f"{_listed(found, rows)} failed by answering constants: one answer to all the "
            "questions of a type. Such a score tells nothing about a method."
        )


def _overlap(found: Findings) -> Iterator[str]:
    overlap = next((row["overlap"] for row in found.rows if "overlap" in row), {})
    for split, (seen, size) in overlap.items():
        note = f"{seen:,} of the {size:,} {split} questions are also in train."
        yield f"{note} {split}/unseen_accuracy leaves them out." if seen < size else note


def _against_control(found: Findings) -> Iterator[str]:
    if control := found.strongest_control:
        score = f"{found.headline} {found.mean(control):.2f}"
        standings = [(row, found.standing(row, control)) for row in found.results]
        target = f"the strongest control, {_listed(found, [control])} ({score})"
        yield from _not_beating(found, standings, target)


def _against_curve(found: Findings) -> Iterator[str]:
    methods = (row for row in found.results if row["method"] not in ("baseline", "question_only"))
    standings = [(row, own_standing(row, "test/gain")) for row in methods]
    yield from _not_beating(found, standings, "the prior curve")


def _not_beating(
    found: Findings, standings: Sequence[tuple[Row, Standing | None]], target: str
) -> Iterator[str]:
    known = [(row, own) for row, own in standings if own and own.side != "ahead"]
    behind = [row for row, own in known if own.ours <= own.theirs]
    unclear = [row for row, own in known if own.ours > own.theirs]
    if len(behind) == len(found.results) > 2:
        yield f"No row beats {target}."
    elif behind:
        yield f"{_listed(found, behind)} {'does' if len(behind) == 1 else 'do'} not beat {target}."
    if unclear:
        verb = "is" if len(unclear) == 1 else "are"
        yield f"{_listed(found, unclear)} {verb} above {target}, but not clearly."


def _untuned_baseline(found: Findings) -> Iterator[str]:
    baseline = found.row(found.experiment.baseline)
    if found.searches and baseline and "search" not in baseline:
        yield (
            "The baseline is untuned. `raygge compare` gives it as many trials as each method, for "
            "a table that is fair to it."
        )


def _narrow_wins(found: Findings) -> Iterator[str]:
    """Yield a note for each winner that won narrowly, or at the edge of a range."""
    for search in found.searches:
        if not search.best:
            continue
        objective, best = search.objectives[0], search.best["number"]
        if search.finalists:
            scores = {own.trial.number: own.mean(objective) for own in search.finalists}
            seeds = f"{len(search.finalists[0].scores)} seeds"
        else:
            scores = {trial["number"]: trial["metrics"][objective] for trial in search.ranked}
            seeds = "one seed"
        gaps = {n: abs(scores[best] - score) for n, score in scores.items() if n != best}
        second = min(gaps, key=gaps.__getitem__, default=None)
        if second is not None and gaps[second] < _NEAR_TIE:
            yield (
                f"{found.prefix(search)}Trial {best} won in a near tie: it leads trial {second} by "
                f"{gaps[second]:.2f} in {objective}, on {seeds}. Another seed may rank them the "
                "other way."
            )
        if edges := [f"{path} ({end} end)" for path, end in search.edges().items()]:
            yield (
                f"{found.prefix(search)}The winner is at the edge of the range of "
                f"{some(edges, _NAMED)}. Better values may lie beyond."
            )


def _listed(found: Findings, rows: Sequence[Row]) -> str:
    """Join the names in quotes, since those of a grid's rows hold commas."""
    quoted = [f'"{found.label(row)}"' for row in rows]
    return joined(quoted) if len(quoted) <= _NAMED else some(quoted, _NAMED)


def _against_plain_validation(found: Findings) -> Iterator[str]:
    """Yield which trial val/accuracy would have picked, for each search on another objective."""
    for search in found.searches:
        objective, best, pick = search.objectives[0], search.best, search.best_by("val/accuracy")
        if not best or not pick or objective == "val/accuracy":
            continue
        start = f"{found.prefix(search)}{objective} picked trial {best['number']}"
        if pick is best:
            yield f"{start}, and plain validation accuracy would have picked it too."
        else:
            yield (
                f"{start}. Plain validation accuracy would have picked trial {pick['number']} "
                f"(val/accuracy {pick['metrics']['val/accuracy']:.2f} against "
                f"{best['metrics']['val/accuracy']:.2f}; {objective} {pick['values'][0]:.2f} "
                f"against {best['values'][0]:.2f})."
            )


def _budgets(found: Findings) -> Iterator[str]:
    most = max((len(search.trials) for search in found.searches), default=0)
    for search in found.searches if found.finished else ():
        if search.name in found.outline.out_of_time:
            owner = f"{search.name}'s" if len(found.searches) > 1 else "the"
            yield f"The time budget ended {owner} search after {len(search.trials)} of its trials."
        elif len(search.trials) < most and found.outline.time_budget:
            yield f"{search.name} had {len(search.trials)} trials, and did not use all of its time."
        elif len(search.trials) < most:
            yield (
                f"{search.name} had {len(search.trials)} of {most} trials, as its space has no "
                "more settings."
            )


def _sources(found: Findings) -> Iterator[str]:
    trials = Counter(t["source"] for search in found.searches for t in search.trials if t["source"])
    seeds = Counter(run.source for run in found.table_runs if run.source)
    for what, counts in (("trials", trials), ("runs in the table", seeds)):
        if counts:
            listed = some(f"{count} from {name}" for name, count in counts.items())
            yield f"Some {what} had been trained before, and were taken over: {listed}."


def _looks(found: Findings) -> Iterator[str]:
    def times(count: int) -> str:
        return "once" if count == 1 else f"{count:,} times"

    here, in_all = found.test_looks["here"], found.test_looks["in_all"]
    if here:
        note = f"The test split has been looked at {times(here)} here"
    else:
        note = "The test split has not been looked at here"
    if in_all > here:
        note += f", and {times(in_all)} counting the folders beside this one"
    yield f"{note}. Each scoring of a trained model is one look." if in_all else f"{note}."
