"""Tables of a row's answers to each question, and of its scores by group of questions."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas

from raygge.data.records import Question
from raygge.errors import InputError, unknown

ABOUT = ("question_id", "image", "question", "question_type", "answer_type", "truth")
"""The columns that describe a question. Its kept fields come after the answers."""
ANSWER = ("answer", "confidence", "score")
OTHER = tuple(f"other_{name}" for name in ANSWER)
FIXED = ("seed", *ABOUT, *ANSWER, *OTHER)


def answer_lines(
    questions: Sequence[Question], answers: Mapping[int | None, Mapping[str, np.ndarray]]
) -> pandas.DataFrame:
    """Return a line for each question on each seed, given each seed's columns of answers."""
    about = pandas.DataFrame(
        [(q.id, q.image, q.text, q.question_type, q.answer_type, q.best_answer) for q in questions],
        columns=list(ABOUT),
    )
    kept = pandas.DataFrame([dict(question.kept) for question in questions]).fillna("")
    kept.columns = [f"{name} (kept)" if name in FIXED else name for name in kept.columns]
    parts = [
        pandas.concat([about, pandas.DataFrame(dict(columns)), kept], axis=1)
        for columns in answers.values()
    ]
    lines = pandas.concat(parts, ignore_index=True)
    lines.insert(0, "seed", pandas.array([*answers], "Int64").repeat(len(questions)))
    return lines


def kept_fields(lines: pandas.DataFrame) -> list[str]:
    """Return the columns that `raygge data import --keep` added."""
    return [name for name in lines.columns if name not in FIXED]


def differing(lines: pandas.DataFrame) -> pandas.DataFrame:
    """Return the lines on which two rows answer differently, or all the lines of a single row."""
    if "other_answer" not in lines:
        return lines
    return lines[lines["answer"] != lines["other_answer"]].reset_index(drop=True)


def breakdown(lines: pandas.DataFrame, by: str) -> pandas.DataFrame:
    """Return each group's mean score and its sd over the seeds, with the largest group first."""
    fields = [*ABOUT[1:], *kept_fields(lines)]
    if by not in fields:
        error = unknown("field", by, fields)
        raise InputError(f"{error} `raygge data import --keep` keeps more fields.")
    scores = lines[[name for name in ("score", "other_score") if name in lines]]
    if "other_score" in scores:
        scores = scores.assign(difference=scores["score"] - scores["other_score"])
    by_seed = scores.groupby([lines[by].rename("group"), lines["seed"]], dropna=False)
    means = by_seed.mean().groupby(level="group")
    table = pandas.DataFrame({"questions": by_seed.size().groupby(level="group").first()})
    for name in scores:
        table[name], table[f"{name}_sd"] = means[name].mean(), means[name].std()
    return table.sort_values("questions", ascending=False, kind="stable").reset_index()


def first_seed(lines: pandas.DataFrame) -> pandas.DataFrame:
    return lines.iloc[: len(lines) // lines["seed"].nunique(dropna=False)]


def telling(lines: pandas.DataFrame, limit: int) -> pandas.DataFrame:
    """Return the most confident mistakes, or for two rows each one's clearest wins."""
    if "other_score" not in lines:
        wrong = lines[lines["score"] == 0]
        return wrong.sort_values("confidence", ascending=False, kind="stable").head(limit)
    gaps = lines["score"] - lines["other_score"]
    wins = (lead[lead > 0].nlargest(limit).index for lead in (gaps, -gaps))
    return pandas.concat([lines.loc[own] for own in wins])
