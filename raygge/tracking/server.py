"""MLflow's own server on loopback, open only to the one person who has its token."""

import contextlib
import hmac
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from raygge.errors import InputError, RunError
from raygge.files import digest
from raygge.tracking.address import TrackerAddress, hide_secrets

_TOKEN_VARIABLE = "RAYGGE_UI_TOKEN"
_HOST = "127.0.0.1"
_START_SECONDS = 180


def free_port(wanted: int | None) -> int:
    """Return `wanted` if it is free, or by default the first free one from 5000."""
    # macOS may hold 5000 itself.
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
    command = [sys.executable, "-m", "uvicorn", "--factory", "raygge.tracking.server:application"]
    command += ["--app-dir", str(Path(__file__).parents[2]), "--no-access-log", "--workers", "1"]
    # Secrets go by environment, since any user can read a command line. The job runner serves
    # only MLflow's GenAI features.
    environment = os.environ | {
        _TOKEN_VARIABLE: token,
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


_REFUSAL = "Open the whole link that `raygge ui` printed. Each start prints a new one.\n"

# MLflow copies a saved view's filter into the address, and skips the view wherever it finds one
# there. Without this script, a reload or Back would lose the view's columns and charts.
# The last line keeps MLflow's chat panel from opening by itself, over half of the charts' width.
_KEEP_VIEW = """<script>
function keepView() {
  const [page, query] = location.hash.split("?"), options = new URLSearchParams(query);
  if (!options.has("viewStateShareKey")) return;
  ["searchFilter", "orderByKey", "orderByAsc", "startTime", "lifecycleFilter", "datasetsFilter",
    "modelVersionFilter"].forEach(name => options.delete(name));
  history.replaceState(history.state, "", `${page}?${options}`);
}
keepView();
addEventListener("popstate", keepView);
localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
</script>"""


class Gate:
    """A browser trades the token in its link for a cookie. A script sends it as a bearer token."""

    def __init__(self, inner: ASGIApp, token: str) -> None:
        from mlflow import server

        self._inner, self._token = inner, token
        self._cookie = f"raygge-{digest(token)}"  # The servers on all ports share their cookies.
        page = Path(str(server.app.static_folder), "index.html").read_text(encoding="utf-8")
        self._page = page.replace("</head>", f"{_KEEP_VIEW}</head>")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        own = None if scope["type"] == "lifespan" else self._answer(HTTPConnection(scope))
        await (own or self._inner)(scope, receive, send)

    def _answer(self, request: HTTPConnection) -> Response | None:
        """Return the gate's own response, or None to let MLflow answer."""
        path = request.scope["path"]
        if path == "/" and self._is_token(request.query_params.get("token", "")):
            response = RedirectResponse("./", 303)  # The browser keeps the link's #page.
            response.set_cookie(self._cookie, self._token, httponly=True, samesite="lax")
            return response
        if path != "/health" and not self._is_admitted(request):
            return PlainTextResponse(_REFUSAL, 403)
        return HTMLResponse(self._page) if path == "/" else None

    def _is_admitted(self, request: HTTPConnection) -> bool:
        headers = request.headers
        if self._is_token(headers.get("authorization", "").removeprefix("Bearer ")):
            return True
        # A browser adds the cookie also to the requests of a page from another port.
        is_own_page = headers.get("origin") in (None, f"http://{headers.get('host')}")
        return is_own_page and self._is_token(request.cookies.get(self._cookie, ""))

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(), self._token.encode())


def application() -> ASGIApp:
    """uvicorn calls this by name, in the server's process."""
    from mlflow.server.fastapi_app import create_fastapi_app

    inner, token = create_fastapi_app(), os.environ.pop(_TOKEN_VARIABLE)
    return Gate(inner, token) if token else inner
