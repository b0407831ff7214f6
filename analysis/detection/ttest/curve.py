"""Each order's largest |t| against the number of traces."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count, takewhile
from typing import Any, Self

import numpy as np

from ....traces import TraceSet
from ....traces.inputs.groups import column_pieces, group_labels
from ...results import json_number

EARLY_POINTS = (200, 500, 1_000, 2_000, 5_000)
POINTS_OF_A_DECADE = (100, 125, 160, 200, 250, 320, 400, 500, 630, 800)
# A point costs as much as some 500 traces do. On long traces that shows, so they get fewer.
LONG_TRACE, FIRST_OF_FEW, LEAST_GAP = 4_096, 1_000, 4_000
LEAST_FOR_A_POINT = 30
# Groups are not taken side by side if one is ever this much of itself ahead of the other.
MOST_LEAD = 0.25


def milestones(n_traces: int, n_samples: int, head_start: int) -> Iterator[int]:
    """Yield the counts at which to take a point, after the `head_start` that one group has.

    >>> list(milestones(13_000, 100, 0)), list(milestones(1_400, 100, 700))
    ([200, 500, 1000, 2000, 5000, 10000, 12500], [900, 1200])
    >>> list(milestones(30_000, 25_000, 0))
    [1000, 5000, 10000, 16000, 20000, 25000]
    """
    late = (point * 10**power for power in count(2) for point in POINTS_OF_A_DECADE)
    due, gap = (FIRST_OF_FEW, LEAST_GAP) if n_samples > LONG_TRACE else (0, 0)
    for point in takewhile(lambda each: head_start + each < n_traces, chain(EARLY_POINTS, late)):
        if point >= due:
            yield head_start + point
            due = point + gap


def head_start(traces: TraceSet) -> int:
    """Return how many traces come before the second group's first, unless chance explains them."""
    leader = group_labels(traces.column("group", slice(1)))[0]
    for first, values in column_pieces(traces, "group"):
        if (others := group_labels(values) != leader).any():
            lead = first + int(others.argmax())
            return lead if lead >= EARLY_POINTS[0] // 2 else 0
    return 0


@dataclass(frozen=True, eq=False)
class Curve:
    """`max_abs_t` is orders x points, `counts` is points x groups, and the last point is the end.

    `n_traces` is the sum of the counts. But where the groups came one after the other, it is
    `equivalent`: the size of an interleaved campaign, in the final proportion, of the same power.
    """

    n_traces: np.ndarray
    counts: np.ndarray
    max_abs_t: np.ndarray
    thresholds: np.ndarray
    equivalent: bool

    @classmethod
    def of(cls, counts: np.ndarray, max_abs_t: np.ndarray, thresholds: np.ndarray) -> Self:
        n_traces, progress = counts.sum(axis=1), counts / counts[-1]
        equivalent = bool(np.abs(np.diff(progress)).max() > MOST_LEAD)
        if equivalent:
            variances = (1 / counts).sum(axis=1)
            n_traces = np.rint(n_traces[-1] * variances[-1] / variances).astype(np.int64)
        return cls(n_traces, counts, max_abs_t, thresholds, equivalent)

    @property
    def first_crossings(self) -> list[int | None]:
        """For each order, the traces from which on every point lies over the threshold.

        Among many points, noise crosses more often than alpha says, but it does not stay.
        """
        over = ~(self.max_abs_t <= self.thresholds)
        stays = np.logical_and.accumulate(over[:, ::-1], axis=1)[:, ::-1]
        return [int(self.n_traces[row.argmax()]) if row.any() else None for row in stays]

    def joined(self, other: "Curve") -> "Curve":
        """Return the higher of two curves, at the points that both have."""
        _, ours, theirs = np.intersect1d(self.n_traces, other.n_traces, return_indices=True)
        peaks = np.maximum(self.max_abs_t[:, ours], other.max_abs_t[:, theirs])
        return Curve.of(self.counts[ours], peaks, self.thresholds[ours])

    def to_json(self) -> dict[str, Any]:
        return {
            "n_traces": self.n_traces.tolist(),
            "counts": self.counts.tolist(),
            "equivalent": self.equivalent,
            "thresholds": [json_number(each) for each in self.thresholds],
            "max_abs_t": [[json_number(each) for each in row] for row in self.max_abs_t],
            "first_crossings": self.first_crossings,
        }
