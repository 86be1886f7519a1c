"""Divides questions. The result depends on ids and the seed, never on the order of records."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from raygge.data.importing.reporting import Reporter
from raygge.data.records import Question
from raygge.data.splits import shuffled
from raygge.data.text import normalize_answer
from raygge.errors import InputError, some

ValBy = Literal["images", "groups"]
Parts = tuple[list[Question], list[Question]]


def carve_validation(train: Sequence[Question], fraction: float, by: ValBy, seed: int) -> Parts:
    """What is left of train, and validation. They share no image, or no group."""
    if fraction == 0:
        return list(train), []
    if by == "groups":
        return split_by_groups(train, fraction, seed, "validation")
    images = shuffled({question.image for question in train}, seed)
    if len(images) < 2:
        raise InputError(
            "validation is carved from train by image, and train has only one image. "
            "Add questions on another, or pass --val-fraction 0."
        )
    held_out = set(images[: min(max(round(fraction * len(images)), 1), len(images) - 1)])
    return partition(train, lambda question: question.image in held_out)


def split_by_groups(questions: Sequence[Question], fraction: float, seed: int, name: str) -> Parts:
    """Hold out whole (question type, answer) groups, about `fraction` of the questions.

    A group leaves only while its type and its answer both stay behind in other groups, so what is
    held out can be learned, but not from the prior of its type.
    """
    sizes = Counter(map(_group, questions))
    answers_of: dict[str, list[str]] = defaultdict(list)
    for kind, answer in sizes:
        answers_of[kind].append(answer)
    types_left = Counter(answer for _, answer in sizes)
    held_out = set()
    # One type's surplus is taken from the next, since a type of two large groups cannot be exact.
    owed = 0.0
    for kind in shuffled(answers_of, seed):
        answers = shuffled(answers_of[kind], f"{seed} {kind}")
        owed += fraction * sum(sizes[kind, answer] for answer in answers)
        staying = len(answers)
        for answer in answers:
            if staying > 1 and types_left[answer] > 1 and sizes[kind, answer] < 2 * owed:
                held_out.add((kind, answer))
                owed -= sizes[kind, answer]
                types_left[answer] -= 1
                staying -= 1
    if not held_out:
        raise InputError(
            f"no (question type, answer) group can be held out for {name}: it must be at most "
            "twice the fraction asked for, and its answer must occur under another question type. "
            "Raise the fraction, or use data with more question types."
        )
    return partition(questions, lambda question: _group(question) in held_out)


def check_apart(splits: Mapping[str, Sequence[Question]], reporter: Reporter) -> None:
    """Refuse a given val or dev that mostly repeats train or test, and note a few repeats."""
    for own, other in (("val", "train"), ("val", "test"), ("dev", "train")):
        if own in splits:
            theirs = {(question.image, question.text) for question in splits[other]}
            repeats = [q.id for q in splits[own] if (q.image, q.text) in theirs]
            text = f"{len(repeats):,} of the {len(splits[own]):,} --{own} questions are in {other}"
            if 2 * len(repeats) > len(splits[own]):
                raise InputError(
                    f"{text} too: {some(repeats)}. Give questions of their own. To choose on a "
                    "part of test, tune with --dev-from-test."
                )
            if repeats:
                reporter.note(f"{text} too: {some(repeats)}.")
    if "dev" in splits:
        images = {question.image for question in splits["dev"]}
        shared = sum(question.image in images for question in splits["test"])
        if shared == len(splits["test"]):
            raise InputError(
                "every test question is about an image of --dev, and those images leave the test "
                "figures. To choose on a part of test, tune with --dev-from-test."
            )
        if shared:
            reporter.note(f"{shared:,} test questions are about dev's images, and are not scored.")


def note_shortfall(parts: Parts, fraction: float, name: str, reporter: Reporter) -> None:
    """Say so if holding out groups came nowhere near the fraction."""
    share = len(parts[1]) / sum(map(len, parts))
    if abs(share - fraction) > 0.2 * fraction:
        reporter.note(
            f"{share:.0%} of the questions are held out for {name}, not {fraction:.0%}: groups "
            "move whole, and only if their answer stays in train under another question type."
        )


def partition(questions: Sequence[Question], is_held_out: Callable[[Question], bool]) -> Parts:
    parts: Parts = ([], [])
    for question in questions:
        parts[is_held_out(question)].append(question)
    return parts


def _group(question: Question) -> tuple[str, str]:
    return question.question_type, normalize_answer(question.best_answer or "")
