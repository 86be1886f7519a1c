"""No secret of a tracking URI is printed, whatever its form."""

import shlex
import subprocess
import sys
from urllib.parse import quote, quote_plus, unquote

import pytest

from raygge import cli
from raygge.errors import InputError
from raygge.tracking import address as module
from raygge.tracking.address import TrackerAddress, hide_secrets, link
from raygge.tracking.views import runs_page
from tests.commands import free_port

# Every secret is made of these two words, so that a leak of either half shows.
SECRETS = [f"Zebra{mark}Quilt" for mark in ("", *"/@#? :&=;[%'\\é", "%2F", "://", "@x/y?z=")]
FORMS = [
    "http://ada:{}@HOST",
    "https://{}@HOST/mlflow",
    "postgresql+psycopg://ada:{}@HOST/db?sslmode=require",
    "http://HOST?access_token={}",
    "http://ada:pw@HOST/?a=1&sig={}&b=2",
    "http://HOST/?{}",
    "http://HOST/#{}",
    "mssql://HOST/db;pwd={}",
    "ada:{}@HOST",
    "//ada:{}@HOST",
    "http:/ada:{}@HOST",
    "HOST/?api_key={}",
]


@pytest.fixture(autouse=True)
def _no_known_secrets(monkeypatch):
    monkeypatch.setattr(module, "_known", set())
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


def leaks(text):
    return "zebra" in text.lower() or "quilt" in text.lower()


def resume_message(monkeypatch, capsys, *arguments):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(type(cli.app), "parse_args", interrupt)
    assert cli.run(["tune", *arguments]) == 130
    return capsys.readouterr().err


@pytest.mark.parametrize("form", FORMS)
def test_no_form_of_address_shows_its_secret(form, tmp_path, monkeypatch, capsys):
    for secret in SECRETS:
        uri = form.format(secret)
        try:
            address = TrackerAddress.choose(uri, tmp_path)
            assert address.uri == uri
            shown = [str(address), repr(address), link(uri, "/"), str(address.is_server)]
        except InputError as error:
            shown = [str(error)]
        shown.append(resume_message(monkeypatch, capsys, "--tracking-uri", uri))
        shown.append(resume_message(monkeypatch, capsys, f"--tracking-uri={uri}"))
        assert not list(filter(leaks, shown))


@pytest.mark.parametrize("form", FORMS)
def test_a_library_may_echo_a_secret_in_any_spelling(form):
    for secret in SECRETS:
        module._known.clear()
        uri = TrackerAddress(form.format(secret)).uri
        for text in (uri, secret):
            echoes = [text, repr(text), text.lower(), unquote(text), quote_plus(text)]
            echoes += [quote(quote(text, safe="")), *text.split("/"), *text.split("@")]
            for echo in echoes:
                hidden = hide_secrets(f"failed with {echo} (timeout)")
                assert not leaks(hidden)
                assert hidden.startswith("failed with ")
                assert hidden.endswith(" (timeout)")


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://ada:a/b c#d@HOST:5000/mlflow", "https://HOST:5000/mlflow"),
        ("http://[::1]:5000", "http://[::1]:5000"),
        ("mysql://ada:pw@HOST/db?charset=utf8&key=k", "mysql://HOST/db?charset=utf8&key=***"),
        ("http://HOST/?key=a@b", "http://***"),
        ("sqlite:////home/ada@lab/my runs;2/mlflow.db", None),
    ],
)
def test_the_public_parts_are_shown(uri, shown, tmp_path):
    assert str(TrackerAddress.choose(uri, tmp_path)) == (shown or uri)


def test_paths_and_buckets_in_a_message_are_kept():
    TrackerAddress("http://ada:Zebra@HOST")
    text = "cannot copy /home/ada/a@b to s3://bucket/lr=1?region=x, or sqlite:///a@b/mlflow.db."
    assert hide_secrets(text) == text


def test_a_link_has_no_query():
    found = link("https://ada:pw@HOST/mlflow/?sig=x", runs_page("3", None))
    assert found.startswith("https://HOST/mlflow/#/experiments/3/runs")


def test_secrets_in_the_environment_are_hidden(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://HOST?key=Zebra")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "a Quilt")
    assert hide_secrets("sent Zebra and a%20Quilt") == "sent *** and ***"


def test_the_resume_line_keeps_every_other_argument(monkeypatch, capsys):
    others = ["--out", "/home/ada@lab/runs", "--storage", "s3://bucket/runs?region=x"]
    others += ["--data", "me:v1@ada", "--set", "method.token=ada", "--tracking-uri"]
    message = resume_message(monkeypatch, capsys, *others, "http://ada:ada@HOST")
    assert shlex.join(["raygge", "tune", *others, "http://HOST"]) in message
    assert "secrets back" in message
    local = [*others, "sqlite:///ada@lab/mlflow.db"]
    assert resume_message(monkeypatch, capsys, *local).endswith(f"{shlex.join(local)}\n")


@pytest.mark.parametrize(
    "command", ["ui", "ui --port", "ui --tracking-url", "report", "status", "delete"]
)
def test_a_misplaced_address_is_not_echoed(command, capsys):
    assert cli.run([*command.split(), "http://ada:Zebra/ Quilt@HOST"]) == 2
    assert not leaks(capsys.readouterr().err)


def test_a_real_failure_to_connect_prints_no_secret():
    host = f"127.0.0.1:{free_port()}"
    uri = f"http://{host}/?access_token=Zebra Quilt"
    command = [sys.executable, "-m", "raygge", "ui", "--tracking-uri", uri]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode
    assert host in done.stderr
    assert not leaks(done.stdout + done.stderr)
