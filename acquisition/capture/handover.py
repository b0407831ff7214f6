"""The threads of a capture: storing and watching batches, and ending every wait at once."""

import queue
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

from ...errors import Notice
from ...runtime.output import uninterrupted
from ...traces.store import CampaignWriter
from ...traces.traceset import Batch, Scale

# Enough to keep the bench busy while a store is synced.
WAITING_BATCHES = 4
IDLE_SECONDS = 0.25
POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Progress:
    """The `batch` that was just stored, with its `scale`, for the watcher of a `capture`.

    `stored` of the `wanted` traces are taken. That count, `retries` and `warnings` include earlier
    runs. `modelled` says that the target called itself a model.
    """

    batch: Batch
    scale: Scale
    stored: int
    wanted: int
    retries: int
    warnings: tuple[Notice, ...]
    modelled: bool


class BatchHandover:
    """Whatever ends the `with` block, the batches put in are stored, watched and sealed.

    Once `watch` returns False or the store fails, `halt` is set and later batches are dropped,
    so the watcher has seen exactly what is stored.
    """

    def __init__(
        self,
        writer: CampaignWriter,
        watch: Callable[[Progress], bool] | None,
        halt: threading.Event,
    ) -> None:
        self._writer, self._watch, self._halt = writer, watch, halt
        self._waiting = queue.Queue[tuple[Progress, Mapping[str, Any]] | None](WAITING_BATCHES)
        self._failure: BaseException | None = None
        self._has_ended = False
        self.last_provenance: Mapping[str, Any] = {}
        self._thread = threading.Thread(target=self._run, name="leakgauge-watch")

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with uninterrupted():
            self._waiting.put(None)
            self._thread.join()
        if self._failure:
            raise self._failure

    def put(self, progress: Progress, provenance: Mapping[str, Any]) -> None:
        """Queue a batch, with what its store's provenance should say from then on."""
        self._waiting.put((progress, provenance))

    def _run(self) -> None:
        try:
            with self._writer, ThreadPoolExecutor(1, "leakgauge-store") as pool:
                for progress, provenance in iter(self._next, None):
                    batch = progress.batch
                    storing = pool.submit(
                        self._writer.append, batch.samples, batch.columns, provenance
                    )
                    try:
                        answer = self._watch(progress) if self._watch else True
                    finally:
                        storing.result()
                    self.last_provenance = provenance
                    if answer is not None and not answer:
                        break
        except BaseException as error:
            self._failure = error
        self._halt.set()
        # Taking the rest keeps `put` from blocking.
        while not self._has_ended:
            self._has_ended = self._waiting.get() is None

    def _next(self) -> tuple[Progress, Mapping[str, Any]] | None:
        while True:
            try:
                item = self._waiting.get(timeout=IDLE_SECONDS)
            except queue.Empty:
                # The bench may be away for long, and the open store should not wait for it.
                self._writer.seal_if_due()
                continue
            self._has_ended = item is None
            return item


class StoppedError(Exception):
    """The capture is to stop, and to keep what it has."""


class StopSignal:
    """`event` is the capture's own. The caller's `stop` is only read."""

    def __init__(self, stop: threading.Event | None) -> None:
        self.event, self._stop = threading.Event(), stop

    def check(self) -> None:
        if self.event.is_set() or (self._stop is not None and self._stop.is_set()):
            raise StoppedError

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.check()
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, POLL_SECONDS))
            self.check()
