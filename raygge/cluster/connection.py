"""Joins a running Ray cluster, or starts a private one that binds to loopback and calls nobody."""

import contextlib
import gc
import io
import logging
import os
import secrets
import shlex
import shutil
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml

from raygge.errors import InputError, RunError

# Ray reads most of these when it is imported.
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the current folder, data included, and install it afresh.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_SCHEDULER_EVENTS": "0",
    "RAY_COLOR_PREFIX": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    # Tune's own state is never restored, so it need not be saved, logged or saved again on Ctrl-C.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}
_EMBEDDED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: loopback only, on any system
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray would write one to ~/.ray
    "RAY_worker_niceness": "0",
    # Ray would wait for a worker on each core, which Tune then replaces with its own.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_preload_python_modules": "raygge.cluster.worker_start",
}
_LONGEST_PARENT = 16
"""A socket's path may have 103 bytes on macOS. Ray's own part takes 71, and our folder 16."""


def cluster_file() -> dict[str, Any]:
    """Return the file that `ray up` left here, which is empty on any machine but a head."""
    path = Path.home() / "ray_bootstrap_config.yaml"
    return (yaml.safe_load(path.read_text()) if path.exists() else None) or {}


def is_on_a_head() -> bool:
    """Return whether this machine stands for a cluster. Slurm's script and KubeRay name theirs."""
    address = os.environ.get("RAY_ADDRESS")
    return address != "local" and bool(address or cluster_file().get("provider"))


def usable_cores() -> int:
    """Return how many cores this process may run on, which `taskset` or Slurm may limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def find_cluster(given: str | None) -> str | None:
    """Return the address to join: `--address`, RAY_ADDRESS, or that of a `ray start` here."""
    address = given or os.environ.get("RAY_ADDRESS")
    if address == "local":
        return None
    if address and address != "auto":
        if "://" in address:
            raise InputError(
                f"the Ray address {address!r} is not the cluster's own HOST:PORT. Run this command "
                "on the head, or send it there with `ray exec` (docs/clusters.md)."
            )
        if not _answers(address):
            raise InputError(f"no Ray cluster answers at {address!r}. Give the head's HOST:PORT.")
        return address
    temporary = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    file = Path(temporary, "ray", "ray_current_cluster")
    with contextlib.suppress(OSError):
        # Another user's cluster is joined only on request. The file outlives one that was killed.
        is_wanted = address == "auto" or file.stat().st_uid == os.getuid()
        if is_wanted and _answers(running := file.read_text().strip()):
            return running
    if address:
        raise InputError("the Ray address is `auto`, but no cluster is running on this machine.")
    if is_on_a_head():
        raise InputError(
            "this machine is a cluster's head, but its Ray is not running. Start that with `ray "
            "up`, or give --address local to train on this machine alone."
        )
    return None


def _answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError, OverflowError):
        return False
    return True


@contextlib.contextmanager
def connect(
    address: str | None,
    log: Path | None = None,
    *,
    for_ray_train: bool = False,
    meanwhile: Callable[[], None] = lambda: None,
) -> Iterator[None]:
    """Join the cluster at `address` for the block, or else start a private one.

    What Ray and its workers would print goes to `log`. A thread calls `meanwhile` while this one
    waits for Ray's processes, and the block begins once both are done.
    """
    keeps_logs = bool(os.environ.get("RAY_TMPDIR"))
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment(_ALWAYS if address else _ALWAYS | _EMBEDDED))
        import ray
        import ray.tune

        stack.enter_context(_output_to(log or Path(os.devnull)))
        # Only now, because two threads that import the same packages can find them half made.
        other_work = stack.enter_context(ThreadPoolExecutor(1)).submit(meanwhile)
        if not ray.is_initialized():  # a user's own program may have connected already
            if not address:
                stack.enter_context(_private_folder())
                stack.enter_context(_calling_nobody(for_ray_train))
            stack.callback(_shut_down)
            try:
                _init(address, for_ray_train)
            except Exception as error:  # a slow start is a bare Exception
                if address:
                    raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
                where = f"\nIts output is in {log}." if log else ""
                if not keeps_logs:
                    where += "\nTo keep Ray's own logs, set RAY_TMPDIR to a short path."
                raise RunError(f"Ray did not start: {error}{where}") from None
        other_work.result()
        yield


def _init(address: str | None, for_ray_train: bool) -> None:
    """Call `ray.init`, and keep it from changing what signals do."""
    import ray
    from ray._private import utils

    options: dict[str, Any] = {}
    if not address:
        # Ray Train frees a pruned run's workers through the dashboard's state API.
        options["include_dashboard"] = for_ray_train
        options["object_store_memory"] = 200 << 20  # Nothing large goes through it.
        # Ray's own count heeds a container's quota, but not this process's affinity.
        options["num_cpus"] = min(utils.get_num_cpus(), usable_cores())
    python = shlex.quote(sys.executable)
    if python != sys.executable:
        # Ray hands its workers' Python to a shell unquoted, so a space would stop them all.
        options["runtime_env"] = {"py_executable": python}
    on_terminate = signal.getsignal(signal.SIGTERM)
    # A terminal that closes signals Ray's processes too, unless they inherit this mask.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        ray.init(address or "local", configure_logging=False, **options)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_terminate)  # Ray has replaced it


def _shut_down() -> None:
    """Shut down with the collector off: Ray ends the process if one of its objects is freed now."""
    import ray

    was_collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_collecting:
            gc.enable()


def start_head() -> None:
    """Run `ray start --head` with this program's arguments, without its calls to cloud metadata."""
    from ray.scripts import scripts

    with _quiet_dashboard():
        scripts.cli(["start", "--head", "--disable-usage-stats", *sys.argv[1:]])


