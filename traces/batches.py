"""Reads a trace set from start to end, a few batches ahead of whoever uses them."""

from collections import deque
from collections.abc import Collection, Generator
from concurrent.futures import Future, ThreadPoolExecutor

from .traceset import Batch, TraceSet

BATCH_BYTES = 1 << 25
# Very long traces come in larger batches: each batch passes over all of a statistic's state.
LEAST_ROWS = 32
LARGEST_BATCH_BYTES = 1 << 26
# Indices and labels take room too, which counts when traces are short.
MOST_ROWS = 1 << 19
READERS = 2


def batch_rows(traces: TraceSet) -> int:
    row_bytes = traces.n_samples * traces.dtype.itemsize
    least = min(LEAST_ROWS, LARGEST_BATCH_BYTES // row_bytes)
    return min(MOST_ROWS, max(1, least, BATCH_BYTES // row_bytes))


def batches(
    traces: TraceSet, columns: Collection[str] | None = None
) -> Generator[Batch, None, None]:
    """Yield all traces in order. Reading goes on in threads while a batch is being used."""
    step = batch_rows(traces)
    ahead: deque[Future[Batch]] = deque()
    pool = ThreadPoolExecutor(READERS, thread_name_prefix="leakgauge-reader")
    try:
        for first in range(0, len(traces), step):
            ahead.append(pool.submit(traces.read, slice(first, first + step), columns=columns))
            if len(ahead) > READERS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
