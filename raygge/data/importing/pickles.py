"""Reads pickles and .pth files that hold only containers and arrays of numbers.

A pickle can call whatever it names. Here each name leads to a plain container or to a stand-in
below, never to NumPy's or torch's own constructors, which can be made to follow pointers.
`torch.load(weights_only=True)` is no substitute: it cannot read Python 2's arrays, which the CSS
features contain.
"""

import collections
import io
import pickle
import zipfile
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

_STORAGES = {
    **{"FloatStorage": "<f4", "HalfStorage": "<f2", "DoubleStorage": "<f8"},
    **{"LongStorage": "<i8", "IntStorage": "<i4", "ShortStorage": "<i2", "CharStorage": "i1"},
    **{"ByteStorage": "u1", "BoolStorage": "?"},
}
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C


class UnreadableError(ValueError):
    """The file is damaged, or holds something that is not admitted."""


def load_pickle(content: bytes) -> Any:
    """Load a pickle or a .pth file. A tensor, bare or in a dictionary, becomes an array."""
    try:
        if content.startswith(b"PK"):
            return _load_torch_zip(zipfile.ZipFile(io.BytesIO(content)))
        stream = io.BytesIO(content)
        first = _Unpickler(stream).load()
        return _load_torch_stream(stream) if type(first) is int and first == _TORCH_MAGIC else first
    except UnreadableError:
        raise
    except Exception as error:  # pickle documents no limit to what damage can raise
        raise UnreadableError(f"it is damaged, or is not a pickle ({error!r:.100})") from None


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufSU":
            raise UnreadableError(f"it holds an array of {self.dtype}, which is not loaded")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        kind, byte_order, size = self.dtype.kind, state[1], state[5]
        if kind in "SU":
            self.dtype = np.dtype(f"{kind}{size // 4 if kind == 'U' else size}")
        self.dtype = self.dtype.newbyteorder(byte_order)


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        super().__setstate__((1, shape, _real(dtype), is_fortran, _bytes(data)))


def _real(dtype: object) -> np.dtype:
    if not isinstance(dtype, _Dtype):
        raise UnreadableError("it holds an array with no valid type")
    return dtype.dtype


def _bytes(data: Any = b"", *_: object) -> bytes:
    """Return bytes, which arrive as text from Python 2, and from Python 3's old protocols."""
    return data.encode("latin1") if isinstance(data, str) else bytes(memoryview(data))


def _from_buffer(data: Any, dtype: object, shape: Any, order: Any) -> np.ndarray:
    return np.frombuffer(_bytes(data), _real(dtype)).reshape(shape, order=order).view(_Array)


@dataclass(frozen=True)
class _Tensor:
    """A view of a storage, whose bytes come later in the file."""

    storage: tuple[str, str]  # key and type
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


_NUMPY = {
    "ndarray": None,
    "dtype": _Dtype,
    "_reconstruct": lambda *_: _Array(0),
    "_frombuffer": _from_buffer,
    "scalar": lambda dtype, data: np.frombuffer(_bytes(data), _real(dtype))[0].item(),
}
_BUILT_IN = {"set": set, "frozenset": frozenset, "list": list, "dict": dict, "bytes": _bytes}
_ADMITTED: dict[str, dict[str, Any]] = {
    "numpy": _NUMPY,
    **{f"numpy.{c}.{m}": _NUMPY for c in ("core", "_core") for m in ("multiarray", "numeric")},
    "builtins": _BUILT_IN,
    "__builtin__": _BUILT_IN,
    "_codecs": {"encode": _bytes},
    "collections": {"OrderedDict": collections.OrderedDict, "defaultdict": lambda *_: {}},
    "torch": _STORAGES,
    "torch.cuda": _STORAGES,
    "torch._utils": dict.fromkeys(
        ("_rebuild_tensor", "_rebuild_tensor_v2"), lambda *arguments: _Tensor(*arguments[:4])
    ),
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, encoding="latin1")
        self.storages: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        if name not in _ADMITTED.get(module, ()):
            raise UnreadableError(
                f"it names {module}.{name}, and only containers and arrays are ever loaded"
            )
        return _ADMITTED[module][name]

    def persistent_load(self, saved: Any) -> tuple[str, str]:
        _, dtype, key, _, _, *view = saved
        if dtype not in _STORAGES.values() or any(view):
            raise UnreadableError("it holds a kind of tensor that is not loaded")
        self.storages[key] = dtype
        return key, dtype


def _load_torch_zip(archive: zipfile.ZipFile) -> Any:
    (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
    unpickler = _Unpickler(io.BytesIO(archive.read(name)))
    value = unpickler.load()
    folder = name.removesuffix(".pkl")
    return _resolve(value, {key: archive.read(f"{folder}/{key}") for key in unpickler.storages})


def _load_torch_stream(stream: IO[bytes]) -> Any:
    """Load the format before torch 1.6: more pickles, then each storage after its length."""
    for _ in ("version", "system"):
        _Unpickler(stream).load()
    unpickler = _Unpickler(stream)
    value, storages = unpickler.load(), {}
    for key in _Unpickler(stream).load():
        length = int.from_bytes(stream.read(8), "little")
        storages[key] = stream.read(length * np.dtype(unpickler.storages[key]).itemsize)
    return _resolve(value, storages)


def _resolve(value: Any, storages: dict[str, bytes]) -> Any:
    def array(item: Any) -> Any:
        if not isinstance(item, _Tensor):
            return item
        key, code = item.storage
        flat = np.frombuffer(storages[key], code)
        strides = [stride * flat.itemsize for stride in item.strides]
        # The constructor refuses a view that reaches outside the buffer.
        view = np.ndarray(item.shape, flat.dtype, flat, item.offset * flat.itemsize, strides)
        if view.size > flat.size:
            raise UnreadableError("it holds a tensor larger than its data")
        return view

    return {k: array(v) for k, v in value.items()} if isinstance(value, dict) else array(value)
