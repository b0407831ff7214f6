"""The t-test's state: moments at each width, and the points of its curve so far."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ....errors import InputError
from ....traces.staging import uninterrupted
from ....traces.threads import in_threads
from ...moments import ClassMoments
from ...statistic import Curves, State, restored, state_of
from . import halves
from .curve import LEAST_FOR_A_POINT
from .formulas import TwoGroups
from .scores import z_scores

# Each point has both, so that a checkpoint can be judged by either.
KINDS = ("standard", "calibrated")


@dataclass
class Accumulation:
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
        classes = halves.classes_of(groups, self.moments[0].counts)
        with uninterrupted():
            for moments, samples in zip(self.moments, sums, strict=True):
                moments.add(samples, classes)

    def merge(self, later: "Accumulation") -> None:
        if not self.moments:
            self.counts_at_points = list(later.counts_at_points)
            self.peaks_at_points = list(later.peaks_at_points)
        self._make_room([each.pivots.shape[1] for each in later.moments])
        for ours, theirs in zip(self.moments, later.moments, strict=False):
            order = halves.continuing(ours.counts) if self.halved else slice(None)
            arrays = {name: getattr(theirs, name)[order] for name in ("counts", "pivots", "sums")}
            ours.merge(replace(theirs, **arrays))

    def take_point(self, tested: np.ndarray) -> None:
        if not self.moments or self.counts.min() < LEAST_FOR_A_POINT:
            return
        peaks = np.zeros((len(KINDS), self.order))
        for span, part in self._windows():
            groups = TwoGroups.of(halves.together(part))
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
            groups = TwoGroups.of(whole := halves.together(part))
            means[:, span] = [each[0] for each in groups.central]
            spreads[:, span] = [groups.spread(order) for order in orders]
            for kind in KINDS:
                t[kind][:, span] = [getattr(groups, kind)(order) for order in orders]
            t["z"][:, span] = _z(whole)
            for at, half in enumerate(halves.apart(part)):
                formula = getattr(TwoGroups.of(half), statistic)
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
