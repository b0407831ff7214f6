"""Leaks that are no weighted sum of bits: of a byte's value, or of the XOR of two bytes."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from ...results import Subject
from ...statistic import Curves
from ..variables import BYTES, MODELS
from .discriminant import LinearLeak
from .limits import noncentrality_limit
from .regressors import BitSums, Regressors

# Each takes 256 sums a sample, and each pair of them 9.
MOST_BYTES = 16
# The bits of each value, and their sum, which shows a leak that is too weak in each bit alone.
XOR_TERMS = np.c_[np.unpackbits(BYTES[:, np.newaxis], axis=1), MODELS["weight"]].astype(np.float32)


class JoinedTest(NamedTuple):
    """What the residues of a linear fit still tell.

    For each byte there is Pillai's `statistic` of its 256 classes, with its `degrees` of freedom.
    `pairs` has the chance that noise alone would follow the XOR of two bytes as closely.
    """

    statistic: np.ndarray
    degrees: np.ndarray
    pairs: dict[tuple[int, int], float]


class JoinedBits(BitSums[JoinedTest]):
    """Sums the whitened residues of `fit`, for the secret bytes from `first` on."""

    stored_name = "JoinedBits"

    def __init__(self, regressors: Regressors, fit: LinearLeak, first: int) -> None:
        n_secret, n_samples = regressors.secret.n_bytes, len(fit.scales)
        first = max(0, min(first, n_secret - MOST_BYTES))
        self._fit, self._bytes = fit, range(first, min(first + MOST_BYTES, n_secret))
        # A register may hold one byte after another, or after that byte of the text.
        n_text = regressors.text.n_bytes if regressors.text else 0
        self._pairs = [*combinations(self._bytes, 2)]
        self._pairs += [(byte, n_secret + byte) for byte in self._bytes if byte < n_text]
        classes = 256 * len(self._bytes), n_samples + regressors.n_bits + 1
        super().__init__(regressors, classes=classes, xors=(9 * len(self._pairs), n_samples + 2))

    def _add(self, bits: np.ndarray, samples: np.ndarray, indices: np.ndarray) -> None:
        white, ones = self._fit.residues(bits, samples) @ self._fit.whitening, np.ones(len(bits))
        values = np.packbits(bits, axis=1, bitorder="little")
        classes = values[:, self._bytes] + 256 * np.arange(len(self._bytes))
        places = classes.ravel(), np.arange(len(bits)).repeat(len(self._bytes))
        shape = len(self._sums["classes"]), len(bits)
        members = sparse.csr_array((np.ones(classes.size), places), shape)
        self._sums["classes"] += members @ np.c_[white, bits - self._fit.bit_means, ones]

        first, second = np.array(self._pairs, int).reshape(-1, 2).T
        flips = values.take(first, axis=1) ^ values.take(second, axis=1)
        xors = XOR_TERMS.take(flips, axis=0).reshape(len(bits), -1)
        self._sums["xors"] += np.c_[
            xors.T @ np.c_[white, ones].astype(np.float32), np.einsum("ij,ij->j", xors, xors)
        ]

    def conclude(self, curves: Curves, subject: Subject) -> JoinedTest:
        fit, n_samples = self._fit, len(self._fit.scales)
        classes = curves["classes"].reshape(len(self._bytes), 256, -1)
        white, bits, counts = classes[..., :n_samples], classes[..., n_samples:-1], classes[..., -1]
        statistic = np.sum(np.sum(white**2, axis=2) / np.maximum(counts, 1), axis=1)
        # The fit has taken some of the classes' freedom: a whole degree for each bit they fix.
        taken = np.sum(np.sum(bits @ fit.inverse * bits, axis=2) / np.maximum(counts, 1), axis=1)
        degrees = (np.count_nonzero(counts, axis=1) - 1 - taken) * fit.rank

        xors = curves["xors"]
        variances = (xors[:, -1] - xors[:, -2] ** 2 / counts[0].sum()) / counts[0].sum()
        explained = np.sum(xors[:, :-2] ** 2, axis=1) / np.where(variances > 0, variances, np.inf)
        left = np.clip(1 - explained / fit.degrees**2, 0, 1)
        p = special.betainc((fit.degrees - fit.rank) / 2, fit.rank / 2, left) * len(xors)
        pairs = zip(self._pairs, p.reshape(-1, 9).min(axis=1).tolist(), strict=True)
        return JoinedTest(statistic, degrees, dict(pairs))


def explained_by_a_byte(windows: list[JoinedTest], n_traces: int) -> tuple[float, float]:
    """Return an upper limit on the fraction of the noise that any one byte's classes explain.

    With it comes the chance that noise alone would give as much.
    """
    statistic, degrees = np.sum([(each.statistic, each.degrees) for each in windows], axis=0)
    tested = degrees >= 0.5
    if not tested.any():
        return 0.0, 1.0
    statistic, degrees = statistic[tested], degrees[tested]
    p = special.chdtrc(degrees, statistic).min() * len(degrees)
    return float(noncentrality_limit(statistic, degrees).max()) / n_traces, float(p)
