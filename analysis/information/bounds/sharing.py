"""Upper limits on what one sharing of a bit tells of that bit, in either layout of its shares."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from . import encoding

LAYOUTS = {"parallel": "all shares in one sample", "separate": "each share in samples of its own"}


def log2_information(layout: str, shares: int, snr: float) -> float:
    """Return log2 of the bits. Each share leaks its value in Gaussian noise, with this `snr`."""
    if layout == "parallel":
        # A further share in the same noise never tells more.
        return encoding.log2_information(min(shares, encoding.MOST_INTEGRATED), 0.25 / snr)
    # Mrs Gerber's lemma (Wyner and Ziv, 1973): of all channels that tell as much of each share,
    # the binary symmetric one tells most of their XOR. There, the biases multiply.
    return min(0.0, _log2_capacity(shares * _log_bias(snr)))


def _log2_capacity(log_bias: float) -> float:
    """log2 of 1 - h((1 - bias) / 2), where h is the binary entropy."""
    bracket = float(encoding.bracket_over_square(np.array(math.exp(log_bias))))
    return (2 * log_bias + math.log(bracket / math.log(4))) / math.log(2)


@lru_cache(maxsize=4_096)
def _log_bias(snr: float) -> float:
    """Return ln of the bias of the binary symmetric channel that tells as much as one share."""
    from scipy import optimize

    one = encoding.log2_information(1, 0.25 / snr)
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
