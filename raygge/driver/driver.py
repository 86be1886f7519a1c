"""The one loop behind `train`, `tune`, `compare` and `ablate`."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable, Sequence

from raygge.analysis.findings import read_findings
from raygge.driver import Callback
from raygge.driver.scheduler import Scheduler
from raygge.errors import RunError, is_disk_full
from raygge.results.folder import ResultsFolder

log = logging.getLogger(__name__)

_RETRY_SECONDS = 10

Train = Callable[[Scheduler], None]
"""Passes each run's results to the scheduler and obeys its decisions, until it is finished."""
Executor = contextlib.AbstractContextManager[Train]
"""Holds the hardware for a block. Entering it may refuse the work, before any run begins."""


def run(
    scheduler: Scheduler, folder: ResultsFolder, executor: Executor, callbacks: Sequence[Callback]
) -> None:
    """Return when every run has ended, or raise `RunError` if none of them gave a result."""
    with contextlib.ExitStack() as closing:
        # Work that is already done starts no cluster.
        with contextlib.nullcontext() if scheduler.is_finished else executor as train:
            for callback in callbacks:
                closing.push(lambda _, error, __, close=callback.close: close(error))
            scheduler.start(callbacks)
            if train and not scheduler.is_finished:
                train(scheduler)
        findings = read_findings(folder)
        for callback in callbacks:
            patiently(functools.partial(callback.on_experiment_end, findings), scheduler.patience)
    if findings.failure:
        raise RunError(findings.failure)


def patiently(action: Callable[[], None], seconds: float) -> None:
    """Do something with the storage, and try again for this long while that fails."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return action()
        except OSError as error:
            if is_disk_full(error) or time.monotonic() >= deadline:
                raise
            log.warning(f"the storage failed, and will be tried again: {error}")
        time.sleep(_RETRY_SECONDS)
