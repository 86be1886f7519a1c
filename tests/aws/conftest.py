import json
import logging
import os
import urllib.request

import pytest

from raygge.cli import run
from tests.aws.by_hand import BUCKET, REGION
from tests.faults.conftest import isolated  # noqa: F401


@pytest.fixture(scope="package")
def moto(isolated):  # noqa: F811
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def cloud(moto, monkeypatch, tmp_path):
    """A new account, and a laptop with an empty home that is signed in to it."""
    import boto3
    from botocore import handlers
    from moto.iam.models import SERVICE_NAME_CONVERSION

    from tests.aws.cloud import Cloud

    for name in [name for name in os.environ if name.startswith(("AWS_", "RAY_AUTH"))]:
        monkeypatch.delenv(name)
    (tmp_path / "laptop").mkdir()
    variables = {
        "AWS_ENDPOINT_URL": moto,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "HOME": str(tmp_path / "laptop"),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path / "laptop")
    urllib.request.urlopen(f"{moto}/moto-api/reset", data=b"").close()

    monkeypatch.setitem(SERVICE_NAME_CONVERSION, "spot", "EC2Spot")  # as AWS names that role
    account = Cloud()
    hooks = [("provide-client-params", account.record), ("before-call", account.answer)]
    monkeypatch.setattr(handlers, "BUILTIN_HANDLERS", [*handlers.BUILTIN_HANDLERS, *hooks])
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    account.make_bucket()
    account.requests.clear()
    return account


@pytest.fixture
def aws(cloud, capsys):
    """Run the command. Return its JSON with the checks by name, or else all that it printed."""

    def command(*flags, status=0, bucket=BUCKET, as_json=True):
        capsys.readouterr()
        arguments = ["aws", "--region", REGION, "--bucket", bucket, *map(str, flags)]
        ended = run(arguments + ["--json"] * as_json)
        out, err = capsys.readouterr()
        assert ended == status, out + err
        if not (as_json and out):
            return out + err
        result = json.loads(out)
        return result, {c["name"]: f"{c['status']}: {c['detail']}" for c in result["checks"]}

    return command
