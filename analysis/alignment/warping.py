"""Elastic alignment, after van Woudenberg, Witteman and Bakker: a path for each trace.

A path pairs each sample of the reference with one of the trace. It is the cheapest by dynamic time
warping, where a jump crosses an interrupt. A running median then removes the detours by which it
would follow the leak, and a least-squares fit finds the fractions of a sample.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...runtime.threads import by_blocks
from . import calibration, projection
from .aligned import Aligner
from .calibration import correlation_time, mean_present, spread, trusted
from .projection import corridors, place_jumps, shrink
from .search import LONGEST_STRIDE, cheapest_paths
from .shifting import Shifter, inner_window

# In units of the residual variance, for white residuals and up to USUAL_PERIOD samples a cycle.
STEP_PENALTY, JUMP_PENALTY, MISSING_PENALTY = 16.0, 50.0, 3.0
USUAL_PERIOD = 8
# A path that may turn within a cycle follows the leak, and moves it to a lower order.
MEDIAN_CYCLES, SMOOTHING_CYCLES = 5, 7
MEMORY_CYCLES, RIVALS = 16, 8
# A wider band is first searched at a lower resolution, and then near the path found.
WIDEST_DIRECT_RADIUS, CORRIDOR_RADIUS = 256, 32
CANDIDATES, JUDGES, REFINEMENTS = 24, 12, 3
# Shares of the reference's variance: the residual before it is measured, and the least believed.
FIRST_RESIDUAL, LEAST_RESIDUAL = 0.1, 1e-4
# A variance under this is the rounding of a flat guide.
FLAT = 1e-14


@dataclass(frozen=True)
class WarpResolution:
    """The reference at one resolution, and what is known of the traces' residuals from it.

    `weights` are one over their spread, and `memory` is how many of them count as one.
    """

    reference: np.ndarray
    weights: np.ndarray
    period: float
    memory: float = 1.0

    @classmethod
    def guessed(cls, reference: np.ndarray, period: float) -> Self:
        variance = FIRST_RESIDUAL * reference.var(dtype=np.float64)
        weight = variance**-0.5 if variance > FLAT else 1
        return cls(reference, np.full_like(reference, weight), period)

    def search(
        self, traces: np.ndarray, lowest: np.ndarray, highest: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # The more samples a cycle has, the more steps drift takes.
        step = STEP_PENALTY / max(1.0, self.period / USUAL_PERIOD)
        # A jump that came too cheap would go to another turn of a loop, whose data fit better.
        penalties = np.array([step, JUMP_PENALTY * self.memory, MISSING_PENALTY], np.float32)
        # Twice a cycle is often enough to change the offset.
        stride = min(max(1, round(self.period / 2)), LONGEST_STRIDE)
        paths, costs = cheapest_paths(
            traces, self.reference, self.weights, lowest, highest, penalties, stride
        )
        place_jumps(paths, traces, self.reference, stride)
        return paths, costs

    def search_within(self, traces: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray]:
        highest = np.full((1, len(self.reference)), radius, np.int32)
        return self.search(traces, -highest, highest)

    def even(self) -> Self:
        return replace(self, weights=np.full_like(self.weights, np.median(self.weights)))

    def measured(self, traces: np.ndarray, paths: np.ndarray) -> Self:
        """Weigh each cycle by how well traces agree on it, so one that leaks much counts little."""
        from scipy import ndimage

        absent = np.full_like(self.reference, np.nan)
        aligned = projection.read_along(traces, paths.astype(np.float32), absent)
        residuals = aligned - self.reference
        variance = mean_present(residuals**2, self.weights**-2.0)
        variance = ndimage.uniform_filter1d(variance, max(3, round(self.period)))
        least = max(np.median(variance), LEAST_RESIDUAL * self.reference.var())
        weights = np.maximum(variance, least if least > FLAT else 1) ** np.float32(-0.5)
        lags = round(MEMORY_CYCLES * max(1, self.period))
        return replace(self, weights=weights, memory=correlation_time(residuals * weights, lags))


@dataclass(frozen=True)
class Warper(Aligner):
    """Finds paths within `radius` samples."""

    rigid = False
    fine: WarpResolution
    coarse: WarpResolution | None
    radius: int

    @property
    def reference(self) -> np.ndarray:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.fine.reference

    @classmethod
    def fit(
        cls, sample: np.ndarray, radius: int, period: float, reference: np.ndarray | None
    ) -> Self:
        """Learn the weights from a sample of traces, and the reference too unless it is given."""
        start = sample[len(sample) // 2] if reference is None else reference
        factor = _coarseness(radius)
        coarse = WarpResolution.guessed(shrink(start[None], factor)[0], period / factor)
        warper = cls(WarpResolution.guessed(start, period), coarse if factor > 1 else None, radius)
        if reference is None:
            warper = warper._most_typical(sample)._centred(sample)
        for _ in range(REFINEMENTS):
            warper = warper._refined(sample, keep_reference=reference is not None)
        return warper

    def place(self, guides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where each sample of the reference lies in each trace, and the traces' quality."""
        paths = self._smoothed(guides, self._search(guides)[1])
        return paths, projection.correlations(self.along(guides, paths), self.reference)

    def leads(self, guides: np.ndarray, paths: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """The rivals of a path are its copies, shifted to where the mean is most like itself."""
        judge, window = self._against(mean), inner_window(len(mean), self.radius)
        likeness = Shifter(mean, window, self.radius, "correlation").fits(mean[None])[0]
        lags = [0, *calibration.likest_lags(likeness, RIVALS)]

        def fits(block: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, ...]:
            rivals = (np.rint(own + lag).astype(np.int32) for lag in lags)
            warped = (self.along(block, judge._smoothed(block, each)) for each in rivals)
            return tuple(
                projection.correlations(each[:, window].copy(), mean[window]) for each in warped
            )

        ranked = np.sort(by_blocks(fits, guides, paths), axis=0)
        return ranked[-1] - ranked[-2] if lags[1:] else np.empty(0)

    def move(self, samples: np.ndarray, paths: np.ndarray, fill: np.ndarray) -> np.ndarray:
        return projection.read_along(np.require(samples, fill.dtype, ["C", "W"]), paths, fill)

    def _search(self, guides: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the coarse paths, the fine ones, and the costs of those."""
        if self.coarse is None:
            paths, costs = self.fine.search_within(guides, self.radius)
            return paths, paths, costs
        factor = _coarseness(self.radius)
        rough, _ = self.coarse.search_within(shrink(guides, factor), -(-self.radius // factor))
        near = max(CORRIDOR_RADIUS, 3 * factor, math.ceil(4 * self.fine.period))
        band = corridors(rough, factor, guides.shape[1], near, self.radius)
        return rough, *self.fine.search(guides, *band)

    def _smoothed(self, guides: np.ndarray, paths: np.ndarray) -> np.ndarray:
        fine = self.fine
        paths = projection.running_medians(paths, round(MEDIAN_CYCLES * fine.period / 2))
        slopes = np.gradient(fine.reference) if len(fine.reference) > 1 else 0 * fine.reference
        half, slack = round(SMOOTHING_CYCLES * fine.period / 2), max(1, round(fine.period / 4))
        return projection.between_samples(
            paths, guides, fine.reference, slopes, fine.weights, half, slack
        )

    def _against(self, reference: np.ndarray) -> Self:
        coarse = self.coarse and replace(
            self.coarse, reference=shrink(reference[None], _coarseness(self.radius))[0]
        )
        return replace(self, fine=replace(self.fine, reference=reference), coarse=coarse)

    def _most_typical(self, sample: np.ndarray) -> Self:
        """Start from the trace that others reach most cheaply: seldom one with an interrupt."""
        candidates = sample[spread(len(sample), CANDIDATES)]
        judges = sample[spread(len(sample), JUDGES)]
        # Weights of single samples belong to one time base, so the contest uses their median.
        level = self._refined(judges, keep_reference=True)
        fine, coarse = level.fine.even(), level.coarse and level.coarse.even()
        even = replace(self, fine=fine, coarse=coarse)

        def costs(block: np.ndarray) -> tuple[np.ndarray]:
            return (np.array([even._against(each)._search(judges)[2] for each in block]),)

        typical = np.median(by_blocks(costs, candidates)[0], axis=1).argmin()
        return even._against(candidates[typical])

    def _centred(self, sample: np.ndarray) -> Self:
        """Move the time base to the median trace's, so that the band reaches both ways."""
        paths, quality = by_blocks(self.place, sample)
        good, late = trusted(quality), round(float(np.median(paths)))
        before = (np.arange(paths.shape[1]) - late).clip(0, paths.shape[1] - 1)
        aligned = self.along(sample[good], np.ascontiguousarray(paths[good][:, before] - late))
        return self._against(mean_present(aligned, self.reference[before]))

    def _refined(self, sample: np.ndarray, *, keep_reference: bool) -> Self:
        def align(block: np.ndarray) -> tuple[np.ndarray, ...]:
            rough, paths, _ = self._search(block)
            return rough, paths, self.along(block, self._smoothed(block, paths))

        rough, paths, aligned = by_blocks(align, sample)
        good = trusted(projection.correlations(aligned, self.reference))
        new = self if keep_reference else self._against(mean_present(aligned[good], self.reference))
        coarse = new.coarse and new.coarse.measured(
            shrink(sample[good], _coarseness(self.radius)), rough[good]
        )
        return replace(new, fine=new.fine.measured(sample[good], paths[good]), coarse=coarse)


def _coarseness(radius: int) -> int:
    """The coarse search takes radius / factor² cells a sample, and the fine one a few factors."""
    return 1 if radius <= WIDEST_DIRECT_RADIUS else max(2, round(math.sqrt(radius / 48)))
