"""Groups that were not interleaved, and how much of their difference the bench's drift explains.

Under random interleaving, drift is noise like any other. Otherwise it moves one group against the
other, and the only witness is how each group moves within itself.
See docs/reference/detection.md.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from ...runtime.kernels import bare_kernel
from ...runtime.threads import in_a_kernel_type, in_threads, split, thread_count
from ...traces import TraceSet
from ...traces.inputs.groups import count_groups, is_two_sets, labelled_indices

N_BLOCKS = 16
# Kolmogorov's statistic, which a random order exceeds once in 1,000 times.
RANDOM_ORDER = 1.95
# How often each of the two checks finds drift where there is none.
CHANCE = 1e-3
# A random walk moves the groups apart by twice the variance that it shows within them. Such
# estimates scatter widely, and there is often a pause between the groups.
SAFETY = 4
# So much scatter, as a share of what noise gives the block means, can go unseen in one column.
UNSEEN = 0.25
# In standard errors. It counts only for a column that crosses, so it needs no correction.
LEAST_SLOPE, CLEAR = 3, 5


@dataclass(frozen=True)
class GroupSchedule:
    """How two groups that are not interleaved lie in time.

    `apart` is the furthest that one group's progress is ahead of the other's, from 0 to 1, and
    `run` the mean number of traces between changes of group. Each group is cut into blocks of
    `steps` indices, from its `firsts`.
    """

    apart: float
    run: float
    firsts: tuple[int, int]
    steps: tuple[int, int]

    @classmethod
    def of(cls, traces: TraceSet) -> Self | None:
        """Return None if the groups are interleaved, at random or more evenly."""
        sizes = np.array(count_groups(traces))
        lead, apart, switches, previous = 0.0, 0.0, 0, None
        firsts, lasts = np.full(2, np.iinfo(np.int64).max), np.zeros(2, np.int64)
        for groups, indices in labelled_indices(traces):
            leads = lead + np.cumsum((np.array([-1, 1]) / sizes)[groups])
            lead, apart = leads[-1], max(apart, leads.max(), -leads.min())
            switches += np.count_nonzero(groups[1:] != groups[:-1])
            switches, previous = switches + (previous not in (None, groups[0])), groups[-1]
            for group in (0, 1):
                if (own := groups == group).any():
                    firsts[group] = min(firsts[group], indices[own.argmax()])
                    lasts[group] = max(lasts[group], indices[-1 - own[::-1].argmax()])
        balance = sizes.prod(dtype=float) / sizes.sum()
        in_runs = switches < min(balance, 2 * balance - 5 * math.sqrt(2 * balance))
        if is_two_sets(traces):
            apart, switches = 1.0, 1
        elif apart * math.sqrt(balance) < RANDOM_ORDER and not in_runs:
            return None
        # Powers of two stay as they are while a campaign grows a little.
        first, other = map(int, firsts)
        spans = int(lasts[0]) - first, int(lasts[1]) - other
        step, other_step = (1 << (span // N_BLOCKS).bit_length() for span in spans)
        return cls(float(apart), 2 * balance / switches, (first, other), (step, other_step))

    def blocks(self, groups: np.ndarray, indices: np.ndarray) -> np.ndarray:
        within = (indices - np.take(self.firsts, groups)) // np.take(self.steps, groups)
        return groups * N_BLOCKS + within.clip(0, N_BLOCKS - 1)


def block_shape(n_columns: int) -> tuple[int, ...]:
    return 2 * N_BLOCKS, 3, n_columns


def add_blocks(
    samples: np.ndarray, blocks: np.ndarray, fences: np.ndarray, sums: np.ndarray
) -> None:
    """Add powers 1, 2 and 4 to each block, of clipped values: a few glitches would hide drift."""
    samples = in_a_kernel_type(samples)
    spans = split(samples.shape[1], min(thread_count(), -(-samples.shape[1] // 64)), 32)
    in_threads(lambda span: _add_clipped(samples, blocks, *span, fences, sums), spans)


@bare_kernel
def _add_clipped(
    samples: np.ndarray, blocks: np.ndarray, first: int, last: int, fences: np.ndarray,
    sums: np.ndarray,
) -> None:  # fmt: skip
    for left in range(first, last, 1_024):
        right = min(left + 1_024, last)
        centres, factors = fences[0, left:right], fences[1, left:right]
        for row in range(len(blocks)):
            x, own = samples[row, left:right], sums[blocks[row]]
            s1, s2, s4 = own[0, left:right], own[1, left:right], own[2, left:right]
            for j in range(len(x)):
                u = min(max((np.float64(x[j]) - centres[j]) * factors[j], -1.0), 1.0)
                s1[j] += u
                s2[j] += u * u
                s4[j] += (u * u) * (u * u)


class Scatter(NamedTuple):
    """Whether drift `shows`, and the `factors` by which it could then enlarge each column's t.

    A column is `sloped` if, within the groups, it moves the way that it does between them.
    """

    shows: bool
    sloped: np.ndarray
    factors: np.ndarray


def scatter(
    schedule: GroupSchedule, counts: np.ndarray, sums: np.ndarray, tested: np.ndarray, n_looks: int
) -> Scatter:
    """Judge the blocks' means and mean squares. `n_looks` such calls share the CHANCE."""
    chance = CHANCE / (2 * n_looks)
    both = [
        _scatter(schedule, counts, sums[:, at], sums[:, at + 1], tested, chance) for at in (0, 1)
    ]
    shows, sloped, factors = zip(*both, strict=True)
    return Scatter(any(shows), np.logical_or(*sloped), np.maximum(*factors))


