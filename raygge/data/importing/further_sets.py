"""`--test-set`: each further test set is a small store beside the unchanged dataset."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from raygge import __version__
from raygge.data import store
from raygge.data.dataset import Dataset
from raygge.data.importing.build import (
    image_layout,
    input_paths,
    recorded,
    with_images,
    write_usable,
)
from raygge.data.importing.description import FieldFlags
from raygge.data.importing.detect import detect
from raygge.data.importing.draft import open_draft
from raygge.data.importing.features import Entry, Source, locate
from raygge.data.importing.questions import ReadSplits, labelled, question_files
from raygge.data.importing.splitting import check_unseen, split_by_ids
from raygge.data.importing.tables import parse
from raygge.data.importing.values import ImageIndex
from raygge.data.records import Question, Splits, WrittenIds, merged
from raygge.data.splits import check_test_set_name
from raygge.data.text import with_question_types
from raygge.errors import InputError, some
from raygge.options import ImportOptions

logger = logging.getLogger(__name__)

_SET_FLAGS = (
    *("field", "answers", "keep", "allow_overlap"),
    *("features", "images", "image_model", "drop_missing"),
)
"""The flags that bear on a further test set."""

Files = dict[str, list[Path]]


def parse_test_sets(options: ImportOptions) -> tuple[Files, Files]:
    """Return the files of each `NAME=FILE`: the sets that give questions, then those of ids."""
    found, flags = defaultdict(list), FieldFlags.parse(options.field)
    for flag in options.test_set:
        name, _, file = flag.partition("=")
        if not file:
            raise InputError(f"--test-set {flag!r}: write NAME=FILE, as in tail=tail.json.")
        check_test_set_name(name)
        found[name].append(Path(file).expanduser())
    question_sets, id_sets = {}, {}
    for name, paths in found.items():
        if any(_holds_questions(path, flags) for path in paths):
            question_sets[name] = paths
        else:
            id_sets[name] = paths
    return question_sets, id_sets


def _holds_questions(path: Path, flags: FieldFlags) -> bool:
    files = question_files(path)
    try:
        return any("question" in detect(parse(file), flags).fields for file in files)
    except InputError:
        return False  # A bare list of ids has no records.


def questions_of_sets(
    read: ReadSplits, id_sets: Files, test: Sequence[Question], options: ImportOptions
) -> Splits:
    """Return the sets that were `read`, and the parts of `test` whose ids `id_sets` list."""
    sets = {}
    for split, questions in read.splits.items():
        if name := split.partition("/")[2]:
            sets[name] = _with_twins(questions, test)
    for name, paths in id_sets.items():
        _, sets[name] = split_by_ids(test, paths, options, "test question")
        logger.info(
            f"{some(paths)}: read as the ids of {len(sets[name]):,} test questions. If it holds "
            "questions of its own, name their key with --field question=NAME."
        )
    cure = "Give their annotations in another --test-set of the same name."
    return {name: labelled(questions, name, cure, options) for name, questions in sets.items()}


def _with_twins(questions: Sequence[Question], test: Sequence[Question]) -> list[Question]:
    """Give each question that test has too its answers and its type from there."""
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
    name: str,
    given: list[Question],
    read: ReadSplits,
    sources: Sequence[Source],
    options: ImportOptions,
) -> None:
    """Store the split `test/NAME`, with features only for the images that the dataset lacks."""
    dataset = Dataset(Path(options.out))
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
    with open_draft(directory, True, chain([dataset.path], input_paths(options))) as draft:
        train = dataset.questions("train")
        questions = _with_known_names(dataset, train, given, read.images.aliases)
        if not options.allow_overlap:
            check_unseen(questions, train, f"test/{name}")
        new = _new_images(dataset, questions, read.images.aliases, sources, options.drop_missing)
        splits = {name: questions}
        if new:
            splits = with_images(splits, new.keys() | dataset.image_ids)
        source = {flag: value for flag, value in recorded(options).items() if flag in _SET_FLAGS}
        named_files = (flag.partition("=") for flag in options.test_set)
        source["files"] = [Path(file).name for own, _, file in named_files if own == name]
        source |= {"raygge": __version__, "extends": dataset.fingerprint}
        source["description"] = read.description
        of_test = dataset.written("test") or WrittenIds()  # A set that lists ids has test's own.
        written = WrittenIds(
            read.images.written, read.text_ids.get(f"test/{name}", of_test.text_ids)
        )

        def write(splits: Splits) -> None:
            named = dict.fromkeys(question.image for question in splits[name])
            own, layout = {image: new[image] for image in named if image in new}, None
            if own and dataset.images:
                shared = [image for image in named if image not in own]
                has_boxes = dataset.images.boxes is not None
                layout = image_layout(own, shared, has_boxes, dataset.images.features.dtype.name)
                draft.check_space(layout.size)
            store.write_unsealed(draft.outline, {"test": splits[name]}, dataset.vocabulary, layout)
            draft.finish(own, source, written.about(splits[name]))

        write_usable(splits, options, write)


def _new_images(
    dataset: Dataset,
    questions: Sequence[Question],
    aliases: Mapping[str, str],
    sources: Sequence[Source],
    drop_missing: bool,
) -> dict[str, Entry]:
    """Return the entries of the images that the dataset lacks, which must be like its own."""
    known = set(dataset.image_ids)
    wanted = dict.fromkeys(question.image for question in questions if question.image not in known)
    if not (dataset.images and wanted):
        return {}
    model = dataset.source.get("image_model")
    if not sources or sources[0].image_model != model:
        cure = f"--images and --image-model {model}" if model else "--features"
        raise InputError(
            f"the dataset has no features for {len(wanted):,} of the test set's images: "
            f"{some(wanted)}. Give some like its own, with {cure}."
        )
    new = locate(wanted, aliases, sources, drop_missing)
    size, has_boxes = dataset.images.features.shape[1], dataset.images.boxes is not None
    for image, entry in new.items():
        if entry.feature_size != size or (has_boxes and not entry.has_boxes):
            raise InputError(
                f"image {image} in {entry.path} lacks the boxes or the {size} features of the "
                "dataset's regions. Use features of the same kind."
            )
    return new


def _with_known_names(
    dataset: Dataset, train: list[Question], questions: list[Question], aliases: Mapping[str, str]
) -> list[Question]:
    """Give each question the dataset's name for its image, and a type that has a prior."""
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
