"""Features as arrays: in one HDF5 file, or in a .pth, .npz or .npy file for each image.

HDF5 holds them as (N, K, D), as (N, D, K) padded with zeros, or flat with `pos_boxes`.
"""

import contextlib
import io
import logging
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple
from zipfile import BadZipFile

import h5py
import numpy as np

from raygge.data.importing.features import Entry, Regions, Source
from raygge.data.importing.input_files import File, read_values
from raygge.data.importing.pickles import load_pickle
from raygge.data.importing.values import id_key, image_key, image_name
from raygge.errors import InputError, some
from raygge.progress import step

logger = logging.getLogger(__name__)

_HDF5_NAMES = ("image_features", "features")
_INDEX_ENDINGS = ("_imgid2idx.pkl", "_imgid2idx.json", "_imgid2img.pkl")
_FEATURE_NAMES = ("image_feature", "pooled_feat", "x", "feat", "features", "arr_0")
_SIZE_NAMES = ("image_w", "image_h")
_USUAL_SIZE = 2048
_DAMAGE = (BadZipFile, EOFError, MemoryError, RuntimeError, SyntaxError, TokenError, zlib.error)
# Those that need no image size come first.
_BOX_NAMES = (
    *("spatial_features", "spatial_feature", "norm_rois"),
    *("image_bb", "rois", "bbox", "boxes"),
)
_SIZE_IS_UNKNOWN = (
    "{} gives boxes in pixels but no image sizes, so each image is taken to end where its "
    "furthest box does."
)

Size = tuple[Any, Any]  # width, height


class Hdf5Source(Source):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.index: File | None = None
        """Maps image ids to rows. Without one, the file's `ids` or a file beside it does."""

    def scan(self, is_wanted: Callable[[str], bool]) -> Iterator[Entry]:
        with self._open() as arrays:
            rows = [(key, row) for key, row in self._rows(arrays) if is_wanted(key)]
            has_boxes, is_guessed = arrays.boxes is not None, False
            with step(f"Scanning {self.path.name}", len(rows)) as advance:
                for key, row in rows:
                    advance(1)
                    count, boxes = arrays.regions(row)
                    if count < 1:
                        yield Entry(self, key, self.path, row, damage=f"row {row} has no regions")
                        continue
                    is_guessed |= boxes is not None and _lacks_size(boxes, arrays.size(row))
                    yield Entry(self, key, self.path, row, count, arrays.feature_size, has_boxes)
        if is_guessed:
            logger.info(_SIZE_IS_UNKNOWN.format(self.path))

    def read(self, entries: Sequence[Entry]) -> Iterator[Regions | str]:
        with self._open() as arrays:
            for entry in entries:
                count, boxes = arrays.regions(entry.position)
                features = arrays.image(arrays.features, entry.position)
                if features[count:].any():
                    yield f"row {entry.position} has features for regions whose boxes are empty"
                elif boxes is None:
                    yield Regions(features, None)
                else:
                    size = arrays.size(entry.position)
                    yield Regions(features[:count], as_fractions(boxes, size))

    @contextlib.contextmanager
    def _open(self) -> Iterator["_Hdf5Arrays"]:
        try:
            with h5py.File(self.path, "r", locking=False) as file:
                yield _Hdf5Arrays(file)
        except (OSError, KeyError, RuntimeError) as error:
            raise InputError(
                f"{self.path} is damaged or cut short ({error}). Copy it again."
            ) from None

    def _rows(self, arrays: "_Hdf5Arrays") -> list[tuple[str, int]]:
        if self.index is None and arrays.ids is not None:
            return [(image_name(name), row) for row, name in enumerate(arrays.ids[:].tolist())]
        index = self.index or self._index_beside()
        values = read_values(index)
        if len(values) == 1 and isinstance(values[0], list):
            values = [{image_name(name): row for row, name in enumerate(values[0])}]
        if not all(isinstance(value, dict) for value in values):
            raise InputError(f'{index} should map image ids to rows, as in {{"9": 0}}.')
        rows = [(image_name(key), id_key(row)) for value in values for key, row in value.items()]
        uses = Counter(row for _, row in rows)
        count = len(arrays)
        valid = {row for row, n in uses.items() if n == 1 and row.isdecimal() and int(row) < count}
        if wrong := [key for key, row in rows if row not in valid]:
            raise InputError(
                f"{index} does not give images {some(wrong)} a row of their own among the "
                f"{count:,} of {self.path}. Pass the index that was made with that file."
            )
        return [(key, int(row)) for key, row in rows]

    def _index_beside(self) -> File:
        for folder in self.path.absolute().parents[:2]:
            for ending in _INDEX_ENDINGS:
                if (path := folder / (self.path.stem + ending)).is_file():
                    return File(path)
        raise InputError(
            f"{self.path} does not say which image each row is. Put {self.path.stem}_imgid2idx.pkl "
            "(or .json) beside it, or name its index after it in --features."
        )


