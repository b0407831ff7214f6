"""A z whose false alarms keep their rate under any noise.

At order d, each value gets the score φ_d(x), where φ_d is the polynomial of degree d that is
orthonormal on the column's pooled values. z compares the groups' mean scores.
See docs/reference/detection.md.

z works on power sums: groups x powers x columns, with the powers from 0 to 2d.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import comb

import numpy as np
from scipy import special

from ....runtime.threads import in_threads
from ....traces.sample_axis import SampleAxis
from .formulas import FLOAT32_ROUNDING, calibrated_t, pooled_z

# Above an order whose z is this large, the pooled values no longer describe either group.
FIRM = 8
# In standard errors: what shows that a fence has cut into the groups unequally.
UNEQUAL_CUT, CONTRADICTED = 4, 3
# Fewer values than this in a group have no standard error to speak of.
LEAST_CUT = 20
# The columns that a thread takes at a time.
WINDOW_SAMPLES = 1 << 13


@dataclass(frozen=True, eq=False)
class ZScores:
    """One test's z, orders x places, at the samples or sums of `axis`. `halves` has two such.

    The places are the columns, or else the two rows of `pairs` name theirs. Of `n_places`, each had
    `looks` chances to cross. `drift` is how many times drift could have enlarged each z. From
    `stage` 1 on, the traces were cleaned.
    """

    test: str
    axis: SampleAxis
    z: np.ndarray
    n_places: int
    looks: int
    halves: np.ndarray | None = None
    drift: np.ndarray | None = None
    pairs: np.ndarray | None = None
    stage: int = 0

    def has_places_of(self, other: "ZScores") -> bool:
        same = self.axis == other.axis and self.stage == other.stage
        return same and self.pairs is other.pairs


def z_scores(
    nested: Sequence[np.ndarray] | np.ndarray,
    least_variance: np.ndarray | float = 0,
    among: int = 0,
) -> np.ndarray:
    """Return z, sets x orders x columns, for nested sets of values. The last set has them all.

    A column whose variance is under `least_variance` holds nothing but rounding. The columns may
    be `among` more that share a threshold.
    """
    z = np.array([pooled_z(sums, least_variance) for sums in nested])
    notable = notable_z(max(z[0].size, among))
    if len(near := np.flatnonzero((np.abs(z) > notable).any(axis=(0, 1)))):
        with np.errstate(all="ignore"):
            z[..., near] = _refined([sums[..., near] for sums in nested], z[..., near])
    return z


def notable_z(n_places: int) -> float:
    """Refining only lowers a z that is not FIRM, and noise gets this far at one place or so."""
    return -float(special.ndtri(0.5 / n_places))


def zone_z(sums: np.ndarray, least_variance: np.ndarray, among: int) -> np.ndarray:
    """Return z of the values up to each zone. `sums` is groups x zones x powers x columns."""
    z = np.empty((sums.shape[1], sums.shape[2] // 2, sums.shape[3]))

    def of_window(left: int) -> None:
        span = slice(left, left + WINDOW_SAMPLES)
        z[..., span] = z_scores([sums[:, 0, :, span]], least_variance[span], among)
        # Most columns have no value beyond the first zone.
        if len(cut := left + np.flatnonzero(sums[:, 1:, 0, span].any(axis=(0, 1)))):
            nested = list(accumulate(sums[..., cut].swapaxes(0, 1)))
            z[..., cut] = z_scores(nested, least_variance[cut], among)

    in_threads(of_window, range(0, z.shape[-1], WINDOW_SAMPLES))
    return z


def furthest(values: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Return, at each place, the value that lies furthest from zero."""
    found = values[0]
    for other in values[1:]:
        found = np.where(np.abs(other) > np.abs(found), other, found)
    return found


def _pooled(sums: np.ndarray) -> np.ndarray:
    return (sums[0] + sums[1]) / (sums[0, 0] + sums[1, 0])


