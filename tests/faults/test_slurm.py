import json
import os
import sys
from pathlib import Path

import pytest

from tests.commands import Background
from tests.faults.sweeps import arguments
from tests.support import ROOT


@pytest.mark.slow
def test_the_batch_script_starts_ray_and_runs_a_sweep_on_it(isolated, tiny, tmp_path, gate):
    """With stand-ins for Slurm's two commands, on one node."""
    (tools := tmp_path / "bin").mkdir()
    srun = f'echo "$@" >>{tmp_path}/steps; while [[ $1 == --* ]]; do shift; done; exec "$@" >&2'
    for name, body in {"scontrol": "echo localhost", "srun": srun}.items():
        (tools / name).write_text(f"#!/bin/bash\n{body}\n")
        (tools / name).chmod(0o755)
    environment = os.environ | {
        "PATH": os.pathsep.join([str(tools), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "USER": "test",
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NODELIST": "localhost",
        "SLURM_CPUS_PER_TASK": "1",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    # This TMPDIR is too long for a socket, and Ray could not write its address under it.
    temporary = tmp_path / ("long" * 20)
    (in_the_way := temporary / "ray/ray_current_cluster").mkdir(parents=True)
    environment["TMPDIR"] = str(temporary)
    del environment["RAY_TMPDIR"]
    command = arguments(tiny, tmp_path, "--trials", 1, "--set", "train.epochs=1", "--json")
    script = ["bash", ROOT / "clusters/slurm.sbatch", *command]
    with Background(script, tmp_path, env=environment, cwd=tmp_path) as job:
        job.wait_for(lambda: job.descendants() and "Joining" in job.stderr, "the sweep to start")
        assert job.process.wait(600) == 0, job.stderr
    assert "Joining the Ray cluster at 127.0.0.1:20007" in job.stderr
    assert json.loads(job.stdout)["best"]["state"] == "complete"
    assert (tmp_path / "storage/sweep/snapshot.zip").exists()
    steps = (tmp_path / "steps").read_text().splitlines()
    assert all("--cpus-per-task=1 " in step for step in steps)
    assert " mkdir -m 700 /tmp/raygge-" in steps[0]
    assert not Path(steps[0].split()[-1]).exists()
    assert in_the_way.exists()
