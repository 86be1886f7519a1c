"""The steps of an import. Whatever is quick to check comes before the features are read."""

import functools
import logging
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from raygge.data.dataset import Dataset
from raygge.data.importing.build import Contents, assemble
from raygge.data.importing.draft import Draft, open_draft
from raygge.data.importing.extras import noun_marker, read_glove, read_hints
from raygge.data.importing.feature_files import open_sources
from raygge.data.importing.features import DamagedImagesError, Entry, Source, locate
from raygge.data.importing.files import File, files_at, files_under
from raygge.data.importing.questions import Read, question_files, read_questions
from raygge.data.importing.splitting import kept_apart
from raygge.data.importing.tables import is_arrow
from raygge.data.importing.test_sets import add_test_set, parse_test_sets, test_sets_of
from raygge.data.options import ImportOptions
from raygge.data.question_types import with_question_types
from raygge.data.records import Splits, Written
from raygge.errors import InputError, some

logger = logging.getLogger(__name__)

IMAGE_MODEL = "facebook/dinov2-small"


def import_dataset(options: ImportOptions) -> None:
    """Make the dataset, unless there is no --train, and then add the further test sets to it."""
    _check(options)
    out, (asking, listing) = options.out, parse_test_sets(options)
    sources = open_sources(options.features)
    if options.train:
        with open_draft(out, options.overwrite, _inputs(options)) as draft:
            read = read_questions(options, asking)
            main = {name: own for name, own in read.splits.items() if "/" not in name}
            splits = with_question_types(kept_apart(main, options.allow_overlap))
            sets = test_sets_of(read, listing, splits["test"], read.text_ids["test"], options)
            sources = sources or _image_sources(options, read)
            _make(options, read, splits, sources, draft)
    else:
        dataset = Dataset(out)
        read = read_questions(options, asking, dataset.source.get("description", {}).get("answers"))
        text_ids = (dataset.written("test") or Written()).text_ids
        sets = test_sets_of(read, listing, dataset.questions("test"), text_ids, options)
        sources = sources or _image_sources(options, read)

    def locate_new(images: Sequence[str]) -> dict[str, Entry]:
        if not sources:
            raise InputError(
                f"the dataset has no features for {len(images):,} of the test set's images: "
                f"{some(images)}. Give them with --features or --images."
            )
        if (ours := Dataset(out).source.get("image_model")) != _image_model(options, sources):
            cure = f"--images and --image-model {ours}" if ours else "--features"
            raise InputError(f"new images need features like the dataset's. Give {cure}.")
        return locate(images, read.images.aliases, sources, drop_missing=options.drop_missing)

    for test_set in sets:
        add_test_set(test_set, read, locate_new, options, _inputs(options))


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
        yield from (
            p for p in (value if isinstance(value, tuple) else [value]) if isinstance(p, Path)
        )
    for folder in options.features:
        yield from files_under(folder)


def _make(
    options: ImportOptions, read: Read, splits: Splits, sources: Sequence[Source], draft: Draft
) -> None:
    mark_nouns, images = noun_marker() if options.nouns else None, {}
    if sources:
        wanted = dict.fromkeys(q.image for questions in splits.values() for q in questions)
        images = locate(wanted, read.images.aliases, sources, drop_missing=options.drop_missing)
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
            logger.info(
                f"The question files hold {len(inside):,} images, which are left out. To extract "
                f"their features, name a model, as in --image-model {IMAGE_MODEL}."
            )
        return []
    from raygge.data.importing.images import FolderSource, TableSource, images_in  # loads torch

    model = options.image_model or IMAGE_MODEL
    if place and not any(image.file.path.is_relative_to(place) for image in inside.values()):
        if place.is_dir() or not is_arrow(File(place)):
            return [FolderSource(place, model)]
        inside = images_in(File(place))
    return [TableSource(inside, model)]


def _with_images(splits: Splits, images: Container[str]) -> Splits:
    kept = {name: [q for q in split if q.image in images] for name, split in splits.items()}
    for name, questions in splits.items():
        if not kept[name]:
            raise InputError(f"no {name} question has usable features. Add the files with them.")
        if dropped := len(questions) - len(kept[name]):
            logger.info(f"Left out {dropped:,} of {len(questions):,} {name} questions.")
    return kept
