"""Features with one .pth, .npz or .npy file for each image, and maybe another for its boxes."""

import io
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from raygge.data.importing.boxes import BOX_NAMES, SIZE_IS_UNKNOWN, Size, as_fractions, lacks_size
from raygge.data.importing.names import image_key, image_name
from raygge.data.importing.pickles import load_pickle
from raygge.data.importing.reporting import Reporter
from raygge.data.importing.sources import Entry, Regions, Source

_FEATURE_NAMES = ("image_feature", "pooled_feat", "x", "feat", "features", "arr_0")
_SIZE_NAMES = ("image_w", "image_h")
_USUAL_SIZE = 2048
_DAMAGE = (BadZipFile, EOFError, MemoryError, RuntimeError, SyntaxError, TokenError, zlib.error)


class _Image(NamedTuple):
    features: np.ndarray
    boxes: np.ndarray | None
    size: Size | None


class ArrayFileSource(Source):
    """All such files together, since an image's boxes may lie in another folder."""

    def __init__(self) -> None:
        self._files: list[tuple[str, Path]] = []

    def add(self, path: Path, folder: Path) -> None:
        self._files.append((image_name(path.relative_to(folder).as_posix()), path))

    def scan(self, is_wanted: Callable[[str], bool], reporter: Reporter) -> Iterator[Entry]:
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
        with reporter.step("Scanning feature files", len(wanted)) as advance:
            for key, path in wanted:
                advance(1)
                partners = box_files.get(image_key(key).rpartition("/")[2], [])
                if len(partners) > 1:
                    partners = [p for p in partners if p.parent.name == path.parent.name]
                box_path = partners[0] if partners else None
                image = _load(path, box_path)
                if isinstance(image, str):
                    yield Entry(key, path, damage=image)
                    continue
                if image.boxes is not None and lacks_size(image.boxes, image.size):
                    guessed = (box_path or path).parent
                count, size = image.features.shape
                yield Entry(key, path, 0, count, size, image.boxes is not None, box_path)
        if guessed:
            reporter.note(SIZE_IS_UNKNOWN.format(guessed))

    def read(self, entries: Sequence[Entry]) -> Iterator[Regions | str]:
        for entry in entries:
            image = _load(entry.path, entry.box_path)
            if isinstance(image, str):
                yield image
            else:
                boxes = None if image.boxes is None else as_fractions(image.boxes, image.size)
                yield Regions(image.features, boxes)


def _npy_shape(path: Path) -> tuple[int, ...] | None:
    """Empty for a file of another kind, and None for a damaged one."""
    try:
        return np.load(path, mmap_mode="r").shape if path.suffix.lower() == ".npy" else ()
    except (OSError, ValueError, TypeError, AttributeError, *_DAMAGE):
        return None


def _load(path: Path, box_path: Path | None) -> _Image | str:
    """The arrays of one image, or why they are unusable."""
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
                known = (*_FEATURE_NAMES, *BOX_NAMES, *_SIZE_NAMES)
                return {name: archive[name] if name in known else None for name in archive}
    value = load_pickle(content)
    return value if isinstance(value, dict) else {"features": value}


def _interpret(arrays: dict[str, Any]) -> _Image:
    name = next((name for name in _FEATURE_NAMES if name in arrays), None)
    if name is None:
        raise ValueError(f"none of its arrays is called {', '.join(_FEATURE_NAMES[:-1])}")
    features = _matrix(arrays, name)
    box_name = next((name for name in BOX_NAMES if arrays.get(name) is not None), None)
    if box_name is None:
        is_transposed = len(features) == _USUAL_SIZE != features.shape[1]
        return _Image(features.T if is_transposed else features, None, None)

    boxes = _matrix(arrays, box_name)
    # MCAN's `x` is (D, K), and other extractors write the same key as (K, D).
    if features.shape[1] == len(boxes) and (len(features) != len(boxes) or name == "x"):
        features = features.T
    if len(features) != len(boxes) or boxes.shape[1] < 4:
        raise ValueError(f"its features are {features.shape}, but its boxes are {boxes.shape}")
    if not arrays.keys() >= set(_SIZE_NAMES):
        return _Image(features, boxes, None)
    width, height = (float(_matrix(arrays, name).item()) for name in _SIZE_NAMES)
    return _Image(features, boxes, (width, height))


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