@contextlib.contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these variables, and afterwards restore only them, since other threads read the rest."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def _calling_nobody(for_ray_train: bool) -> Iterator[None]:
    """Make a cluster that starts in the block bind to loopback, and contact no other machine.

    Tune by itself needs neither Ray's dashboard nor its autoscaler, which take seconds to start.
    The patched names are private to Ray, which is why its minor version is pinned.
    """
    from ray._private import node, ray_constants, utils

    with contextlib.ExitStack() as stack:
        # The environment says this too, but Ray may have been imported before.
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        if for_ray_train:
            stack.enter_context(_quiet_dashboard())
            stack.enter_context(environment(_own_address()))
        else:
            for name in ("start_api_server", "start_monitor"):
                stack.enter_context(patch.object(node.Node, name, lambda *_, **__: None))
            # The node's agent then runs as it does without `ray[default]`, and serves no metrics.
            stack.enter_context(patch.object(utils, "get_dashboard_dependency_error", ImportError))
        yield


@contextlib.contextmanager
def _quiet_dashboard() -> Iterator[None]:
    """Give the dashboard's process alone a home that has `ray_bootstrap_config.yaml`.

    Without that file it asks cloud metadata addresses which cloud it is on, even when the
    dashboard and usage statistics are off.
    """
    from ray._private import services

    start = services.start_api_server

    def start_at_other_home(*args: Any, **kwargs: Any) -> Any:
        # Python finds packages installed with `pip --user` through the home.
        own = {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}
        # The dashboard also puts a socket in TMPDIR, whose path may be too long for one.
        with environment(own | {"TMPDIR": os.environ["RAY_TMPDIR"]}):
            return start(*args, **kwargs)

    with (
        tempfile.TemporaryDirectory(prefix="raygge-", ignore_cleanup_errors=True) as home,
        patch.object(services, "start_api_server", start_at_other_home),
    ):
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield


@contextlib.contextmanager
def _private_folder() -> Iterator[None]:
    """Give Ray a new folder for its sockets and logs, unless RAY_TMPDIR names the user's choice.

    Its default, TMPDIR/ray, may be another user's, or too long for a socket.
    """
    if os.environ.get("RAY_TMPDIR"):
        yield
        return
    usual = tempfile.gettempdir()
    parent = usual if len(os.fsencode(usual)) <= _LONGEST_PARENT else "/tmp"
    folder = tempfile.mkdtemp(prefix="raygge-", dir=parent)
    try:
        with environment({"RAY_TMPDIR": folder}):
            yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _own_address() -> dict[str, str]:
    """Choose the new cluster's address. Without one, the state API asks any that runs here."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    return {"RAY_GCS_SERVER_PORT": str(port), "RAY_ADDRESS": f"127.0.0.1:{port}"}


@contextlib.contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """Send this process's standard streams, and Ray's loggers, to `log` for the block."""
    with contextlib.ExitStack() as stack:
        file = _Log(log.open("ab", buffering=0), "utf-8", "replace", write_through=True)
        stack.callback(file.close)
        stack.enter_context(contextlib.redirect_stdout(file))
        stack.enter_context(contextlib.redirect_stderr(file))
        for name in ("ray", "ray.tune", "ray.train"):
            logger, handler = logging.getLogger(name), logging.StreamHandler(file)
            stack.enter_context(patch.multiple(logger, handlers=[handler], propagate=False))
        # Tune lists every trial for which it finds no result file, and we have it write none.
        logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)
        yield


class _Log(io.TextIOWrapper):
    """A file that drops what it cannot write, as on a full disk or from a late thread of Ray's."""

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError, ValueError):
            super().write(text)
        return len(text)
