"""The t-test's state: moments at each width, and the points of its curve so far."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, count, takewhile
from typing import Any, Self

import numpy as np

from ....errors import InputError
from ....runtime.output import uninterrupted
from ....runtime.threads import in_threads
from ....traces import TraceSet
from ....traces.inputs.groups import column_pieces, group_labels
from ...accumulators.class_moments import ClassMoments
from ...results import json_number
from ...statistic import Curves, State, restored, state_of
from .scores import GroupMoments, z_scores

# Each order's largest |t| against the number of traces.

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
class MaxTCurve:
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

    def joined(self, other: "MaxTCurve") -> "MaxTCurve":
        """Return the higher of two curves, at the points that both have."""
        _, ours, theirs = np.intersect1d(self.n_traces, other.n_traces, return_indices=True)
        peaks = np.maximum(self.max_abs_t[:, ours], other.max_abs_t[:, theirs])
        return MaxTCurve.of(self.counts[ours], peaks, self.thresholds[ours])

    def to_json(self) -> dict[str, Any]:
        return {
            "n_traces": self.n_traces.tolist(),
            "counts": self.counts.tolist(),
            "equivalent": self.equivalent,
            "thresholds": [json_number(each) for each in self.thresholds],
            "max_abs_t": [[json_number(each) for each in row] for row in self.max_abs_t],
            "first_crossings": self.first_crossings,
        }


# Two disjoint halves of each group, for the two-set rule.
#
# Within each group, even traces form one half and odd traces the other. That needs neither the
# final count nor any order among the groups, and gives the same halves however the set is split,
# merged or extended. Class `group + 2 * half` holds them. With only two classes, nothing is halved.


def classes_of(groups: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return the classes of the traces that follow those `seen`, a count for each class."""
    if len(seen) == 2:
        return groups
    classes = groups.copy()
    for group, odd in enumerate(_odd(seen)):
        classes[np.flatnonzero(groups == group)[1 - odd :: 2]] += 2
    return classes


def continuing(seen: np.ndarray) -> list[int]:
    """Return the order in which the classes of a part that began afresh go on from those `seen`."""
    return [0, 1] if len(seen) == 2 else [each ^ 2 * _odd(seen)[each % 2] for each in range(4)]


def whole_and_halves(sums: np.ndarray) -> list[np.ndarray]:
    """Return the two groups' sums about one centre, and then those of each half."""
    return [sums] if len(sums) == 2 else [sums[:2] + sums[2:], sums[:2], sums[2:]]


def apart(moments: ClassMoments) -> list[ClassMoments]:
    return [moments.classes(0, 2), moments.classes(2, 4)] if len(moments.counts) == 4 else []


def together(moments: ClassMoments) -> ClassMoments:
    """Return the two groups, whether or not they were halved."""
    if len(moments.counts) == 2:
        return moments
    _, highest, n_samples = moments.sums.shape
    whole = ClassMoments.empty(2, n_samples, highest)
    for half in apart(moments):
        whole.merge(half)
    return whole


def _odd(counts: np.ndarray) -> list[int]:
    return [int(each) % 2 for each in counts[:2] + counts[2:]]


# Each point has both, so that a checkpoint can be judged by either.
KINDS = ("standard", "calibrated")


