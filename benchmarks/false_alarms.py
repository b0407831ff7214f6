"""How often each t crosses its threshold with no leak, far out in the tail.

Noise takes a few dozen values, so a group's moments come from one multinomial draw, whatever its
size. Each group is drawn 100,000 times, and the draws are paired in four ways.
"""

from math import comb
from pathlib import Path
from typing import Any

import numpy as np
from measuring import print_table
from scipy import stats

from leakgauge.analysis.detection.measuring.formulas import TwoGroups
from leakgauge.analysis.thresholds import t_threshold

DRAWS, PAIRINGS, AT_A_TIME, HIGHEST = 100_000, 4, 5_000, 12
SIZES = ((100, 100), (1_000, 1_000), (100, 900), (1_000, 9_000), (10_000, 90_000))
COLUMNS = {
    "order 2": ("standard", (2,)),
    "standard, 3-4": ("standard", (3, 4)),
    "calibrated, 3-4": ("calibrated", (3, 4)),
    "checked, 3-4": ("cautious", (3, 4)),
    "standard, 5-6": ("standard", (5, 6)),
    "checked, 5-6": ("cautious", (5, 6)),
}

Noise = tuple[np.ndarray, np.ndarray]


def binned(law: Any, low: float, high: float, bins: int) -> Noise:
    edges = np.linspace(low, high, bins + 1)
    chances = np.diff(law.cdf(edges))
    return (edges[1:] + edges[:-1]) / 2, chances / chances.sum()


def noisy_bit(sigma: float) -> Noise:
    values, chances = binned(stats.norm(0, sigma), -4 * sigma, 4 * sigma, 9)
    return np.append(values, values + 1), np.tile(chances / 2, 2)


NOISES = {
    "Gaussian": binned(stats.norm(), -6, 6, 24),
    "gamma(4)": binned(stats.gamma(4), 0, 28, 28),
    "exponential": binned(stats.expon(), 0, 18, 36),
    "rounded, sigma 0.4 steps": binned(stats.norm(0, 0.4), -2.5, 2.5, 5),
    "a bit plus sigma 0.15": noisy_bit(0.15),
    "a bit plus sigma 0.02": noisy_bit(0.02),
    "a rare third value": (np.arange(3.0), np.array([0.9, 0.097, 0.003])),
    "the weight of two bits": (np.arange(3.0), np.array([0.25, 0.5, 0.25])),
}


def central_moments(noise: Noise, size: int, rng: np.random.Generator) -> np.ndarray:
    values, chances = noise
    powers = np.vander(values - values @ chances, HIGHEST + 1, increasing=True)
    raw = (rng.multinomial(size, chances, DRAWS) / size @ powers).T.copy()
    shifts = np.vander(-raw[1], HIGHEST + 1, increasing=True).T
    central = [
        sum(comb(p, j) * raw[j] * shifts[p - j] for j in range(p + 1))
        for p in range(2, HIGHEST + 1)
    ]
    return np.array([raw[1], *central])


def crossings(noise: Noise, sizes: tuple[int, int], rng: np.random.Generator) -> list[str]:
    """Return each column's count at its worst order, for two thresholds."""
    first, second = (central_moments(noise, size, rng) for size in sizes)
    limits = [[t_threshold(1e-5, n_samples, degrees=min(sizes) - 1)] for n_samples in (1, 1_000)]
    counts = {name: np.zeros((len(orders), 2), int) for name, (_, orders) in COLUMNS.items()}
    for _ in range(PAIRINGS):
        second = np.roll(second, 1, axis=1)
        for left in range(0, DRAWS, AT_A_TIME):
            a, b = (each[:, left : left + AT_A_TIME] for each in (first, second))
            groups = TwoGroups([a, b], sizes, a[0] - b[0], np.minimum(a[1], b[1]) > 1e-12)
            for name, (kind, orders) in COLUMNS.items():
                for row, order in enumerate(orders):
                    counts[name][row] += (np.abs(getattr(groups, kind)(order)) > limits).sum(axis=1)
    return ["{:,} / {:,}".format(*each.max(axis=0)) for each in counts.values()]


def main(folder: Path) -> None:
    rng = np.random.default_rng(1)
    rows = (
        [name, "{:,} + {:,}".format(*sizes), *crossings(noise, sizes, rng)]
        for name, noise in NOISES.items()
        for sizes in SIZES
    )
    title = "False alarms in 400,000 tests"
    print_table(title, ["noise", "groups", *COLUMNS], rows)
