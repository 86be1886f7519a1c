"""Saves each epoch's checkpoint and then reports the epoch, while the next one may be training."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from raygge import distributed
from raygge.errors import DivergedError
from raygge.results.run import Epoch

Reporter = Callable[[list[Epoch]], None]

_BATCHES_BETWEEN_ASKING = 20
"""Several workers must report together, and asking the first of them makes each wait."""


class Saver:
    """No epoch is reported before it is saved, and reports come from the thread that trains."""

    def __init__(self, report: Reporter, in_background: bool) -> None:
        self._report = report
        self._thread = ThreadPoolExecutor(1, "checkpoint") if in_background else None
        self._pending: tuple[Future[None], list[Epoch]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            # All workers diverge together. After another error, one could wait for ever to report.
            shared = DivergedError if distributed.world_size() > 1 else Exception
            if error is None or isinstance(error, shared):
                self.wait()
        finally:
            if self._thread:
                self._thread.shutdown()

    def start(self, save: Callable[[], None], history: list[Epoch]) -> None:
        """Save the last epoch of `history`. The one before must have been waited for."""
        if self._thread:
            self._pending = self._thread.submit(save), [*history]
        else:
            save()
            self._report(history)

    def after_batch(self, index: int) -> None:
        """Report the epoch that was being saved, if that has ended."""
        if not self._pending or (distributed.world_size() > 1 and index % _BATCHES_BETWEEN_ASKING):
            return
        if distributed.from_first_rank(self._pending[0].done()):
            self.wait()

    def wait(self) -> None:
        """Return once all is saved and reported, or raise the error of either."""
        if self._pending:
            (saving, history), self._pending = self._pending, None
            saving.result()
            self._report(history)
