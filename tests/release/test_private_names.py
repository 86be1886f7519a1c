"""Each name of Ray's or Optuna's that raygge uses and their documentation does not promise.

When one of these fails after an upgrade, it names what moved. The quiet start and the fault tests
check that the names still do their job.
"""

import ast
import inspect
import re
from pathlib import Path

import optuna
import pytest
import ray

from tests.support import ROOT

SOURCES = {path: path.read_text(encoding="utf-8") for path in (ROOT / "raygge").rglob("*.py")}
OURS = {"RAY_ADDRESS", "RAY_TMPDIR"}
VARIABLES = {n for text in SOURCES.values() for n in re.findall(r"\b(?:RAY|TUNE)_\w+", text)} - OURS


@pytest.fixture(scope="module")
def rays_text():
    folder = Path(ray.__file__).parent
    parts = [
        path
        for name in ("_private", "_common", "tune", "train", "autoscaler")
        for path in (folder / name).rglob("*.py")
    ]
    return b"".join(path.read_bytes() for path in [*parts, folder / "core/src/ray/raylet/raylet"])


def test_no_other_private_module_is_imported():
    found = {
        (node.module, alias.name)
        for text in SOURCES.values()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.ImportFrom) and re.match(r"(ray|optuna|mlflow)\b", node.module)
        for alias in node.names
        if "._" in f"{node.module}.{alias.name}"
    }
    known = ("node", "ray_constants", "services", "utils")
    assert found == {("ray._private", name) for name in known}


@pytest.mark.parametrize(
    "name", [*sorted(VARIABLES), "node:__internal_head__", "ray_current_cluster"]
)
def test_ray_still_knows(rays_text, name):
    # Ray's C++ settings get their prefix at run time.
    assert (name.removeprefix("RAY_") if name != name.upper() else name).encode() in rays_text


def test_the_quiet_start_patches_what_ray_calls():
    from ray._common.usage import usage_lib
    from ray._private import node, ray_constants, services

    assert "services.start_api_server(" in inspect.getsource(node.Node.start_api_server)
    head = inspect.getsource(node.Node.start_head_processes)
    assert all(f"self.{name}(" in head for name in ("start_api_server", "start_monitor"))
    assert "utils.get_dashboard_dependency_error()" in inspect.getsource(services.start_raylet)
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services)
    assert isinstance(ray_constants.ENABLE_RAY_CLUSTER, bool)
    assert "~/ray_bootstrap_config.yaml" in inspect.getsource(usage_lib) + inspect.getsource(
        __import__("ray.dashboard.modules.usage_stats.usage_stats_head", fromlist=["_"])
    )


def test_tunes_trials_and_trains_backend_have_what_we_read():
    from ray.train.torch import TorchConfig
    from ray.tune.experiment import Trial

    assert all(
        hasattr(Trial, n) for n in ("pickled_error_file", "error_file", "is_finished", "PENDING")
    )
    assert "self.temporary_state.ray_actor = " in inspect.getsource(Trial.set_ray_actor)
    arguments = inspect.signature(TorchConfig().backend_cls.on_start).parameters
    assert list(arguments) == ["self", "worker_group", "backend_config"]


def test_the_autoscaler_is_started_and_logs_as_we_read_it(rays_text):
    from ray._private import ray_constants, services

    start = inspect.getsource(services.start_monitor)
    assert all(text in start for text in ('"monitor.py"', "--logs-dir=", "--autoscaling-config="))
    assert ray_constants.MONITOR_LOG_FILE_NAME == "monitor.log"
    assert ray_constants.LOGGER_FORMAT == (
        "%(asctime)s\t%(levelname)s %(filename)s:%(lineno)s -- %(message)s"
    )
    assert b'"Failed to launch {} nodes of type {}: {}"' in rays_text
    assert b'f"Ray installation failed on instance' in rays_text


def test_the_clusters_status_has_what_we_read():
    from ray.autoscaler.v2 import schema, sdk
    from ray.runtime_context import RuntimeContext

    assert next(iter(inspect.signature(sdk.get_cluster_status).parameters)) == "gcs_address"
    assert all(hasattr(RuntimeContext, n) for n in ("gcs_address", "get_temp_dir"))
    status = schema.ClusterStatus()
    assert status.failed_launches == status.pending_launches == status.pending_nodes == []
    demands = status.resource_demands
    assert demands.placement_group_demand == demands.ray_task_actor_demand == []
    assert {"details", "failed_ts_s"} <= schema.LaunchRequest.__dataclass_fields__.keys()


def test_optuna_can_take_up_a_running_trial_by_its_id():
    storage = optuna.storages.InMemoryStorage()
    study = optuna.create_study(storage=storage, study_name="search")
    drawn = study.ask().suggest_float("x", 0, 1)

    study_id = storage.get_study_id_from_name("search")
    again = optuna.Trial(study, storage.get_trial_id_from_study_id_trial_number(study_id, 0))

    assert again.suggest_float("x", 0, 1) == drawn
    assert study.tell(again, 1.0).number == 0
