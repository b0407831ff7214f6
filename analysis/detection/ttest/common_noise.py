"""Noise that many samples share can drown a leak in one. Taken out, it no longer does."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...moments.class_moments import in_a_kernel_type
from ...moments.fenced_sums import Fences
from ..columns import Columns
from .pairs import fill_inside

N_COMPONENTS, MOST_REMOVED, ITERATIONS = 12, 8, 2
# A component stands out of the noise if it has this many times the last one's variance.
STANDS_OUT = 2
LEAST_COLUMNS = 4
# A pattern must be spread over so many samples, and over such a share of them.
LEAST_SPREAD, LEAST_SHARE = 2.5, 1 / 8


@dataclass
class CommonNoise:
    """The few patterns that move many samples together: drift of level or gain, hum, jitter.

    They are the principal components of the pilot. `into` gives a trace's amount of each, and
    `patterns` turns those amounts back into samples, all in multiples of `unit`.
    """

    centres: np.ndarray
    unit: float
    into: np.ndarray
    patterns: np.ndarray

    @classmethod
    def of(
        cls,
        sample: np.ndarray,
        groups: np.ndarray,
        fences: Fences,
        kept: np.ndarray,
        *,
        level: bool,
    ) -> Self | None:
        """Return the patterns that stand out among the `kept` samples, and the `level` if asked."""
        if kept.sum() < LEAST_COLUMNS or len(sample) < 4 * N_COMPONENTS:
            return None
        factors = kept / fences.inner
        x, rows = np.empty(sample.shape, np.float32), np.arange(len(sample))
        scaled = fences.for_kernel()
        scaled[1] *= kept
        fill_inside(in_a_kernel_type(sample), rows, 0, scaled, x)
        flat = (factors / np.linalg.norm(factors)).astype(np.float32)[np.newaxis][: int(level)]
        if level:
            x -= (x @ flat.T) * flat
        found = _strong_components(x, groups, min(N_COMPONENTS, int(kept.sum()) - level))
        # A pattern of a few samples is more likely the leak itself.
        found = found[1 / (found**4).sum(axis=1) > max(LEAST_SPREAD, LEAST_SHARE * kept.sum())]
        components = np.vstack([flat, found])[: min(MOST_REMOVED, int(kept.sum()) // 2)]
        if not len(components):
            return None
        unit = float(np.median(fences.inner))
        into, patterns = (components * factors * unit).T, components * fences.inner / unit
        return cls(fences.centres, unit, into.astype(np.float32), patterns.astype(np.float32))

    def removed_from(self, samples: np.ndarray) -> np.ndarray:
        x = np.subtract(samples, self.centres, dtype=np.result_type(samples.dtype, np.float32))
        x /= self.unit
        x = x.clip(-1e20, 1e20, out=x).astype(np.float32, copy=False)
        x -= (x @ self.into) @ self.patterns
        return x

    def is_worth_removing(
        self, before: list[Fences], after: list[Fences], columns: Columns
    ) -> bool:
        """Whether it halves the variance of a tenth of the samples, or of one width's sums."""
        shares = (
            (new.inner * self.unit / old.inner)[columns.tested[span]]
            for old, new, (_, span) in zip(before, after, columns.parts, strict=True)
        )
        return any(
            len(each) >= LEAST_COLUMNS and np.quantile(each, 0.1) ** 2 < 0.5 for each in shares
        )


def _strong_components(x: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
    """Subspace iteration (Halko, Martinsson and Tropp, 2011), from a fixed start.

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
    strong = np.flatnonzero(variances > max(STANDS_OUT * variances[0], 1e-9 * variances[-1]))[::-1]
    return directions[:, strong].T @ projected / np.sqrt(variances[strong, np.newaxis])
