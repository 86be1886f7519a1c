"""MLflow's web application, open only to those who have the token. The server's process runs it."""

import hmac
import os
from pathlib import Path

from mlflow import server
from mlflow.server.fastapi_app import create_fastapi_app
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from raygge.files import digest
from raygge.tracking.server import TOKEN_VARIABLE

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
    """uvicorn calls this by name."""
    inner, token = create_fastapi_app(), os.environ.pop(TOKEN_VARIABLE)
    return Gate(inner, token) if token else inner
