"""The first pass of a profile: which samples tell of which share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import ndimage, special

from ....runtime.threads import for_kernel, in_a_kernel_type, in_threads, one_blas_thread
from ....traces import Batch, TraceSet
from ....traces.views.listed import ListedSamples
from ...accumulators.class_moments import ClassMoments
from ...accumulators.class_sums import ClassSums
from ...metrics.regression import independent_inverse
from ...results import TraceSummary, require_signal
from ...statistic import AccumulatingStatistic, Curves
from .feature_kernels import standardise
from .shares import BYTE_BITS, SharedVariable, bit_table, byte_widths, bytes_of

PILOT_TRACES = 256
# In standard deviations. Beyond it, one glitch's powers would outweigh all other traces.
FARTHEST = 6.0
# The samples around a leak hold its noise, which a template can then cancel.
LEAST_POINTS, POINTS_FOR_A_LEAK = 16, 3
# Evidence that noise does not give. Without it, the mean of so many neighbours is taken off.
CLEAR_EVIDENCE, NEIGHBOURS = 6, 31


def at_points(traces: TraceSet, places: Iterable[int]) -> TraceSet:
    """Return the samples at these places of the input, and read no others."""
    return ListedSamples(traces, (slice(place, place + 1) for place in places))


def powers_of(standard: np.ndarray, order: int) -> Iterator[np.ndarray]:
    """Yield Hermite's polynomials of degree 1 to `order`, which Gaussian noise leaves unrelated."""
    standard = standard.clip(-FARTHEST, FARTHEST) if order > 1 else standard
    lower, power = 1, standard
    for degree in range(1, order):
        yield power
        lower, power = power, standard * power - degree * lower
    yield power


@dataclass(frozen=True, eq=False)
class Points:
    """A template's samples, as `columns` of the traces, with their means and deviations."""

    columns: np.ndarray
    means: np.ndarray
    deviations: np.ndarray
    order: int

    def features(self, samples: np.ndarray) -> np.ndarray:
        """Return traces x (order x points): the powers of the standardised samples."""
        if self.columns.max() >= samples.shape[1]:  # The kernel checks no bounds.
            raise IndexError("the samples lack a point")
        standard = np.empty((len(samples), len(self.columns)))
        arrays = for_kernel(self.columns, np.int64), for_kernel(self.means), 1 / self.deviations
        standardise(in_a_kernel_type(samples), *arrays, standard)
        return np.hstack(list(powers_of(standard, self.order))) if self.order > 1 else standard


