"""Finds each question's image among the sources of features."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from raygge.data.importing.names import ImageIndex, image_key
from raygge.data.importing.reporting import Reporter
from raygge.data.importing.sources import Entry, Source
from raygge.errors import InputError, some

_DROP = "pass --drop-missing to leave their questions out"


@dataclass(frozen=True, slots=True)
class Located:
    source: Source
    entry: Entry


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
    images: Iterable[str],
    aliases: Mapping[str, str],
    sources: Sequence[Source],
    reporter: Reporter,
    *,
    drop_missing: bool,
) -> dict[str, Located]:
    """The first sound entry of each image. With `drop_missing`, images with none are left out."""
    names = {image: [image, aliases.get(image, image)] for image in images}
    wanted = ImageIndex((name, None) for both in names.values() for name in both)
    offered: deque[str] = deque(maxlen=3)

    def is_wanted(key: str) -> bool:
        offered.append(key)
        return bool(wanted.find(key))

    index = ImageIndex(
        (entry.key, Located(source, entry))
        for source in sources
        for entry in source.scan(is_wanted, reporter)
    )
    found, damaged, missing, repeated = {}, {}, [], []
    for image, (name, alias) in names.items():
        matches = index.find(name) or index.find(alias)
        if len(matches) > 1:
            _check_same(image, matches)
        sound = [match for match in matches if not match.entry.damage]
        if sound:
            found[image] = sound[0]
            repeated += [image] * (len(sound) > 1)
        elif matches:
            damaged[image] = matches[0].entry.path, matches[0].entry.damage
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
        reporter.note(f"These images occur more than once; the first is used: {some(repeated)}.")
    _check_distinct(found, aliases)
    _check_sizes(found)
    return found


def _check_same(image: str, matches: Sequence[Located]) -> None:
    """Two sources may spell one image differently, but two spellings in one are two images."""
    spellings = {(match.source, match.entry.key) for match in matches}
    keys, sources = {image_key(key) for _, key in spellings}, {source for source, _ in spellings}
    if len(keys) > 1 or len(spellings) > len(sources):
        cases = some(f"{match.entry.key} in {match.entry.path}" for match in matches)
        raise InputError(
            f"image {image} could be any of {cases}. Give the folder that holds the right one, put "
            "its folder in the records, or rename those that differ only in zeros or capitals."
        )


def _check_distinct(found: Mapping[str, Located], aliases: Mapping[str, str]) -> None:
    """Names match loosely, so "train/7" and "test/7" could both take the features of "7"."""
    owners: dict[Entry, str] = {}
    for image, located in found.items():
        short, long = sorted((owners.setdefault(located.entry, image), image), key=len)
        is_alias = aliases.get(long) == short or aliases.get(short) == long
        if not (is_alias or f"/{long}".endswith(f"/{short}")):
            raise InputError(
                f"images {short} and {long} both match {located.entry.key} in "
                f"{located.entry.path}. Name the features as the records name the images."
            )


def _check_sizes(found: Mapping[str, Located]) -> None:
    sizes = Counter(located.entry.feature_size for located in found.values())
    if len(sizes) > 1:
        images = defaultdict(list)
        for image, located in found.items():
            images[located.entry.feature_size].append(image)
        kinds = (
            f"{size} wide in {found[images[size][0]].entry.path} (images {some(images[size])})"
            for size, _ in sizes.most_common(4)
        )
        raise InputError(
            f"the features have mixed widths: {'; '.join(kinds)}. Use features of one model, and "
            "check for truncated rows."
        )
