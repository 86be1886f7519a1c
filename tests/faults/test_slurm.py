import contextlib
import json
import os
import sys
from pathlib import Path

import pytest

from tests.cluster.recipes import recipe
from tests.commands import Background, result_here
from tests.support import ROOT

SCONTROL = 'if [[ $2 == node ]]; then echo " NodeAddr=localhost "; else tr , "\\n" <<<"$3"; fi'
AT_HOME = """
import os
from raygge.methods import method_class


class AtHome(method_class("hqd_em")):
    def train_step(self, batch, step):
        assert os.environ["HOME"] == {home!r}
        return super().train_step(batch, step)
"""


@pytest.mark.slow
def test_the_batch_script_starts_ray_and_runs_a_sweep_on_it(isolated, tiny, tmp_path):
    """With stand-ins for Slurm's two commands, on one node."""
    (tools := tmp_path / "bin").mkdir()
    srun = f'echo "$@" >>{tmp_path}/steps; while [[ $1 == --* ]]; do shift; done; exec "$@" >&2'
    for name, body in {"scontrol": SCONTROL, "srun": srun}.items():
        (tools / name).write_text(f"#!/bin/bash\n{body}\n")
        (tools / name).chmod(0o755)
    environment = os.environ | {
        "PATH": os.pathsep.join([str(tools), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "USER": "test",
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NODELIST": "node1",
        "SLURM_CPUS_PER_TASK": "1",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    # This TMPDIR is too long for a socket, and Ray could not write its address under it.
    temporary = tmp_path / ("long" * 20)
    (in_the_way := temporary / "ray/ray_current_cluster").mkdir(parents=True)
    environment["TMPDIR"] = str(temporary)
    del environment["RAY_TMPDIR"]
    (tmp_path / "mine.py").write_text(AT_HOME.format(home=os.environ["HOME"]))
    places = {"/shared/vqa-cp-v2": tiny.path.parent, "clusters/": f"{ROOT}/clusters/"}
    (_, *submitted), (_, *status), _ = recipe("Slurm", places)
    script = ["bash", *submitted, "--trials=1", "--seeds=0", "--json"]
    script += ["--set=train.epochs=1", "--set=method.name=mine.py:AtHome"]
    with Background(script, tmp_path, env=environment, cwd=tmp_path) as job:
        job.wait_for(lambda: job.descendants() and "Joining" in job.stderr, "the sweep to start")
        assert job.process.wait(600) == 0, job.stderr
    assert "Joining the Ray cluster at 127.0.0.1:20070" in job.stderr
    assert json.loads(job.stdout)["best"]["state"] == "complete"
    with contextlib.chdir(tmp_path):
        assert result_here(*status)["state"] == "finished"
    steps = (tmp_path / "steps").read_text().splitlines()
    assert all("--cpus-per-task=1 " in step for step in steps)
    assert " mkdir -m 700 /tmp/raygge-" in steps[0]
    assert not Path(steps[0].split()[-1]).exists()
    assert in_the_way.exists()

    environment["SLURM_JOB_NODELIST"] = "node1,node2"
    with Background(script, tmp_path, env=environment, cwd=tmp_path) as job:
        assert job.process.wait(600) == 2
    assert "node1 has only a loopback address" in job.stderr
