"""The information in one bit's parallel encoding: the weight of its d shares, plus noise.

With y the leak less d/2, its density is f(y) (1 ± r(y)) for the two values of the bit, and

    MI = integral of f ((1 + r) ln(1 + r) + (1 - r) ln(1 - r)) / (2 ln 2).

f r is a sum of d + 1 Gaussians with alternating signs, which cancels to nothing in float64 under
much noise. Its Laplace transform is a plain product, so it is inverted along the line through the
saddle point, where nothing cancels. All sizes are kept as logarithms.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import special

# Gaussians are followed for this many standard deviations.
REACH = 9
# Under this variance the weights do not overlap: the leak tells the bit, to within 1e-11.
NOISE_FREE = 0.005
# Up to this variance the alternating sum loses two digits at most.
MILD_NOISE = 1.0
# As far as the integral is tested.
MOST_INTEGRATED = 256


@lru_cache(maxsize=4_096)
def log2_information(shares: int, variance: float) -> float:
    """Return log2 of the mutual information in bits. `variance` is in units of one share's weight.

    >>> f"{2 ** log2_information(32, 160):.6e}"
    '8.401241e-56'
    """
    if variance < NOISE_FREE:
        return 0.0
    spread = math.sqrt(variance)
    # The information lies far out: like a Hermite polynomial, r grows to 2 sqrt(d) deviations.
    end = shares / 2 + (2 * math.sqrt(shares) + REACH) * spread
    if variance <= MILD_NOISE:
        end = min(end, REACH * math.sqrt(variance + shares / 4))
    band = min(math.sqrt(shares) / spread, math.pi) + REACH / spread
    step = min(variance / 2, 1 / band)
    y = np.arange(step / 2, end, step)

    weights = np.arange(shares + 1)
    terms = np.log(special.binom(shares, weights) / 2.0**shares / spread / math.sqrt(2 * math.pi))
    terms = terms - (y[:, np.newaxis] - (weights - shares / 2)) ** 2 / (2 * variance)
    largest = terms.max(axis=1)
    terms = np.exp(terms - largest[:, np.newaxis])
    log_f = largest + np.log(terms.sum(axis=1))
    with np.errstate(divide="ignore"):
        if variance <= MILD_NOISE:
            log_fr = largest + np.log(np.abs(terms @ (-1.0) ** weights))
        else:
            log_fr = _log_signed_density(y, shares, variance, band)
    log_r = np.minimum(log_fr - log_f, 0)
    nats = special.logsumexp(log_f + 2 * log_r + np.log(bracket_over_square(np.exp(log_r))))
    # The integrand is even, and y covers one half.
    return min(0.0, (float(np.asarray(nats)) + math.log(step / math.log(2))) / math.log(2))


def _log_signed_density(y: np.ndarray, shares: int, variance: float, band: float) -> np.ndarray:
    """ln |f r|, from the integral of sinh(z/2)^d exp(variance z²/2 - z y) up a vertical line."""
    step = math.pi / y[-1]
    real = np.arange(0, y[-1] / variance, 1 / math.sqrt(variance + shares / 4))
    z = real[:, np.newaxis] + 1j * np.arange(step / 2, band, step)
    exponents = shares * np.log(np.sinh(z / 2)) + variance * z**2 / 2
    # Any line gives the same integral. The one with the lowest peak cancels least.
    peaks = exponents.real.max(axis=1) - np.outer(y, real)
    line, peak = peaks.argmin(axis=1), peaks.min(axis=1)
    values = np.exp(exponents[line] - z[line] * y[:, np.newaxis] - peak[:, np.newaxis])
    return peak + np.log(np.abs(values.real.sum(axis=1)) * step / math.pi)


def bracket_over_square(r: np.ndarray) -> np.ndarray:
    """((1 + r) ln(1 + r) + (1 - r) ln(1 - r)) / r², by its series where that would cancel."""
    large = np.maximum(r, 0.01)
    direct = (special.xlog1py(1 + large, large) + special.xlog1py(1 - large, -large)) / large**2
    return np.where(r < 0.01, 1 + r**2 / 6 + r**4 / 15, direct)
