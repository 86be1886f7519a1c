"""The address of MLflow's tracker, and how it is shown without giving a secret away.

An address is shown by an allow-list: its scheme, host, port and path, and a few harmless options.
All the rest counts as secret, and is also removed from the messages of libraries.
"""

import functools
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from urllib.parse import quote, unquote

from raygge.errors import InputError
from raygge.results import layout

_SQLITE = "sqlite:///"
_HIDDEN = "***"
_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]*://"
# Buckets are left alone: `--storage` refuses credentials, and its errors must name the place.
_URI_IN_TEXT = re.compile(rf"""\b(?!s3:|gs:){_SCHEME}\S*[^\s'".,:;)]""")
# This matches a host, a port and a path, up to where the options begin.
_PLACE = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]*)(:[0-9]+)?(/[^@?#;&=]*)?(?=[?#;&]|\Z)")
_PUBLIC_OPTION = re.compile(
    r"(charset|connect_timeout|driver|host|port|sslmode)=[\w./+ -]*|[a-z_]+=(0|1|true|false)"
)
_ARN = re.compile(r"arn:[\w-]+:[\w-]+:[\w-]*:\d*:[\w/-]+")  # SageMaker's address has no secret.
_WORD = re.compile(r"[^\W_]+")
_SECRET_VARIABLES = ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")

_known: set[str] = set()
"""The URI of every address that the process has made, for `hide_secrets`."""


@dataclass(frozen=True, repr=False)
class TrackerAddress:
    uri: str
    """The URI may hold secrets, so show `str(address)` instead."""
    is_default: bool = False
    """Whether this is the store that raygge makes in `--out`, and so may upgrade or remake."""

    def __post_init__(self) -> None:
        _known.add(self.uri)

    @classmethod
    def choose(cls, given: str | None, out: Path) -> "TrackerAddress":
        """Take `--tracking-uri`, else `MLFLOW_TRACKING_URI`, else a SQLite file in `out`."""
        uri = given or os.environ.get("MLFLOW_TRACKING_URI")
        if not uri or uri.startswith(_SQLITE):
            path = Path(unquote(uri.removeprefix(_SQLITE))) if uri else out / layout.MLFLOW_STORE
            # SQLAlchemy reads ? as the start of options, and % as an escape.
            escaped = re.sub("[%?]", lambda m: quote(m[0]), str(path.absolute()))
            return cls(_SQLITE + escaped, path.absolute() == out.absolute() / layout.MLFLOW_STORE)
        address = cls(uri.strip())
        if re.match(r"databricks(-uc)?(://|$)", address.uri, re.IGNORECASE):
            raise InputError(
                "raygge cannot record to Databricks, which needs workspace paths for experiments "
                "and keeps artifacts its own way. Write http://HOST:PORT or sqlite:///FILE."
            )
        if _scheme(address.uri).lower() in ("", "file://") and not address.is_plugin:
            raise InputError(
                f"the tracking URI '{address}' is neither a server nor a database. "
                "Write http://HOST:PORT or sqlite:///FILE, or install MLflow's plug-in for it."
            )
        return address

    @property
    def file(self) -> Path | None:
        if not self.uri.startswith(_SQLITE):
            return None
        return Path(unquote(self.uri.removeprefix(_SQLITE)))

    @property
    def is_server(self) -> bool:
        return _scheme(self.uri).lower() in ("http://", "https://")

    @property
    def is_plugin(self) -> bool:
        """Whether an installed plug-in of MLflow's serves it, as SageMaker's does `arn:`."""
        scheme = self.uri.partition(":")[0].lower()
        return not self.file and scheme in entry_points(group="mlflow.tracking_store").names

    @functools.cached_property
    def is_database(self) -> bool:
        """Whether raygge writes to the store itself. Any other tracker keeps the artifacts too."""
        return not (self.is_server or self.is_plugin)

    def __str__(self) -> str:
        return _divide(self.uri)[0]


def hide_secrets(text: str) -> str:
    """Remove the secrets of this process's addresses from `text`, and those of any URI in it."""
    secrets = {os.environ.get(name, "") for name in _SECRET_VARIABLES}
    for uri in {*_known, os.environ.get("MLFLOW_TRACKING_URI", "")}:
        secrets |= _divide(uri)[1]
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = re.sub(_spellings(secret), _HIDDEN, text, flags=re.IGNORECASE)
    return _URI_IN_TEXT.sub(lambda uri: _divide(uri[0])[0], text)


def cause_of(error: BaseException) -> str:
    """Return the innermost error's first line. The outer ones repeat the request."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return hide_secrets((str(error) or type(error).__name__).splitlines()[0])[:200]


def without_secrets(arguments: Sequence[str]) -> list[str]:
    """Return a command's arguments with its tracking URI as that may be shown."""
    shown = []
    for previous, argument in itertools.pairwise(["", *arguments]):
        flag, sign, value = argument.partition("=")
        if re.fullmatch("--tracking[-_]uri", previous):
            argument = str(TrackerAddress(argument))
        elif sign and re.fullmatch("--tracking[-_]uri", flag):
            argument = f"{flag}={TrackerAddress(value)}"
        shown.append(argument)
    return shown


def link(server: str, page: str) -> str:
    """Return the URL of a server's page, without secrets or options."""
    return _divide(server)[0].partition("?")[0].rstrip("/") + page


def _scheme(uri: str) -> str:
    found = re.match(_SCHEME, uri)
    return found[0] if found else ""


def _divide(uri: str) -> tuple[str, set[str]]:
    """Return the form of `uri` that may be shown, and the texts that must not be."""
    if uri.startswith((_SQLITE, "file:///")) or _ARN.fullmatch(uri):
        return uri, set()
    scheme = _scheme(uri)
    rest = uri.removeprefix(scheme)
    # A secret may hold any character, so the host may come first or follow any @.
    starts = [0, *(sign.end() for sign in re.finditer("@", rest))]
    places = [place for start in starts if (place := _PLACE.match(rest, start))]
    if len(places) != 1:
        return scheme + _HIDDEN, _pieces([rest], scheme)
    (place,) = places
    credentials = rest[: place.start()].removesuffix("@")
    user, _, password = credentials.partition(":")
    query, _, fragment = rest[place.end() :].partition("#")
    # A user's name with no password is a token.
    options, private = [], [password or user, fragment]
    for option in filter(None, query[1:].split("&")):
        if not _PUBLIC_OPTION.fullmatch(option):
            value = re.sub(r"^[a-z_]+=(?=[^=])", "", option)
            private.append(value)
            option = option.removesuffix(value) + _HIDDEN
        options.append(option)
    shown = scheme + place[0]
    if options:
        shown += "?" + "&".join(options)
    return shown, {credentials, user and f"{user}:", *_pieces(private, shown)}


def _pieces(secrets: list[str], shown: str) -> set[str]:
    """Return the secrets and their words, since a library may cut one at any punctuation."""
    words = _WORD.findall(" ".join([*secrets, *map(unquote, secrets)]))
    return {*secrets, *(set(words) - set(_WORD.findall(shown)))}


def _spellings(secret: str) -> str:
    """Return a pattern that matches `secret` as it is, percent-encoded, or escaped by `repr`."""
    pattern = ""
    for character in secret:
        encoded = "".join(f"%(?:25)*{byte:02x}" for byte in os.fsencode(character))
        plain = "[ +]" if character == " " else re.escape(character)
        pattern += rf"(?:{encoded}|\\?{plain})"
    if len(secret) > 7:
        return pattern
    # A short secret is matched only as a whole word, since it may be part of many others.
    return rf"(?:(?<![^\W_])|(?<=%..)|(?<=%25..)){pattern}(?![^\W_])"
