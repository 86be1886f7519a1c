"""Starts MLflow's own server on loopback, for one person to review results."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from raygge.errors import InputError, RunError
from raygge.tracking.address import TrackerAddress, hide_secrets

TOKEN_VARIABLE = "RAYGGE_UI_TOKEN"
_HOST = "127.0.0.1"
_START_SECONDS = 180


def free_port(wanted: int | None) -> int:
    """`wanted` if it is free. Without one, the first free port from 5000, which macOS may hold."""
    for port in [wanted] if wanted is not None else range(5000, 5020):
        with socket.socket() as probe, contextlib.suppress(OSError, OverflowError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((_HOST, port))
            return int(probe.getsockname()[1])
    raise InputError(f"cannot listen on port {wanted or 5000}. Choose another with --port.")


@contextlib.contextmanager
def serve(
    address: TrackerAddress, port: int, token: str = ""
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Yield the server's URL and process once it answers. Only the `token`, if any, opens it."""
    from mlflow.server import constants

    url = f"http://{_HOST}:{port}"
    command = [sys.executable, "-m", "uvicorn", "--factory", "raygge.tracking.gate:application"]
    command += ["--app-dir", str(Path(__file__).parents[2]), "--no-access-log", "--workers", "1"]
    # Secrets go by environment, since any user can read a command line. The job runner serves
    # only MLflow's GenAI features.
    environment = os.environ | {
        TOKEN_VARIABLE: token,
        constants.BACKEND_STORE_URI_ENV_VAR: address.uri,
        constants.SERVE_ARTIFACTS_ENV_VAR: "true",
        constants.ARTIFACT_ROOT_ENV_VAR: "mlflow-artifacts:/",
        constants.ARTIFACTS_DESTINATION_ENV_VAR: "./mlartifacts",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with (
        tempfile.TemporaryDirectory(prefix="raygge-") as scratch,
        open(f"{scratch}/log", "w+") as log,
    ):
        server = subprocess.Popen(
            [*command, "--host", _HOST, "--port", str(port)],
            env=environment,
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_healthy(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RunError(
                        f"MLflow's server did not start:\n{hide_secrets(log.read())[-2000:]}"
                    )
                time.sleep(0.2)
            yield url, server
        finally:
            server.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(5)
            server.kill()
            server.wait()


def _is_healthy(url: str) -> bool:
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{url}/health", timeout=2):
            return True
    except OSError:
        return False
