"""Linear regression of each sample on the bits of a known variable, in one pass.

It is the profiling step of Journault and Standaert ("Very high order masking", section 4.3).
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from ...errors import InputError
from ...traces import Batch, TraceSet
from ..declaration import AnalysisSettings, analysis
from ..information.variables import Variable, VariableName, open_labelled
from ..products import CrossProducts
from ..results import Subject, frozen, require_signal
from ..runner import run
from ..statistic import Curves, State, Statistic, restored, state_of
from ..thresholds import DEFAULT_ALPHA, Alpha, snr_threshold
from .result import RegressionResult

# A share of a variance that is left unexplained by rounding alone, of a bit and of a sample.
COLLINEAR, NOISE_FREE = 1e-10, 1e-12


@dataclass(frozen=True)
class RegressionSettings(AnalysisSettings):
    variable: VariableName
    _: KW_ONLY
    alpha: Alpha = DEFAULT_ALPHA


@analysis(RegressionSettings)
def regress(traces: TraceSet, settings: RegressionSettings) -> RegressionResult:
    """Fit each sample as a constant, plus a weight for each bit of `variable`, plus noise.

    `variable` is that of `snr`: one byte, or a run of bytes such as `masks:0-3`.
    The SNR is the variance of the fitted part over that of the noise, less what fitting noise
    adds. A leak that is not linear in the bits counts as noise.

    >>> rng = np.random.default_rng(1)
    >>> share = rng.integers(0, 256, 20_000, np.uint8)
    >>> samples = rng.normal(size=(20_000, 3)) + np.outer(share & 3, [0, 1, 0])
    >>> result = regress(samples, share)
    >>> result.sample, result.coefficients[:2].round(1).tolist()
    (1, [1.0, 2.0])
    """
    opened, variable = open_labelled(traces, settings.variable)
    parsed = Variable.parse_run(variable, "value", opened)
    return run(parsed.usable(opened), [Regression(parsed, settings.alpha)])[0]


class Regression(Statistic[RegressionResult]):
    """Its state is the products of the bits with the bits, and with the samples."""

    stored_name = "Regression"

    def __init__(self, variable: Variable, alpha: float) -> None:
        self._variable, self._alpha = variable, alpha
        self._n_bits = variable.width * variable.n_bytes
        self._products: CrossProducts | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return self._variable.columns

    @property
    def bytes_per_sample(self) -> int:
        return CrossProducts.bytes_per_column(self._n_bits)

    def check(self, traces: TraceSet) -> None:
        self._variable.check(traces)
        if len(traces) < 2 * self._n_bits:
            raise InputError(
                f"{traces.name} has {len(traces):,} traces, too few to fit the {self._n_bits} bits "
                f"of {self._variable.label}. Take at least {2 * self._n_bits}, or fewer bytes."
            )

    def fresh(self) -> Self:
        return type(self)(self._variable, self._alpha)

    def add(self, batch: Batch) -> None:
        bits = self._variable.bits(batch.columns)
        self._products_for(self._n_bits + batch.samples.shape[1]).add(bits, batch.samples)

    def merge(self, other: "Regression") -> None:
        """Add all that another, with the same variable and samples, has seen."""
        if other._variable != self._variable:
            raise InputError("cannot merge regressions on different variables. Make both alike.")
        if other._products is not None:
            self._products_for(len(other._products.pivots)).merge(other._products)

    def _products_for(self, n_columns: int) -> CrossProducts:
        self._products = self._products or CrossProducts.of_leading(self._n_bits, n_columns)
        return self._products

    @property
    def settings(self) -> dict[str, Any]:
        return self._variable.settings

    def state(self) -> State:
        return state_of("products", self._products)

    def restore(self, state: State) -> None:
        self._products = restored(CrossProducts, "products", state)

    def measure(self) -> Curves:
        if self._products is None:
            raise InputError("there is no result before any traces. Add a batch first.")
        products, n_bits = self._products, self._n_bits
        variances, means = products.variances()[n_bits:], products.means()
        among, with_samples = np.hsplit(products.covariances(slice(0, n_bits)), [n_bits])
        inverse = independent_inverse(among)
        weights = inverse @ with_samples
        fitted = np.einsum("ij,ij->j", weights, with_samples)
        return {
            "weights": weights,
            "intercepts": means[n_bits:] - means[:n_bits] @ weights,
            "fitted": fitted,
            "residual": np.where(
                variances - fitted > NOISE_FREE * variances, variances - fitted, 0
            ),
            "varies": variances > 0,
            "bit_variances": among.diagonal()[:, np.newaxis].copy(),
            "inflation": inverse.diagonal()[:, np.newaxis].copy(),
            "count": products.count.reshape(1),
        }

    def conclude(self, curves: Curves, subject: Subject) -> RegressionResult:
        require_signal(curves["varies"], subject)
        n_traces, inflation = int(curves["count"][0]), curves["inflation"][:, 0]
        used, constant = inflation > 0, curves["bit_variances"][:, 0] <= 0
        if not (n_used := int(used.sum())):
            raise InputError(
                f"{self._variable.label} has one value in all traces of {subject.name}, so there "
                "is nothing to fit. Use random inputs, or another variable."
            )
        degrees = n_traces - n_used - 1

        def unbiased(ratio: np.ndarray | float) -> np.ndarray:
            # ratio * degrees / n_used follows a non-central F distribution; this inverts its mean.
            return np.asarray((ratio * (degrees - 2) - n_used) / n_traces)

        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = curves["fitted"] / curves["residual"]
        curve = np.where(curves["varies"], unbiased(ratios), unbiased(0))
        by_chance = snr_threshold(self._alpha, len(curve), n_classes=n_used + 1, n_traces=n_traces)
        best = int(np.where(curves["varies"], curve, -np.inf).argmax())
        noise = float(curves["residual"][best]) * n_traces / degrees
        return RegressionResult(
            curve=frozen(curve),
            all_coefficients=frozen(curves["weights"]),
            standard_errors=frozen(np.where(used, np.sqrt(noise * inflation / n_traces), np.inf)),
            intercept=float(curves["intercepts"][best]),
            noise_variance=noise,
            threshold=float(unbiased(by_chance)),
            variable=self._variable.label,
            n_traces=n_traces,
            constant_bits=tuple(np.flatnonzero(constant).tolist()),
            collinear_bits=tuple(np.flatnonzero(~used & ~constant).tolist()),
            best=best,
            subject=subject,
        )


def independent_inverse(covariances: np.ndarray) -> np.ndarray:
    """Invert among the bits that vary and are no linear function of earlier ones. The rest is 0."""
    rest, used = covariances.copy(), np.zeros(len(covariances), bool)
    for bit, variance in enumerate(covariances.diagonal()):
        if variance > 0 and rest[bit, bit] > COLLINEAR * variance:
            used[bit] = True
            rest[bit:, bit:] -= np.outer(rest[bit:, bit], rest[bit, bit:] / rest[bit, bit])
    inverse = np.zeros_like(covariances)
    inverse[np.ix_(used, used)] = np.linalg.inv(covariances[np.ix_(used, used)])
    return inverse
