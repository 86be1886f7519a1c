"""Further test sets. Each is a small store beside the dataset, which itself does not change."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from raygge import __version__
from raygge.data import store
from raygge.data.dataset import Dataset
from raygge.data.importing.build import image_layout
from raygge.data.importing.description import Corrections
from raygge.data.importing.detect import detect
from raygge.data.importing.draft import open_draft
from raygge.data.importing.features import Entry
from raygge.data.importing.names import ImageIndex
from raygge.data.importing.questions import Read, labelled, question_files
from raygge.data.importing.splitting import check_unseen, split_by_ids
from raygge.data.importing.tables import parse
from raygge.data.options import ImportOptions
from raygge.data.question_types import with_question_types
from raygge.data.records import Question, Written, merged
from raygge.data.splits import check_test_set_name
from raygge.errors import InputError, some

logger = logging.getLogger(__name__)

Files = dict[str, list[Path]]


class FurtherSet(NamedTuple):
    name: str
    questions: list[Question]
    text_ids: bool


def parse_test_sets(options: ImportOptions) -> tuple[Files, Files]:
    """Return the files of each `NAME=FILE`: the sets that give questions, then those of ids."""
    found, flags = defaultdict(list), Corrections.parse(options.field)
    for flag in options.test_set:
        name, _, file = flag.partition("=")
        if not file:
            raise InputError(f"--test-set {flag!r}: write NAME=FILE, as in tail=tail.json.")
        check_test_set_name(name)
        found[name].append(Path(file).expanduser())
    asking = {name: own for name, own in found.items() if any(_asks(path, flags) for path in own)}
    return asking, {name: own for name, own in found.items() if name not in asking}


def _asks(path: Path, flags: Corrections) -> bool:
    files = question_files(path)
    try:
        return any("question" in detect(parse(file), flags).fields for file in files)
    except InputError:
        return False  # A bare list of ids has no records.


def test_sets_of(
    read: Read, listing: Files, test: Sequence[Question], text_ids: bool, options: ImportOptions
) -> list[FurtherSet]:
    """Return the sets that were `read`, and the parts of `test` whose ids are in `listing`."""
    sets = []
    for split, questions in read.splits.items():
        if name := split.partition("/")[2]:
            sets.append(FurtherSet(name, _with_twins(questions, test), read.text_ids[split]))
    for name, paths in listing.items():
        _, found = split_by_ids(test, paths, options, "test question")
        logger.info(
            f"{some(paths)}: read as the ids of {len(found):,} test questions. If it holds "
            "questions of its own, name their key with --field question=NAME."
        )
        sets.append(FurtherSet(name, found, text_ids))
    cure = "Give their annotations in another --test-set of the same name."
    return [
        own._replace(questions=labelled(own.questions, own.name, cure, options)) for own in sets
    ]


def _with_twins(questions: Sequence[Question], test: Sequence[Question]) -> list[Question]:
    """A question that test has too takes its answers and its type from there."""
    by_text = {(question.image, question.text): question for question in test}
    by_id = {(question.id, question.image, question.text): question for question in test}
    found = []
    for own in questions:
        twin = by_id.get((own.id, own.image, own.text)) or by_text.get((own.image, own.text))
        if twin and (not own.answers or (own.answers, own.scores) == (twin.answers, twin.scores)):
            own = replace(twin, id=own.id, kept=merged(twin.kept, own.kept))
        found.append(own)
    return found


def add_test_set(
    test_set: FurtherSet,
    read: Read,
    locate: Callable[[Sequence[str]], Mapping[str, Entry]],
    options: ImportOptions,
    inputs: Iterable[Path],
) -> None:
    """Store the split `test/NAME`. `locate` finds the features of images that the dataset lacks."""
    dataset, name = Dataset(options.out), test_set.name
    old = next((own for own in dataset.test_sets if own.lower() == name.lower()), None)
    if old and (old != name or not options.overwrite):
        raise InputError(
            f"this dataset already has the test set {old}. Choose another name, or replace it "
            "under the same one with --overwrite."
        )
    directory = dataset.path.parent / store.TEST_SETS / name
    # A set that was made for a dataset since replaced gives way, but a whole dataset does not.
    if (directory / store.FILE_NAME).exists() and "extends" not in Dataset(directory, {}).source:
        raise InputError(f"{directory} holds a dataset of its own. Choose another name.")
    with open_draft(directory, True, chain([dataset.path], inputs)) as draft:
        train = dataset.questions("train")
        questions = _with_known_names(dataset, train, test_set.questions, read.images.aliases)
        if not options.allow_overlap:
            check_unseen(questions, train, f"test/{name}")
        known, layout = set(dataset.image_ids), None
        named = dict.fromkeys(question.image for question in questions)
        wanted = [image for image in named if image not in known]
        new = locate(wanted) if wanted and dataset.images else {}
        if new and dataset.images:
            features, has_boxes = dataset.images.features, dataset.images.boxes is not None
            for image, entry in new.items():
                if entry.feature_size != features.shape[1] or (has_boxes and not entry.has_boxes):
                    raise InputError(
                        f"image {image} in {entry.path} lacks the boxes or the {features.shape[1]} "
                        "features of the dataset's regions. Use features of the same kind."
                    )
            shared = [image for image in named if image in known]
            layout = image_layout(new, shared, has_boxes, features.dtype.name)
            draft.check_space(layout.size)
            questions = [q for q in questions if q.image in known or q.image in new]
            if dropped := len(test_set.questions) - len(questions):
                logger.info(f"Left out {dropped:,} questions of {name}.")
        store.write_unsealed(draft.outline, {"test": questions}, dataset.vocabulary, images=layout)
        source = {"raygge": __version__, "extends": dataset.fingerprint}
        written = Written(read.images.written, test_set.text_ids).about(questions)
        draft.finish(new, source | {"description": read.description}, written)


def _with_known_names(
    dataset: Dataset, train: list[Question], questions: list[Question], aliases: Mapping[str, str]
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
        return replace(question, image=image, question_type=kind if kind in known else "")

    typed = with_question_types({"train": train, "set": [*map(renamed, questions)]})["set"]
    ((commonest, _),) = Counter(question.question_type for question in train).most_common(1)
    if strays := sum(question.question_type not in known for question in typed):
        logger.info(f"{strays:,} questions fit no question type, and count as {commonest!r}.")
    return [q if q.question_type in known else replace(q, question_type=commonest) for q in typed]
