"""Traces that were never captured. The runner looks for them on behalf of every statistic."""

from bisect import bisect_left

from ...errors import Notice, notices
from ...traces import TraceSet

# A shorter trace may be all zeros by chance.
LEAST_BLANK_SAMPLES = 8
# Under coarse noise a longer one may be too, but hardly this many in a row.
RUN = 32


def unfilled_end(traces: TraceSet) -> list[Notice]:
    """A capture that stops early leaves the rest of its array zero, which drowns any leak."""

    def is_blank(row: int) -> bool:
        return not traces.read(slice(row, row + 1), columns=()).samples.any()

    if traces.n_samples < LEAST_BLANK_SAMPLES or not is_blank(len(traces) - 1) or is_blank(0):
        return []
    rows = range(len(traces))
    first = bisect_left(rows, True, key=lambda row: all(map(is_blank, rows[row : row + RUN])))
    if len(rows[first:]) < RUN and any(map(is_blank, rows[:first][-RUN:])):
        return []
    index = traces.read(slice(first, first + 1), slice(0), columns=()).indices[0]
    return [notices.blank_traces(traces.name, len(traces) - first, first=index)]
