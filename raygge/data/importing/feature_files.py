"""Recognises what each path of `--features` holds, and reads the layouts that are text."""

import binascii
import functools
import itertools
import math
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from raygge.data.importing.feature_arrays import ArrayFileSource, Hdf5Source, as_fractions
from raygge.data.importing.features import Entry, Regions, Source
from raygge.data.importing.input_files import (
    File,
    files_at,
    files_under,
    is_json_or_pickle,
    parse_json,
)
from raygge.data.importing.values import ARRAY_SUFFIXES, as_text, id_key, image_key, image_name
from raygge.errors import InputError
from raygge.progress import step

# In a folder, names only choose the files to look at, as it may hold anything else too.
_COLLECTION = re.compile(r"\.(tsv(\.\d+)?(\.gz)?|h5|hdf5)$", re.IGNORECASE)
_INSTANCES = re.compile(r"instances.*\.json(\.gz)?", re.IGNORECASE)
_CLASS_NAMES = "objects_vocab.txt"
_SEPARATORS = (b"\t", b",", b";", b"|")  # base64 has none of them
_TITLE_LINES = 30
_CODE_SIZE, _MOST_COUNTED, _MOST_REGIONS = 112, 10, 9
_WIDTH = _CODE_SIZE + _MOST_COUNTED + 6
_COUNT_WEIGHT = 3  # a single 1 would be lost beside the 112 numbers of the code
_COCO_LISTS = re.compile(r'"(images|annotations|categories)"\s*:\s*\[')


def open_sources(paths: Sequence[Path]) -> list[Source]:
    sources: list[Source] = []
    arrays, class_names = ArrayFileSource(), []
    for path, folder in _expand(paths):
        if path.suffix.lower() in ARRAY_SUFFIXES and path.is_file():
            arrays.add(path, folder)
            if arrays not in sources:
                sources.append(arrays)
            continue
        files = files_at(path)
        # COCO's zip also holds captions and keypoints.
        for file in [file for file in files if _INSTANCES.fullmatch(file.name)] or files:
            is_hdf5 = file.head(8) == b"\x89HDF\r\n\x1a\n"
            is_array = (file.member or "").lower().endswith(ARRAY_SUFFIXES)
            if is_array or (is_hdf5 and (file.member or file.size() is None)):
                raise InputError(f"{path} is compressed, and only TSV is read that way. Unpack it.")
            if is_hdf5:
                sources.append(Hdf5Source(path))
            elif file.name.endswith(_CLASS_NAMES):
                # A line may give several names for its class, as in "stop sign,stopsign".
                lines = file.read_text().strip().splitlines()
                class_names = [line.partition(",")[0].strip() for line in lines]
                if not class_names:
                    raise InputError(f"{file} is empty.")
            elif not is_json_or_pickle(file):
                sources.append(TsvSource(file))
            elif _COCO_LISTS.search(file.text_head(1 << 16)):
                sources.append(CocoSource(file))
            else:
                _owner(file, sources).index = file
    tables = [source for source in sources if isinstance(source, TsvSource)]
    if class_names and not tables:
        raise InputError(f"{_CLASS_NAMES} names the classes of LXMERT's TSV files. Give those too.")
    for table in tables:
        table.class_names = class_names
    return sources


