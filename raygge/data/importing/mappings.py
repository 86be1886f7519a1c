"""This module reads files that map ids to something, such as hints and HDF5 files' indexes."""

from typing import Any

from raygge.data.importing.json_files import is_json, parse_json
from raygge.data.importing.pickles import UnreadableError, load_pickle
from raygge.data.importing.streams import File
from raygge.errors import InputError
from raygge.files import decode, open_text

# Protocol 2 and later, then how protocols 0 and 1 open a dictionary, a list or a class.
_PICKLE_STARTS = (b"\x80", b"(d", b"(l", b"}q", b"]q", b"ccollections\n", b"c__builtin__\n")


def is_pickle(file: File) -> bool:
    return file.head(16).startswith(_PICKLE_STARTS)


def is_mapping(file: File) -> bool:
    """Return whether the file starts like a pickle or like JSON."""
    with file.open() as stream:
        # The file may be binary. `read_values` reports bytes that are not text.
        start = open_text(stream, errors="backslashreplace").read(256)
    return is_pickle(file) or is_json(start.lstrip("\ufeff"))


def read_values(file: File) -> list[Any]:
    """Return the one value of a pickle or a JSON file, or the many of JSON Lines."""
    content = file.read()
    if not content.strip():
        raise InputError(f"{file} is empty.")
    if is_mapping(file) and not is_pickle(file):
        return parse_json(decode(content, file), file)
    try:
        return [load_pickle(content)]
    except UnreadableError as error:
        raise InputError(f"cannot load {file}: {error}. Save its content as JSON.") from None
