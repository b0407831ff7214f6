"""The signal-to-noise ratio of a known variable, and its templates at the best sample."""

from dataclasses import KW_ONLY, dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from ...errors import InputError, notices
from ...traces import Batch, TraceSet
from ...traces.threads import in_threads
from ..declaration import AnalysisSettings, analysis
from ..models.templates import Templates
from ..moments import ClassMoments
from ..results import Subject, frozen, require_signal
from ..runner import run
from ..statistic import Curves, MomentStatistic, State, restored, state_of
from ..thresholds import DEFAULT_ALPHA, Alpha, snr_threshold
from .snr_result import LEAST_FOR_OWN_VARIANCE, SnrResult
from .variables import ModelName, Variable, VariableName, open_labelled


@dataclass(frozen=True)
class SnrSettings(AnalysisSettings):
    variable: VariableName
    model: ModelName = "value"
    _: KW_ONLY
    alpha: Alpha = DEFAULT_ALPHA


@analysis(SnrSettings)
def snr(traces: TraceSet, settings: SnrSettings) -> SnrResult:
    """Measure the variance of the class means over the mean of the class variances.

    `variable` may also be an array of one byte a trace. It must be unmasked to show. Classes count
    by their frequency.
    A run of bytes, such as `sbox:0-3` or `sbox:all`, is measured byte by byte in one read; its
    templates then have one variance for all classes.

    >>> rng = np.random.default_rng(1)
    >>> bit = rng.integers(0, 2, 20_000)
    >>> samples = rng.normal(scale=0.5, size=(20_000, 3)) + np.outer(bit, [0, 1, 0])
    >>> result = snr(samples, bit)
    >>> round(result.snr, 1), result.sample
    (1.0, 1)
    """
    opened, variable = open_labelled(traces, settings.variable)
    parsed = Variable.parse_run(variable, settings.model, opened)
    usable = parsed.usable(opened)
    return run(usable, [Snr(parsed, settings.alpha)])[0].of(usable, parsed)


class Snr(MomentStatistic[SnrResult]):
    """The first byte's moments give the total variance, so a run's others need only their means."""

    stored_name = "Snr"

    def __init__(self, variable: Variable, alpha: float) -> None:
        self._variable, self._alpha = variable, alpha
        super().__init__(variable.n_classes, 2)
        self._others: ClassMoments | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return self._variable.columns

    def check(self, traces: TraceSet) -> None:
        self._variable.check(traces)

    @property
    def bytes_per_sample(self) -> int:
        return self._variable.n_bytes * super().bytes_per_sample

    def fresh(self) -> Self:
        return type(self)(self._variable, self._alpha)

    def _classes(self, batch: Batch) -> np.ndarray:
        return self._variable.classes(batch.columns)

    def add(self, batch: Batch) -> None:
        super().add(batch)
        if self._variable.n_bytes > 1:
            others = self._others_for(ClassMoments.for_means(batch.samples))
            others.add(batch.samples, self._variable.values(batch.columns)[:, 1:])

    def merge(self, other: Any) -> None:
        if other._variable != self._variable:
            raise InputError("cannot merge the SNRs of different variables. Make both alike.")
        super().merge(other)
        if other._others:
            self._others_for(other._others.sums.shape[1]).merge(other._others)

    def _others_for(self, highest: int) -> ClassMoments:
        shape = (self._variable.n_bytes - 1) * self._n_classes, self._seen().pivots.shape[1]
        self._others = self._others or ClassMoments.empty(*shape, highest)
        return self._others

    @property
    def settings(self) -> dict[str, Any]:
        return self._variable.settings

    def state(self) -> State:
        return super().state() | state_of("other_bytes", self._others)

    def restore(self, state: State) -> None:
        super().restore(state)
        self._others = restored(ClassMoments, "other_bytes", state)

    def measure(self) -> Curves:
        first, others, size = self._seen(), self._others, self._n_classes
        parts, total = [first], None
        if others:
            parts += [others.classes(at, at + size) for at in range(0, len(others.counts), size)]
            total = np.add(*first.signal_and_noise())

        def measure_byte(part: ClassMoments) -> tuple[np.ndarray, np.ndarray]:
            signal, noise = part.signal_and_noise(total)
            with np.errstate(divide="ignore", invalid="ignore"):
                curve = np.where(signal == 0, 0, signal / noise)
            best = int(curve.argmax())
            variances = np.full(size, noise[best]) if others else part.variances_at(best)
            return curve, np.array([np.full(size, curve[best]), part.means_at(best), variances])

        curves, peaks = zip(*in_threads(measure_byte, parts), strict=True)
        return {
            "snr": np.array(curves),
            # Only each window's best sample keeps its templates: SNR, means and variances.
            "peaks": np.array(peaks)[..., np.newaxis],
            "varies": first.n_levels() > 1,
            "counts": np.array([part.counts for part in parts])[..., np.newaxis],
        }

    def conclude(self, curves: Curves, subject: Subject) -> SnrResult:
        require_signal(curves["varies"], subject)
        counts, singles = curves["counts"][..., 0].copy(), self._variable.singles()
        filled, total = np.count_nonzero(counts, axis=1), int(counts[0].sum())
        fit = (filled >= 2) & (total >= 2 * filled)
        if not fit.any():
            raise InputError(
                f"{singles[0]} takes {filled[0]} value(s) in the {total:,} traces of "
                f"{subject.name}. An SNR needs two or more, with several traces each: use random "
                "inputs, more traces, or a model with fewer classes."
            )
        if not fit.all():
            labels = (each.label for each in compress(singles, ~fit))
            subject = subject.warned([notices.bytes_left_out(labels)])
        n_tests = int(fit.sum()) * curves["snr"].shape[1]
        results = []
        for byte in np.flatnonzero(fit):
            curve, peaks = frozen(curves["snr"][byte]), curves["peaks"][byte]
            templates = _templates(counts[byte], *peaks[1:, :, peaks[0, 0].argmax()])
            threshold = snr_threshold(
                self._alpha, n_tests, n_classes=int(filled[byte]), n_traces=total
            )
            name, sizes = str(singles[byte]), frozen(counts[byte])
            results.append(SnrResult(curve, threshold, name, sizes, templates, subject))
        # Noise gives more to a byte with more classes, so the highest SNR may not be a real one.
        best = max(results, key=lambda result: (result.significant, result.snr))
        return replace(best, variables=tuple(results)) if len(singles) > 1 else best


def _templates(counts: np.ndarray, means: np.ndarray, variances: np.ndarray) -> Templates:
    sizes, means, variances = (each[counts > 0] for each in (counts, means, variances))
    priors = sizes / sizes.sum()
    pooled = np.where(sizes < LEAST_FOR_OWN_VARIANCE, priors @ variances, variances)
    return Templates(priors, means, pooled)
