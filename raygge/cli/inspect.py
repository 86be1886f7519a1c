"""`raygge inspect`."""

import math
from typing import TYPE_CHECKING, Any

from raygge.cli.terminal import (
    Directory,
    Json,
    console,
    new_table,
    print_json,
    print_table,
    spread,
)
from raygge.errors import InputError
from raygge.reporting.wording import one_line

if TYPE_CHECKING:
    import pandas

    from raygge.commands.inspect import Inspection

_SHOWN_QUESTIONS = 10
_SHOWN_GROUPS = 70  # VQA has 65 question types


def inspect(
    directory: Directory,
    /,
    *,
    row: str | None = None,
    against: str | None = None,
    by: str = "answer_type",
    split: str = "test",
    seed: int | None = None,
    limit: int | None = None,
    data: str | None = None,
    as_json: Json = False,
) -> None:
    """Show what a row answered to each test question, and where two rows differ.

    Args:
        row: The name of a row or a control. The default is the table's first row.
        against: Another row or control, to compare with question by question.
        by: Group by answer_type, question_type, truth, image, or a field that the import kept.
        split: test or test/NAME.
        seed: Only this seed. The default is the mean of all, and the questions of the first.
        limit: How many questions each list has. The default is 10, or with --json all of them.
        data: The dataset, if it is no longer where the folder's command found it.
    """
    if limit is not None and limit < 0:
        raise InputError(f"--limit {limit}: choose 0 or more.")
    from raygge.analysis import questions
    from raygge.commands.inspect import inspect

    found = inspect(directory, row=row, against=against, split=split, seed=seed, data=data)
    groups, first = questions.breakdown(found.lines, by), questions.first_seed(found.lines)
    shown = questions.telling(first, _SHOWN_QUESTIONS if limit is None else limit)
    if not as_json:
        _print_groups(found, split, by, _records(groups))
        _print_questions(found, first, shown, by)
        return
    lines = _records(questions.differing(found.lines) if limit is None else shown)
    kept = questions.kept_fields(found.lines)
    for line in lines:
        line["fields"] = {name: line.pop(name) for name in kept}
    about = {"fingerprint": found.fingerprint, "row": found.row, "against": found.against}
    tail = {"difference": found.difference, "groups": _records(groups), "questions": lines}
    print_json(about | {"seeds": found.seeds} | tail)


def _records(frame: "pandas.DataFrame") -> list[dict[str, Any]]:
    """Return the lines as plain values, with None for whatever is missing."""
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def _print_groups(found: "Inspection", split: str, by: str, groups: list[dict[str, Any]]) -> None:
    names = {"score": found.row}
    if found.against is not None:
        names |= {"other_score": found.against, "difference": "difference"}
    table = new_table([one_line(by)], ["questions", *map(one_line, names.values())])
    for group in groups[:_SHOWN_GROUPS]:
        cells = (
            spread(group[key], group[f"{key}_sd"], signed=key == "difference") for key in names
        )
        table.add_row(one_line(group["group"]) or "(none)", f"{group['questions']:,}", *cells)
    seeds = ", ".join(map(str, found.seeds))
    title = f"Accuracy on {split}, in percent"
    if seeds:
        title += f", mean ± sd over seeds {seeds}" if len(found.seeds) > 1 else f", seed {seeds}"
    print_table(title, table)
    if (more := len(groups) - _SHOWN_GROUPS) > 0:
        console().print(f"And {more:,} smaller groups, which --json has.", style="dim")
    if gap := found.difference:
        wider = gap.get("with_questions")
        ends = wider and wider["interval"]
        interval = " (95% interval over seeds and questions {:+.2f} to {:+.2f})"
        console().print(
            f"\nIn all, the difference is {gap['mean']:+.2f}"
            f"{interval.format(*ends) if ends else ''}."
        )


def _print_questions(
    found: "Inspection", lines: "pandas.DataFrame", shown: "pandas.DataFrame", by: str
) -> None:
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
    """Print questions with the answer of each row, whose name stands under its columns' prefix."""
    if lines.empty:
        console().print(f"\n{title}.")
        return
    about = ["question_id", "image", "question", "truth"]
    if by not in (*about, "answer_type", "question_type"):
        about.insert(2, by)
    table = new_table([one_line(name).removeprefix("question_") for name in about])
    for name in names.values():
        table.add_column(one_line(name), overflow="fold")
        for header in ("conf.", "score"):
            table.add_column(header, justify="right", no_wrap=True)
    for line in lines.to_dict("records"):
        cells = [line[name] for name in about]
        for prefix in names:
            confidence = line[f"{prefix}confidence"]
            cells += [
                line[f"{prefix}answer"],
                "" if math.isnan(confidence) else f"{confidence:.3f}",
            ]
            cells.append(f"{line[f'{prefix}score']:.0f}")
        table.add_row(*map(one_line, cells))
    print_table(title, table)
