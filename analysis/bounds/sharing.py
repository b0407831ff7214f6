"""What one sharing of a bit tells of that bit, and what the best attack on it takes."""

import math
from functools import lru_cache
from typing import Any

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
LAYOUTS = {"parallel": "all shares in one sample", "separate": "each share in samples of its own"}
# The attacks in a simulation.
RUNS = 1_000
# The normal numbers that one simulation may draw.
MOST_DRAWS = 1_500_000


# The information in one bit's parallel encoding: the weight of its d shares, plus noise.
#
# With y the leak less d/2, its density is f(y) (1 ± r(y)) for the two values of the bit, and
#
#     MI = integral of f ((1 + r) ln(1 + r) + (1 - r) ln(1 - r)) / (2 ln 2).
#
# f r is a sum of d + 1 Gaussians with alternating signs, which cancels to nothing in float64 under
# much noise. Its Laplace transform is a plain product, so it is inverted along the line through the
# saddle point, where nothing cancels. All sizes are kept as logarithms.


@lru_cache(maxsize=4_096)
def log2_encoding_information(shares: int, variance: float) -> float:
    """Return log2 of the mutual information in bits. `variance` is in units of one share's weight.

    >>> f"{2 ** log2_encoding_information(32, 160):.6e}"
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
    nats = np.logaddexp.reduce(log_f + 2 * log_r + np.log(bracket_over_square(np.exp(log_r))))
    # The integrand is even, and y covers one half.
    return min(0.0, (float(nats) + math.log(step / math.log(2))) / math.log(2))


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


# Upper limits on what one sharing of a bit tells of that bit, in either layout of its shares.


def log2_information(layout: str, shares: int, snr: float) -> float:
    """Return log2 of the bits. Each share leaks its value in Gaussian noise, with this `snr`."""
    if layout == "parallel":
        # A further share in the same noise never tells more.
        return log2_encoding_information(min(shares, MOST_INTEGRATED), 0.25 / snr)
    # Mrs Gerber's lemma (Wyner and Ziv, 1973): of all channels that tell as much of each share,
    # the binary symmetric one tells most of their XOR. There, the biases multiply.
    return min(0.0, _log2_capacity(shares * _log_bias(snr)))


def _log2_capacity(log_bias: float) -> float:
    """log2 of 1 - h((1 - bias) / 2), where h is the binary entropy."""
    bracket = float(bracket_over_square(np.array(math.exp(log_bias))))
    return (2 * log_bias + math.log(bracket / math.log(4))) / math.log(2)


@lru_cache(maxsize=4_096)
def _log_bias(snr: float) -> float:
    """Return ln of the bias of the binary symmetric channel that tells as much as one share."""
    from scipy import optimize

    one = log2_encoding_information(1, 0.25 / snr)
    if one >= _log2_capacity(-1e-15):
        return 0.0
    root: Any = optimize.brentq(lambda log: _log2_capacity(log) - one, one - 1, 0, xtol=1e-15)
    return root


@lru_cache(maxsize=256)
def variance_gain(shares: int, in_variance: float, peak: float) -> float:
    """Return how much higher an SNR counts for shares in one sample, if part is in the variance.

    `in_variance` is that part, of which at most `peak` lies in one direction, both as fractions
    of the SNR. A share that moves the noise's density by a ∂ + b ∂² has an SNR of a² + 2 b².
    The XOR of d shares moves it by the d-th power of that, whose χ²-information follows from the
    Hermite polynomials: ∂ⁿ has n!. So a leak in the mean gives d! SNR^d, and one in a single
    variance (2d)! (SNR / 2)^d. The worst case has the mean's leak in a direction of the `peak`,
    and shares that multiply the variance there, which tells more than adding to it.

    >>> [round(variance_gain(2, part, part) ** 2, 6) for part in (0, 1)]
    [1.0, 4.0]
    """
    if not peak:
        return 1.0
    log_factorial, d = special.gammaln(np.arange(2 * shares + 1) + 1), shares
    # Of the shares, m act by the mean, j by the variance in its direction, and k by the others.
    j, k = np.nonzero(np.add.outer(np.arange(d + 1), np.arange(d + 1)) <= d)
    m = d - j - k
    with np.errstate(divide="ignore"):
        others = np.log(in_variance - peak + 2 * peak * np.arange(d)).cumsum()
    terms = special.xlogy(m, 1 - in_variance) + j * math.log(peak / 2) + np.append(0, others)[k]
    terms += log_factorial[m + 2 * j] - 2 * (log_factorial[m] + log_factorial[j]) - log_factorial[k]
    terms += _log_multiplying(d)[j]
    return max(1.0, math.exp((np.logaddexp.reduce(terms) + log_factorial[d]) / d))


def _log_multiplying(most: int) -> np.ndarray:
    """ln of how much more 0 to `most` shares tell if they multiply a variance v than if they add.

    (v ∂)^j is the sum over k of S(j, k) v^k ∂^k, with Stirling's numbers of the second kind, and
    the terms are orthogonal.
    """
    k = np.arange(most + 1)
    adding, stirling = special.gammaln(2 * k + 1) - k * math.log(4), np.where(k, -np.inf, 0)
    ratios = []
    for j in k:
        ratios.append(np.logaddexp.reduce(2 * stirling + adding) - adding[j])
        stirling = np.append(-np.inf, np.logaddexp(np.log(k[1:]) + stirling[1:], stirling[:-1]))
    return np.array(ratios)


# The traces that the best attack on one sharing of a bit takes, in the model of the bound.
#
# It knows the model, and adds up each trace's log-likelihood ratio. No attack does better.


def log2_approximated(layout: str, shares: int, snr: float, success: float) -> float:
    """Take the sum of the ratios to be normal, which holds where each trace tells little.

    A ratio then has twice its mean for a variance, and that mean is twice the χ²-information.
    """
    if layout == "parallel":
        log2_chi2 = log2_information(layout, shares, snr) + math.log2(math.log(4))
    else:
        noise, weights = special.roots_hermitenorm(100)
        biases = np.tanh(snr + math.sqrt(snr) * noise)
        log2_chi2 = shares * math.log2(weights @ biases**2 / weights.sum())
    return max(0.0, 2 * math.log2(special.ndtri(success)) - log2_chi2)


def simulated(layout: str, shares: int, snr: float, success: float) -> int | None:
    """Return the traces with which enough of RUNS attacks succeed, or None if they are too many."""
    most = MOST_DRAWS // RUNS // (1 if layout == "parallel" else shares)
    expected = log2_approximated(layout, shares, snr, success)
    if expected > math.log2(max(1, most) / 2) or (1 - success) * RUNS < 10:
        return None
    rng, size = np.random.default_rng(0), (RUNS, min(most, 3 * math.ceil(2**expected) + 10))
    if layout == "parallel":
        ratios = _parallel_ratios(rng, size, shares, math.sqrt(0.25 / snr))
    else:
        # By symmetry, all shares may be 0.
        biases = np.tanh(snr + math.sqrt(snr) * rng.standard_normal((shares, *size))).prod(axis=0)
        ratios = np.arctanh(np.clip(biases, -1 + 1e-15, 1 - 1e-15))
    enough = (ratios.cumsum(axis=1) > 0).mean(axis=0) >= success
    return int(enough.argmax()) + 1 if enough.any() else None


def _parallel_ratios(
    rng: np.random.Generator, size: tuple[int, int], shares: int, spread: float
) -> np.ndarray:
    """Return the log-likelihood ratios in favour of each trace's true bit."""
    from scipy import stats

    weights = np.arange(shares + 1)
    grid = np.linspace(-6 * spread, shares + 6 * spread, 20 * shares + 200)
    joint = stats.binom.logpmf(weights, shares, 0.5) + stats.norm.logpdf(
        grid[:, None], weights, spread
    )
    even, odd = (np.logaddexp.reduce(joint[:, bit::2], axis=1) for bit in (0, 1))
    drawn = rng.binomial(shares, 0.5, size)
    ratios = np.interp(drawn + spread * rng.standard_normal(size), grid, even - odd)
    return np.where(drawn % 2, -ratios, ratios)
