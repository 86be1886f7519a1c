"""A file or folder on a local disk, a shared mount or a bucket."""

import contextlib
import functools
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from raygge.errors import InputError
from raygge.files import atomic

_BLOCK_BYTES = 8 << 20


@dataclass(frozen=True)
class Location:
    """Every method raises `OSError` when the storage fails. Writes are whole or absent."""

    uri: str
    """An absolute path, or a URI that pyarrow knows, such as `s3://bucket/prefix`."""

    @classmethod
    def parse(cls, text: str, flag: str) -> "Location":
        if "://" not in text:
            return cls(str(Path(text).expanduser().absolute()))
        parts = urlsplit(text)
        if parts.scheme == "file":
            return cls(unquote(parts.path))
        if "@" in text.partition("?")[0]:
            # The location is sent to workers and written to logs.
            raise InputError(
                f"{flag} must not hold credentials. Give each node a role, or set "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY there."
            )
        if parts.scheme not in ("s3", "gs") or not parts.netloc:
            raise InputError(
                f"{flag} {text!r}: give a folder, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX."
            )
        return cls(text)

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        if self.path:
            return Location(str(self.path / name))
        parts = urlsplit(self.uri)
        return Location(parts._replace(path=f"{parts.path.rstrip('/')}/{quote(name)}").geturl())

    @property
    def path(self) -> Path | None:
        """None for a bucket."""
        return Path(self.uri) if Path(self.uri).is_absolute() else None

    def size(self) -> int | None:
        """The bytes of a file; None if there is none."""
        system, path = self._resolve()
        size: int | None = system.get_file_info(path).size
        return size

    def names(self) -> list[str]:
        """What a folder holds; nothing if it is absent."""
        from pyarrow.fs import FileSelector

        system, path = self._resolve()
        found = system.get_file_info(FileSelector(path, allow_not_found=True))
        return sorted(info.base_name for info in found)

    def open(self) -> Any:
        """A seekable binary stream."""
        system, path = self._resolve()
        return system.open_input_file(path)

    def read(self) -> bytes | None:
        try:
            with self.open() as stream:
                return bytes(stream.read())
        except FileNotFoundError:
            return None

    def write(self, content: bytes) -> None:
        if self.path:
            with atomic(self.path) as partial:
                partial.write_bytes(content)
        else:
            system, path = self._resolve()
            with system.open_output_stream(path, compression=None) as stream:
                stream.write(content)

    def upload(self, source: Path) -> None:
        if self.path:
            Location(str(source)).download(self.path)
        else:
            system, path = self._resolve()
            with source.open("rb") as file, system.open_output_stream(path, None) as stream:
                shutil.copyfileobj(file, stream, _BLOCK_BYTES)

    def download(self, target: Path) -> None:
        with self.open() as stream, atomic(target) as partial, partial.open("wb") as file:
            shutil.copyfileobj(stream, file, _BLOCK_BYTES)

    def delete(self) -> None:
        """Remove a file or a whole folder, if it is there."""
        system, path = self._resolve()
        with contextlib.suppress(FileNotFoundError):
            if system.get_file_info(path).is_file:
                system.delete_file(path)
            else:
                system.delete_dir(path)

    def _resolve(self) -> tuple[Any, str]:
        if self.path:
            return _file_system(None), self.uri
        parts = urlsplit(self.uri)
        bucket = parts._replace(path="").geturl()
        return _file_system(bucket), parts.netloc + unquote(parts.path).rstrip("/")


@functools.cache
def _file_system(bucket: str | None) -> Any:
    from pyarrow import ArrowException, fs

    try:
        return fs.FileSystem.from_uri(bucket)[0] if bucket else fs.LocalFileSystem()
    except ArrowException as error:
        raise OSError(f"cannot open {bucket}: {error}") from None