class _Hdf5Arrays:
    """The arrays of an open file, which gives one image's regions in any of the layouts."""

    def __init__(self, file: h5py.File) -> None:
        def first(*names: str) -> h5py.Dataset | None:
            return next((file[n] for n in names if isinstance(file.get(n), h5py.Dataset)), None)

        features, self.boxes = first(*_HDF5_NAMES), first(*_BOX_NAMES)
        self.ids = first("ids", "image_ids")
        self._spans, self._sizes = first("pos_boxes"), (first("widths"), first("heights"))
        if features is None:
            raise InputError(
                f"{file.filename} has no array called {' or '.join(_HDF5_NAMES)}, only "
                f"{some(file, 10) or 'nothing'}. Is it a file of features?"
            )
        self.features = features
        shape = features.shape
        box_shape = shape if self.boxes is None else self.boxes.shape
        self._is_transposed = (
            len(shape) == 3 and box_shape == (shape[0], 4, shape[2]) and shape[1] != 4
        )
        if not self._is_consistent(box_shape):
            shapes = (f"{name} {getattr(item, 'shape', '')}" for name, item in file.items())
            raise InputError(
                f"the arrays of {file.filename} fit no known layout: {some(shapes, 10)}. Features "
                "should be (images, regions, size), or (regions, size) with pos_boxes."
            )
        self.feature_size: int = shape[1] if self._is_transposed else shape[-1]

    def __len__(self) -> int:
        return len(self.features if self._spans is None else self._spans)

    def image(self, array: h5py.Dataset, row: int) -> np.ndarray:
        """Return one image's part of the features or the boxes, with a row for each region."""
        if self._spans is None:
            return array[row].T if self._is_transposed else array[row]
        start, end = map(int, self._spans[row])
        return array[start:end] if 0 <= start < end <= len(array) else array[:0]

    def regions(self, row: int) -> tuple[int, np.ndarray | None]:
        """Return how many regions an image has, less padding, and their boxes."""
        if self.boxes is None:
            fixed = self._spans is None
            return self.features.shape[1] if fixed else len(self.image(self.features, row)), None
        boxes = self.image(self.boxes, row)
        filled = np.flatnonzero(boxes[:, :4].any(1))
        count = int(filled[-1]) + 1 if len(filled) else len(boxes)
        return count, boxes[:count]

    def size(self, row: int) -> Size | None:
        widths, heights = self._sizes
        return None if widths is None or heights is None else (widths[row], heights[row])

    def _is_consistent(self, box_shape: tuple[int, ...]) -> bool:
        shape, spans = self.features.shape, self._spans
        numbers = [a for a in (self.features, self.boxes, spans, *self._sizes) if a is not None]
        lists = [array for array in (self.ids, *self._sizes) if array is not None]
        if any(array.dtype.kind not in "fiu" for array in numbers):
            return False
        fits = len(shape) == 3 if spans is None else len(shape) == 2 and spans.shape[1:] == (2,)
        if fits and self.boxes is not None and not self._is_transposed:
            fits = box_shape[:-1] == shape[:-1] and box_shape[-1] >= 4
        return fits and all(array.shape == (len(self),) for array in lists)


class _Image(NamedTuple):
    features: np.ndarray
    boxes: np.ndarray | None
    size: Size | None


class ArrayFileSource(Source):
    """Every file that holds one image. They form one source, as boxes may lie apart."""

    def __init__(self) -> None:
        self._files: list[tuple[str, Path]] = []

    def add(self, path: Path, folder: Path) -> None:
        self._files.append((image_name(path.relative_to(folder).as_posix()), path))

    def scan(self, is_wanted: Callable[[str], bool]) -> Iterator[Entry]:
        files = [(key, path, _npy_shape(path)) for key, path in self._files if is_wanted(key)]
        box_folders = {path.parent for _, path, shape in files if shape and shape[1:] == (4,)}
        wanted, box_files = [], defaultdict(list)
        for key, path, shape in files:
            # An unreadable file among boxes is damage to its image, not a rival for its features.
            if path.parent in box_folders and (shape is None or shape[1:] == (4,)):
                box_files[image_key(key).rpartition("/")[2]].append(path)
            else:
                wanted.append((key, path))
        guessed = None
        with step("Scanning feature files", len(wanted)) as advance:
            for key, path in wanted:
                advance(1)
                partners = box_files.get(image_key(key).rpartition("/")[2], [])
                if len(partners) > 1:
                    partners = [p for p in partners if p.parent.name == path.parent.name]
                box_path = partners[0] if partners else None
                image = _load(path, box_path)
                if isinstance(image, str):
                    yield Entry(self, key, path, damage=image)
                    continue
                if image.boxes is not None and _lacks_size(image.boxes, image.size):
                    guessed = (box_path or path).parent
                count, size = image.features.shape
                yield Entry(self, key, path, 0, count, size, image.boxes is not None, box_path)
        if guessed:
            logger.info(_SIZE_IS_UNKNOWN.format(guessed))

    def read(self, entries: Sequence[Entry]) -> Iterator[Regions | str]:
        for entry in entries:
            image = _load(entry.path, entry.box_path)
            if isinstance(image, str):
                yield image
            else:
                boxes = None if image.boxes is None else as_fractions(image.boxes, image.size)
                yield Regions(image.features, boxes)


