"""Pearson's correlation of every guess with every sample, or pair of samples, in one pass."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ....errors import InputError
from ....errors.wording import counted
from ....runtime.memory import available_memory
from ....runtime.threads import in_threads, thread_count
from ....traces import Batch, TraceSet
from ....traces.spans import spans_of
from ...accumulators.class_moments import ClassMoments
from ...accumulators.class_sums import ClassSums
from ...accumulators.cross_products import CrossProducts
from ...results import TraceSummary, frozen, require_signal
from ...statistic import AccumulatingStatistic, Curves, State, nested, part_of
from ..ranking.guess_scores import TIE, GuessScores, history_counts
from ..targets import Columns, KeyParts, Target
from .convolution import CLASSES
from .covariances import InputSums, ProductSums, Sums, inverse_deviations

LEAST_TRACES = 4
# The counts of traces, in each decade, at which the guesses are scored along the way.
STEPS = (10, 15, 20, 30, 50, 70)
# The products of a block of traces. It bounds a temporary array.
BLOCK_PRODUCTS = 1 << 23
PIVOT_TRACES = 16
# A centred product is constant if its variance is under this share of its mean square.
CONSTANT = 1e-9


@dataclass(frozen=True, eq=False)
class CorrelationScores(GuessScores):
    """A guess scores its highest |r|. `correlations` is parts x guesses x points."""

    correlations: np.ndarray

    def log_likelihoods(self, scores: np.ndarray, n_traces: int) -> np.ndarray:
        """A line fitted under Gaussian noise leaves 1 - r^2 of the variance."""
        return -n_traces / 2 * np.log1p(-np.minimum(scores**2, 1 - TIE))


class Cpa(AccumulatingStatistic[CorrelationScores]):
    """Order 1. With `history` it notes each guess's score at its milestones.

    An `experiment` gives the scores alone, and not the correlation at each point.
    """

    stored_name = "Cpa"
    task = "Correlating"
    accumulators: ClassVar = {
        "classes": ClassSums,
        "total": ClassMoments,
        "products": CrossProducts,
        "pairs": CrossProducts,
    }
    order = 1

    def __init__(self, target: Target, *, history: bool = True, experiment: bool = False) -> None:
        super().__init__()
        self._target, self._history, self._curves = target, history, not experiment
        self._by_classes = isinstance(target, KeyParts) and target.table is not None
        self._n_rows = len(target.parts) * (CLASSES if self._by_classes else target.n_guesses)
        # At order 2, one for each sample, whose own sums come before those of the points.
        self._pivots = np.zeros(0)
        self._sum_bytes = 8
        self.can_grow = not experiment  # Its range moves when the set grows.

    @property
    def columns(self) -> tuple[str, ...]:
        return self._target.columns

    @property
    def settings(self) -> dict[str, Any]:
        target = {"prediction": str(self._target), "guesses": self._target.n_guesses}
        return target | {"order": self.order, "history": self._history}

    @property
    def bytes_per_sample(self) -> int:
        if self._by_classes:
            return self._sum_bytes * self._n_rows + ClassMoments.bytes_per_sample(1, 2)
        return CrossProducts.bytes_per_column(self._n_rows)

    @property
    def _result_bytes_per_point(self) -> int:
        return 4 * len(self._target.parts) * self._target.n_guesses * self._curves

    def check(self, traces: TraceSet) -> None:
        self._target.check(traces)
        self._sum_bytes = ClassSums.bytes_per_sum(traces.dtype, self.order)
        self.best_rows = ClassSums.best_rows(traces.dtype) * (self._by_classes and self.order == 1)
        if len(traces) < LEAST_TRACES:
            raise InputError(
                f"{traces.name} has only {counted(len(traces), 'trace')} to attack. A correlation "
                f"needs at least {LEAST_TRACES}, and a key some tens."
            )
        # The state can be done in windows, but their results are joined.
        needed = self._result_bytes_per_point * traces.n_samples
        if self.order == 1 and needed > (spare := available_memory() // 4):
            raise InputError(
                f"the correlations at the {traces.n_samples:,} samples of {traces.name} need "
                f"{needed / 1e6:,.0f} MB of memory, and {spare / 1e6:,.0f} MB can be spared. "
                "Choose a window with --samples A:B, or fewer bytes, as in --variable sbox:0-3."
            )

    def add(self, batch: Batch) -> None:
        self._add_points(batch.samples, batch.columns)

    def _add_points(self, points: np.ndarray, columns: Columns) -> None:
        if self._by_classes:
            self._part("classes", ClassSums.empty, len(self._target.parts), CLASSES, points[0])
            self._part("total", ClassMoments.empty, 1, points.shape[1], 2)
        else:
            self._part("products", CrossProducts.of_two_sides, self._n_rows, points.shape[1])
        self._seen().add(points, {name: columns[name] for name in self.columns})

    def restore(self, state: State) -> None:
        super().restore(ClassSums.migrated(state, "classes", CLASSES))
        self._parts |= nested("scores", part_of("scores", state))

    def milestones(self, n_traces: int) -> Iterable[int]:
        return history_counts(STEPS, n_traces, STEPS[0]) if self._history else ()

    def reached(self) -> None:
        none = np.empty((len(self._target.parts), 0, 0), np.float32)
        self._parts[f"scores/{self._seen().count}"] = self._scores(none)

    def _scores(self, curves: np.ndarray) -> np.ndarray:
        """Return each guess's highest |r|, and fill parts x guesses x points, if any, with r."""
        sums, correlate = self._seen(), self._correlator()
        scales = inverse_deviations(sums.variances())

        def score(part: int) -> np.ndarray:
            if isinstance(sums, InputSums) and self.order == 1:
                return sums.scores(part, scales, curves[part])
            correlations = correlate(part)
            if curves.size:
                curves[part] = correlations
            return np.maximum(correlations.max(axis=1), -correlations.min(axis=1))

        return np.minimum(in_threads(score, range(len(curves))), 1)

    def _seen(self) -> Sums:
        if isinstance(self._target, KeyParts) and self._by_classes:
            return InputSums(self._target, self._filled("classes"), self._filled("total"))
        return ProductSums(self._target, self._filled("products"))

    def _correlator(self) -> Callable[[int], np.ndarray]:
        """Return the function that gives one part's correlations: guesses x points."""
        sums = self._seen()
        scales = inverse_deviations(sums.variances())
        return lambda part: sums.scaled_covariances(part, scales)

    def measure(self) -> Curves:
        variances, target = self._seen().variances(), self._target
        shape = len(target.parts), target.n_guesses, len(variances) - len(self._pivots)
        sums = self._parts["classes"].sums if self._by_classes else np.zeros(0)
        if self._curves and sums.shape == shape and sums.itemsize == 4:
            curves = sums.view(np.float32)  # The result takes the state's room.
        else:
            curves = np.empty(shape if self._curves else (shape[0], 0, 0), np.float32)
        last = self._scores(curves)
        noted = {int(count): each for count, each in part_of("scores", self._parts).items()}
        counts, scores = zip(*sorted((noted | {self._seen().count: last}).items()), strict=True)
        return {
            "correlations": curves,
            "scores": np.array(scores)[..., np.newaxis],
            "counts": np.array(counts)[:, np.newaxis],
            "varies": variances > 0,
        }

    def conclude(self, curves: Curves, subject: TraceSummary) -> CorrelationScores:
        require_signal(curves["varies"], subject)
        arrays = curves["counts"][:, 0], curves["scores"].max(axis=-1), curves["correlations"]
        counts, history, correlations = map(frozen, arrays)
        return CorrelationScores(counts, history, subject, correlations)


