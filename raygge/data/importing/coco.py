"""Makes regions from COCO's object annotations, with one region for each class in an image.

A region's features are a fixed code of the class's name, the number of its objects, and the box of
the largest. Stored datasets depend on this recipe, so it must not change.
"""

import functools
import math
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from raygge.data.importing.features import Entry, Regions, Source
from raygge.data.importing.files import File, parse_json
from raygge.data.importing.names import as_text, id_key, image_key, image_name
from raygge.errors import InputError
from raygge.files import open_text
from raygge.progress import step

_CODE_SIZE, _MOST_COUNTED, _MOST_REGIONS = 112, 10, 9
_FEATURE_SIZE = _CODE_SIZE + _MOST_COUNTED + 6
_COUNT_WEIGHT = 3  # a single 1 would be lost beside the 112 numbers of the code
_LISTS = re.compile(r'"(images|annotations|categories)"\s*:\s*\[')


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


def is_coco(file: File) -> bool:
    with file.open() as stream:
        return bool(_LISTS.search(open_text(stream, errors="backslashreplace").read(1 << 16)))


class CocoSource(Source):
    def __init__(self, file: File) -> None:
        self._file = file
        self.recipe = file.member or ""
        self._regions: dict[int, list[_Region]] = {}

    def scan(self, is_wanted: Callable[[str], bool]) -> Iterator[Entry]:
        with step(f"Reading {self._file.name}"):
            images, objects, names = self._load()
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
                    yield Entry(self, name, self._file.path, row, damage=str(error))
                    continue
                self._regions[row], classes = regions, tuple(region.name for region in regions)
                yield Entry(
                    self,
                    name,
                    self._file.path,
                    row,
                    len(regions),
                    _FEATURE_SIZE,
                    True,
                    classes=classes,
                )

    def read(self, entries: Sequence[Entry]) -> Iterator[Regions]:
        for entry in entries:
            regions = self._regions[entry.position]
            features = np.array([_start(own.name, own.objects) for own in regions])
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
    """An annotation loses its outline as it is parsed, since outlines are most of the file."""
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
def _start(name: str, objects: int) -> np.ndarray:
    """Return a region's features without its box. The code is the same in every dataset."""
    # NumPy promises the same raw bits in every release, but not the same draws from a Generator.
    seed = zlib.crc32((name or "nothing").encode(errors="surrogatepass"))
    bits = np.random.PCG64(seed).random_raw(_CODE_SIZE // 2).astype("<u8").view("<u4") >> 31
    features = np.zeros(_FEATURE_SIZE, np.float32)
    features[:_CODE_SIZE] = np.where(bits, 1, -1)
    if objects:
        features[_CODE_SIZE + min(objects, _MOST_COUNTED) - 1] = _COUNT_WEIGHT
    return features