def _cholesky(moments: np.ndarray) -> list[list[np.ndarray]]:
    """Factor the matrix of moments. Row d of the factor's inverse is φ_d's coefficients.

    The ridge keeps φ_d small where the values are too few for degree d, and only rounding is left.
    """
    lower: list[list[np.ndarray]] = []
    for i in range(len(moments) // 2 + 1):
        row: list[np.ndarray] = []
        for j, above in enumerate(lower):
            row.append((moments[i + j] - sum(map(np.multiply, row, above))) / above[j])
        row.append(np.sqrt(moments[2 * i] * (1 + FLOAT32_ROUNDING) - sum(map(np.square, row))))
        lower.append(row)
    return lower


def _solve(lower: list[list[np.ndarray]], right: np.ndarray) -> np.ndarray:
    solved: list[np.ndarray] = []
    for row, value in zip(lower, right, strict=True):
        solved.append((value - sum(map(np.multiply, row, solved))) / row[-1])
    return np.array(solved)


def _compare(polynomials: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the difference of the groups' mean scores, and Welch's standard error of it."""
    powers, moments = np.arange(polynomials.shape[1]), sums / sums[:, :1]
    means = np.einsum("dic,gic->gdc", polynomials, moments[:, powers])
    gram = moments[:, np.add.outer(powers, powers)]
    squares = np.einsum("dic,gijc,djc->gdc", polynomials, gram, polynomials)
    return means[0] - means[1], np.sqrt((np.maximum(squares - means**2, 0) / sums[:, :1]).sum(0))


def _refined(nested: Sequence[np.ndarray], z: np.ndarray) -> np.ndarray:
    size, n_columns = z.shape[1] + 1, z.shape[2]
    identity = np.eye(size)[..., np.newaxis] * np.ones(n_columns)
    evenly_cut = np.ones((len(nested), 1, n_columns), bool)
    for at, sums in enumerate(nested):
        polynomials = _solve(_cholesky(_pooled(sums)), identity)[1:]
        difference, error = _compare(polynomials, sums)
        # Where the groups differ in size, each of the two errors understates one of the tails.
        z[at] = np.sign(z[at]) * np.fmin(np.abs(z[at]), np.abs(difference) / error)
        for wider in nested[at + 1 :]:
            z[at, _is_cancelled(difference, error, *_compare(polynomials, wider))] = 0
        if at + 2 < len(nested):
            evenly_cut[at] = _is_evenly_cut(sums[:, 0], nested[-2][:, 0])
            z[at, _is_opposed(difference, polynomials, nested[-2] - sums)] = 0
    z *= evenly_cut
    firm = np.logical_or.accumulate((np.abs(z) > FIRM).any(axis=0), axis=0)[:-1]
    if firm.any():
        centred = np.array([_centred_z(sums) for sums in nested]) * evenly_cut
        z[:, 1:] = np.where(firm, centred, z[:, 1:])
    return z


def _is_cancelled(
    difference: np.ndarray, error: np.ndarray, wider: np.ndarray, wider_error: np.ndarray
) -> np.ndarray:
    """Whether the values beyond a fence take back a difference, and are no mere glitches.

    A leak of a high order lies in the tails, so a fence would turn it into one of a lower order.
    """
    taken_back = np.sign(difference) * (difference - wider)
    noise = np.sqrt(np.maximum(wider_error**2 - error**2, 0))
    return (np.abs(difference) > CONTRADICTED * wider_error) & (taken_back > CONTRADICTED * noise)


def _is_opposed(difference: np.ndarray, polynomials: np.ndarray, cut: np.ndarray) -> np.ndarray:
    """Whether the values that were cut differ between the groups too, and the other way."""
    own, error = _compare(polynomials, cut)
    return (-np.sign(difference) * own > UNEQUAL_CUT * error) & (cut[:, 0].min(axis=0) >= LEAST_CUT)


def _is_evenly_cut(kept: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A fault of the bench strikes both groups alike. What a fence cuts unequally is signal."""
    shares, pooled = kept / counts, kept.sum(axis=0) / counts.sum(axis=0)
    error = np.sqrt(pooled * (1 - pooled) * (1 / counts).sum(axis=0))
    return ~(np.abs(shares[0] - shares[1]) > UNEQUAL_CUT * error)


def _centred_z(sums: np.ndarray) -> np.ndarray:
    """Return the calibrated t from order 2 on, on the scale of z. It centres each group apart."""
    raw, counts = sums / sums[:, :1], sums[:, 0]
    shifts = (-raw[:, 1:2]) ** np.arange(raw.shape[1])[:, np.newaxis]
    central = np.array(
        [
            sum(comb(p, j) * raw[:, j] * shifts[:, p - j] for j in range(p + 1))
            for p in range(1, raw.shape[1])
        ]
    ).swapaxes(0, 1)
    # Two values are described by their mean alone.
    pooled = _pooled(sums)
    shaped = _cholesky(pooled)[2][2] ** 2 > 10 * FLOAT32_ROUNDING * pooled[4]
    found, rows = calibrated_t(central, counts, raw[0, 1] - raw[1, 1], shaped), []
    for order in range(2, raw.shape[1] // 2 + 1):
        # Centring a group that lies far off leaves little but rounding.
        sound = central[:, 2 * order - 1] > FLOAT32_ROUNDING * raw[:, 2 * order]
        t = found[order - 1] * (sound.all(axis=0) if order > 2 else sound.any(axis=0))
        rows.append(np.sign(t) / np.sqrt(1 / t**2 + 1 / counts.sum(axis=0)))
    return np.nan_to_num(rows)
