"""The traces that the best attack on one sharing of a bit takes, in the model of the bound.

It knows the model, and adds up each trace's log-likelihood ratio. No attack does better.
"""

import math

import numpy as np
from scipy import special

from . import sharing

RUNS = 1_000
# The normal numbers that one simulation may draw.
MOST_DRAWS = 1_500_000


def log2_approximated(layout: str, shares: int, snr: float, success: float) -> float:
    """Take the sum of the ratios to be normal, which holds where each trace tells little.

    A ratio then has twice its mean for a variance, and that mean is twice the χ²-information.
    """
    if layout == "parallel":
        log2_chi2 = sharing.log2_information(layout, shares, snr) + math.log2(math.log(4))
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
