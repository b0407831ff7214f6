"""The rank of a whole key, by convolving histograms of its parts' scores.

Glowacz, Grosso, Poussier, Schüth and Standaert, "Simpler and more efficient rank estimation for
side-channel security assessment", FSE 2015. A guess costs what its log-likelihood lacks of its
part's best, and a key costs the sum over its parts.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from .histogram_kernels import add_part

# Keys tie if their costs differ by less than this share, which rounding could have made.
ROUNDING = 1e-9
# The limits lie within this many bits, where the two bounds on time and memory allow. They are
# narrowed a little further, so that they still do when they are printed.
ACCURACY, AIM = 1.0, 0.8
MOST_ADDITIONS = 1 << 31
MOST_BINS = 1 << 20
# Up to this rank, it is as quick to list the keys.
LISTED = 1 << 12
# A histogram sums to 1. Less than this is dropped, since subnormal products are slow.
NEGLIGIBLE = 1e-150
# With up to this many bits, one key in all of them is far from negligible.
PLAIN_BITS = 300


@dataclass(frozen=True)
class KeyRank:
    """log2 of a key's rank lies from `low` to `high`, which are usually within one bit.

    Ranks up to 4,096 are exact. `tied` says that the limits are further apart because other keys
    have the same score, or nearly: `low` puts the key before them all, and `high` after them.
    Hundreds of parts, as in ML-KEM, can also leave the limits some bits apart.
    """

    low: float
    high: float
    tied: bool = field(default=False, repr=False)

    def __str__(self) -> str:
        if self.high <= math.log2(LISTED):
            low, high = (f"{round(2**each):,}" for each in (self.low, self.high))
        else:
            low = f"2^{math.floor(10 * self.low) / 10:g}" if self.low else "1"
            high = f"2^{math.ceil(10 * self.high) / 10:g}"
        return low if low == high else f"{low} to {high}"

    def to_json(self) -> dict[str, float]:
        return {"low": self.low, "high": self.high}


def costs_of(log_likelihoods: np.ndarray) -> np.ndarray:
    """Return parts x guesses, with 0 for each part's best, even if that is impossible too."""
    best = log_likelihoods.max(axis=1, keepdims=True)
    behind = log_likelihoods < best
    return np.subtract(best, log_likelihoods, out=np.zeros(behind.shape), where=behind)


def rank_of(log_likelihoods: np.ndarray, guesses: np.ndarray) -> KeyRank:
    """Rank the key that has one of `guesses` in each part, by scores of parts x guesses.

    >>> print(rank_of(np.log([[0.5, 0.3, 0.2], [0.9, 0.06, 0.04]]), np.array([0, 1])))
    4
    """
    n_parts, n_guesses = log_likelihoods.shape
    parts = np.arange(n_parts)
    if np.isneginf(log_likelihoods[parts, guesses]).any():
        possible = math.prod(np.isfinite(log_likelihoods).sum(axis=1).tolist())
        return _between(possible + 1, n_guesses**n_parts)
    costs = costs_of(log_likelihoods)
    own = costs[parts, guesses]
    twins = math.prod((costs == own[:, np.newaxis]).sum(axis=1).tolist())
    if not own.any():
        return _between(1, twins)
    # From here on the key costs 1. A part in which only the best guess costs less adds no keys.
    with np.errstate(over="ignore"):
        costs = np.sort(costs / own.sum())
    rows = [row[:n] for row, n in zip(costs, (costs <= 1 + ROUNDING).sum(1), strict=True) if n > 1]
    return _narrowed(rows, math.log2(twins))


def _between(low: int, high: int) -> KeyRank:
    return KeyRank(math.log2(low), math.log2(high), high > 2**ACCURACY * low)


def _narrowed(rows: list[np.ndarray], twins: float) -> KeyRank:
    """Take ever finer bins. At least 2^`twins` keys are known to tie."""
    n_bins, tilt, last = 16 * len(rows), _tilt(rows), False
    while True:
        low, high, additions = _limits(rows, n_bins, tilt)
        if high <= math.log2(LISTED) or (high - low > AIM and high <= math.log2(n_bins)):
            return _listed(rows)
        gap = high - np.logaddexp2(low, twins) if twins > low else high - low
        if gap <= AIM:
            return KeyRank(low, high, high - low > ACCURACY)
        # Finer bins are also more bins that are filled, until each guess has its own.
        affordable = max(
            n_bins * math.sqrt(MOST_ADDITIONS / additions), MOST_ADDITIONS / sum(map(len, rows))
        )
        most = min(affordable, MOST_BINS)
        if last or most < 1.5 * n_bins:
            return KeyRank(low, high, high - low > ACCURACY and n_bins > 1e4 * len(rows))
        wanted = n_bins * max(1.5, 1.15 * gap / AIM) * (4 if n_bins > 512 * len(rows) else 1)
        n_bins, last = int(min(wanted, most)), wanted >= most and most == MOST_BINS


def _tilt(rows: list[np.ndarray]) -> float:
    """Return t such that keys drawn with weights exp(-t cost) cost about 1 on average.

    Under those weights the counts that matter are the large ones, so a float holds them even where
    there are 2^10,000 keys.
    """
    nats = sum(math.log(len(row)) for row in rows)
    if nats <= PLAIN_BITS * math.log(2):
        return 0.0
    low, high = 0.0, nats  # At this t, the mean cost is at most 1.
    while high - low > 10:
        middle = (low + high) / 2
        mean = sum(np.average(row, weights=np.exp(-middle * row)) for row in rows)
        low, high = (middle, high) if mean > 1 else (low, middle)
    return low


def _limits(rows: list[np.ndarray], n_bins: int, tilt: float) -> tuple[float, float, int]:
    """Return both limits as log2, and the work that they took."""
    histogram, scale, additions = np.zeros(n_bins + 1), 0.0, 0
    histogram[0] = 1
    for row in rows:
        counts = np.bincount((row * n_bins).astype(np.intp))
        bins = np.flatnonzero(counts)
        weights = counts[bins] * np.exp(-tilt / n_bins * bins)
        weights[weights < NEGLIGIBLE] = 0
        total, before, histogram = weights.sum(), histogram, np.zeros(n_bins + 1)
        add_part(before, bins, weights / total, histogram)
        histogram[histogram < NEGLIGIBLE] = 0
        scale += math.log(total)
        additions += len(bins) * n_bins
    # Rounding down takes less than one bin from each part. So the keys in all these bins include
    # those that cost up to 1, and those a bin for each part lower surely cost less.
    limits = []
    for top, dropped in ((n_bins - len(rows) - 1, 0), (n_bins, 1e15 * NEGLIGIBLE)):
        count = histogram[: top + 1] @ np.exp(-tilt / n_bins * np.arange(top, -1, -1)) + dropped
        limits.append((math.log(count) + scale + tilt * top / n_bins) / math.log(2) if count else 0)
    everything = sum(math.log2(len(row)) for row in rows)
    return max(limits[0] - ROUNDING, 1), min(limits[1] + ROUNDING, everything), additions


def _listed(rows: list[np.ndarray]) -> KeyRank:
    """Count exactly. Each partial sum that is kept belongs to a key that counts."""
    sums = np.zeros(1)
    for row in rows:
        fitting = row.searchsorted(1 + ROUNDING - sums, side="right")
        guesses = np.arange(fitting.sum()) - (fitting.cumsum() - fitting).repeat(fitting)
        sums = sums.repeat(fitting) + row[guesses]
    return _between(int((sums < 1 - ROUNDING).sum()) + 1, len(sums))