class SecondOrderCpa(Cpa):
    """Order 2: the points are (x_i - mean_i) (x_j - mean_j) for all i <= j.

    The means are not known during the pass. So it sums y = x - pivot and each y_i y_j, and then
    cov(h, (y_i - m_i) (y_j - m_j)) = cov(h, y_i y_j) - m_i cov(h, y_j) - m_j cov(h, y_i).
    """

    stored_name = "SecondOrderCpa"
    order = 2

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"first traces' medians": self._pivots.tolist()}

    def bytes_for_pairs(self, n_samples: int) -> int:
        # The state and a merge, the result, each thread's part, and the pairs' own moments.
        each = 2 * self.bytes_per_sample + self._result_bytes_per_point
        parts = min(thread_count(), len(self._target.parts))
        return (each + 24 * parts * self._target.n_guesses + 96) * n_samples * (n_samples + 1) // 2

    def check(self, traces: TraceSet) -> None:
        super().check(traces)
        # All ranges of traces share these pivots, so that their sums can simply be added.
        first = traces.read(slice(PIVOT_TRACES), columns=()).samples
        self._pivots = np.median(first.astype(np.float64), axis=0)

    def add(self, batch: Batch) -> None:
        width = len(self._pivots)
        self._part("pairs", CrossProducts.of_all_pairs, width).add(batch.samples)
        n_points = width + width * (width + 1) // 2
        step = max(1, BLOCK_PRODUCTS // n_points)
        for some in map(batch.rows, spans_of(len(batch.samples), step)):
            y = some.samples - self._pivots
            points, left = np.empty((len(y), n_points)), width
            points[:, :width] = y
            for i in range(width):
                np.multiply(y[:, i:], y[:, i : i + 1], out=points[:, left : left + width - i])
                left += width - i
            self._add_points(points, some.columns)

    def _correlator(self) -> Callable[[int], np.ndarray]:
        sums, pairs, width = self._seen(), self._filled("pairs"), len(self._pivots)
        (i, j), everything = np.triu_indices(width), slice(None)
        varies, means = pairs.variances() > 0, pairs.means() - self._pivots
        squares = pairs.mean_squared_products(everything)[i, j]
        variances = squares - pairs.covariances(everything)[i, j] ** 2
        kept = varies[i] & varies[j] & (variances > CONSTANT * squares)
        scales = inverse_deviations(variances * kept)

        def correlate(part: int) -> np.ndarray:
            covariances = sums.scaled_covariances(part, np.ones(width + len(i)))
            out = covariances[:, width:]
            out -= means[i] * covariances.take(j, axis=1)
            out -= means[j] * covariances.take(i, axis=1)
            out *= scales
            return out

        return correlate
