"""Leaves out poorly aligned traces: a pass that scores them all, and then a selection."""

from collections.abc import Iterator

import numpy as np

from ...errors import InputError, notices
from ...traces import TraceSet
from ...traces.progress import progress
from ...traces.traceset import Column
from ...traces.views import Subset
from ...traces.views.basic import View
from ...traces.views.history import add_record
from ...traces.views.subset import BLOCK_ROWS
from .aligned import QUALITY
from .checks import labels_of, uneven_dropping

INPUT_TRACE = "input_trace"
MOST_RECORDED = 1000


class WellAligned(Subset):
    """The traces of at least `min_quality`. The column `input_trace` says which those are."""

    def __init__(self, source: TraceSet, min_quality: float) -> None:
        sizes, lost = np.zeros((2, 3), np.int64)
        earliest: list[int] = []

        def masks() -> Iterator[np.ndarray]:
            with progress("Scoring", len(source)) as advance:
                for first in range(0, len(source), BLOCK_ROWS):
                    rows = slice(first, first + BLOCK_ROWS)
                    batch = source.read(rows, slice(0), columns=[QUALITY])
                    poor = batch.columns[QUALITY] < min_quality
                    earliest.extend(batch.indices[poor][: MOST_RECORDED - len(earliest)].tolist())
                    if (labels := labels_of(source, rows)) is not None:
                        sizes[:] += np.bincount(labels, minlength=3)
                        lost[:] += np.bincount(labels[poor], minlength=3)
                    advance(len(poor))
                    yield ~poor

        super().__init__(source, masks())
        if not len(self):
            raise InputError(
                f"no trace of {self.name} reaches the quality {min_quality:g}. Lower "
                "--min-quality (min_quality in a config), or leave it out to see the scores."
            )
        self.columns.setdefault(INPUT_TRACE, Column(np.dtype(np.int64)))
        count = len(source) - len(self)
        record = {"step": "drop", "min_quality": min_quality, "n_dropped": count}
        warnings = []
        if count:
            warnings.append(
                notices.traces_dropped(self.name, count, len(source), min_quality, earliest)
            )
            warnings += uneven_dropping(sizes[:2], lost[:2])
        add_record(self, record | {"dropped": earliest}, warnings)

    def dropped(self) -> Iterator[int]:
        for number, block in enumerate(self._blocks):
            rows = slice(number * BLOCK_ROWS, (number + 1) * BLOCK_ROWS)
            indices = self.source.read(rows, slice(0), columns=()).indices
            yield from indices[np.unpackbits(block, count=len(indices)) == 0].tolist()

    def _column(self, name: str, rows: slice) -> np.ndarray:
        return super()._column(name, rows) if name in self.source.columns else self._indices(rows)


def dropped_traces(traces: TraceSet) -> list[int]:
    """Return the input's indices of the traces that alignment left out of a set."""
    earlier = dropped_traces(traces.source) if isinstance(traces, View) else []
    if not isinstance(traces, WellAligned):
        return earlier
    return sorted([*earlier, *traces.dropped()])
