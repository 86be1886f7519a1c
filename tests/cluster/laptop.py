"""What a researcher does with clusters/ssh.yaml. It runs on the "laptop" of tests/tools/test-hosts.

Everything here, `ray stop` included, reaches only those throw-away hosts.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import yaml

from raygge.data.builtin import generate
from tests.cluster.recipes import recipe
from tests.commands import Background, listens, saved_epochs, wait_for
from tests.faults.sweeps import GATE_EPOCH, Gate
from tests.models import tiny_text
from tests.support import ROOT

HEAD, WORKER = os.environ["TEST_HOSTS_IPS"].split()
SHARED = Path(os.environ["TEST_HOSTS_SHARED"])
SCRATCH = Path(tempfile.mkdtemp())
CLUSTER = SCRATCH / "ssh.yaml"
SWEEP = "python -m raygge.tune --space hqd_em --data /tmp/data --preset small --seeds 0"
# The data is then on the head alone.
_PLACES = {"datasets/vqa-cp-v2": SCRATCH / "data", "/shared/vqa-cp-v2": "/tmp/data"}
UP, SEND, TUNE, FOLLOW, STOP, RESUME, UI, DOWN = recipe(
    "Your own hosts", _PLACES | {"clusters/ssh.yaml": CLUSTER}
)


def call(*command, status=0):
    print("+", shlex.join(map(str, command)), flush=True)
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900)
    assert done.returncode == status, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout + done.stderr


def on(host, command, status=0):
    return call("ssh", host, command, status=status)


def read(path):
    return json.loads(on(HEAD, f"cat {path}"))


def get(url, open_url=urllib.request.urlopen):
    try:
        with open_url(url, timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""
    except OSError:
        return None, ""


def edit_cluster_file():
    """Only the lines marked EDIT, and one CPU for each host."""
    config = yaml.safe_load((ROOT / "clusters/ssh.yaml").read_text())
    config["provider"] |= {"head_ip": HEAD, "worker_ips": [WORKER]}
    config["auth"] = {
        "ssh_user": os.environ["TEST_HOSTS_USER"],
        "ssh_private_key": os.environ["TEST_HOSTS_KEY"],
    }
    setup = config["setup_commands"]
    setup[0] = setup[0].replace("/shared/raygge", shlex.join([str(SHARED), sys.prefix]))
    for role in ("head", "worker"):
        config[f"{role}_start_ray_commands"][-1] += " --num-cpus=1 --object-store-memory=100000000"
    CLUSTER.write_text(yaml.safe_dump(config))


def bring_up():
    edit_cluster_file()
    generate(SCRATCH / "data", {"train": 600, "val": 201, "test": 150})
    call(*UP, "--yes", "--no-config-cache")
    call(*SEND)
    call("ray", "rsync-up", CLUSTER, f"{tiny_text()}/", "/tmp/model/")
    wait_for(lambda: "/2.0 CPU" in on(HEAD, "ray status"), "the worker to join")


def unshared_storage_is_refused():
    said = on(HEAD, f"{SWEEP} --storage /tmp/not-shared", status=2)
    assert "host2 does not see what the driver wrote" in said, said


def one_trial_spans_both_nodes():
    command = f"{SWEEP} --name wide --workers 2 --trials 1 --set train.epochs=2"
    command += " --set backbone.text_encoder=/tmp/model"
    said = call("ray", "exec", CLUSTER, command)
    assert "Copying the dataset" in said, said
    assert "host2: Fetching the dataset" in said, said
    assert read("runs/wide/result.json")["best"]["state"] == "complete"
    assert "dataset.h5" in on(WORKER, "find ~/.cache/raygge/datasets")
    assert "model.safetensors" in on(WORKER, "find ~/.cache/raygge/models")


def cut_the_connection():
    """Ray's SSH commands share one connection, which takes orders on a socket."""
    for path in Path("/tmp").glob("ray_ssh_*/*/*"):
        subprocess.run(["ssh", "-S", path, "-O", "exit", HEAD], capture_output=True)


def both_nodes_train():
    running = read("runs/first/status.json")["running"]
    return sum(run["silent_seconds"] is not None for run in running) == 2


def a_sweep_survives_the_laptop_a_stop_and_a_lost_node():
    with Background(["ray", "dashboard", CLUSTER], SCRATCH) as tunnel:
        tunnel.wait_for(lambda: listens(8265), "the dashboard's tunnel")
        assert wait_for(lambda: get("http://127.0.0.1:8265/api/jobs/")[0], "an answer") == 401
    assert get(f"http://{HEAD}:8265")[0] is None  # loopback only

    gate = Gate(SHARED, "hqd_em")
    flags = f"--seeds 0 --trials 3 --set train.epochs=3 --set method.name={gate.method}"
    command = [*TUNE[:-1], f"{TUNE[-1]} {flags} && {FOLLOW[-1]}"]
    with Background(command, SCRATCH, stdin=subprocess.PIPE) as connection:
        connection.wait_for(lambda: "Running 2 at once" in connection.stdout, "the sweep's log")
        cut_the_connection()
        assert connection.process.wait(120) != 0
    wait_for(lambda: [*saved_epochs(SHARED).values()] == [GATE_EPOCH] * 2, "a trial on each node")
    assert "Stopped first" in call(*STOP)
    assert read(SHARED / "first/status.json")["reason"] == "it was interrupted."

    call(*RESUME)
    wait_for(both_nodes_train, "the trials to resume")
    on(WORKER, "ray stop --force")
    gate.open()
    said = call(*FOLLOW)
    assert said.index("Interrupted") < said.index("lost a worker") < said.index("The winner's")

    result = read("runs/first/result.json")
    assert [(trial["state"], trial["epochs"]) for trial in result["trials"]] == [
        ("complete", 3)
    ] * 3
    checked = on(HEAD, f"cd {shlex.quote(str(ROOT))} && python -m tests.cluster.head ~/runs/first")
    assert "host1 host2" in checked, checked
    return result


def the_ui_opens_through_a_tunnel(result):
    with Background(UI, SCRATCH, stdin=subprocess.PIPE) as tunnel:
        printed = r"Open (http://127\.0\.0\.1:5000/\?token=\w{32})"
        link = tunnel.wait_for(lambda: re.search(printed, tunnel.stdout), "the UI's link")[1]
        run = f"http://127.0.0.1:5000/api/2.0/mlflow/runs/get?run_id={result['run_id']}"
        assert get(run)[0] == 403
        browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
        assert get(link, browser.open)[0] == 200
        status, text = get(run, browser.open)
        assert (status, json.loads(text)["run"]["info"]["status"]) == (200, "FINISHED")
        winner = get(run.replace(result["run_id"], result["best"]["run_id"]), browser.open)[1]
        assert json.loads(winner)["run"]["info"]["status"] == "FINISHED"
        assert get(f"http://{HEAD}:5000")[0] is None  # loopback only


if __name__ == "__main__":
    bring_up()
    unshared_storage_is_refused()
    one_trial_spans_both_nodes()
    the_ui_opens_through_a_tunnel(a_sweep_survives_the_laptop_a_stop_and_a_lost_node())
    call(*DOWN, "--yes")
    wait_for(lambda: "gcs_server" not in on(HEAD, "ps -e"), "the head to stop")
    print("the cluster went up, lost nothing, and came down")
