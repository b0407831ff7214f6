"""The one loop over traces: it feeds any number of statistics from one read."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import psutil

from ..traces import Batch, TraceSet
from ..traces.batches import feed
from ..traces.progress import progress
from ..traces.views import Selection
from .statistic import Curves, Statistic, Subject
from .threads import thread_count

# A merge, or the result, can take about as much room as the state again.
WORKING_COPIES = 2
# One reader keeps about four cores busy, and each holds a batch in memory.
MOST_READERS = 4


def run(
    traces: TraceSet, statistics: Sequence[Statistic[Any]], *, memory: int | None = None
) -> list[Any]:
    """Return each statistic's result on `traces`. The statistics given serve as settings only.

    If their state would not fit in `memory` bytes (half of what is available), the samples are
    done in windows, one pass each.
    """
    for statistic in statistics:
        statistic.check(traces)
    memory = memory or psutil.virtual_memory().available // 2
    per_sample = WORKING_COPIES * sum(statistic.bytes_per_sample for statistic in statistics)
    width = max(1, memory // per_sample)
    lefts = range(0, traces.n_samples, width)
    windows = []
    with progress("Analysing", len(traces) * len(lefts)) as advance:
        for left in lefts:
            window = Selection(traces, samples=slice(left, min(left + width, traces.n_samples)))
            windows.append(_one_pass(window, [each.fresh() for each in statistics], advance))
    return [
        statistic.conclude(_join(parts), Subject.of(traces))
        for statistic, *parts in zip(statistics, *windows, strict=True)
    ]


def _one_pass(
    traces: TraceSet, statistics: list[Statistic[Any]], advance: Callable[[int], None]
) -> list[Curves]:
    def add(batch: Batch) -> None:
        for statistic in statistics:
            statistic.add(batch)
        advance(len(batch.samples))

    columns = {name for statistic in statistics for name in statistic.columns}
    feed(traces, add, columns, readers=min(MOST_READERS, 1 + thread_count() // 4))
    return [statistic.measure() for statistic in statistics]


def _join(parts: list[Curves]) -> Curves:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]}
