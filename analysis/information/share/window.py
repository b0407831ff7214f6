"""The passes over one window of samples: for the mean, for joined bits, and for the variance."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....traces import Batch, TraceSet
from ...runner import run
from ...statistic import Statistic
from ...thresholds import DEFAULT_ALPHA
from .discriminant import Discriminant, SplitLeak
from .joined import JoinedBits, JoinedTest
from .limits import HotellingTest, SnrLimits, best_column_p
from .noise import CreditedNoise
from .pilot import converter_of, pilot_of
from .regressors import Regressors
from .variance import (
    COMPONENTS,
    SUSPICION,
    NoiseContrast,
    NoiseSizes,
    VarianceLeak,
    n_sizes,
    screened_bit,
)

# Traces beyond one for each bit and column that is fitted.
SPARE_TRACES = 30


@dataclass(frozen=True, eq=False)
class WindowLeaks:
    """What a window shows of each secret bit. Nothing here is as large as a covariance matrix.

    `xors` is the SNR of the XORs that the bit takes part in, and `covariances` has the bits that
    were seen to change the noise. `credited` is the fraction of the strongest bit's noise that
    counts. `components` has the samples' weights in the noise's largest components. `p` is the
    chance that noise alone would show any such XOR or change.
    """

    means: HotellingTest
    xors: SnrLimits
    joined: JoinedTest
    sizes: HotellingTest
    covariances: dict[int, VarianceLeak]
    credited: float
    components: np.ndarray
    p: float


def least_traces(regressors: Regressors, n_samples: int) -> int:
    return regressors.n_bits + n_sizes(n_samples) + SPARE_TRACES


def window_leaks(
    window: TraceSet, measured: TraceSet, kept: np.ndarray, regressors: Regressors, first_byte: int
) -> WindowLeaks:
    """Of each sample's values, the fraction `kept` is as in `measured`, and the rest is noise."""
    secret = slice(regressors.n_secret_bits)
    regressors, fits, joined, p_xors = _fit_with_xors(window, regressors, first_byte)
    fit, means = fits.whole, HotellingTest.of(fits, secret)

    snr = fit.snr
    snr[regressors.n_secret_bits : regressors.first_xor] = -1
    strongest, converter = int(snr.argmax()), converter_of(pilot_of(measured).samples)
    shape = CreditedNoise(regressors, window, fit, strongest, converter)
    credited, sizes = run(window, [shape, NoiseSizes(regressors, fit)], extra=True)

    pilot = pilot_of(window, shape.columns)
    covariances, p_variance = _variance_leaks(window, regressors, fits, sizes, pilot)
    return WindowLeaks(
        means=means,
        xors=_xors_by_bit(regressors, fits),
        joined=joined,
        sizes=HotellingTest.of(sizes, secret),
        covariances=covariances,
        # Values that were replaced have shrunk the step.
        credited=credited * max(0.5, kept[fit.best_column(strongest)]) ** 2,
        components=fit.components(COMPONENTS) / fit.scales[:, np.newaxis],
        p=2 * min(p_xors, p_variance),
    )


def _pass(window: TraceSet, statistic: Statistic[Any]) -> Any:
    return run(window, [statistic], extra=True)[0]


def _fit_with_xors(
    window: TraceSet, regressors: Regressors, first_byte: int
) -> tuple[Regressors, SplitLeak, JoinedTest, float]:
    """Fit the bits, and then again with the XORs that what is left still follows."""

    def fitted(regressors: Regressors) -> tuple[SplitLeak, JoinedTest]:
        fits = _pass(window, Discriminant(regressors))
        return fits, _pass(window, JoinedBits(regressors, fits.whole, first_byte))

    fits, joined = fitted(regressors)
    shown = sorted((p, pair) for pair, p in joined.pairs.items() if p < DEFAULT_ALPHA)
    room = (len(window) - least_traces(regressors, window.n_samples)) // 8
    if not (shown and room):
        return regressors, fits, joined, 1.0
    regressors = replace(regressors, pairs=tuple(pair for _, pair in shown[:room]))
    return regressors, *fitted(regressors), shown[0][0]


def _xors_by_bit(regressors: Regressors, fits: SplitLeak) -> SnrLimits:
    """Whoever knows one bit of an XOR learns the other, so its SNR counts for both."""
    each = SnrLimits.of([HotellingTest.of(fits, slice(regressors.first_xor, None))])
    bytes_ = range(regressors.secret.n_bytes)
    joins = np.kron([[byte in pair for pair in regressors.pairs] for byte in bytes_], np.eye(8))
    return SnrLimits(joins @ each.upper, joins @ each.held_out, np.ones(len(joins)))


def _variance_leaks(
    window: TraceSet, regressors: Regressors, fits: SplitLeak, sizes: SplitLeak, pilot: Batch
) -> tuple[dict[int, VarianceLeak], float]:
    """Compare all covariances for the bits that lead in the mean, the sizes and the screen."""
    secret = slice(regressors.n_secret_bits)
    n_fitted = max(1, np.count_nonzero(fits.whole.inverse.diagonal()[secret]))
    in_mean, in_size = (SnrLimits.of([HotellingTest.of(each, secret)]) for each in (fits, sizes))
    p_size = 2 * n_fitted * np.minimum(in_size.p, best_column_p(sizes.whole, secret))
    suspects = {
        int(np.where(p < SUSPICION, limits.upper, -1).argmax())
        for limits, p in ((in_mean, in_mean.p), (in_size, p_size))
        if p.min() < SUSPICION
    }
    if (screened := screened_bit(regressors, fits.whole, pilot)) is not None:
        suspects.add(screened)

    leaks, least_p = {}, float(p_size.min())
    for bit in sorted(suspects):
        contrast = NoiseContrast(_pass(window, Discriminant(regressors, split=bit)))
        p = min(p_size[bit], contrast.correlations_p(NoiseContrast(fits)) * n_fitted)
        if p < SUSPICION:
            leaks[bit], least_p = contrast.leak(), min(least_p, p)
    return leaks, least_p
