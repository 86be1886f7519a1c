"""raygge as it is installed, away from the checkout."""

import ast
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from pathlib import Path

import pytest
import yaml

from raygge.installation import shipped
from tests.support import ROOT

NOBODY = 65534
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
WRITE_CLUSTER_FILE = """
from raygge.aws.cluster_file import Place, Template
from raygge.aws.machines import Image, InstanceType
image, worker = Image("ami-1", "GPU", "/dev/sda1", 75), InstanceType("g5.xlarge", 4, 1)
print(Template().filled(Place("raygge-me", "us-east-1", ["us-east-1a"]), "lab", image, worker, 1))
"""
EXTRAS = [x for name, own in PROJECT["optional-dependencies"].items() if name != "dev" for x in own]


def test_every_import_is_a_declared_dependency_with_both_bounds():
    declared = {re.match(r"[\w-]+", line)[0]: line for line in PROJECT["dependencies"] + EXTRAS}
    assert [line for line in declared.values() if not re.search(r">=.*,<", line)] == []
    imported = {
        name.partition(".")[0]
        for path in (ROOT / "raygge").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in ([node.module] if hasattr(node, "module") else [a.name for a in node.names])
    }
    owners = importlib.metadata.packages_distributions()
    for name in imported - {"raygge", *sys.stdlib_module_names}:
        assert {owner.lower() for owner in owners[name]} & declared.keys(), name


@pytest.fixture
def home():
    """Unlike pytest's folders, another user can reach it."""
    with tempfile.TemporaryDirectory(prefix="raygge user ") as folder:
        Path(folder).chmod(0o777)
        yield Path(folder)


@pytest.mark.wheel
def test_the_wheel_runs_the_main_job_for_an_ordinary_user(home):
    """Its dependencies are borrowed from this environment, which spares a second download."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", home, ROOT], check=True)
    venv.create(home / "env", symlinks=True)
    python = home / "env/bin/python"
    subprocess.run(
        [*pip, "--python", python, "install", "--no-deps", *home.glob("*.whl")], check=True
    )
    (packages,) = home.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert (packages / "raygge/py.typed").exists()

    as_user = {"cwd": home, "env": {"HOME": str(home), "PATH": os.defpath}, "text": True}
    if os.getuid() == 0:
        nobody = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        readable = [shutil.which("test"), "-r", sysconfig.get_path("purelib"), "-a", "-x", python]
        # A checkout under /root is closed to everyone else.
        as_user |= nobody if subprocess.run(readable, **nobody).returncode == 0 else {}

    def output(*command):
        done = subprocess.run(command, capture_output=True, timeout=400, **as_user)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert output(python, "-c", "import raygge; print(raygge.__file__)").startswith(str(home))
    names = json.loads(output(home / "env/bin/raygge", "list", "--json"))
    assert set(names["spaces"]) == set(shipped())
    assert set(names["studies"]) == set(shipped("studies"))
    flags = ["--trials", "2", "--seeds", "1", "--set", "train.epochs=1", "--address", "local"]
    result = json.loads(output(python, "-m", "raygge.tune", "--space", "hqd_em", *flags, "--json"))
    assert [row["n"] for row in result["results"]] == [1, 1, 1]
    assert Path(result["directory"]).parent == home / "runs"
    assert "<table" in Path(result["directory"], "report/report.html").read_text()

    # A cluster's node installs what the file that `raygge aws` writes has mounted on it.
    cluster = yaml.safe_load(output(python, "-c", WRITE_CLUSTER_FILE))
    for remote, local in cluster["file_mounts"].items():
        assert Path(local).is_relative_to(packages)
        (mounted := home / remote.removeprefix("~/")).parent.mkdir(exist_ok=True)
        (shutil.copytree if Path(local).is_dir() else shutil.copy)(local, mounted)
    editable = ["install", "--no-deps", "--editable", home / "raygge-source"]
    subprocess.run([*pip, "--python", python, *editable], check=True)
    found = output(
        python, "-c", "from raygge.installation import find; print(find('space', 'hqd_em'))"
    )
    assert Path(found.strip()).is_relative_to(home / "raygge-source")
