"""The steps of an import. Whatever is quick to check comes before the features are read."""

import functools
import logging
import operator
import shutil
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from raygge.data import store
from raygge.data.dataset import Dataset
from raygge.data.importing.build import (
    Contents,
    assemble,
    input_paths,
    with_images,
    write_usable,
)
from raygge.data.importing.draft import Draft, open_draft
from raygge.data.importing.extras import noun_marker, read_glove, read_hints
from raygge.data.importing.feature_files import open_sources
from raygge.data.importing.features import Source, locate
from raygge.data.importing.further_sets import add_test_set, parse_test_sets, questions_of_sets
from raygge.data.importing.input_files import files_at
from raygge.data.importing.questions import ReadSplits, question_files, read_questions
from raygge.data.importing.splitting import kept_apart
from raygge.data.records import Splits, WrittenIds
from raygge.data.summary import summarize
from raygge.data.text import with_question_types
from raygge.errors import InputError
from raygge.files import cache_directory, digest
from raygge.options import ImportOptions
from raygge.progress import step
from raygge.storage import Location

logger = logging.getLogger(__name__)

IMAGE_MODEL = "facebook/dinov2-small"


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
    question_sets, id_sets = parse_test_sets(options)
    sources = open_sources(options.features)
    if options.train:
        with open_draft(Path(options.out), options.overwrite, input_paths(options)) as draft:
            read = read_questions(options, question_sets)
            main = {name: own for name, own in read.splits.items() if "/" not in name}
            splits = with_question_types(kept_apart(main, options.allow_overlap))
            test_sets = questions_of_sets(read, id_sets, splits["test"], options)
            sources = sources or _image_sources(options, read)
            _make_dataset(options, read, splits, sources, draft)
    else:
        dataset = Dataset(Path(options.out))
        list_meaning = dataset.source.get("description", {}).get("answers")
        read = read_questions(options, question_sets, list_meaning)
        test_sets = questions_of_sets(read, id_sets, dataset.questions("test"), options)
        sources = sources or _image_sources(options, read)
    for name, questions in test_sets.items():
        add_test_set(name, questions, read, sources, options)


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


def _make_dataset(
    options: ImportOptions,
    read: ReadSplits,
    splits: Splits,
    sources: Sequence[Source],
    draft: Draft,
) -> None:
    mark_nouns = noun_marker() if options.nouns else None
    images = {}
    if sources:
        wanted = dict.fromkeys(q.image for questions in splits.values() for q in questions)
        images = locate(wanted, read.images.aliases, sources, options.drop_missing)
        splits = with_images(splits, images)
    everything = [question for questions in splits.values() for question in questions]
    image_model = sources[0].image_model if sources else None
    contents = Contents(
        images,
        read_hints(options.hints, everything, images) if options.hints else {},
        functools.partial(read_glove, options.glove) if options.glove else None,
        mark_nouns,
        {"image_model": image_model, "description": read.description},
        WrittenIds(read.images.written, read.text_ids["test"]),
        read.names_the_best,
    )
    write_usable(splits, options, lambda usable: assemble(usable, contents, options, draft))


def _image_sources(options: ImportOptions, read: ReadSplits) -> list[Source]:
    """Return the source of --images, or of the images inside the question files."""
    inside, place = read.images.inside, options.images
    if not place and not (inside and options.image_model):
        if inside:
            cure = f"To extract their features, name a model, as in --image-model {IMAGE_MODEL}."
            logger.info(f"The files hold {len(inside):,} images, which are left out. {cure}")
        return []
    from raygge.data.importing.images import GridSource, images_at  # This loads torch.

    return [GridSource(images_at(place, inside), options.image_model or IMAGE_MODEL)]
