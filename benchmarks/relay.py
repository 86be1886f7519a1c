"""A TCP relay in front of an S3 server, to count, slow or cut what passes between the two."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator
from urllib.parse import parse_qs, urlsplit

Watcher = Callable[[bytes, bool], None]
"""Sees each piece, and whether the server sent it. It may wait, or raise `OSError` to cut."""


@contextlib.contextmanager
def relayed(uri: str, watch: Watcher) -> Iterator[str]:
    """Yield a URI that reaches `uri`, which must have an `endpoint_override`, through `watch`."""
    (endpoint,) = parse_qs(urlsplit(uri).query)["endpoint_override"]
    host, _, port = endpoint.rpartition(":")

    def pump(source: socket.socket, target: socket.socket, from_server: bool) -> None:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            while piece := source.recv(1 << 20):
                watch(piece, from_server)
                target.sendall(piece)
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def serve(client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.create_connection((host, port)) as server:
            back = threading.Thread(target=pump, args=(server, client, True), daemon=True)
            back.start()
            pump(client, server, False)
            back.join()

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield uri.replace(endpoint, f"127.0.0.1:{listener.getsockname()[1]}")
        finally:
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