def _scatter(
    schedule: GroupSchedule, counts: np.ndarray, sums: np.ndarray, squares: np.ndarray,
    tested: np.ndarray, chance: float,
) -> Scatter:  # fmt: skip
    """An analysis of variance of one score, between the blocks of each group."""
    filled = counts.reshape(2, -1) > 0
    sizes, degrees = counts.reshape(2, -1).sum(axis=1), filled.sum(axis=1) - 1
    counts, left_over = counts[:, np.newaxis], sizes.sum() - filled.sum()
    if not degrees.any() or not left_over or not tested.any():
        return Scatter(False, np.zeros(len(tested), bool), np.ones(len(tested)))
    block_means = sums / np.maximum(counts, 1)
    noise = (squares - sums * block_means).sum(axis=0) / left_over
    # In units of the noise. The floor keeps a constant column, and its rounding, at 0.
    scale = tested / np.sqrt(np.maximum(noise, 1e-10))
    means = sums.reshape(2, N_BLOCKS, -1).sum(axis=1) / sizes[:, np.newaxis]
    off = (block_means - means.repeat(N_BLOCKS, axis=0)) * scale
    between = (counts * off**2).reshape(2, N_BLOCKS, -1).sum(axis=1)

    ratio = between.sum(axis=0) / degrees.sum()
    shows = special.fdtrc(degrees.sum(), left_over, ratio.max()) < chance / tested.sum()
    # Too faint in any one column, drift may still show in the pattern that parts the groups.
    shows |= _trend(counts.reshape(2, -1), off @ ((means[0] - means[1]) * scale)) < chance

    times = _centred_times(counts.reshape(2, -1)).reshape(-1) * np.repeat(schedule.steps, N_BLOCKS)
    slopes = (counts[:, 0] * times) @ off / np.sqrt(counts[:, 0] @ times**2)
    later = int(schedule.firsts[1] >= schedule.firsts[0])
    along = slopes * np.sign(means[later] - means[1 - later])
    # Two sets that both start at 0 may have been taken in either order.
    sloped = (np.abs(along) if len(set(schedule.firsts)) == 1 else along) > LEAST_SLOPE
    # If the clearest difference drifts, so do the fainter ones in the sums around it.
    apart = np.abs(means[0] - means[1]) * scale * np.sqrt(sizes.prod(dtype=float) / sizes.sum())
    shows |= apart.max() > CLEAR and sloped[apart.argmax()]

    expected = degrees[:, np.newaxis]
    excess = np.maximum(between, between[:, tested].mean(axis=1, keepdims=True)) - expected
    wander = ((np.maximum(excess, 0) + UNSEEN * expected) / sizes[:, np.newaxis]).sum(axis=0)
    slow = 1 + SAFETY * schedule.apart**2 * wander * sizes.prod(dtype=float) / sizes.sum()
    # In short runs, what counts is how far neighbouring traces share their noise.
    return Scatter(bool(shows), sloped, np.sqrt(np.maximum(slow, np.minimum(ratio, schedule.run))))


def _centred_times(counts: np.ndarray) -> np.ndarray:
    times = np.arange(N_BLOCKS)
    return times - (counts @ times / counts.sum(axis=1))[:, np.newaxis]


def _trend(counts: np.ndarray, series: np.ndarray) -> float:
    """Return the p-value of a slope in each group's blocks, whose weighted mean is 0."""
    series, times = series.reshape(counts.shape), _centred_times(counts)
    spans, total = (counts * times**2).sum(axis=1), (counts * series**2).sum()
    sloped = (counts * times * series).sum(axis=1)[spans > 0] ** 2 / spans[spans > 0]
    left_over = np.count_nonzero(counts) - 2 - len(sloped)
    if left_over < 1 or not total:
        return 1.0
    return float(special.betainc(left_over / 2, len(sloped) / 2, max(0, 1 - sloped.sum() / total)))
