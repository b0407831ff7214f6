"""Linear regression of each sample on the bits of a known variable, in one pass.

It is the profiling step of Journault and Standaert ("Very high order masking", section 4.3).
"""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np

from ...errors import InputError, Notice, notices
from ...errors.wording import counted
from ...traces import Batch, TraceSet
from .. import figures
from ..accumulators.cross_products import CrossProducts
from ..declaration import AnalysisSettings, analysis
from ..figures import BLUE, GREY, Plot
from ..results import TraceSummary, frozen, json_of, require_signal
from ..runner import run
from ..statistic import Curves, VariableStatistic
from ..thresholds import DEFAULT_ALPHA, Alpha, snr_threshold
from ..variables import Variable, VariableName, open_labelled
from .snr import SnrCurve

# A share of a variance that is left unexplained by rounding alone, of a bit and of a sample.
COLLINEAR, NOISE_FREE = 1e-10, 1e-12
# The state grows with their square.
MOST_BITS = 2048


@dataclass(frozen=True, eq=False, kw_only=True)
class RegressionResult(SnrCurve):
    """What `regress` fitted. These are attributes, and keys of the JSON:

    snr: the whole word's highest SNR, which is at `sample`.
    bit_snr: one bit's SNR on average.
    threshold: the SNR that noise could reach at any sample. `significant` says if `snr` is above.
    coefficients: each bit's weight at that sample, in the samples' stored unit, with its
      `standard_errors`, the `intercept` and the `noise_variance`. Bit 0 is the first byte's lowest.
    constant_bits: those left out because they never change. `collinear_bits` are left out because
      they follow from earlier ones. Their weight is 0, with an infinite error (1e308 in JSON).

    `curve` has the SNR at each sample, and `all_coefficients` is bits x samples. `save` writes them
    as `snr` and `coefficients`, with `standard_errors` and `samples`.
    """

    title = "Linear regression"

    all_coefficients: np.ndarray = field(repr=False)
    standard_errors: np.ndarray = field(repr=False)
    intercept: float
    noise_variance: float
    constant_bits: tuple[int, ...]
    collinear_bits: tuple[int, ...]

    @property
    def n_bits(self) -> int:
        """How many bits were fitted."""
        return len(self.standard_errors) - len(self.constant_bits) - len(self.collinear_bits)

    @property
    def bit_snr(self) -> float:
        """One bit's SNR, on average: one share's, where each bit is a share."""
        return self.snr / self.n_bits

    @property
    def coefficients(self) -> np.ndarray:
        """Each bit's weight at that sample."""
        return self.all_coefficients[:, self.best]

    @property
    def warnings(self) -> tuple[Notice, ...]:
        warnings = list(self.subject.warnings)
        if not self.significant:
            warnings.append(notices.regression_not_significant(self.variable, self.snr))
        if self.constant_bits:
            warnings.append(notices.constant_bits(self.variable, self.constant_bits))
        if self.collinear_bits:
            warnings.append(notices.collinear_bits(self.variable, self.collinear_bits))
        return tuple(warnings)

    def __str__(self) -> str:
        place = self.subject.axis.describe(self.best)
        bits = f"{counted(self.n_bits, 'bit')} of {self.variable}"
        found = f"Regression on {bits} gives the word an SNR of {self.snr:.3g} at {place}"
        if not self.significant:
            return f"{found}, which noise alone could give (threshold {self.threshold:.3g})."
        lines = [
            f"{found}; one bit's is {self.bit_snr:.3g} on average.",
            f"Noise alone would keep the word's under {self.threshold:.3g}. The noise variance "
            f"there is {self.noise_variance:.4g}, and the weights, as stored, are:",
        ]
        for first in range(0, len(self.coefficients), 8):
            byte = slice(first, first + 8)
            errors = self.standard_errors[byte]
            fitted = np.isfinite(errors)
            weights = zip(self.coefficients[byte], fitted, strict=True)
            cells = " ".join(f"{weight:9.3g}" if used else f"{'-':>9}" for weight, used in weights)
            largest = f"  ± {errors[fitted].max():.2g}" if fitted.any() else ""
            lines.append(f"  bits {f'{first}-{first + len(errors) - 1}':<7} {cells}{largest}")
        return "\n".join(lines)

    def facts(self) -> dict[str, Any]:
        fit = "bit_snr", "coefficients", "standard_errors", "intercept", "noise_variance"
        return self._peak() | json_of(self, *fit, "constant_bits", "collinear_bits", "n_traces")

    def arrays(self) -> dict[str, Any]:
        fit = {"coefficients": self.all_coefficients, "standard_errors": self.standard_errors}
        return super().arrays() | fit

    def explanation(self) -> str:
        return "Each sample is fitted as a constant, a weight for each bit, and noise."

    def plot(self) -> Plot:
        """Return a matplotlib figure of the SNR at each sample, and of the weights at the best."""
        plot, (above, below) = figures.new_plot(2, row_inches=2.5, sharex=False)
        axis, scale = self.subject.axis, self.subject.scale
        self._draw(above, f"SNR of {self.n_bits} bits")

        used = np.isfinite(self.standard_errors)
        weights, errors = self.coefficients[used], self.standard_errors[used]
        below.axhline(0, color=GREY, linewidth=0.9)
        style = {"fmt": "o", "markersize": 4, "color": BLUE}
        label = f"at {axis.describe(self.best)}, ± 2 standard errors"
        bars = 2 * abs(scale.gain) * errors
        below.errorbar(np.flatnonzero(used), scale.gain * weights, bars, label=label, **style)
        if not used.all():
            unused = np.flatnonzero(~used)
            below.plot(unused, 0 * unused, "x", color=GREY, label="constant or collinear")
        below.set(xlabel=f"bit of {self.variable}".replace("$", r"\$"))
        below.set(ylabel=f"weight ({figures.amplitude_unit(scale)})")
        below.locator_params(axis="x", integer=True)
        figures.legend_above(below)
        return plot


