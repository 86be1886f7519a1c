"""The steps of an import. Whatever is quick to check comes before the features are read.

Each further test set is a small store beside the dataset, which itself does not change.
"""

import functools
import logging
import operator
import shutil
import uuid
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from raygge import __version__
from raygge.data import store
from raygge.data.dataset import Dataset
from raygge.data.importing.build import Contents, assemble, image_layout, recorded
from raygge.data.importing.description import Corrections
from raygge.data.importing.detect import detect
from raygge.data.importing.draft import Draft, open_draft
from raygge.data.importing.extras import noun_marker, read_glove, read_hints
from raygge.data.importing.feature_files import open_sources
from raygge.data.importing.features import DamagedImagesError, Source, locate
from raygge.data.importing.input_files import files_at, files_under
from raygge.data.importing.questions import Read, labelled, question_files, read_questions
from raygge.data.importing.splitting import check_unseen, kept_apart, split_by_ids
from raygge.data.importing.tables import parse
from raygge.data.importing.values import ImageIndex
from raygge.data.records import Question, Splits, Written, merged
from raygge.data.splits import check_test_set_name
from raygge.data.summary import summarize
from raygge.data.text import with_question_types
from raygge.errors import InputError, some
from raygge.files import cache_directory, digest
from raygge.options import ImportOptions
from raygge.progress import step
from raygge.storage import Location

logger = logging.getLogger(__name__)

IMAGE_MODEL = "facebook/dinov2-small"
_SET_FLAGS = (
    *("field", "answers", "keep", "allow_overlap"),
    *("features", "images", "image_model", "drop_missing"),
)
"""The flags that bear on a further test set."""

Files = dict[str, list[Path]]


def import_dataset(options: ImportOptions) -> dict[str, Any]:
    """Import into a folder or a bucket, and return the dataset's summary."""
    _check(options)
    place = Location.parse(str(options.out), "--out")
    if place.path is None:
        return _import_to_bucket(options, place)
    _import(replace(options, out=place.path))
    with step(f"Describing {options.out}"):
        return summarize(Dataset(place.path))


def _import_to_bucket(options: ImportOptions, place: Location) -> dict[str, Any]:
    """Make the dataset in this machine's cache, where an import can resume, and then move it."""
    if not options.train:
        raise InputError("a dataset in a bucket cannot be added to. Give --train, and --overwrite.")
    try:
        if (place / store.FILE_NAME).size() is not None and not options.overwrite:
            raise InputError(f"{place} already holds a dataset. Replace it with --overwrite.")
        probe = place / f".probe-{uuid.uuid4().hex}"
        probe.write(b"probe")
        probe.delete()
    except OSError as error:
        raise InputError(f"cannot write to {place}: {error}") from None
    folder = cache_directory() / "imports" / digest(place.uri)
    shutil.rmtree(folder / store.TEST_SETS, ignore_errors=True)  # An earlier attempt's.
    summary = import_dataset(replace(options, out=folder, overwrite=True))
    # The main store comes last, so the dataset appears whole.
    for file in reversed(Dataset(folder).paths()):
        target = functools.reduce(operator.truediv, file.relative_to(folder).parts, place)
        with step(f"Uploading {decimal(file.stat().st_size)} to {target}"):
            target.upload(file)
    shutil.rmtree(folder)
    return summary | {"directory": str(place)}


def _import(options: ImportOptions) -> None:
    """Make the dataset, unless there is no --train, and then add the further test sets to it."""
    question_sets, id_sets = _parse_test_sets(options)
    sources = open_sources(options.features)
    if options.train:
        with open_draft(Path(options.out), options.overwrite, _inputs(options)) as draft:
            read = read_questions(options, question_sets)
            main = {name: own for name, own in read.splits.items() if "/" not in name}
            splits = with_question_types(kept_apart(main, options.allow_overlap))
            test_sets = _test_sets(read, id_sets, splits["test"], options)
            sources = sources or _image_sources(options, read)
            _make(options, read, splits, sources, draft)
    else:
        dataset = Dataset(Path(options.out))
        list_meaning = dataset.source.get("description", {}).get("answers")
        read = read_questions(options, question_sets, list_meaning)
        test_sets = _test_sets(read, id_sets, dataset.questions("test"), options)
        sources = sources or _image_sources(options, read)
    for name, questions in test_sets.items():
        _add_test_set(name, questions, read, sources, options)


def _check(options: ImportOptions) -> None:
    others = ("val", "dev", "test", "test_ids", "hints", "glove", "nouns", "shift")
    only_adds = options.test_set and not any(getattr(options, name) for name in others)
    if not (options.train or only_adds):
        raise InputError(
            "name the training questions with --train. Without it, only --test-set can be added "
            "to the dataset in --out."
        )
    if options.features and options.images:
        raise InputError("pass --features or --images, not both.")
    if options.hints and not (options.features or options.images):
        raise InputError("hints weigh regions, so --hints needs --features or --images.")
    # A mistyped path should not wait for the slow steps.
    for path in (*options.train, *options.val, *options.dev, *options.test):
        question_files(path)
    for path in filter(None, (*options.hints, options.test_ids, options.glove)):
        files_at(path)
    if options.images and not options.images.exists():
        raise InputError(f"there are no images in {options.images}, which does not exist.")


