"""The best attack on one sharing of a bit, written from its model and apart from the product."""

import math
from functools import cache

import numpy as np
import pytest
from scipy import stats

RUNS, LONGEST = 2_000, 1_500


def ratios(leaks, shares, step, variances):
    """ln P(leak | even) / P(leak | odd), where weight w leaks N(w step, variances[w])."""
    densities = np.zeros((2, *leaks.shape))
    for weight, variance in enumerate(variances):
        bell = np.exp(-((leaks - weight * step) ** 2) / (2 * variance)) / math.sqrt(variance)
        densities[weight % 2] += math.comb(shares, weight) * bell
    return np.log((densities[0] + 1e-300) / (densities[1] + 1e-300))


@cache
def best_attack(layout, shares, snr, swell=0.0, success=0.9, *, multiplies=False):
    """Return its traces. A share of 1 moves the mean by 2 sqrt(snr), and adds `swell` to a variance
    of 1, or `multiplies` it by 1 + `swell`. Beyond LONGEST traces the sum of the ratios is taken to
    be normal.
    """
    together = shares if layout == "parallel" else 1
    step, variances = 2 * math.sqrt(snr), 1 + swell * np.arange(together + 1)
    variances = (1 + swell) ** np.arange(together + 1) if multiplies else variances
    reach = 12 * math.sqrt(variances.max())
    grid = np.linspace(-reach, together * step + reach, 20_001)
    table = ratios(grid, together, step, variances)
    chances = sum(
        stats.binom.pmf(weight, together, 0.5) * stats.norm.pdf(grid, weight * step, variance**0.5)
        for weight, variance in enumerate(variances)
    )
    chances, biases = chances / chances.sum(), np.tanh(table / 2)
    if layout == "parallel":
        mean, square = chances @ (biases * table), chances @ table**2
    else:  # To first order in the product of the biases.
        mean = 2 * (chances @ biases**2) ** shares
        square = 2 * mean + mean**2
    normal = stats.norm.ppf(success) ** 2 * (square - mean**2) / mean**2
    if normal > LONGEST:
        return normal

    rng, sums = np.random.default_rng(shares), np.zeros(RUNS)
    for count in range(1, 10 * LONGEST):
        weights = rng.binomial(together, 0.5, (shares // together, RUNS))
        leaks = rng.normal(weights * step, np.sqrt(variances[weights]))
        bias = np.interp(leaks, grid, biases).prod(axis=0) * (-1) ** weights.sum(axis=0)
        sums += np.arctanh(bias * (1 - 1e-15))
        if np.mean(sums > 0) >= success:
            return count
    raise AssertionError("the attack never succeeded")


@pytest.fixture(name="best_attack")
def best_attack_fixture():
    return best_attack
