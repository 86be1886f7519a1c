"""Recognises what each path of `--features` holds."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from raygge.data.importing.array_files import ArrayFileSource
from raygge.data.importing.coco import CocoSource, is_coco
from raygge.data.importing.hdf5 import Hdf5Source
from raygge.data.importing.mappings import is_mapping
from raygge.data.importing.names import ARRAY_SUFFIXES
from raygge.data.importing.sources import Source
from raygge.data.importing.streams import File, files_at, files_under
from raygge.data.importing.tsv import TsvSource
from raygge.errors import InputError

# In a folder, names only choose the files to look at, as it may hold anything else too.
_COLLECTION = re.compile(r"\.(tsv(\.\d+)?(\.gz)?|h5|hdf5)$", re.IGNORECASE)
_INSTANCES = re.compile(r"instances.*\.json(\.gz)?", re.IGNORECASE)
_CLASS_NAMES = "objects_vocab.txt"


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
                class_names = _class_names(file)
            elif is_mapping(file) and is_coco(file):
                sources.append(CocoSource(file))
            elif is_mapping(file):
                _owner(file, sources).index = file
            else:
                sources.append(TsvSource(file))
    tables = [source for source in sources if isinstance(source, TsvSource)]
    if class_names and not tables:
        raise InputError(f"{_CLASS_NAMES} names the classes of LXMERT's TSV files. Give those too.")
    for table in tables:
        table.class_names = class_names
    return sources


def _class_names(file: File) -> list[str]:
    """A line may give several names for its class, as in "stop sign,stopsign"."""
    if not (lines := file.read_text().strip().splitlines()):
        raise InputError(f"{file} is empty.")
    return [line.partition(",")[0].strip() for line in lines]


def _expand(paths: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    """Each file, and the folder from which its name counts."""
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
    """The HDF5 file that the index is named after, or else the only one that still lacks one."""
    waiting = [s for s in sources if isinstance(s, Hdf5Source) and s.index is None]
    named = [source for source in waiting if index.name.startswith(source.path.stem + "_")]
    if len(named or waiting) != 1:
        raise InputError(
            f"{index} is not a file of features. If it is an index, give each HDF5 file in "
            "--features followed by its own index."
        )
    return (named or waiting)[0]
