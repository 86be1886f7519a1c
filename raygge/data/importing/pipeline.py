"""The steps of an import. Whatever is quick to check comes before the features are read."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raygge.data.dataset import Dataset
from raygge.data.importing.arrow_files import is_arrow
from raygge.data.importing.assembly import Contents, Options, assemble
from raygge.data.importing.draft import Draft, open_draft
from raygge.data.importing.extra_sets import add_test_set, parse_test_sets, read_test_set
from raygge.data.importing.features import DamagedImagesError, Located, locate
from raygge.data.importing.fields import Fields
from raygge.data.importing.glove import read_glove
from raygge.data.importing.hints import read_hints
from raygge.data.importing.id_lists import split_by_ids
from raygge.data.importing.layouts import open_sources
from raygge.data.importing.question_types import fill_question_types
from raygge.data.importing.questions import QuestionReader
from raygge.data.importing.reporting import Reporter
from raygge.data.importing.sources import Source
from raygge.data.importing.splitting import check_apart
from raygge.data.importing.streams import File, files_at, files_under
from raygge.data.importing.tables import question_files
from raygge.data.records import Question, Written
from raygge.errors import InputError, some

Splits = dict[str, list[Question]]

IMAGE_MODEL = "facebook/dinov2-small"


@dataclass(frozen=True)
class Request:
    """The flags of `raygge data import` that say what to read."""

    train: Sequence[Path]
    val: Sequence[Path]
    dev: Sequence[Path]
    test: Sequence[Path]
    test_set: Sequence[str]
    test_ids: Path | None
    field: Sequence[str]
    keep: Sequence[str]
    features: Sequence[Path]
    images: Path | None
    image_model: str | None
    drop_missing: bool
    hints: Sequence[Path]
    glove: Path | None
    nouns: bool

    def __post_init__(self) -> None:
        if not self.train:
            others = ("val", "dev", "test", "test_ids", "hints", "glove", "nouns")
            if not self.test_set or any(getattr(self, name) for name in others):
                raise InputError(
                    "name the training questions with --train. Without it, only --test-set can be "
                    "added to the dataset in --out."
                )
        if self.features and self.images:
            raise InputError("pass --features or --images, not both.")
        if self.hints and not (self.features or self.images):
            raise InputError("hints weigh regions, so --hints needs --features or --images.")
        # A mistyped path should not wait for the slow steps.
        for path in (*self.train, *self.val, *self.dev, *self.test):
            question_files(path)
        for path in filter(None, (*self.hints, self.test_ids, self.glove)):
            files_at(path)
        if self.images and not self.images.exists():
            raise InputError(f"there are no images in {self.images}, which does not exist.")

    def shared(self) -> set[Path]:
        """Return the paths that stand for several splits, as --train does without --test."""
        flags = (self.train, self.val, self.dev, self.test or self.train)
        uses = Counter(path for paths in flags for path in set(paths))
        return {path for path, count in uses.items() if count > 1}

    def inputs(self) -> Iterator[Path]:
        """Yield each file that a flag names, and those within a folder of --features."""
        for value in vars(self).values():
            given = value if isinstance(value, list | tuple) else [value]
            yield from (path for path in given if isinstance(path, Path))
        for folder in self.features:
            yield from files_under(folder)


def import_dataset(
    request: Request, options: Options, out: Path, overwrite: bool, reporter: Reporter
) -> None:
    """Make the dataset, unless there is no --train, and then add the further test sets to it."""
    files, fields = parse_test_sets(request.test_set), Fields(request.field, request.keep)
    reader = QuestionReader(fields, reporter, request.shared())
    aliases = reader.images.aliases

    def read_sets(test: list[Question], text_ids: bool) -> dict[str, Any]:
        sets = {
            name: read_test_set(paths, test, fields, reader, reporter, text_ids)
            for name, paths in files.items()
        }
        fields.check_all_used()
        return sets

    if request.train:
        with open_draft(out, overwrite, reporter, request.inputs()) as draft:
            sources = open_sources(request.features)
            splits, written = _read_splits(request, reader, fields, reporter)
            sets = read_sets(splits["test"], written.text_ids)
            sources = sources or _image_sources(request, reader, reporter)
            contents = _contents(request, splits, written, reader, sources, reporter)
            _assemble(contents, request, options, draft, reporter)
    else:
        dataset, sources = Dataset(out), open_sources(request.features)
        sets = read_sets(dataset.questions("test"), (dataset.written("test") or Written()).text_ids)
        sources = sources or _image_sources(request, reader, reporter)

    def locate_new(images: Sequence[str]) -> dict[str, Located]:
        if not sources:
            raise InputError(
                f"the dataset has no features for {len(images):,} of the test set's images: "
                f"{some(images)}. Give them with --features or --images."
            )
        ours, given = Dataset(out).source.get("image_model"), _image_model(request, sources)
        if ours != given:
            cure = f"--images and --image-model {ours}" if ours else "--features"
            raise InputError(f"new images need features like the dataset's. Give {cure}.")
        return locate(images, aliases, sources, reporter, drop_missing=request.drop_missing)

    for name, (questions, written) in sets.items():
        inputs = request.inputs()
        add_test_set(
            Dataset(out), name, questions, written, aliases, locate_new, overwrite, reporter, inputs
        )


def _assemble(
    contents: Contents, request: Request, options: Options, draft: Draft, reporter: Reporter
) -> None:
    try:
        assemble(contents, options, draft, reporter)
    except DamagedImagesError as error:
        # Some damage shows only in the values, by when the store has been laid out.
        if not request.drop_missing:
            raise
        reporter.note(f"Starting again without the images {some(error.images)}.")
        kept = _with_images(contents.splits, contents.images.keys() - error.images, reporter)
        assemble(dataclasses.replace(contents, splits=kept), options, draft, reporter)


def _contents(
    request: Request,
    splits: Splits,
    written: Written,
    reader: QuestionReader,
    sources: Sequence[Source],
    reporter: Reporter,
) -> Contents:
    if request.nouns:
        from raygge.data.importing.nouns import mark_nouns  # needs an extra
    images = {}
    if sources:
        wanted = dict.fromkeys(q.image for questions in splits.values() for q in questions)
        aliases = reader.images.aliases
        images = locate(wanted, aliases, sources, reporter, drop_missing=request.drop_missing)
        splits = _with_images(splits, images, reporter)
    everything = [question for questions in splits.values() for question in questions]
    origin = {name: _plain(value) for name, value in vars(request).items() if name != "test_set"}
    if not request.keep:
        del origin["keep"]
    return Contents(
        splits,
        images,
        read_hints(request.hints, everything, images, reporter) if request.hints else {},
        functools.partial(read_glove, request.glove, reporter=reporter) if request.glove else None,
        mark_nouns if request.nouns else None,
        origin | {"image_model": _image_model(request, sources)},
        written,
        reader.names_the_best,
    )


def _image_model(request: Request, sources: Sequence[Source]) -> str | None:
    return (request.image_model or IMAGE_MODEL) if sources and not request.features else None


def _image_sources(request: Request, reader: QuestionReader, reporter: Reporter) -> list[Source]:
    """Return the source of --images, or of the images inside the question files."""
    inside, place = reader.images.inside, request.images
    if not place and not (inside and request.image_model):
        if inside:
            reporter.note(
                f"The question files hold {len(inside):,} images, which are left out. To extract "
                f"their features, name a model, as in --image-model {IMAGE_MODEL}."
            )
        return []
    # This loads torch.
    from raygge.data.importing.images import FolderSource, TableSource, images_in_table

    model = request.image_model or IMAGE_MODEL
    if place and not any(image.file.path.is_relative_to(place) for image in inside.values()):
        if place.is_dir() or not is_arrow(File(place)):
            return [FolderSource(place, model, reporter)]
        inside = images_in_table(File(place))
    return [TableSource(inside, model, reporter)]


def _read_splits(
    request: Request, reader: QuestionReader, fields: Fields, reporter: Reporter
) -> tuple[Splits, Written]:
    offered = reader.divider.offered
    if request.test_ids:
        pooled = reader.read([*request.train, *request.test])
        train, test = split_by_ids(pooled, request.test_ids, fields)
    else:
        train = reader.read(request.train, "train")
        if not (paths := request.test or [p for p in request.train if "test" in offered[p]]):
            raise InputError("name the test questions with --test, or their ids with --test-ids.")
        test = reader.read(paths, "test")
    written = Written(reader.images.written, reader.has_text_ids)
    # A path that gives both train and test gives val too, unless --dev has taken that part.
    whole = [p for p in request.train if p in (request.test or [p]) and p not in request.dev]
    val = request.val or [path for path in whole if offered[path] >= {"val", "test"}]
    own = {"val": val, "dev": request.dev}
    splits = {"train": train, "test": test} | {n: reader.read(p, n) for n, p in own.items() if p}
    if not request.test_set:
        fields.check_all_used()
    for name, questions in splits.items():
        unlabelled = [question.id for question in questions if not question.answers]
        if unlabelled and (name != "test" or len(unlabelled) < len(questions)):
            raise InputError(
                f"{len(unlabelled):,} of {len(questions):,} {name} questions have no answer: "
                f"{some(unlabelled)}. Pass their annotations too, name the key with "
                "--field answer=NAME, or remove them."
            )
    if not splits["test"][0].answers:
        reporter.note("The test questions have no answers: they can be predicted, but not scored.")
    check_apart(splits, reporter)
    return fill_question_types(splits), written


def _with_images(
    splits: Mapping[str, list[Question]], images: Container[str], reporter: Reporter
) -> Splits:
    kept = {name: [q for q in split if q.image in images] for name, split in splits.items()}
    for name, questions in splits.items():
        if not kept[name]:
            raise InputError(f"no {name} question has usable features. Add the files with them.")
        if dropped := len(questions) - len(kept[name]):
            reporter.note(f"Left out {dropped:,} of {len(questions):,} {name} questions.")
    return kept


def _plain(value: Any) -> Any:
    """Return `value` for JSON and without folders, as stores get shared and paths name people."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.name if isinstance(value, Path) else value
