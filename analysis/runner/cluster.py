"""A pass on a Dask cluster: workers read ranges of traces, and their states are merged in order."""

import io
import logging
import pickle
import sys
import time
import warnings
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, require_extra
from ...traces import TraceSet
from ..statistic import Statistic
from .tally import PassState, RangeStates

# A selection of 1e9 traces takes 125 MB. Beyond this, it is the traces themselves that travel.
MOST_ARRAY_BYTES = 1 << 28
GLIMPSE_SAMPLES = 64
# Filters and alignment may round differently on another processor.
GLIMPSE_TOLERANCE = 1e-4
# A scheduler that has answered once may just be busy, and is given longer.
CONNECT_SECONDS, ANSWER_SECONDS = 10, 120
# Long enough for a worker that was killed to be started again.
SECONDS_WITHOUT_WORKERS = 30
POLL_SECONDS = 1.0
# One thread merges all, so a task reads up to this much, and at least so many times its state.
TASK_BYTES, READ_PER_STATE = 1 << 32, 20
# Several tasks a thread keep the workers level, and two in hand keep them busy.
TASKS_PER_THREAD, AHEAD_PER_THREAD = 4, 2


@dataclass(frozen=True)
class PassJob:
    """What travels to a cluster's worker, and what the worker does with it."""

    traces: TraceSet
    statistics: Sequence[Statistic[Any]]
    fingerprinted: bool

    def part(self, rows: slice) -> RangeStates:
        tally = PassState(self.statistics, fingerprinted=self.fingerprinted, start=rows.start)
        tally.read(self.traces, rows.stop, lambda: None)
        return tally.part()

    def glimpse(self, row: int) -> np.ndarray:
        """Return a few samples of one trace, by which a worker knows that it has the same files."""
        samples = self.traces.read(slice(row, row + 1), columns=()).samples[0]
        return samples[:: -(-len(samples) // GLIMPSE_SAMPLES)].astype(np.float64)

    def on_worker(self, rows: slice, glimpse: np.ndarray) -> RangeStates | str:
        """Return the part, or what is wrong, as words that follow the worker's name."""
        try:
            if abs(self.glimpse(rows.start) - glimpse).max() > GLIMPSE_TOLERANCE * np.ptp(glimpse):
                return (
                    f"finds other samples than this machine in {self.traces.locate(rows.start)}. "
                    "Every worker needs the same files under the same path."
                )
            return self.part(rows)
        except InputError as error:
            if gone := next((each for each in self.traces.origin.files if not each.exists()), None):
                return (
                    f"cannot see {gone}. Every worker needs the files under that path: put them "
                    "on a shared file system."
                )
            return f"reports: {error}"
        except (ImportError, OSError) as error:
            return f"lacks something that this work needs: {error}. Put it there."

    def packed(self) -> bytes:
        """Pickle it for workers, whose current folder is not ours."""
        name, carried = self.traces.name, 0
        cloudpickle = require_extra("cloudpickle", "cluster")

        class Packer(cloudpickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                nonlocal carried
                if isinstance(value, Path):
                    return Path, (str(value.absolute()),)
                if isinstance(value, np.ndarray) and value.ndim:
                    # One key for all traces must not be spelt out for each.
                    if len(value) > 1 and value.size and not value.strides[0]:
                        return np.broadcast_to, (value[0].copy(), value.shape)
                    carried += value.nbytes
                    if carried > MOST_ARRAY_BYTES:
                        raise InputError(
                            f"{name} has over {MOST_ARRAY_BYTES >> 20} MB of arrays in memory, "
                            "which every worker would be sent. Save them to files that the "
                            "workers can read, or run without a scheduler."
                        )
                return super().reducer_override(value)

        packed = io.BytesIO()
        modules = {module for each in self.statistics for module in each.user_modules}
        try:
            with ExitStack() as stack:
                # A worker may lack the user's file, or have imported an older version of it.
                for module in modules - cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(sys.modules[module])
                    stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[module])
                Packer(packed).dump(self)
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"the work on {name} cannot be sent to workers: {error}. A trace set or a "
                "statistic must hold paths, not open files; or run without a scheduler."
            ) from error
        return packed.getvalue()


def worker_task() -> Callable[..., tuple[str, RangeStates | str]]:
    """Return the function that a worker runs. It gives the worker's address, and its outcome.

    It is nested so as to travel by value, and names nothing of ours: it also runs where leakgauge
    is missing or of another version, and says so.
    """
    ours = version("leakgauge")

    def read_range(job: bytes, rows: slice, glimpse: Any) -> tuple[str, Any]:
        import pickle
        from importlib import metadata

        from distributed import get_worker

        address = get_worker().address
        try:
            theirs = f"leakgauge {metadata.version('leakgauge')}"
        except metadata.PackageNotFoundError:
            theirs = "no leakgauge"
        if theirs != f"leakgauge {ours}":
            return address, f"has {theirs}, and this machine has {ours}. Install the same on both."
        try:
            unpacked = pickle.loads(job)
        except (ImportError, AttributeError) as error:
            return address, f"lacks code that this work needs: {error}. Install it there."
        return address, unpacked.on_worker(rows, glimpse)

    return read_range


@contextmanager
def connected(address: str) -> Iterator["Cluster"]:
    distributed = require_extra("distributed", "cluster")
    fix = "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
    if not isinstance(address, str):
        raise InputError(f"the scheduler must be an address, not a {type(address).__name__}. {fix}")
    if not address.strip():
        raise InputError(f"the scheduler's address is empty. {fix}")
    # Dask logs, with tracebacks, what is raised here as one line.
    log = logging.getLogger("distributed.client")
    was_disabled, log.disabled = log.disabled, True
    try:
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"no Dask scheduler answers at {address}: {cause}. {fix}") from error
        with closing(client):
            yield Cluster(client, address)
    finally:
        log.disabled = was_disabled


