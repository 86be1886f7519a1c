"""What every layout of features offers, and how each question's image is found among them."""

import abc
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from raygge.data.importing.values import ImageIndex, image_key
from raygge.errors import InputError, some

logger = logging.getLogger(__name__)

_DROP = "pass --drop-missing to leave their questions out"


@dataclass(frozen=True, slots=True)
class Entry:
    """Where a source holds one image's features, and what shape they have."""

    source: "Source"
    key: str
    """Its `image_name`, with the capitals and zeros that the source gives it."""
    path: Path
    position: int = 0
    """Its line or row, in a file of many images."""
    regions: int = 0
    feature_size: int = 0
    has_boxes: bool = False
    box_path: Path | None = None
    """The file with its boxes, if they have one of their own."""
    damage: str = ""
    """Why it cannot be read, if it cannot."""
    classes: tuple[str, ...] = ()
    """The name of each region's class, if the source has them."""


class Regions(NamedTuple):
    features: np.ndarray  # (K, D)
    boxes: np.ndarray | None  # (K, 4): x1, y1, x2, y2 as fractions of the image


class Source(abc.ABC):
    """Features in one layout. An import first scans every source, and only then reads them."""

    image_model: str | None = None
    """The model that makes the features, if they are extracted from images."""
    recipe = ""
    """Whatever decides the features besides the files. Work is resumed only under the same one."""

    @abc.abstractmethod
    def scan(self, is_wanted: Callable[[str], bool]) -> Iterator[Entry]:
        """Yield an entry for every image whose key is wanted."""

    @abc.abstractmethod
    def read(self, entries: Sequence[Entry]) -> Iterator[Regions | str]:
        """Yield each entry's arrays, or why they are unusable. Entries come by position."""


class DamagedImagesError(InputError):
    def __init__(self, damage: Mapping[str, tuple[Path, str]]) -> None:
        """`damage` gives the file and the fault of each image."""
        cases = (f"{image} ({path}: {fault})" for image, (path, fault) in damage.items())
        super().__init__(
            f"unusable features for {len(damage):,} of the images: {some(cases)}. Replace them, "
            f"or {_DROP}."
        )
        self.images = list(damage)


def locate(
    images: Iterable[str], aliases: Mapping[str, str], sources: Sequence[Source], drop_missing: bool
) -> dict[str, Entry]:
    """Return each image's first sound entry. `drop_missing` leaves out those with none."""
    names = {image: [image, aliases.get(image, image)] for image in images}
    wanted = ImageIndex((name, None) for both in names.values() for name in both)
    offered: deque[str] = deque(maxlen=3)

    def is_wanted(key: str) -> bool:
        offered.append(key)
        return bool(wanted.find(key))

    index = ImageIndex((entry.key, entry) for source in sources for entry in source.scan(is_wanted))
    found, damaged, missing, repeated = {}, {}, [], []
    for image, (name, alias) in names.items():
        matches = index.find(name) or index.find(alias)
        if len(matches) > 1:
            _check_same(image, matches)
        sound = [match for match in matches if not match.damage]
        if sound:
            found[image] = sound[0]
            if len(sound) > 1:
                repeated.append(image)
        elif matches:
            damaged[image] = matches[0].path, matches[0].damage
        else:
            missing.append(image)

    if damaged and not (drop_missing and found):
        raise DamagedImagesError(damaged)
    if missing and not (drop_missing and found):
        cure = (
            f"Add the files that hold them, or {_DROP}."
            if found
            else f"The files have images such as {some(filter(None, offered))}. Give other files, "
            "or choose the key that names images as they do, with --field image=NAME."
        )
        raise InputError(
            f"no features for {len(missing):,} of {len(names):,} images: {some(missing)}. {cure}"
        )
    if repeated:
        logger.info(f"These images occur more than once; the first is used: {some(repeated)}.")
    _check_distinct(found, aliases)
    _check_sizes(found)
    return found


def _check_same(image: str, matches: Sequence[Entry]) -> None:
    """Refuse matches that are two images. Only different sources may spell one differently."""
    spellings = {(match.source, match.key) for match in matches}
    keys, sources = {image_key(key) for _, key in spellings}, {source for source, _ in spellings}
    if len(keys) > 1 or len(spellings) > len(sources):
        cases = some(f"{match.key} in {match.path}" for match in matches)
        raise InputError(
            f"image {image} could be any of {cases}. Give the folder that holds the right one, put "
            "its folder in the records, or rename those that differ only in zeros or capitals."
        )


def _check_distinct(found: Mapping[str, Entry], aliases: Mapping[str, str]) -> None:
    """Refuse two images that match one entry, as "train/7" and "test/7" both match "7"."""
    owners: dict[Entry, str] = {}
    for image, entry in found.items():
        short, long = sorted((owners.setdefault(entry, image), image), key=len)
        is_alias = aliases.get(long) == short or aliases.get(short) == long
        if not (is_alias or f"/{long}".endswith(f"/{short}")):
            raise InputError(
                f"images {short} and {long} both match {entry.key} in "
                f"{entry.path}. Name the features as the records name the images."
            )


def _check_sizes(found: Mapping[str, Entry]) -> None:
    images = defaultdict(list)
    for image, entry in found.items():
        images[entry.feature_size].append(image)
    if len(images) > 1:
        kinds = (f"{n} wide in {found[i[0]].path} (images {some(i)})" for n, i in images.items())
        raise InputError(
            f"the features have mixed widths: {some(kinds)}. Use features of one model, and check "
            "for truncated rows."
        )
