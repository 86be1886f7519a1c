"""What a folder found, in the few sentences that open its report."""

from collections.abc import Iterator

from raygge.analysis.caveats import beats_curve
from raygge.analysis.findings import Findings
from raygge.analysis.searches import SearchOutcome
from raygge.config import Settings
from raygge.errors import some
from raygge.reporting import terms
from raygge.reporting.document import counted, joined, setting
from raygge.reporting.terms import in_words, mean_text
from raygge.results.failures import causes
from raygge.results.row import Row

_SHOWN_SETTINGS = 24
_SHOWN_CAUSES = 3


def finding(found: Findings) -> list[str]:
    """Return plain sentences on the data, the winner, its settings, the controls and failures.

    Each item is one point, of a sentence or two. Names are as the user gave them, unescaped.
    """
    winner = leading_row(found)
    points = [*_standing(found), _headline(found, winner)]
    if winner:
        points += [_against_reference(found, winner), _against_controls(found, winner)]
    points += [*(_failed_trials(search, found) for search in found.searches), _failed_runs(found)]
    return [*filter(None, [*points, *_settings(found, winner)])]


def leading_row(found: Findings) -> Row | None:
    """Return a sweep's tuned row, and for other work the row that scores highest."""
    rows = [row for row in found.results if found.headline in row["metrics"]]
    if found.kind == "tune":
        return next((row for row in rows if "search" in row), None)
    return max(rows, key=lambda row: _mean(row, found), default=None)


def _mean(row: Row, found: Findings) -> float:
    return row["metrics"][found.headline]["mean"]


def _standing(found: Findings) -> Iterator[str]:
    if found.oracle:
        yield "ORACLE: the search could see the test split, so no test score here is held out."
    if not found.finished:
        yield "This work has not finished, so these are its results so far."


def _headline(found: Findings, winner: Row | None) -> str:
    share, recipe = terms.dev_share(found), terms.recipe(found)
    start = f"On {terms.data_name(found)}{f' ({share})' * bool(share)}"
    start += f", with {joined(recipe)}" * bool(recipe)
    if not winner:
        if unmet := next((search.unmet for search in found.searches if search.unmet), None):
            return f"{start}, {unmet}"
        if found.kind == "tune" and any(search.best for search in found.searches):
            return f"{start}, the best trial has no score on fresh seeds."
        return f"{start}, no run has finished{' yet' * (not found.finished)}."
    metric = in_words(found.headline)
    score = f"{mean_text(winner['metrics'][found.headline])} over {counted(winner['n'], 'seed')}"
    rivals = [row for row in found.results if found.headline in row["metrics"]]
    if found.kind == "tune" or len(rivals) == 1:
        return f'{start}, "{winner["name"]}" has a {metric} of {score}.'
    second = max((row for row in rivals if row is not winner), key=lambda r: _mean(r, found))
    verb = "shares" if _mean(second, found) == _mean(winner, found) else "has"
    return (
        f'{start}, "{winner["name"]}" {verb} the highest {metric} of {len(rivals)} rows: {score}. '
        f'Next is "{second["name"]}", with {_mean(second, found):.2f}.'
    )


def _against_reference(found: Findings, winner: Row) -> str:
    if not (difference := winner.get("differences", {}).get(found.headline)):
        return ""
    mean, interval = difference["mean"], terms.shown_interval(difference)
    side = f"{abs(mean):.2f} points {'below' if mean < 0 else 'above'}" if mean else "level with"
    start = f'"{winner["name"]}" is {side} the reference, "{found.reference}"'
    if not interval.ends:
        return f"{start}, with no interval to say whether that is chance."
    low, high = interval.ends
    doubt = " That may be chance." * (low <= 0 <= high)
    return f"{start} (95% interval {low:+.2f} to {high:+.2f}, over {interval.covers}).{doubt}"


