"""Features in HDF5: (N, K, D), (N, D, K) padded with zeros, or flat with `pos_boxes`."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import h5py
import numpy as np

from raygge.data.importing.boxes import BOX_NAMES, SIZE_IS_UNKNOWN, Size, as_fractions, lacks_size
from raygge.data.importing.mappings import read_values
from raygge.data.importing.names import id_key, image_name
from raygge.data.importing.reporting import Reporter
from raygge.data.importing.sources import Entry, Regions, Source
from raygge.data.importing.streams import File
from raygge.errors import InputError, some

_FEATURE_NAMES = ("image_features", "features")
_INDEX_ENDINGS = ("_imgid2idx.pkl", "_imgid2idx.json", "_imgid2img.pkl")


class Hdf5Source(Source):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.index: File | None = None
        """Maps image ids to rows. Without one, the file's `ids` or a file beside it does."""

    def scan(self, is_wanted: Callable[[str], bool], reporter: Reporter) -> Iterator[Entry]:
        with self._open() as layout:
            rows = [(key, row) for key, row in self._rows(layout) if is_wanted(key)]
            has_boxes, is_guessed = layout.boxes is not None, False
            with reporter.step(f"Scanning {self.path.name}", len(rows)) as advance:
                for key, row in rows:
                    advance(1)
                    count, boxes = layout.regions(row)
                    if count < 1:
                        yield Entry(key, self.path, row, damage=f"row {row} has no regions")
                        continue
                    is_guessed |= boxes is not None and lacks_size(boxes, layout.size(row))
                    yield Entry(key, self.path, row, count, layout.feature_size, has_boxes)
        if is_guessed:
            reporter.note(SIZE_IS_UNKNOWN.format(self.path))

    def read(self, entries: Sequence[Entry]) -> Iterator[Regions | str]:
        with self._open() as layout:
            for entry in entries:
                count, boxes = layout.regions(entry.position)
                features = layout.image(layout.features, entry.position)
                if features[count:].any():
                    yield f"row {entry.position} has features for regions whose boxes are empty"
                elif boxes is None:
                    yield Regions(features, None)
                else:
                    size = layout.size(entry.position)
                    yield Regions(features[:count], as_fractions(boxes, size))

    @contextlib.contextmanager
    def _open(self) -> Iterator["_Layout"]:
        try:
            with h5py.File(self.path, "r", locking=False) as file:
                yield _Layout(file)
        except (OSError, KeyError, RuntimeError) as error:
            raise InputError(
                f"{self.path} is damaged or cut short ({error}). Copy it again."
            ) from None

    def _rows(self, layout: "_Layout") -> list[tuple[str, int]]:
        if self.index is None and layout.ids is not None:
            return [(image_name(name), row) for row, name in enumerate(layout.ids[:].tolist())]
        index = self.index or self._index_beside()
        values = read_values(index)
        if len(values) == 1 and isinstance(values[0], list):
            values = [{image_name(name): row for row, name in enumerate(values[0])}]
        if not all(isinstance(value, dict) for value in values):
            raise InputError(f'{index} should map image ids to rows, as in {{"9": 0}}.')
        rows = [(image_name(key), id_key(row)) for value in values for key, row in value.items()]
        uses = Counter(row for _, row in rows)
        if wrong := [
            k for k, r in rows if not r.isdecimal() or int(r) >= len(layout) or uses[r] > 1
        ]:
            raise InputError(
                f"{index} does not give images {some(wrong)} a row of their own among the "
                f"{len(layout):,} of {self.path}. Pass the index that was made with that file."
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


class _Layout:
    def __init__(self, file: h5py.File) -> None:
        def first(*names: str) -> h5py.Dataset | None:
            return next((file[n] for n in names if isinstance(file.get(n), h5py.Dataset)), None)

        features, self.boxes = first(*_FEATURE_NAMES), first(*BOX_NAMES)
        self.ids = first("ids", "image_ids")
        self._spans, self._sizes = first("pos_boxes"), (first("widths"), first("heights"))
        if features is None:
            raise InputError(
                f"{file.filename} has no array called {' or '.join(_FEATURE_NAMES)}, only "
                f"{some(file, 10) or 'nothing'}. Is it a file of features?"
            )
        self.features = features
        shape = features.shape
        box_shape = shape if self.boxes is None else self.boxes.shape
        self._is_transposed = (
            len(shape) == 3 and box_shape == (shape[0], 4, shape[2]) and shape[1] != 4
        )
        if not self._is_consistent(box_shape):
            arrays = (f"{name} {getattr(item, 'shape', '')}" for name, item in file.items())
            raise InputError(
                f"the arrays of {file.filename} fit no known layout: {some(arrays, 10)}. Features "
                "should be (images, regions, size), or (regions, size) with pos_boxes."
            )
        self.feature_size: int = shape[1] if self._is_transposed else shape[-1]

    def __len__(self) -> int:
        return len(self.features if self._spans is None else self._spans)

    def image(self, array: h5py.Dataset, row: int) -> np.ndarray:
        """One image's part of the features or the boxes, with a row for each region."""
        if self._spans is None:
            return array[row].T if self._is_transposed else array[row]
        start, end = map(int, self._spans[row])
        return array[start:end] if 0 <= start < end <= len(array) else array[:0]

    def regions(self, row: int) -> tuple[int, np.ndarray | None]:
        """How many regions an image has, less padding, and their boxes."""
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
        return (
            all(array.dtype.kind in "fiu" for array in numbers)
            and (len(shape) == 3 if spans is None else len(shape) == 2 and spans.shape[1:] == (2,))
            and (
                self.boxes is None
                or self._is_transposed
                or (box_shape[:-1] == shape[:-1] and box_shape[-1] >= 4)
            )
            and all(array.shape == (len(self),) for array in lists)
        )