@dataclass(frozen=True, eq=False)
class Screen:
    """`evidence` and `snr` are shares x samples. Under noise alone, the first is about normal.

    The classes of `snr` number `n_classes`.
    """

    evidence: np.ndarray
    snr: np.ndarray
    n_classes: int
    means: np.ndarray
    deviations: np.ndarray
    n_tests: int
    order: int
    subject: TraceSummary

    def points(self, share: int, most: int) -> Points:
        """Choose the samples that stand out, and then their neighbours.

        About one of them is noise, which costs less than a leak that was missed.
        """
        evidence, threshold = self.evidence[share], -special.ndtri(1 / self.n_tests)
        leaks = np.argsort(-evidence, kind="stable")[: max(1, np.sum(evidence > threshold))]
        if len(leaks) > (room := most - most // 4):
            # The strongest may all lie on one wide peak, so the rest are spread over the others.
            others = np.sort(leaks[most // 2 :])
            spread = np.linspace(0, len(others) - 1, room - most // 2).astype(int)
            leaks = np.append(leaks[: most // 2], others[spread] if most > 1 else leaks[0])
        leaks, every = np.sort(leaks), np.flatnonzero(self.deviations)
        after = leaks.searchsorted(every)
        distances = abs(every - leaks.take([after - 1, after], mode="clip")).min(axis=0)
        count = min(most, max(LEAST_POINTS, POINTS_FOR_A_LEAK * len(leaks)))
        columns = np.sort(every[np.lexsort([-evidence[every], distances])[:count]])
        return Points(columns, self.means[columns], self.deviations[columns], self.order)


class Screening(AccumulatingStatistic[Screen]):
    """Sums each power of each sample, by the classes of each byte of each share."""

    stored_name = "Screening"
    task = "Finding the points that leak"
    accumulators: ClassVar = {"total": ClassMoments, "classes": ClassSums}

    def __init__(self, shared: SharedVariable, order: int) -> None:
        super().__init__()
        self._shared, self._order, self._widths = shared, order, byte_widths(shared.width)
        self._shape = len(shared.labels) * len(self._widths), 1 << self._widths[0]
        self._centre, self._scale = np.zeros(0), np.ones(0)
        self._sum_bytes = 8

    @property
    def columns(self) -> tuple[str, ...]:
        return self._shared.columns

    @property
    def settings(self) -> dict[str, Any]:
        return self._shared.settings | {"order": self._order}

    @property
    def bytes_per_sample(self) -> int:
        return self._sum_bytes * self._order * self._shape[0] * self._shape[1] + 8 * PILOT_TRACES

    def check(self, traces: TraceSet) -> None:
        self._shared.check(traces)
        self._sum_bytes = ClassSums.bytes_per_sum(traces.dtype, self._order)
        self.best_rows = ClassSums.best_rows(traces.dtype) * (self._sum_bytes == 4)

    def prepare(self, window: TraceSet) -> None:
        if self._order > 1 or ClassSums.dtype_for(window.dtype).kind == "f":
            pilot = window.read(slice(PILOT_TRACES), columns=()).samples
            self._centre, spread = pilot.mean(axis=0, dtype=float), pilot.std(axis=0, dtype=float)
            self._scale = np.where(np.ptp(pilot * 1.0, axis=0) > 0, spread, spread.max() or 1)

    def _powers(self, samples: np.ndarray) -> Iterator[np.ndarray]:
        if not len(self._centre):
            return iter([samples])
        standard = np.empty(samples.shape, np.float32)
        np.subtract(samples, self._centre, out=standard, casting="unsafe")
        standard /= self._scale.astype(np.float32)
        return powers_of(standard, self._order)

    def add(self, batch: Batch) -> None:
        width, values = batch.samples.shape[1], self._shared.values(batch.columns)
        labels = bytes_of(values, self._shared.width).reshape(len(values), -1)
        for at, power in enumerate(self._powers(batch.samples)):
            self._part(f"classes{at}", ClassSums.empty, *self._shape, power[0]).add(power, labels)
            total = self._part(f"total{at}", ClassMoments.empty, 1, width, 2)
            total.add(power, np.zeros(len(power), np.uint8))

    def measure(self) -> Curves:
        classes = [self._filled(f"classes{at}") for at in range(self._order)]
        counts, n_bytes = classes[0].counts, len(self._widths)
        totals = [self._filled(f"total{at}") for at in range(self._order)]
        means, variances = np.stack([each.moments(0) for each in totals], axis=1)
        variances *= [each.n_levels() > 1 for each in totals]
        inverses = 1 / np.where(variances > 0, variances, np.inf)

        def measure_share(share: int) -> np.ndarray:
            rows = range(n_bytes * share, n_bytes * (share + 1))
            sums = [each.sums[rows.start : rows.stop].astype(np.float64) for each in classes]
            found = np.array([
                [_tested(counts[row], of_row, *own) for row, of_row in zip(rows, each, strict=True)]
                for each, *own in zip(sums, means - classes[0].pivots, inverses, strict=True)
            ])  # fmt: skip
            evidence = found[:, :, 0].max(axis=(0, 1))
            if evidence.max() < CLEAR_EVIDENCE:
                pairs = zip(counts[rows.start : rows.stop], sums[0], strict=True)
                local = np.max([_locally(*pair, means[0] - classes[0].pivots) for pair in pairs], 0)
                evidence = local if local.max() >= CLEAR_EVIDENCE else evidence
            return np.array([evidence, found[:, :, 1].sum(1).max(0)])

        with one_blas_thread():
            found = np.array(in_threads(measure_share, range(len(self._shared.labels))))
        explained = found[:, 1].clip(0, 1 - 1e-12)
        centre, scale = (self._centre, self._scale) if len(self._centre) else (0, 1)
        return {
            "evidence": np.where(variances[0] > 0, found[:, 0], -np.inf),
            "snr": (explained / (1 - explained)).astype(np.float32),
            "means": centre + scale * means[0],
            "deviations": scale * np.sqrt(variances[0]),
            "classes": np.array([n_bytes * (np.count_nonzero(counts, axis=1).max() - 1) + 1]),
        }

    def conclude(self, curves: Curves, subject: TraceSummary) -> Screen:
        require_signal(curves["deviations"] > 0, subject)
        n_classes, tests = int(curves.pop("classes")[0]), len(self._widths) * (BYTE_BITS + 3)
        n_tests = tests * self._order * len(curves["means"])
        return Screen(
            **curves, n_classes=n_classes, n_tests=n_tests, order=self._order, subject=subject
        )


def _tested(
    counts: np.ndarray, sums: np.ndarray, means: np.ndarray, inverse_variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's evidence, and the fraction of its variance that the classes explain.

    A test of all classes sees any leak, but one of a bit, of the weight or of a sum of bits sees
    its own kind in far fewer traces. The strongest of them counts.
    """
    count, bits = counts.sum(), bit_table(len(counts).bit_length() - 1)
    bits = np.column_stack([bits, bits.sum(axis=1)])
    bits -= counts @ bits / count
    scatter, products = bits.T * counts @ bits, bits.T @ sums
    alone = products**2 / np.where(scatter.diagonal() > 0.5, scatter.diagonal(), np.inf)[:, None]
    inverse = independent_inverse(scatter)
    between = np.einsum("c,cs,cs->s", 1 / np.maximum(counts, 1), sums, sums) - count * means**2
    squares = alone.max(axis=0), np.sum(inverse @ products * products, axis=0), between
    degrees = 1, np.count_nonzero(inverse.diagonal()), np.count_nonzero(counts) - 1
    scores = map(as_normal, np.multiply(squares, inverse_variances), degrees)
    return np.max(list(scores), axis=0), between * inverse_variances / count


def _locally(counts: np.ndarray, sums: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the evidence of each sample less its neighbours, which slow noise does not hide.

    The variance of that was not summed, but the scatter of the class means bounds it.
    """
    apart = sums - np.outer(counts, means)
    apart -= ndimage.uniform_filter1d(apart, NEIGHBOURS, axis=1)
    scatter = 1 / np.maximum(counts, 1) @ apart**2
    inverses = (np.count_nonzero(counts) - 1) / np.where(scatter > 0, scatter, np.inf)
    return _tested(counts, apart, np.zeros_like(means), inverses)[0]


def as_normal(chi_squared: np.ndarray, degrees: int | np.integer) -> np.ndarray:
    """Return the normal deviate with about the same tail (Wilson and Hilferty, 1931)."""
    variance = 2 / (9 * max(1, degrees))
    return (np.cbrt(chi_squared / max(1, degrees)) - 1 + variance) / np.sqrt(variance)
