"""Noise that many samples share can drown a leak in one. Taken out, it no longer does."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...moments.fenced_sums import Fences
from .pilot import fences_of

# So many components are looked at, and the second count if half of them stand out.
N_COMPONENTS, MOST_COMPONENTS, ITERATIONS = 16, 48, 2
# A component stands out of the noise if it has this many times the last one's variance. A narrow
# one must be well above what a leak gives.
STANDS_OUT, NARROW_STANDS_OUT = 2, 6
LEAST_COLUMNS = 4
# A wide pattern is spread over this share of the samples. One on a single sample is no pattern.
WIDE, LEAST_SPREAD = 1 / 8, 1.5
REFITS = 3


@dataclass
class CommonNoise:
    """A few patterns that move several samples together, as hum, jitter or a change of gain do.

    The `patterns` are orthonormal, and samples count from their `centres` in multiples of `unit`.
    What is left of a sample beyond its limit is a glitch, and no part of any pattern.
    """

    centres: np.ndarray
    unit: float
    patterns: np.ndarray
    limits: np.ndarray

    def removed_from(self, samples: np.ndarray) -> np.ndarray:
        x = np.subtract(samples, self.centres, dtype=np.result_type(samples.dtype, np.float32))
        x /= self.unit
        x = x.clip(-1e20, 1e20, out=x).astype(np.float32, copy=False)
        x -= (x @ self.patterns.T) @ self.patterns
        rows = np.flatnonzero((np.abs(x) > self.limits).any(axis=1))
        left = plain = x[rows]
        for _ in range(REFITS):
            glitches = left - left.clip(-self.limits, self.limits)
            left = plain + (glitches @ self.patterns.T) @ self.patterns
        x[rows] = left
        return x


def common_noises(
    sample: np.ndarray, inside: np.ndarray, groups: np.ndarray, fences: Fences, kept: np.ndarray,
    *, offset: bool,
) -> Iterator[CommonNoise]:  # fmt: skip
    """Yield the wide patterns among the `kept` samples, and then those with the narrow ones.

    A narrow one may be the leak itself. `inside` is the `sample` within its `fences`, in their
    unit. With `offset`, a shift of the whole trace is a pattern, however faint.
    """
    size = int(kept.sum())
    if size < LEAST_COLUMNS or len(sample) < 3 * N_COMPONENTS:
        return
    unit = float(np.median(fences.inner))
    x = inside * (kept * fences.inner / unit).clip(max=1e6).astype(np.float32)
    flat = (kept / np.sqrt(size)).astype(np.float32)[np.newaxis][: int(offset)]
    if offset:
        x -= (x @ flat.T) * flat
    most = min(MOST_COMPONENTS, size - offset, len(x) // 3)
    found, ratios = _strong_components(x, groups, min(N_COMPONENTS, most))
    if 2 * len(found) >= N_COMPONENTS:
        found, ratios = _strong_components(x, groups, most)
    spreads = 1 / (found**4).sum(axis=1)
    wide = spreads > max(WIDE * size, 2 * LEAST_SPREAD)
    narrow = wide | (spreads > LEAST_SPREAD) & (ratios > NARROW_STANDS_OUT)
    for chosen in [wide, narrow][: 1 + (narrow & ~wide).any()]:
        patterns = np.vstack([flat, found[chosen]], dtype=np.float32)[: size // 2]
        if len(patterns):
            noise = CommonNoise(fences.centres, unit, patterns, np.full(len(kept), np.inf, "f4"))
            # Glitches first widen the fences of all samples, and then only their own.
            for _ in range(2):
                left = fences_of(noise.removed_from(sample))
                reach = np.abs(left.centres) + left.outer
                noise.limits = np.where(kept, reach, np.inf).astype(np.float32)
            yield noise


def _strong_components(
    x: np.ndarray, groups: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return those that stand out of `size` components, and how many times each does.

    It is subspace iteration (Halko, Martinsson and Tropp, 2011), from a fixed start.
    Each group is centred by itself: what parts them is no noise, even if it grows with a drift.
    """

    def centred_basis(vectors: np.ndarray) -> np.ndarray:
        for own in (groups == group for group in np.unique(groups)):
            vectors[own] -= vectors[own].mean(axis=0)
        return np.linalg.qr(vectors)[0].astype(np.float32)

    basis = centred_basis(np.cos(np.outer(np.arange(len(x)) ** 2, np.arange(1, size + 1))))
    for _ in range(ITERATIONS):
        basis = centred_basis((x @ (basis.T @ x).T).astype(np.float64))
    projected = (basis.T @ x).astype(np.float64)
    variances, directions = np.linalg.eigh(projected @ projected.T)
    ratios = variances / max(variances[0], 1e-9 * variances[-1], 1e-300)
    strong = np.flatnonzero(ratios > STANDS_OUT)[::-1]
    components = directions[:, strong].T @ projected / np.sqrt(variances[strong, np.newaxis])
    return components, ratios[strong]
