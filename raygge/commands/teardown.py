"""`--down-when-done`: ends an AWS cluster from its head, once the bucket has the results."""

import contextlib
import logging

from raygge.aws import machines
from raygge.aws.account import Account, AwsError
from raygge.cluster.connection import cluster_file
from raygge.cluster.node_types import LaunchConfig
from raygge.driver.rows import weights_run
from raygge.errors import InputError, RunError, some
from raygge.results import layout, snapshots
from raygge.results.folder import ResultsFolder
from raygge.results.lock import is_locked
from raygge.results.predictions import checksum

log = logging.getLogger(__name__)


class Teardown:
    """Ends this head's cluster. The constructor refuses the flag where that could not work."""

    def __init__(self, folder: ResultsFolder) -> None:
        self._folder, config = folder, cluster_file()
        if config.get("provider", {}).get("type") != "aws":
            raise InputError("--down-when-done works only on the head of a cluster on AWS.")
        if folder.storage.path:
            raise InputError(
                "--down-when-done needs --storage s3://BUCKET/PREFIX, as the disks end too."
            )
        if LaunchConfig.of(config).min_workers:
            raise InputError(
                "--down-when-done needs min_workers: 0 in the cluster file, or Ray would replace "
                "the workers that it ends."
            )
        self._name: str = config["cluster_name"]
        self._account = Account(config["provider"]["region"])
        try:
            ids = [one.id for one in machines.billed(self._account, [self._name])]
            if not ids:
                raise AwsError(f"EC2 lists no instance of {self._name}")
            self._account.rehearse("terminate_instances", InstanceIds=ids)
        except AwsError as error:
            raise InputError(
                f"--down-when-done could not end the cluster: {error}. Check the head's role with "
                "`raygge aws`."
            ) from None

    def carry_out(self) -> list[str]:
        """End every instance, the head last, and return their ids."""
        folder = self._folder
        try:
            lacking = some(_not_in_storage(folder))
        except (OSError, InputError) as error:
            lacking = f"the results ({error})"
        if lacking:
            raise RunError(
                f"the cluster stays up, and is billed, since {folder.storage} lacks {lacking}. "
                f"Once that works, run `raygge resume {folder.path} --down-when-done`."
            )
        others = ResultsFolder.inside(folder.path.parent)
        if busy := [other.path.name for other in others if is_locked(other.path)]:
            log.warning(f"the cluster stays up, and is billed, since {some(busy)} is running.")
            return []
        log.info(f"The results are safe in {folder.storage}. Ending the cluster {self._name}.")
        with contextlib.suppress(OSError):
            if (file := folder.path / layout.LOG).exists():
                (folder.storage / layout.LOG).write(file.read_bytes())
        ended: list[str] = []
        # A worker that the autoscaler was just starting shows only in a later listing.
        while True:
            billed = machines.billed(self._account, [self._name])
            left = [one for one in billed if one.id not in ended]
            if not left:
                return ended
            ids = [one.id for one in left if not one.is_head] or [one.id for one in left]
            self._account.call("ec2", "terminate_instances", InstanceIds=ids)
            ended += ids


def _not_in_storage(folder: ResultsFolder) -> list[str]:
    """Read the storage back, and return what would be lost with the folder."""
    with folder, snapshots.unpacked(folder.storage) as copy:
        experiment, runs = folder.experiment(), {run.key: run for run in folder.runs()}
        if copy is None or not copy.holds(experiment):
            return [layout.SNAPSHOT]
        stored = {run.key: run for run in copy.runs()}
        lacking = [run.name for run in runs.values() if run.is_ahead_of(stored.get(run.key))]
        if copy.result() != folder.result():
            lacking.append(layout.RESULT)
    for run in filter(folder.predictions, runs.values()):
        content = folder.stored_predictions(run.key).read()
        if checksum(content or b"") != run.diagnostics["predictions"]:
            lacking.append(f"the predictions of {run.name}")
    winners = filter(None, (experiment.rule.winner(name, runs) for name in experiment.searches))
    keys = [key for best in winners for key in (best.key, weights_run(best).key)] or [*runs]
    has_model = folder.model.exists() or folder.best_model.exists()
    if has_model and not any(folder.final_checkpoint(key).size() for key in keys):
        lacking.append("the model's weights")
    return lacking
