"""`raygge inspect`."""

import math
from typing import TYPE_CHECKING

from raygge.cli.terminal import Directory, Json, TextTable, console, print_json, spread
from raygge.options import InspectOptions
from raygge.reporting.wording import one_line

if TYPE_CHECKING:
    import pandas

    from raygge.commands.inspect import Inspection

_DEFAULTS = InspectOptions()
_SHOWN_QUESTIONS = 10
_SHOWN_GROUPS = 70  # VQA has 65 question types


def inspect(
    directory: Directory, /, *, options: InspectOptions = _DEFAULTS, as_json: Json = False
) -> None:
    """Show what a row answered to each test question, and where two rows differ."""
    from raygge.commands.inspect import inspect

    found = inspect(directory, options)
    if as_json:
        print_json(found.describe(options.by, options.limit))
    else:
        _print_groups(found, options.split, options.by)
        _print_questions(found, options.by, options.limit)


def _print_groups(found: "Inspection", split: str, by: str) -> None:
    groups = found.groups(by)
    names = {"score": found.row}
    if found.against is not None:
        names |= {"other_score": found.against, "difference": "difference"}
    table = TextTable([by], ["questions", *names.values()])
    for group in groups[:_SHOWN_GROUPS]:
        cells = (
            spread(group[key], group[f"{key}_sd"], signed=key == "difference") for key in names
        )
        table.add_line(group["group"] or "(none)", f"{group['questions']:,}", *cells)
    seeds = ", ".join(map(str, found.seeds))
    title = f"Accuracy on {split}, in percent"
    if seeds:
        title += f", mean ± sd over seeds {seeds}" if len(found.seeds) > 1 else f", seed {seeds}"
    table.show(title)
    if (more := len(groups) - _SHOWN_GROUPS) > 0:
        console().print(f"And {more:,} smaller groups, which --json has.", style="dim")
    if gap := found.difference:
        text = f"\nIn all, the difference is {gap['mean']:+.2f}"
        wider = gap.get("with_questions")
        if wider and wider["interval"]:
            low, high = wider["interval"]
            text += f" (95% interval over seeds and questions {low:+.2f} to {high:+.2f})"
        console().print(f"{text}.")


def _print_questions(found: "Inspection", by: str, limit: int | None) -> None:
    from raygge.analysis.questions import first_seed, telling

    lines = first_seed(found.lines)
    shown = telling(lines, _SHOWN_QUESTIONS if limit is None else limit)
    on_seed = f" on seed {found.seeds[0]}" if found.seeds else ""
    if found.against is None:
        title = f"{(lines['score'] == 0).sum():,} of {len(lines):,} answers score nothing{on_seed}"
        if found.seeds and len(shown):
            title += ". The most confident"
        _print_list(title, shown, by, {"": found.row})
        return
    differ = (lines["answer"] != lines["other_answer"]).sum()
    console().print(f"\nThe answers differ on {differ:,} of {len(lines):,} questions{on_seed}.")
    names = {"": found.row, "other_": found.against}
    for name, sign in ((found.row, 1), (found.against, -1)):
        count = (sign * (lines["score"] - lines["other_score"]) > 0).sum()
        own = shown[sign * (shown["score"] - shown["other_score"]) > 0]
        _print_list(f'"{one_line(name)}" scores higher on {count:,}', own, by, names)


def _print_list(title: str, lines: "pandas.DataFrame", by: str, names: dict[str, str]) -> None:
    """Print questions with each row's answer. `names` maps a row's column prefix to its name."""
    if lines.empty:
        console().print(f"\n{title}.")
        return
    about = ["question_id", "image", "question", "truth"]
    if by not in (*about, "answer_type", "question_type"):
        about.insert(2, by)
    table = TextTable([name.removeprefix("question_") for name in about])
    for name in names.values():
        table.add_column(one_line(name), overflow="fold")
        for header in ("conf.", "score"):
            table.add_column(header, justify="right", no_wrap=True)
    for line in lines.to_dict("records"):
        cells = [line[name] for name in about]
        for prefix in names:
            confidence = line[f"{prefix}confidence"]
            cells.append(line[f"{prefix}answer"])
            cells.append("" if math.isnan(confidence) else f"{confidence:.3f}")
            cells.append(f"{line[f'{prefix}score']:.0f}")
        table.add_line(*cells)
    table.show(title)
