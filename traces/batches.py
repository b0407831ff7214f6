"""Reads a trace set from start to end, in a thread that runs ahead of its user."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from .traceset import Batch, TraceSet

BATCH_BYTES = 1 << 25
# Very long traces come in larger batches: each batch passes over all of a statistic's state.
LEAST_ROWS = 32
LARGEST_BATCH_BYTES = 1 << 26
# Indices and labels take room too, which counts when traces are short.
MOST_ROWS = 1 << 19


def batch_rows(traces: TraceSet) -> Iterator[slice]:
    row_bytes = traces.n_samples * traces.dtype.itemsize
    least = min(LEAST_ROWS, LARGEST_BATCH_BYTES // row_bytes)
    step, start = min(MOST_ROWS, max(1, least, BATCH_BYTES // row_bytes)), 0
    while start < len(traces):
        stop = min(start + step, len(traces))
        if stop < len(traces) and (edge := traces._edge_before(stop)) > start + step // 4:
            stop = edge
        yield slice(start, stop)
        start = stop


def feed(
    traces: TraceSet,
    use: Callable[[Batch], object],
    columns: Collection[str] | None = None,
    *,
    readers: int = 1,
    spans: Iterable[slice] | None = None,
) -> None:
    """Call `use` on all traces in order, or on `spans` of them.

    At most `readers + 1` batches exist at a time.
    """
    ahead: deque[Future[Batch]] = deque()
    pool = ThreadPoolExecutor(readers, thread_name_prefix="leakgauge-reader")
    try:
        for rows in batch_rows(traces) if spans is None else spans:
            ahead.append(pool.submit(traces.read, rows, columns=columns))
            if len(ahead) > readers:
                use(ahead.popleft().result())
        while ahead:
            use(ahead.popleft().result())
    finally:
        pool.shutdown(cancel_futures=True)