def _inputs(options: ImportOptions) -> Iterator[Path]:
    """Yield each file that a flag names, and those within a folder of --features."""
    for value in vars(options).values():
        given = value if isinstance(value, tuple) else [value]
        yield from (path for path in given if isinstance(path, Path))
    for folder in options.features:
        yield from files_under(folder)


def _make(
    options: ImportOptions, read: Read, splits: Splits, sources: Sequence[Source], draft: Draft
) -> None:
    mark_nouns = noun_marker() if options.nouns else None
    images = {}
    if sources:
        wanted = dict.fromkeys(q.image for questions in splits.values() for q in questions)
        images = locate(wanted, read.images.aliases, sources, options.drop_missing)
        splits = _with_images(splits, images)
    everything = [question for questions in splits.values() for question in questions]
    contents = Contents(
        splits,
        images,
        read_hints(options.hints, everything, images) if options.hints else {},
        functools.partial(read_glove, options.glove) if options.glove else None,
        mark_nouns,
        {"image_model": _image_model(options, sources), "description": read.description},
        Written(read.images.written, read.text_ids["test"]),
        read.names_the_best,
    )
    try:
        assemble(contents, options, draft)
    except DamagedImagesError as error:
        # Some damage shows only in the values, by when the store has been laid out.
        if not options.drop_missing:
            raise
        logger.info(f"Starting again without the images {some(error.images)}.")
        splits = _with_images(splits, images.keys() - error.images)
        assemble(replace(contents, splits=splits), options, draft)


def _image_model(options: ImportOptions, sources: Sequence[Source]) -> str | None:
    return (options.image_model or IMAGE_MODEL) if sources and not options.features else None


def _image_sources(options: ImportOptions, read: Read) -> list[Source]:
    """Return the source of --images, or of the images inside the question files."""
    inside, place = read.images.inside, options.images
    if not place and not (inside and options.image_model):
        if inside:
            cure = f"To extract their features, name a model, as in --image-model {IMAGE_MODEL}."
            logger.info(f"The files hold {len(inside):,} images, which are left out. {cure}")
        return []
    from raygge.data.importing.images import GridSource, images_at  # This loads torch.

    return [GridSource(images_at(place, inside), options.image_model or IMAGE_MODEL)]


def _with_images(splits: Splits, images: Container[str]) -> Splits:
    kept = {name: [q for q in split if q.image in images] for name, split in splits.items()}
    for name, questions in splits.items():
        if not kept[name]:
            raise InputError(f"no {name} question has usable features. Add the files with them.")
        if dropped := len(questions) - len(kept[name]):
            logger.info(f"Left out {dropped:,} of {len(questions):,} {name} questions.")
    return kept


def _parse_test_sets(options: ImportOptions) -> tuple[Files, Files]:
    """Return the files of each `NAME=FILE`: the sets that give questions, then those of ids."""
    found, flags = defaultdict(list), Corrections.parse(options.field)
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


def _holds_questions(path: Path, flags: Corrections) -> bool:
    files = question_files(path)
    try:
        return any("question" in detect(parse(file), flags).fields for file in files)
    except InputError:
        return False  # A bare list of ids has no records.


def _test_sets(
    read: Read, id_sets: Files, test: Sequence[Question], options: ImportOptions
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


def _add_test_set(
    name: str, given: list[Question], read: Read, sources: Sequence[Source], options: ImportOptions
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
    with open_draft(directory, True, chain([dataset.path], _inputs(options))) as draft:
        train = dataset.questions("train")
        questions = _with_known_names(dataset, train, given, read.images.aliases)
        if not options.allow_overlap:
            check_unseen(questions, train, f"test/{name}")
        known, layout, new = set(dataset.image_ids), None, {}
        named = dict.fromkeys(question.image for question in questions)
        if dataset.images and (wanted := [image for image in named if image not in known]):
            ours = dataset.source.get("image_model")
            if not sources or ours != _image_model(options, sources):
                cure = f"--images and --image-model {ours}" if ours else "--features"
                raise InputError(
                    f"the dataset has no features for {len(wanted):,} of the test set's images: "
                    f"{some(wanted)}. Give some like its own, with {cure}."
                )
            new = locate(wanted, read.images.aliases, sources, options.drop_missing)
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
            questions = _with_images({name: questions}, known | new.keys())[name]
        store.write_unsealed(draft.outline, {"test": questions}, dataset.vocabulary, images=layout)
        source = {flag: value for flag, value in recorded(options).items() if flag in _SET_FLAGS}
        named_files = (flag.partition("=") for flag in options.test_set)
        source["files"] = [Path(file).name for own, _, file in named_files if own == name]
        source |= {"raygge": __version__, "extends": dataset.fingerprint}
        # A set that is given by its ids has them as test does.
        text_ids = read.text_ids.get(
            f"test/{name}", (dataset.written("test") or Written()).text_ids
        )
        written = Written(read.images.written, text_ids).about(questions)
        draft.finish(new, source | {"description": read.description}, written)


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
