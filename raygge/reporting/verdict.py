"""The verdict: the five points that open a folder's results in a terminal, a report and MLflow.

They say what won, what that cost in-domain, whether it beats the strongest control, whether it
uses the image, and whether tuning helped. Each claim is worded from a `Standing`, as tables are.
"""

from raygge.analysis.findings import Findings
from raygge.analysis.statistics import Standing, own_standing, widest
from raygge.errors import some
from raygge.reporting import terms
from raygge.reporting.wording import counted, joined
from raygge.results.row import Row

_DROP, _GAIN, _UNSEEN = "test/shuffled_drop", "test/gain", "test/unseen_accuracy"


def verdict(found: Findings) -> list[str]:
    """Return the five points, or fewer where no row has a score. Names are not escaped."""
    winner = found.winner
    if winner is None:
        points = [_sentences(*_provisos(found), _no_winner(found)), _search(found)]
        return [point for point in points if point]
    return [
        _sentences(*_provisos(found), *_what_won(found, winner)),
        _in_domain(found, winner),
        _sentences(_against_control(found, winner), _against_curve(winner)),
        _use_of_image(found, winner),
        _sentences(_against_defaults(found, winner), _search(found, winner)),
    ]


def _against_control(found: Findings, row: Row) -> str:
    control = found.strongest_control
    if not control or not (standing := found.standing(row, control)):
        return "There is no control to compare it with."
    sentence = beats(standing, f'the strongest control, "{found.label(control)}"')
    if found.headline == "test/accuracy" and _DROP not in control["metrics"]:
        sentence += " These are an earlier release's weaker controls."
    return sentence