def _expand(paths: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    """Yield each file, and the folder to which its image's name is relative."""
    for path in paths:
        if not path.is_dir():
            yield path, path.parent
            continue
        every = files_under(path)
        files = [
            file
            for file in every
            if file.suffix.lower() in ARRAY_SUFFIXES or _COLLECTION.search(file.name)
        ] or [file for file in every if _INSTANCES.fullmatch(file.name)]
        if not files:
            raise InputError(
                f"{path} holds no .tsv, .hdf5, .h5, .pth, .npz, .npy or instances_*.json files. "
                "For raw images, use --images."
            )
        yield from ((file, path) for file in files)


def _owner(index: File, sources: Sequence[Source]) -> Hdf5Source:
    """Return the HDF5 file that the index is named after, or the only one that lacks one."""
    waiting = [s for s in sources if isinstance(s, Hdf5Source) and s.index is None]
    named = [source for source in waiting if index.name.startswith(source.path.stem + "_")]
    if len(named or waiting) != 1:
        raise InputError(
            f"{index} is not a file of features. If it is an index, give each HDF5 file in "
            "--features followed by its own index."
        )
    return (named or waiting)[0]


class _TsvRow(NamedTuple):
    width: float
    height: float
    regions: int
    feature_size: int
    boxes: bytes
    features: bytes
    class_numbers: bytes
    """LXMERT's rows give each region's line in Visual Genome's list of objects."""


class TsvSource(Source):
    """The rows of bottom-up-attention or of LXMERT, whose arrays are in base64."""

    def __init__(self, file: File) -> None:
        self.class_names: Sequence[str] = ()
        self._file = file
        self.recipe = file.member or ""
        self._separator, self._first_line = _first_row(file)

    def scan(self, is_wanted: Callable[[str], bool]) -> Iterator[Entry]:
        path = self._file.path
        with step(f"Scanning {self._file.name}", self._file.size()) as advance:
            for number, line in enumerate(self._file.lines(), start=1):
                advance(len(line))
                if number < self._first_line:
                    continue
                key = image_name(_bare(line[:1024].partition(self._separator)[0]))
                if not is_wanted(key):
                    continue
                try:
                    row = _parse(line, self._separator)
                    size, classes = row.feature_size, self._classes(row)
                    yield Entry(self, key, path, number, row.regions, size, True, classes=classes)
                except ValueError as error:
                    yield Entry(self, key, path, number, damage=f"line {number}: {error}")

    def read(self, entries: Sequence[Entry]) -> Iterator[Regions | str]:
        numbered = enumerate(self._file.lines(), start=1)
        for entry in entries:
            line = next((line for number, line in numbered if number == entry.position), b"")
            try:
                row = _parse(line, self._separator)
                boxes = _decode(row.boxes).reshape(entry.regions, 4)
                features = _decode(row.features).reshape(entry.regions, entry.feature_size)
                yield Regions(features, as_fractions(boxes, (row.width, row.height)))
            except ValueError as error:
                yield f"line {entry.position}: {error}"

    def _classes(self, row: _TsvRow) -> tuple[str, ...]:
        if not (self.class_names and row.class_numbers):
            return ()
        numbers = _decode(row.class_numbers, "<i8").tolist()
        if len(numbers) != row.regions or not all(0 <= n < len(self.class_names) for n in numbers):
            raise ValueError(f"its classes are not among the {len(self.class_names):,} names given")
        return tuple([self.class_names[number] for number in numbers])


def _first_row(file: File) -> tuple[bytes, int]:
    """Return the separator, and the number of the first line that is no title or header."""
    for number, line in enumerate(itertools.islice(file.lines(), _TITLE_LINES), start=1):
        for separator in _SEPARATORS:
            cells = line.split(separator, 4)
            if len(cells) == 5 and all(_bare(c).replace(b".", b"").isdigit() for c in cells[1:3]):
                return separator, number
    raise InputError(
        f"{file} holds no features that raygge knows: expected bottom-up TSV rows, HDF5, or a "
        "folder of .pth, .npz or .npy files."
    )


def _parse(line: bytes, separator: bytes) -> _TsvRow:
    cells = line.split(separator, 10)
    while cells and not cells[-1].strip(separator + b" \r\n"):
        cells.pop()
    if len(cells) == 6:
        width, height = cells[1:3]
    elif len(cells) == 10:
        height, width = cells[1:3]
    else:
        raise ValueError(f"the row is truncated or malformed, with {len(cells)} columns")
    count, boxes, features = map(_bare, cells[-3:])
    try:
        regions, size = int(float(count)), (float(_bare(width)), float(_bare(height)))
    except (ValueError, OverflowError):
        raise ValueError("its size or number of boxes is not a number") from None
    if regions < 1 or _decoded_size(boxes) != 16 * regions:
        raise ValueError(f"its boxes are not those of {regions} regions")
    feature_size, extra = divmod(_decoded_size(features), 4 * regions)
    if extra or len(features) % 4 or not feature_size:
        raise ValueError("the row is truncated")
    classes = _bare(cells[3]) if len(cells) == 10 else b""
    return _TsvRow(*size, regions, feature_size, boxes, features, classes)


def _bare(cell: bytes) -> bytes:
    """Return a cell without spaces, quotes, or the b'...' that Python 3 writes around bytes."""
    cell = cell.strip(b' "\r\n')
    return cell[2:].rstrip(b"'") if cell.startswith(b"b'") else cell


def _decoded_size(text: bytes) -> int:
    return len(text) // 4 * 3 - text[-2:].count(b"=")


def _decode(text: bytes, dtype: str = "<f4") -> np.ndarray:
    try:
        return np.frombuffer(binascii.a2b_base64(text, strict_mode=True), dtype)
    except binascii.Error:
        raise ValueError("the row is not valid base64") from None


class _Object(NamedTuple):
    image: Any
    category: Any
    box: Any
    is_crowd: bool


class _Region(NamedTuple):
    name: str
    objects: int
    box: tuple[float, ...]
    """The left, top, width and height, as fractions of the image."""


_NOTHING = _Region("", 0, (0, 0, 1, 1))


class CocoSource(Source):
    """Makes a region of each class in an image: a code of its name, its count and its largest box.

    Stored datasets depend on this recipe, so it must not change.
    """

    def __init__(self, file: File) -> None:
        self._file = file
        self.recipe = file.member or ""
        self._regions: dict[int, list[_Region]] = {}

    def scan(self, is_wanted: Callable[[str], bool]) -> Iterator[Entry]:
        with step(f"Reading {self._file.name}"):
            images, objects, names = self._load()
        path = self._file.path
        owners: dict[str, int] = {}
        for row, image in enumerate(images):
            given = [image_name(image[key]) for key in ("file_name", "id") if key in image]
            for key, name in {image_key(name): name for name in given}.items():
                if not is_wanted(name):
                    continue
                if (other := owners.setdefault(key, row)) != row:
                    raise InputError(
                        f"{self._file}: {name} could be either of its images {images[other]['id']} "
                        f"and {image['id']}. Give each image an id and a file name of its own."
                    )
                try:
                    regions = _regions(image, objects[id_key(image["id"])], names)
                except ValueError as error:
                    yield Entry(self, name, path, row, damage=str(error))
                    continue
                self._regions[row] = regions
                classes = tuple(region.name for region in regions)
                yield Entry(self, name, path, row, len(classes), _WIDTH, True, classes=classes)

    def read(self, entries: Sequence[Entry]) -> Iterator[Regions]:
        for entry in entries:
            regions = self._regions[entry.position]
            features = np.array([_class_features(own.name, own.objects) for own in regions])
            boxes = [own.box for own in regions]
            if regions[0].objects:
                features[:, -6:] = [(x + w / 2, y + h / 2, w, h, w * h, 1) for x, y, w, h in boxes]
            corners = [(x, y, x + w, y + h) for x, y, w, h in boxes]
            yield Regions(features, np.array(corners, np.float32))

    def _load(self) -> tuple[list[dict[str, Any]], dict[str, list[_Object]], dict[str, str]]:
        """Return the images, the objects by image id, and the names by category id."""
        values = parse_json(self._file.read_text(), self._file, _shrink)
        objects = defaultdict(list)
        try:
            (content,) = values
            images = [{**image, "id": image["id"]} for image in content["images"]]
            names = {id_key(own["id"]): as_text(own["name"]) for own in content["categories"]}
            for own in content["annotations"]:
                objects[id_key(own.image)].append(own)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise InputError(
                f"{self._file} does not hold COCO's object annotations, which are images with an "
                "id, categories with an id and a name, and annotations with an image_id, a "
                "category_id and a bbox. Give an instances_*.json file."
            ) from None
        return images, objects, names


def _shrink(record: dict[str, Any]) -> Any:
    """Drop an annotation's outline as it is parsed, since outlines are most of the file."""
    if "bbox" in record and "category_id" in record and "image_id" in record:
        is_crowd = record.get("iscrowd") in (1, "1")
        return _Object(record["image_id"], record["category_id"], record["bbox"], is_crowd)
    return record


def _regions(image: dict[str, Any], objects: list[_Object], names: dict[str, str]) -> list[_Region]:
    """Return the classes with the largest objects, or raise a `ValueError` that names a fault."""
    boxes = defaultdict(list)
    for own in objects:
        if not (name := names.get(id_key(own.category))):
            raise ValueError(f"its category {own.category} has no name in the file's categories")
        try:
            x, y, w, h = map(float, own.box)
            width, height = float(image["width"]), float(image["height"])
            box = x / width, y / height, w / width, h / height
        except (KeyError, TypeError, ValueError, ZeroDivisionError):
            raise ValueError("it needs a width, a height and bboxes of four numbers") from None
        if not math.isfinite(sum(box)) or min(w, h) < 0:
            raise ValueError(f"its bbox {own.box} is not a left, a top, a width and a height")
        # A crowd's box covers many objects at once, so it gives neither a count nor a place.
        if not own.is_crowd:
            boxes[name].append((box[2] * box[3], box))
    largest = sorted(((max(own), name) for name, own in boxes.items()), reverse=True)
    regions = [_Region(name, len(boxes[name]), box) for (_, box), name in largest]
    return regions[:_MOST_REGIONS] or [_NOTHING]


@functools.cache
def _class_features(name: str, objects: int) -> np.ndarray:
    """Return a region's features without its box. The code is the same in every dataset."""
    # NumPy promises the same raw bits in every release, but not the same draws from a Generator.
    seed = zlib.crc32((name or "nothing").encode(errors="surrogatepass"))
    bits = np.random.PCG64(seed).random_raw(_CODE_SIZE // 2).astype("<u8").view("<u4") >> 31
    features = np.zeros(_WIDTH, np.float32)
    features[:_CODE_SIZE] = np.where(bits, 1, -1)
    if objects:
        features[_CODE_SIZE + min(objects, _MOST_COUNTED) - 1] = _COUNT_WEIGHT
    return features
