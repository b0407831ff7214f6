"""How often the verdict alarms with no leak: on whole sets, and far out in the tail."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measuring import print_table
from scipy import signal, special

from leakgauge.analysis import ttest
from leakgauge.analysis.detection.ttest.scores import z_scores

N_SETS, SHAPE, ALPHA = 2_000, (1_000, 40), 0.01
N_COLUMNS, N_SHUFFLES, AT_A_TIME, LEVELS = 5_000, 2_000, 20, (1e-5, 1e-7, 1e-9)

NOISES = {
    "Gaussian": lambda rng, shape: rng.standard_normal(shape),
    "skewed (exponential)": lambda rng, shape: rng.exponential(size=shape),
    "heavy-tailed (Student, 3)": lambda rng, shape: rng.standard_t(3, shape),
    "coarse (0.4 steps)": lambda rng, shape: rng.normal(0, 0.4, shape).round(),
    "nearly two-valued": lambda rng, shape: rng.normal(rng.integers(0, 2, shape), 0.02),
    "correlated in time (0.9)": lambda rng, shape: signal.lfilter(
        [1], [1, -0.9], signal.lfilter([1], [1, -0.9], rng.standard_normal(shape)), axis=0
    ),
}
SMALLER_SHARES = {"1:1": 0.5, "1:9": 0.1}


def shuffled_groups(rng: np.random.Generator, share: float) -> np.ndarray:
    return rng.permutation(np.arange(SHAPE[0]) >= share * SHAPE[0])


def whole_sets(rng: np.random.Generator) -> Iterator[list[str]]:
    for name, noise in NOISES.items():
        row = [name]
        for share in SMALLER_SHARES.values():
            sets = ((noise(rng, SHAPE), shuffled_groups(rng, share)) for _ in range(N_SETS))
            failed = [ttest(*each, alpha=ALPHA).verdict != "not_detected" for each in sets]
            row.append(f"{np.mean(failed):.2%}")
        yield row


def far_tail(rng: np.random.Generator) -> Iterator[list[str]]:
    """Each column is tested under many shuffles of the labels, which take one matrix product."""
    limits = -special.ndtri(np.divide(LEVELS, 2))
    for name, noise in NOISES.items():
        x = noise(rng, (SHAPE[0], N_COLUMNS))
        powers = np.hstack([(x - x.mean(axis=0)) ** power for power in range(9)])
        totals, row = powers.sum(axis=0), [name]
        for share in SMALLER_SHARES.values():
            counts = np.zeros(len(LEVELS), int)
            for _ in range(N_SHUFFLES // AT_A_TIME):
                labels = np.array([shuffled_groups(rng, share) for _ in range(AT_A_TIME)], float)
                for ones in labels @ powers:
                    z = z_scores([np.reshape([totals - ones, ones], (2, 9, N_COLUMNS))])
                    counts += [np.count_nonzero(np.abs(z) > limit) for limit in limits]
            row.append(" / ".join(map(str, counts)))
        yield row


def main(folder: Path) -> None:
    rng, heads = np.random.default_rng(1), ["noise", *(f"groups {each}" for each in SMALLER_SHARES)]
    due = " / ".join(f"{4 * N_COLUMNS * N_SHUFFLES * level:g}" for level in LEVELS)
    print_table(
        f"Crossings in 1e7 columns at four orders, where {due} are due", heads, far_tail(rng)
    )
    print_table(f"Sound sets that fail, of {N_SETS:,} at alpha {ALPHA}", heads, whole_sets(rng))