def _against_controls(found: Findings, winner: Row) -> str:
    beaten, unclear, unbeaten = [], [], []
    for control in (row for row in found.controls if found.headline in row["metrics"]):
        text = f'"{control["name"]}" ({_mean(control, found):.2f})'
        if _mean(winner, found) <= _mean(control, found):
            unbeaten.append(text)
        elif found.lead_is_unclear(winner, control):
            unclear.append(text)
        else:
            beaten.append(text)

    def controls(names: list[str], word: str = "and") -> str:
        return f"the control{'s' * (len(names) > 1)} {joined(names, word)}"

    sentences = [
        f"It does not beat {controls(unbeaten, 'or')}." * bool(unbeaten),
        f"It is above {controls(unclear)}, but not clearly." * bool(unclear),
    ]
    if beaten:
        start = "It beats" if winner["n"] > 1 else "It is, on one seed, above"
        sentences.append(f"{start}{' every control:' * (not unbeaten + unclear)} {joined(beaten)}.")
    text = " ".join(filter(None, [*sentences, _against_curve(found, winner)]))
    return text and f'"{winner["name"]}"{text.removeprefix("It")}'


def _against_curve(found: Findings, winner: Row) -> str:
    if "test/gain" not in winner["metrics"] or winner["method"] in ("baseline", "question_only"):
        return ""
    if not beats_curve(found, winner["metrics"]):
        return (
            "It does not beat the prior curve: taking enough of the answer prior from the "
            "baseline's logits does as well on test, with no less in-domain accuracy."
        )
    gain = winner["metrics"]["test/gain"]["mean"]
    return f"It is {gain:.2f} points above the prior curve, at equal in-domain accuracy."


def _failed_trials(search: SearchOutcome, found: Findings) -> str:
    if not (reasons := causes(search.runs)):
        return ""
    owner = f' of "{search.name}"' * (found.kind == "compare")
    count = sum(len(cause.runs) for cause in reasons)
    start = f"{count} of {counted(len(search.trials), 'trial')}{owner} failed"
    if len(reasons) == 1:
        return f'{start}, with the error "{reasons[0].text}".'
    texts = [f'{len(cause.runs)} with "{cause.text}"' for cause in reasons[:_SHOWN_CAUSES]]
    if rest := sum(len(cause.runs) for cause in reasons[_SHOWN_CAUSES:]):
        texts.append(f"{rest} with other errors")
    return f"{start}: {joined(texts)}."


def _failed_runs(found: Findings) -> str:
    if not (rows := [row for row in found.results if row["failed"]]):
        return ""
    count = sum(len(row["failed"]) for row in rows)
    total = sum(row["n"] + len(row["failed"]) + len(row["unfinished"]) for row in found.results)
    names = some(f'"{row["name"]}"' for row in rows)
    return f"{count} of the rows' {counted(total, 'run')} failed, in {names}."


def _settings(found: Findings, winner: Row | None) -> Iterator[str]:
    """A search's winner is told by what was searched, and another row by how it differs."""
    for search in found.searches:
        is_wanted = found.kind == "tune" or not winner or search.name == winner["name"]
        if is_wanted and (best := search.best):
            owner = f' for "{search.name}"' * (found.kind == "compare")
            objective, chosen = search.objectives[0], best["params"] | best["inference"]
            score = f"{objective} {best['metrics'][objective]:.2f}"
            if finalists := search.finalists:
                seeds = counted(len(finalists[0].scores), "seed")
                score = f"a mean {objective} of {finalists[0].mean(objective):.2f} over {seeds}"
                score += f", among {len(finalists)} finalists"
            yield (
                f"Of {counted(len(search.trials), 'trial')}{owner}, trial {best['number']} "
                f"{'won' if found.finished else 'leads'} with {score}."
            ) + f" Its settings are {_listed(chosen)}." * bool(chosen)
    if found.searches or not winner or not (own := found.settings.get(winner["name"])):
        return
    others = [found.settings.get(row["name"], {}) for row in found.results if row is not winner]
    varied = {
        path: value
        for path, value in own.items()
        if path in ("method.name", "backbone.name")
        or (path != "seed" and any(other.get(path, value) != value for other in others))
    }
    yield f'"{winner["name"]}" has {_listed(varied)}.'


def _listed(settings: Settings) -> str:
    return some((f"{path}={setting(value)}" for path, value in settings.items()), _SHOWN_SETTINGS)
