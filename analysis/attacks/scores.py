"""How the guesses stand. A guess's score is its highest |correlation| at any point."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..results import Subject, frozen, require_signal
from ..statistic import Curves

# Scores this close differ by rounding alone.
TIE = 1e-9


@dataclass(frozen=True, eq=False)
class Scores:
    """`history[m]` holds the scores, parts x guesses, after `counts[m]` traces; the last is of all.

    `correlations` is parts x guesses x points.
    """

    counts: np.ndarray
    history: np.ndarray
    correlations: np.ndarray
    subject: Subject

    @classmethod
    def of(cls, curves: Curves, subject: Subject) -> Self:
        require_signal(curves["varies"], subject)
        arrays = curves["counts"][:, 0], curves["scores"].max(axis=-1), curves["correlations"]
        counts, history, correlations = map(frozen, arrays)
        return cls(counts, history, correlations, subject)

    def ranks(self, guesses: np.ndarray) -> np.ndarray:
        """Return the rank of one guess for each part, as counts x parts.

        Rank 1 is alone at the top. Guesses that tie share the middle of their places, rounded up.
        """
        own = self.history[:, np.arange(len(guesses)), guesses][..., np.newaxis]
        ahead = (self.history > own + TIE).sum(axis=-1)
        level = (abs(self.history - own) <= TIE).sum(axis=-1)
        return ahead + level // 2 + 1
