"""Further test sets. Each is a small store beside the dataset, which itself does not change."""

import contextlib
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path

from raygge import __version__
from raygge.data import store
from raygge.data.dataset import Dataset
from raygge.data.importing.assembly import image_layout
from raygge.data.importing.draft import open_draft
from raygge.data.importing.features import Located
from raygge.data.importing.fields import Fields
from raygge.data.importing.id_lists import read_ids
from raygge.data.importing.names import ImageIndex, match_ids
from raygge.data.importing.question_types import NO_TYPE, fill_question_types
from raygge.data.importing.questions import QuestionReader
from raygge.data.importing.reporting import Reporter
from raygge.data.importing.tables import question_files, read_records
from raygge.data.records import ImageStream, Question, Written, merged
from raygge.data.splits import check_test_set_name
from raygge.errors import InputError, some

Locate = Callable[[Sequence[str]], Mapping[str, Located]]
"""Finds the features of the images that a dataset lacks."""


def parse_test_sets(flags: Sequence[str]) -> dict[str, list[Path]]:
    """Return the files of each `NAME=FILE`. A repeated name joins questions and annotations."""
    found: dict[str, list[Path]] = defaultdict(list)
    for flag in flags:
        name, _, file = flag.partition("=")
        if not file:
            raise InputError(f"--test-set {flag!r}: write NAME=FILE, as in tail=tail.json.")
        check_test_set_name(name)
        question_files(path := Path(file).expanduser())
        found[name].append(path)
    return dict(found)


def read_test_set(
    paths: Sequence[Path],
    test: Sequence[Question],
    fields: Fields,
    reader: QuestionReader,
    reporter: Reporter,
    text_ids: bool,
) -> tuple[list[Question], Written]:
    """Read questions of its own, or a part of `test` given as questions or as ids.

    `text_ids` tells whether the ids of `test` were texts.
    """
    if any(_holds_questions(path, fields) for path in paths):
        by_text = {(question.image, question.text): question for question in test}
        by_id = {(question.id, question.image, question.text): question for question in test}
        found = []
        for own in reader.read(paths, "test"):
            twin = by_id.get((own.id, own.image, own.text)) or by_text.get((own.image, own.text))
            if twin and (
                not own.answers or (own.answers, own.scores) == (twin.answers, twin.scores)
            ):
                own = dataclasses.replace(twin, id=own.id, kept=merged(twin.kept, own.kept))
            found.append(own)
        text_ids = reader.has_text_ids
    else:
        known = {question.id for question in test}
        listed = dict.fromkeys(key for path in paths for key in read_ids(path, known, fields))
        chosen = match_ids(listed, known, some(paths))
        if absent := [key for key in listed if key not in chosen]:
            raise InputError(
                f"{len(absent):,} of the {len(listed):,} ids in {some(paths)} belong to no test "
                f"question: {some(absent)}. List ids from --test, or give whole questions."
            )
        wanted = set(chosen.values())
        if not (found := [question for question in test if question.id in wanted]):
            raise InputError(f"found neither questions nor question ids in {some(paths)}.")
        reporter.note(
            f"{some(paths)}: read as the ids of {len(found):,} test questions. If it holds "
            "questions of its own, name their key with --field question=NAME."
        )
    if unlabelled := [question.id for question in found if not question.answers]:
        raise InputError(
            f"{len(unlabelled):,} of the {len(found):,} questions of {some(paths)} have no answer: "
            f"{some(unlabelled)}. Give their annotations in another --test-set of the same name."
        )
    return found, Written(reader.images.written, text_ids)


def add_test_set(
    dataset: Dataset,
    name: str,
    questions: Sequence[Question],
    written: Written,
    aliases: Mapping[str, str],
    locate: Locate,
    overwrite: bool,
    reporter: Reporter,
    inputs: Iterable[Path] = (),
) -> None:
    """Store `questions` as the split `test/NAME`, with features only for new images."""
    if (old := next((n for n in dataset.test_sets if n.lower() == name.lower()), None)) and (
        old != name or not overwrite
    ):
        raise InputError(
            f"this dataset already has the test set {old}. Choose another name, or replace it "
            "under the same one with --overwrite."
        )
    directory = dataset.path.parent / store.TEST_SETS / name
    # A set that was made for a dataset since replaced gives way, but a whole dataset does not.
    if (directory / store.FILE_NAME).exists() and "extends" not in Dataset(directory, {}).source:
        raise InputError(f"{directory} holds a dataset of its own. Choose another name.")
    with open_draft(directory, True, reporter, chain([dataset.path], inputs)) as draft:
        questions = _with_known_names(dataset, questions, aliases, reporter)
        known, layout = set(dataset.image_ids), None
        named = dict.fromkeys(question.image for question in questions)
        wanted = [image for image in named if image not in known]
        new = locate(wanted) if wanted and dataset.images else {}
        if new:
            layout = _layout(dataset, new, [image for image in named if image in known])
            draft.check_space(layout.size)
            kept = [q for q in questions if q.image in known or q.image in new]
            if dropped := len(questions) - len(kept):
                reporter.note(f"Left out {dropped:,} of {len(questions):,} questions of {name}.")
            questions = kept
        store.write_unsealed(draft.outline, {"test": questions}, dataset.vocabulary, images=layout)
        source = {"raygge": __version__, "extends": dataset.fingerprint}
        draft.finish(new, source, written.about(questions))


def _holds_questions(path: Path, fields: Fields) -> bool:
    for file in question_files(path):
        with contextlib.suppress(InputError):  # a bare list of ids has no records
            for found in read_records(file, fields):
                if "question" in fields.among(tuple(found.record)):
                    return True
                break
    return False


def _with_known_names(
    dataset: Dataset, questions: Sequence[Question], aliases: Mapping[str, str], reporter: Reporter
) -> list[Question]:
    """Images take the dataset's names for them, and each question a type that has a prior."""
    known, stored = set(dataset.question_types), set(dataset.image_ids)
    index = ImageIndex((image, image) for image in dataset.image_ids)

    def renamed(question: Question) -> Question:
        image, kind = question.image, question.question_type
        if image not in stored:
            matches = index.find(image) or index.find(aliases.get(image, image))
            if len(matches) > 1:
                raise InputError(f"image {image} could be any of the dataset's {some(matches)}.")
            image = matches[0] if matches else image
        return dataclasses.replace(question, image=image, question_type=kind * (kind in known))

    train = dataset.questions("train")
    typed = fill_question_types({"train": train, "set": [*map(renamed, questions)]})["set"]
    if strays := sum(question.question_type not in known for question in typed):
        ((commonest, _),) = Counter(question.question_type for question in train).most_common(1)
        reporter.note(
            f"{strays:,} questions fit no question type, and the dataset has no {NO_TYPE!r}. The "
            f"controls treat them as {commonest!r}."
        )
        return [
            q if q.question_type in known else dataclasses.replace(q, question_type=commonest)
            for q in typed
        ]
    return typed


def _layout(dataset: Dataset, new: Mapping[str, Located], shared: Sequence[str]) -> ImageStream:
    """The new images come first. Those that the dataset has take no room."""
    assert dataset.images
    size, has_boxes = dataset.images.features.shape[1], dataset.images.boxes is not None
    for image, located in new.items():
        entry = located.entry
        if entry.feature_size != size or (has_boxes and not entry.has_boxes):
            raise InputError(
                f"the dataset's regions have {size} features{' and a box' * has_boxes}, unlike "
                f"those of image {image} in {entry.path}. Use features of the same kind."
            )
    return image_layout(new, shared, has_boxes, dataset.images.features.dtype.name)
