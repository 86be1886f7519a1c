import os
import shutil
import socket
from pathlib import Path

import pytest

from tests.commands import Background, free_port, listens, require
from tests.faults.sweeps import Gate


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


@pytest.fixture(scope="session")
def isolated():
    """Other programs than raygge may call out, so they start only where there is no route."""
    alone = [name for _, name in socket.if_nameindex()] == ["lo"]
    quiet = (Path.home() / "ray_bootstrap_config.yaml").exists()
    require(alone and quiet, "needs a network namespace: run `make test-slow` as root")


@pytest.fixture(scope="module")
def bucket(isolated, tmp_path_factory):
    """The URI of a bucket on a real S3-compatible server."""
    from pyarrow import fs

    require(shutil.which("weed"), "needs SeaweedFS (`weed`) on the PATH")
    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    keys = {"AWS_ACCESS_KEY_ID": "raygge", "AWS_SECRET_ACCESS_KEY": "s3-secret-hunter2"}
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-s3", f"-s3.port={port}"]
    command += [f"-s3.port.grpc={free_port()}", "-master.volumeSizeLimitMB=2000", "-volume.max=8"]
    # Its sockets in /tmp are named after its ports, so two servers must not share the defaults.
    for part in ("master", "volume", "filer"):
        command += [f"-{part}.port={free_port()}", f"-{part}.port.grpc={free_port()}"]
    # In its first 15 s it makes only one volume, and a write that asks for the usual seven waits.
    env = os.environ | keys | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    with (
        Background(command, folder, env=env, cwd=folder) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in (keys | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
            patch.setenv(name, value)
        options = f"endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
        server.wait_for(lambda: listens(port), "the S3 server")
        system, name = fs.FileSystem.from_uri(f"s3://lab?{options}&allow_bucket_creation=true")
        system.create_dir(name)
        yield f"s3://lab/raygge?{options}"
