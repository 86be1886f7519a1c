"""Times a large file's way to a bucket and back, in blocks side by side and as one serial stream.

    python -m benchmarks.transfers s3://BUCKET/PREFIX [--megabytes N] [--distant]

The serial stream is the one that checkpoints take. `--distant` is for a server on this machine: a
relay adds 30 ms to each request, and holds each connection to 50 MB/s. Each time is the median of
three, taken in turns, and leaves out the check against a fingerprint. The files are removed.
"""

import argparse
import contextlib
import filecmp
import os
import statistics
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from benchmarks.relay import relayed
from raygge.data import transfers
from raygge.files import put_in_place
from raygge.storage import Location

_LATENCY_SECONDS, _BYTES_A_SECOND = 0.03, 50e6


def _delay(piece: bytes, from_server: bool) -> None:
    is_request = not from_server and piece.startswith((b"GET ", b"HEAD ", b"PUT ", b"POST "))
    time.sleep(len(piece) / _BYTES_A_SECOND + _LATENCY_SECONDS * is_request)


def one_round(source: Path, folder: Location) -> dict[tuple[str, str], float]:
    """Return the seconds of each direction by each means."""
    whole, copy = folder / "whole", source.with_name("copy")

    def upload() -> None:
        index = transfers.upload_parts(source, folder / "split", lambda amount: None)
        index.publish(folder / "split")

    def download() -> None:
        found = transfers.find(whole)
        assert found
        partial = transfers.Download(found, source.with_name("partial"), "copy")
        partial.finish(lambda amount: None)
        put_in_place(partial.file, copy)
        partial.discard()

    ways: dict[tuple[str, str], Callable[[], None]] = {
        ("upload", "serial"): lambda: whole.upload(source),
        ("upload", "blocks"): upload,
        ("download", "serial"): lambda: whole.download(copy),
        ("download", "blocks"): download,
    }
    seconds = {}
    try:
        for way, move in ways.items():
            started = time.perf_counter()
            move()
            seconds[way] = time.perf_counter() - started
            if way[0] == "download":
                assert filecmp.cmp(source, copy, shallow=False)
                copy.unlink()
    finally:
        parts = folder / "split.parts"
        for file in (whole, *(parts / name for name in parts.names())):
            file.delete()
        parts.delete_if_empty()
        folder.delete_if_empty()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("uri")
    parser.add_argument("--megabytes", type=int, default=512)
    parser.add_argument("--distant", action="store_true")
    given, times = parser.parse_args(), defaultdict(list)
    if given.distant and "endpoint_override=" not in given.uri:
        parser.error("--distant needs a URI with an endpoint_override")
    route = relayed(given.uri, _delay) if given.distant else contextlib.nullcontext(given.uri)
    with route as uri, tempfile.TemporaryDirectory(prefix="raygge-") as scratch:
        with (source := Path(scratch, "source")).open("wb") as file:
            file.writelines(os.urandom(10**6) for _ in range(given.megabytes))
        for _ in range(3):
            folder = Location.parse(uri, "the URI") / f"benchmark-{uuid.uuid4().hex}"
            for way, seconds in one_round(source, folder).items():
                times[way].append(seconds)
    for direction in ("download", "upload"):
        serial, blocks = (statistics.median(times[direction, way]) for way in ("serial", "blocks"))
        print(
            f"{direction}: serial {given.megabytes / serial:.0f} MB/s, in blocks "
            f"{given.megabytes / blocks:.0f} MB/s, {serial / blocks:.1f} times as fast"
        )


if __name__ == "__main__":
    main()
