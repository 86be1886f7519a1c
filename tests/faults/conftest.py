import os
import shutil
import socket
from pathlib import Path

import pytest

from tests.commands import Background, free_port, listens, require
from tests.faults.sweeps import Gate

_KEYS = {"AWS_ACCESS_KEY_ID": "raygge", "AWS_SECRET_ACCESS_KEY": "s3-secret-hunter2"}


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


@pytest.fixture(scope="session")
def isolated():
    """Other programs than raygge may call out, so they start only where there is no route."""
    alone = [name for _, name in socket.if_nameindex()] == ["lo"]
    quiet = (Path.home() / "ray_bootstrap_config.yaml").exists()
    require(alone and quiet, "needs a network namespace: run `make test-slow` as root")


@pytest.fixture(scope="session")
def s3_port(isolated, tmp_path_factory):
    """One real S3-compatible server for all tests, as it holds up writes in its first 15 s."""
    require(shutil.which("weed"), "needs SeaweedFS (`weed`) on the PATH")
    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-s3", f"-s3.port={port}"]
    command += [f"-s3.port.grpc={free_port()}", "-master.volumeSizeLimitMB=64", "-volume.max=64"]
    command += ["-s3.port.iceberg=0"]  # or it takes port 8181, and dies if another server has that
    # Its sockets in /tmp are named after its ports, so two servers must not share the defaults.
    for part in ("master", "volume", "filer"):
        command += [f"-{part}.port={free_port()}", f"-{part}.port.grpc={free_port()}"]
    with Background(command, folder, env=os.environ | _KEYS, cwd=folder) as server:
        server.wait_for(lambda: listens(port), "the S3 server")
        yield port


@pytest.fixture(scope="module")
def bucket(s3_port, request):
    """The URI of an empty place in a bucket on that server."""
    from pyarrow import fs

    with pytest.MonkeyPatch.context() as patch:
        for name, value in (_KEYS | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
            patch.setenv(name, value)
        options = f"endpoint_override=127.0.0.1:{s3_port}&scheme=http&region=us-east-1"
        system, name = fs.FileSystem.from_uri(f"s3://lab?{options}&allow_bucket_creation=true")
        system.create_dir(name)
        yield f"s3://lab/{request.path.stem}?{options}"