class Cluster:
    """Only a few tasks a thread exist at a time, so no memory grows with the number of traces."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._threads, self._counted_at = 0, 0.0

    def memory(self) -> int | None:
        """Return the least memory that a worker's thread can spare, if the workers have limits."""
        self._count_threads()
        workers = self._ask("identity")["workers"].values()
        shares = (each["memory_limit"] // each["nthreads"] for each in workers)
        return min((share // 2 for share in shares if share), default=None)

    def ranges(self, job: PassJob, start: int, cuts: Sequence[int]) -> Iterator[slice]:
        """Split the traces from `start` to the last cut into tasks, which reach over no cut."""
        traces, left = job.traces, cuts[-1] - start
        state = sum(
            each.bytes_per_sample * traces.n_samples + each.bytes_for_pairs(traces.n_samples)
            for each in job.statistics
        )
        row_bytes = traces.n_samples * traces.axis.step * traces.dtype.itemsize
        while start < cuts[-1]:
            even = -(-left // self._count_threads())
            worthwhile = min(even, READ_PER_STATE * state // row_bytes)
            step = max(1, worthwhile, min(TASK_BYTES // row_bytes, -(-even // TASKS_PER_THREAD)))
            cut = cuts[bisect_right(cuts, start)]
            stop = min(start + step, cut)
            if stop < cut and (edge := traces._edge_before(stop)) > start + step // 2:
                stop = edge
            yield slice(start, stop)
            start = stop

    def parts(self, job: PassJob, ranges: Iterable[slice]) -> Generator[RangeStates, None, None]:
        """Yield the part of each range, in order. Dask gives a dead worker's tasks to another."""
        task, ahead = worker_task(), deque()
        with self._talking(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # As a task's result it reaches each worker once, and outlives any of them.
            packed = self._client.submit(bytes, job.packed(), pure=False)
        try:
            for number, rows in enumerate(ranges):
                arguments = packed, rows, job.glimpse(rows.start)
                with self._talking():
                    future = self._client.submit(task, *arguments, pure=False, priority=-number)
                ahead.append(future)
                while len(ahead) >= AHEAD_PER_THREAD * self._count_threads():
                    yield self._wait_for(ahead.popleft())
            while ahead:
                yield self._wait_for(ahead.popleft())
        finally:
            for future in (*ahead, packed):
                future.release()

    def _wait_for(self, future: Any) -> RangeStates:
        from distributed import KilledWorker

        try:
            with self._talking():
                while not future.done():
                    try:
                        future.exception(timeout=POLL_SECONDS)
                    except TimeoutError:
                        self._count_threads()
                worker, outcome = future.result()
        except KilledWorker as error:
            raise InputError(
                f"the workers of {self._address} keep dying on one range of traces. Look at their "
                "logs; more memory or fewer threads for each may help."
            ) from error
        finally:
            future.release()
        if isinstance(outcome, str):
            raise InputError(f"the worker at {worker} {outcome}")
        return outcome

    def _count_threads(self) -> int:
        """Return the threads of all workers, as of a moment ago. Wait a while if there are none."""
        started = time.monotonic()
        while not self._threads or time.monotonic() - self._counted_at >= POLL_SECONDS:
            self._threads = sum(self._ask("ncores").values())
            self._counted_at = time.monotonic()
            if self._threads:
                break
            if self._counted_at - started >= SECONDS_WITHOUT_WORKERS:
                raise InputError(
                    f"the scheduler at {self._address} has had no workers for "
                    f"{SECONDS_WITHOUT_WORKERS} s. Start some with `dask worker {self._address}`, "
                    "or wait until their jobs run."
                )
            time.sleep(POLL_SECONDS / 4)
        return self._threads

    def _ask(self, question: str) -> Any:
        with self._talking():
            call = getattr(self._client.scheduler, question)
            return self._client.sync(call, callback_timeout=ANSWER_SECONDS)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            # A client that has lost its scheduler fails in many ways.
            if self._client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise InputError(
                f"the scheduler at {self._address} was lost, or dropped the work. Start the "
                "cluster again; with --checkpoint, a pass goes on where it was."
            ) from error