def _sentences(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _gap(standing: Standing) -> str:
    """Return a difference with its uncertainty, as in "+2.00, 95% interval +1.00 to +3.00"."""
    seeds, text = standing.difference["n"], f"{standing.difference['mean']:+z.2f}"
    if not standing.is_on_all_seeds:
        text += f" on the {counted(seeds, 'seed')} that both finished"
    if standing.interval:
        low, high = standing.interval
        return f"{text}, 95% interval {low:+z.2f} to {high:+z.2f}"
    return f"{text}, with no interval from {'one seed' if seeds == 1 else 'equal seeds'}"


def beats(standing: Standing, other: str) -> str:
    """Return the sentence that says whether a row beats `other`, whose score it gives."""
    return _compared(standing, f"{other} ({standing.theirs:.2f})")


def _compared(standing: Standing, other: str) -> str:
    if standing.side == "ahead":
        claim = f"It beats {other}"
    elif standing.ours > standing.theirs:
        claim = f"It is above {other}, but not clearly"
    else:
        claim = f"It does not beat {other}"
    return f"{claim}: {_gap(standing)}."


def _provisos(found: Findings) -> list[str]:
    provisos = []
    if found.oracle:
        provisos.append("ORACLE: the test split took part in the choice, so no score is held out.")
    if not found.finished:
        provisos.append("This work has not finished, so these are its results so far.")
    return provisos


def _place(found: Findings) -> str:
    """Return the words that open the verdict, which name the dataset."""
    details = terms.dev_share(found)
    if found.experiment.is_shifted is not None:
        details.insert(0, "shifted priors" if found.experiment.is_shifted else "unshifted priors")
    text = f"On {terms.data_name(found)}"
    return f"{text} ({', '.join(details)})" if details else text


def _no_winner(found: Findings) -> str:
    if unmet := next((search.unmet for search in found.searches if search.unmet), None):
        return f"{_place(found)}, {unmet}"
    if any(search.best for search in found.searches):
        return f"{_place(found)}, the best trial has no score on fresh seeds."
    return f"{_place(found)}, no run has finished{'' if found.finished else ' yet'}."


def _what_won(found: Findings, winner: Row) -> list[str]:
    metric, rivals = found.headline, found.ranked
    score = f"{terms.mean_text(winner, metric)} over {counted(winner['n'], 'seed')}"
    start = f'{_place(found)}, "{found.label(winner)}" has a {terms.in_words(metric)} of {score}'
    if len(found.searches) != 1 and len(rivals) > 1:
        if all(found.mean(row) <= found.mean(winner) for row in rivals):
            start += f", the highest of {len(rivals)} rows"
        else:
            start += ", the highest of the rows that did not fail"
    sentences = [f"{start}."]
    if constant := winner.get("constant"):
        sentences.append(f"It failed on {counted(len(constant), 'seed')}, by answering constants.")
    if failed := winner["failed"]:
        sentences.append(f"That leaves out {counted(len(failed), 'seed')} that failed.")
    if "test" in winner.get("overlap", {}):
        seen, size = winner["overlap"]["test"]
        overlap = f"{seen:,} of the {size:,} test questions are also in train"
        if _UNSEEN in winner["metrics"]:
            overlap += f", and it scores {found.mean(winner, _UNSEEN):.2f} on the others"
        sentences.append(f"{overlap}.")
    other = _rival(found, winner)
    if other and (standing := found.standing(winner, other)):
        sentences.append(beats(standing, f'"{found.label(other)}"'))
        if standing.side == "ahead" and other["name"] == found.reference:
            p = widest(winner["differences"][metric]).p_holm
            if p is not None and p >= terms.SIGNIFICANT:
                sentences.append(f"Among so many rows that may still be chance (Holm p {p:.3f}).")
    return sentences


def _rival(found: Findings, winner: Row) -> Row | None:
    """Return the reference, or the best other row if the reference is what won."""
    rows = (found.row(found.reference), *found.ranked)
    return next((row for row in rows if row and row["n"] and row is not winner), None)


def _baseline_or_rival(found: Findings, winner: Row) -> Row | None:
    """Return the baseline, or the `_rival` if the baseline is what won or has no score."""
    baseline = found.row(found.experiment.baseline)
    if baseline and baseline["n"] and baseline is not winner:
        return baseline
    return _rival(found, winner)


def _in_domain(found: Findings, winner: Row) -> str:
    metric = terms.IN_DOMAIN
    if found.headline == metric:
        return "The test questions have no answers, so that is an in-domain score."
    if metric not in winner["metrics"]:
        return "Its in-domain cost is unknown, as no validation questions were held out."
    other = _baseline_or_rival(found, winner)
    if not other or not (standing := found.standing(winner, other, metric)):
        return f"In-domain it scores {terms.mean_text(winner, metric)}."
    change = {"ahead": "gains", "behind": "loses", "unclear": "is level"}
    if standing.ours != standing.theirs:
        side = "higher" if standing.ours > standing.theirs else "lower"
        change["unclear"] = f"is {side}, but not clearly"
    return (
        f"In-domain it {change[standing.side]}: {standing.ours:.2f} against "
        f'{standing.theirs:.2f} for "{found.label(other)}" ({_gap(standing)}).'
    )


def _against_curve(winner: Row) -> str:
    standing = own_standing(winner, _GAIN)
    if winner["method"] == "baseline" or not standing:
        return ""
    return _compared(standing, "the prior curve")


def _use_of_image(found: Findings, winner: Row) -> str:
    if not (own := own_standing(winner, _DROP)):
        return "Its use of the image is unknown, as it was not tested with shuffled images."
    if not any(winner["values"][_DROP]):
        return "It makes no use of the image: shuffling the images leaves its score as it is."
    other = _baseline_or_rival(found, winner)
    if not other or not (standing := found.standing(winner, other, _DROP)):
        claim = "uses the image" if own.side == "ahead" else "does not clearly use the image"
        return f"It {claim}: its drop with shuffled images is {_gap(own)}."
    claims = {
        "ahead": "uses the image more",
        "behind": "uses the image less",
        "unclear": "does not clearly use the image more",
    }
    return (
        f'It {claims[standing.side]} than "{found.label(other)}": shuffling the images costs it '
        f"{standing.ours:z.2f} against {standing.theirs:z.2f} ({_gap(standing)})."
    )


def _against_defaults(found: Findings, winner: Row) -> str:
    if "search" not in winner:
        return "Nothing was tuned here."
    defaults = next((row for row in found.results if row["name"].endswith(" (defaults)")), None)
    if not defaults or not (standing := found.standing(winner, defaults)):
        return (
            _kept_defaults(found) or "Whether tuning helped is unknown, as no defaults were tested."
        )
    if winner.get("keys") and winner["keys"] == defaults.get("keys"):
        return "Tuning did not help: the defaults won, so both rows are the same runs."
    claims = {"ahead": "helped", "behind": "did harm", "unclear": "made no clear difference"}
    return (
        f"Tuning {claims[standing.side]}: {standing.ours:.2f} against {standing.theirs:.2f} for "
        f"the defaults ({_gap(standing)})."
    )


def _kept_defaults(found: Findings) -> str:
    """Return which rows of a comparison are untuned after all."""
    names = [search.name for search in found.searches if search.defaults_won]
    rows = [f'"{found.label(row)}"' for name in names if (row := found.row(name))]
    if not rows:
        return ""
    listed = joined(rows) if len(rows) < 5 else some(rows)
    return f"Tuning did not help {listed}, where the defaults won."


def _search(found: Findings, winner: Row | None = None) -> str:
    """Return how the search behind `winner` chose, or without one how the first search did."""
    searches = found.searches
    if winner and len(searches) > 1:
        searches = [search for search in searches if search.name == winner["name"]]
    if not searches or not (best := searches[0].best):
        return ""
    search = searches[0]
    objective = search.objectives[0]
    score = f"{objective} {best['metrics'][objective]:.2f}"
    if finalists := search.finalists:
        seeds = counted(len(finalists[0].scores), "seed")
        score = f"a mean {objective} of {finalists[0].mean(objective):.2f} over {seeds}"
        score += f", among {len(finalists)} finalists"
    trials = counted(len(search.trials), "trial")
    if len(found.searches) > 1:
        trials += f' for "{found.labels.get(search.name, search.name)}"'
    return (
        f"Of {trials}, trial {best['number']} {'won' if found.finished else 'leads'} with {score}."
    )