@dataclass
class TTestState:
    """`moments` has one entry a width, from the first batch on."""

    order: int
    halved: bool
    moments: list[ClassMoments] = field(default_factory=list)
    counts_at_points: list[np.ndarray] = field(default_factory=list)
    peaks_at_points: list[np.ndarray] = field(default_factory=list)

    @property
    def n_classes(self) -> int:
        return 4 if self.halved else 2

    @property
    def counts(self) -> np.ndarray:
        return self.by_width()[0].counts.reshape(-1, 2).sum(axis=0)

    def by_width(self) -> list[ClassMoments]:
        if not self.moments:
            raise InputError("there is no result before any traces. Call `update` first.")
        return self.moments

    def add(self, sums: list[np.ndarray], groups: np.ndarray) -> None:
        self._make_room([each.shape[1] for each in sums])
        classes = classes_of(groups, self.moments[0].counts)
        with uninterrupted():
            for moments, samples in zip(self.moments, sums, strict=True):
                moments.add(samples, classes)

    def merge(self, later: "TTestState") -> None:
        if not self.moments:
            self.counts_at_points = list(later.counts_at_points)
            self.peaks_at_points = list(later.peaks_at_points)
        self._make_room([each.pivots.shape[1] for each in later.moments])
        for ours, theirs in zip(self.moments, later.moments, strict=False):
            order = continuing(ours.counts) if self.halved else slice(None)
            arrays = {name: getattr(theirs, name)[order] for name in ("counts", "pivots", "sums")}
            ours.merge(replace(theirs, **arrays))

    def take_point(self, tested: np.ndarray) -> None:
        if not self.moments or self.counts.min() < LEAST_FOR_A_POINT:
            return
        peaks = np.zeros((len(KINDS), self.order))
        for span, part in self._windows():
            groups = GroupMoments.of(together(part))
            among = slice(None) if tested[span].all() else tested[span]
            for row in range(self.order):
                for at, kind in enumerate(KINDS):
                    t = np.abs(getattr(groups, kind)(row + 1)[among])
                    peaks[at, row] = t.max(initial=peaks[at, row])
        self.counts_at_points.append(self.counts)
        self.peaks_at_points.append(peaks)

    def measure(self, tested: np.ndarray, statistic: str) -> Curves:
        """Return each t and z at all orders up to the highest, with 0 where not `tested`."""
        orders, shape = range(1, self.order + 1), (self.order, len(tested))
        t = {kind: np.empty(shape) for kind in (*KINDS, "z")}
        t |= {name: np.empty((2, *shape)) for name in ("t_halves", "z_halves") if self.halved}
        means, spreads = np.empty((2, len(tested))), np.empty(shape, np.float32)

        def measure_window(window: tuple[slice, ClassMoments]) -> None:
            span, part = window
            groups = GroupMoments.of(whole := together(part))
            means[:, span] = [each[0] for each in groups.central]
            spreads[:, span] = [groups.spread(order) for order in orders]
            for kind in KINDS:
                t[kind][:, span] = [getattr(groups, kind)(order) for order in orders]
            t["z"][:, span] = _z(whole)
            for at, half in enumerate(apart(part)):
                formula = getattr(GroupMoments.of(half), statistic)
                t["t_halves"][at, :, span] = [formula(order) for order in orders]
                t["z_halves"][at, :, span] = _z(half)

        in_threads(measure_window, list(self._windows()))
        for each in t.values():
            each[..., ~tested] = 0
        varies = tested & np.concatenate([each.n_levels() > 1 for each in self.moments])
        whole = self._points() | {"counts": self.counts}
        joinable = {name: each[..., np.newaxis] for name, each in whole.items()}
        return t | joinable | {"means": means, "spreads": spreads, "varies": varies}

    def state(self) -> State:
        state = self._points()
        for at, moments in enumerate(self.moments):
            state |= state_of(f"moments-{at}", moments)
        return state

    def restore(self, state: State) -> None:
        while moments := restored(ClassMoments, f"moments-{len(self.moments)}", state):
            self.moments.append(moments)
        self.counts_at_points = list(state["curve/counts"])
        self.peaks_at_points = list(state["curve/peaks"])

    def _points(self) -> State:
        return {
            "curve/counts": np.array(self.counts_at_points, np.int64).reshape(-1, 2),
            "curve/peaks": np.array(self.peaks_at_points).reshape(-1, len(KINDS), self.order),
        }

    def _make_room(self, lengths: list[int]) -> None:
        self.moments = self.moments or [
            ClassMoments.empty(self.n_classes, length, 2 * self.order) for length in lengths
        ]

    def _windows(self) -> Iterator[tuple[slice, ClassMoments]]:
        left = 0
        for moments in self.moments:
            for _, part in moments.windows():
                yield slice(left, left := left + part.pivots.shape[1]), part


def _z(groups: ClassMoments) -> np.ndarray:
    return z_scores([groups.sums_about_mean()])[0] * (groups.n_levels() > 1)
