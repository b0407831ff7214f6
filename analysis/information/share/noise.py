"""How much of the noise is sure to hide a leak: its steady, Gaussian part."""

import math

import numpy as np
from scipy import special

from ...thresholds import DEFAULT_ALPHA
from .limits import CONFIDENCE

# In deviations. The bins narrow towards 0, where the bulk lies if outliers swell the deviation.
CENTRES = 0.01 * np.sinh(np.linspace(-10, 10, 2_001))
EDGES = (CENTRES[1:] + CENTRES[:-1]) / 2
# A few outliers can lie close together without being a kind of noise.
LEAST_WEIGHT = 0.05
ITERATIONS = 300


def steady_share(counts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> float:
    """Return the share of the variance that lies within runs of traces, if their means drift.

    An attacker can take out a slow drift.
    """
    runs, total = np.count_nonzero(counts), counts.sum()
    between = np.sum(sums**2 / np.maximum(counts, 1))
    if runs < 2 or total <= runs or not squares.sum():
        return 1.0
    within = max(0.0, 1 - between / squares.sum())
    drifts = special.betainc((total - runs) / 2, (runs - 1) / 2, within) < DEFAULT_ALPHA
    return float(within) if drifts else 1.0


def gaussian_share(histogram: np.ndarray, dither: float) -> float:
    """Return a lower limit on the share of the variance that is Gaussian.

    That is 1 unless a mixture of Gaussians fits better than one does, by the likelihood ratio.
    Such noise is its narrowest Gaussian plus something else, and an attacker who is told that
    something is no worse off. The `dither` was added to the histogram, and is not credited.
    """
    values, counts = CENTRES[histogram > 0], histogram[histogram > 0]
    if len(values) < 2:
        return 1.0
    quartiles = values[np.searchsorted(counts.cumsum(), np.array([0.25, 0.5, 0.75]) * counts.sum())]
    bulk = max((quartiles[2] - quartiles[0]) / 1.35, 1e-3) ** 2
    best, share = _mixture(values, counts, np.zeros(1), np.ones(1))[0], math.inf
    # A fit starts from Gaussians of different widths, and from Gaussians side by side.
    for widths, places in (([0.5, 4], [0, 2]), ([0.3, 1.5, 10], [0, 1, 2])):
        starts = [
            (np.full(len(widths), quartiles[1]), bulk * np.array(widths)),
            (quartiles[places], np.full(len(places), bulk / 2)),
        ]
        fits = (_mixture(values, counts, *start) for start in starts)
        likelihood, sizes, variances = max(fits, key=lambda fit: fit[0])
        if 2 * (likelihood - best) > special.chdtri(3, DEFAULT_ALPHA):
            limits = variances * sizes / special.chdtri(np.maximum(sizes, 1), 1 - CONFIDENCE)
            best, share = likelihood, float(limits[sizes >= LEAST_WEIGHT * counts.sum()].min())
    return min(1.0, max(share - dither, 0.0))


def _mixture(
    values: np.ndarray, counts: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Fit by expectation-maximisation. Return the log-likelihood, the counts and the variances."""
    sizes, likelihood = np.full(len(means), counts.sum() / len(means)), -math.inf
    values = values[:, np.newaxis]
    # No Gaussian can be seen to be narrower than its bins.
    blur = (1e-4 * values**2 + 1e-8) / 12
    for _ in range(ITERATIONS):
        logs = np.log(sizes / counts.sum() / np.sqrt(variances))
        logs = logs - (values - means) ** 2 / (2 * variances)
        totals = np.logaddexp.reduce(logs, axis=1)
        before, likelihood = likelihood, float(counts @ totals)
        if likelihood - before < 1e-3:
            break
        members = counts[:, np.newaxis] * np.exp(logs - totals[:, np.newaxis]) + 1e-100
        sizes = members.sum(axis=0)
        means = np.sum(members * values, axis=0) / sizes
        variances = np.sum(members * ((values - means) ** 2 + blur), axis=0) / sizes
    return likelihood, sizes, variances