def _npy_shape(path: Path) -> tuple[int, ...] | None:
    """Return a .npy file's shape, () for a file of another kind, or None for a damaged one."""
    try:
        return np.load(path, mmap_mode="r").shape if path.suffix.lower() == ".npy" else ()
    except (OSError, ValueError, TypeError, AttributeError, *_DAMAGE):
        return None


def _load(path: Path, box_path: Path | None) -> _Image | str:
    """Return the arrays of one image, or why they are unusable."""
    if box_path and _npy_shape(box_path) is None:
        return f"its boxes in {box_path} are damaged"
    try:
        arrays = _arrays(path)
        if box_path:
            arrays.setdefault("boxes", np.load(box_path))
        return _interpret(arrays)
    except (ValueError, TypeError) as error:
        return str(error)
    except OSError as error:
        return error.strerror or str(error)
    except _DAMAGE:
        return "the file is damaged or cut short"


def _arrays(path: Path) -> dict[str, Any]:
    content = path.read_bytes()
    if content.startswith(b"\x93NUMPY"):
        return {"features": np.load(io.BytesIO(content))}
    if content.startswith(b"PK"):
        with np.load(io.BytesIO(content)) as archive:
            if not any(name.endswith("/data.pkl") for name in archive):
                # Other members stay unread: one of them, `info`, is a pickled object.
                known = (*_FEATURE_NAMES, *_BOX_NAMES, *_SIZE_NAMES)
                return {name: archive[name] if name in known else None for name in archive}
    value = load_pickle(content)
    return value if isinstance(value, dict) else {"features": value}


def _interpret(arrays: dict[str, Any]) -> _Image:
    name = next((name for name in _FEATURE_NAMES if name in arrays), None)
    if name is None:
        raise ValueError(f"none of its arrays is called {', '.join(_FEATURE_NAMES[:-1])}")
    features = _matrix(arrays, name)
    box_name = next((name for name in _BOX_NAMES if arrays.get(name) is not None), None)
    if box_name is None:
        is_transposed = len(features) == _USUAL_SIZE != features.shape[1]
        return _Image(features.T if is_transposed else features, None, None)

    boxes = _matrix(arrays, box_name)
    # MCAN's `x` is (D, K), and other extractors write the same key as (K, D).
    if features.shape[1] == len(boxes) and (len(features) != len(boxes) or name == "x"):
        features = features.T
    if len(features) != len(boxes) or boxes.shape[1] < 4:
        raise ValueError(f"its features are {features.shape}, but its boxes are {boxes.shape}")
    sizes = [float(_matrix(arrays, name).item()) for name in _SIZE_NAMES if name in arrays]
    return _Image(features, boxes, (sizes[0], sizes[1]) if len(sizes) == 2 else None)


def _matrix(arrays: dict[str, Any], name: str) -> np.ndarray:
    value = arrays[name]
    array = np.atleast_2d(
        np.asarray(value if isinstance(value, np.ndarray | int | float) else None)
    )
    if array.ndim == 3 and len(array) == 1:
        array = array[0]
    if array.dtype.kind not in "fiu" or array.ndim != 2 or not array.size:
        raise ValueError(f"{name!r} is not an array of numbers with a row for each region")
    return array


def as_fractions(boxes: np.ndarray, size: Size | None) -> np.ndarray:
    """Return boxes (K, 4) as fractions of the image, in float32 as the usual converters do."""
    corners = boxes[:, :4].astype(np.float32)
    if not _in_pixels(boxes):
        return corners
    if _lacks_size(boxes, size):
        size = corners[:, 2].max(), corners[:, 3].max()
    elif size is None:
        size = boxes[0, 6], boxes[0, 5]  # SCR's files give height, then width, with each box
    with np.errstate(divide="ignore", invalid="ignore"):
        return corners / np.array([*size, *size], np.float32).reshape(4)


def _lacks_size(boxes: np.ndarray, size: Size | None) -> bool:
    return size is None and boxes.shape[1] < 7 and _in_pixels(boxes)


def _in_pixels(boxes: np.ndarray) -> bool:
    return bool(boxes[:, :4].max() > 2)