@dataclass(frozen=True)
class RegressionSettings(AnalysisSettings):
    variable: VariableName
    _: KW_ONLY
    alpha: Alpha = DEFAULT_ALPHA


@analysis(RegressionSettings)
def regress(traces: TraceSet, settings: RegressionSettings) -> RegressionResult:
    """Fit each sample as a constant, plus a weight for each bit of `variable`, plus noise.

    `variable` is that of `snr`: one byte, or a run of bytes such as `masks:0-3`.
    The fit is ordinary least squares, of up to 2,048 bits. With k bits and n traces, let R be the
    fitted sum of squares over the residual one. The SNR is (R (n - k - 3) - k) / n, which is
    unbiased at each sample under Gaussian noise. The threshold comes from the F distribution with
    k and n - k - 1 degrees, with Šidák's correction over the samples.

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


class Regression(VariableStatistic[RegressionResult]):
    """Its state is the products of the bits with the bits, and with the samples."""

    stored_name = "Regression"
    task = "Fitting the bits"
    accumulators: ClassVar = {"products": CrossProducts}

    def __init__(self, variable: Variable, alpha: float) -> None:
        super().__init__(variable)
        self._alpha, self._n_bits = alpha, variable.width * variable.n_parts

    @property
    def bytes_per_sample(self) -> int:
        return CrossProducts.bytes_per_column(self._n_bits)

    def check(self, traces: TraceSet) -> None:
        super().check(traces)
        if self._n_bits > MOST_BITS:
            raise InputError(
                f"{self._variable.label} has {self._n_bits:,} bits, and one fit takes at most "
                f"{MOST_BITS:,}. Choose {MOST_BITS // self._variable.width} parts or fewer."
            )
        if len(traces) < 2 * self._n_bits:
            raise InputError(
                f"{traces.name} has {len(traces):,} traces, too few to fit the {self._n_bits} bits "
                f"of {self._variable.label}. Take at least {2 * self._n_bits}, or fewer bytes."
            )

    def add(self, batch: Batch) -> None:
        n_columns = self._n_bits + batch.samples.shape[1]
        products = self._part("products", CrossProducts.of_leading, self._n_bits, n_columns)
        products.add(self._variable.bits(batch.columns), batch.samples)

    def measure(self) -> Curves:
        products, n_bits = self._filled("products"), self._n_bits
        variances, means = products.variances()[n_bits:], products.means()
        among, with_samples = np.hsplit(products.covariances(slice(0, n_bits)), [n_bits])
        inverse = independent_inverse(among)
        weights = inverse @ with_samples
        fitted = np.einsum("ij,ij->j", weights, with_samples)
        residual = variances - fitted
        return {
            "weights": weights,
            "intercepts": means[n_bits:] - means[:n_bits] @ weights,
            "fitted": fitted,
            "residual": np.where(residual > NOISE_FREE * variances, residual, 0),
            "varies": variances > 0,
            "bit_variances": among.diagonal()[:, np.newaxis].copy(),
            "inflation": inverse.diagonal()[:, np.newaxis].copy(),
            "count": products.count.reshape(1),
        }

    def conclude(self, curves: Curves, subject: TraceSummary) -> RegressionResult:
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
    # Cholesky's factor, in which a bit that adds nothing keeps a column of zeros.
    factor, used = np.zeros_like(covariances), np.zeros(len(covariances), bool)
    for bit, variance in enumerate(covariances.diagonal()):
        rest = covariances[bit:, bit] - factor[bit:, :bit] @ factor[bit, :bit]
        if variance > 0 and rest[0] > COLLINEAR * variance:
            used[bit], factor[bit:, bit] = True, rest / np.sqrt(rest[0])
    inverse = np.zeros_like(covariances)
    inverse[np.ix_(used, used)] = np.linalg.inv(covariances[np.ix_(used, used)])
    return inverse
