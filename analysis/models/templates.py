"""Gaussian templates of one sample, and their hypothetical information."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .model import LEAST_SPREAD, Model, bell_edges, log_normal, panels


@dataclass(frozen=True, eq=False)
class Templates(Model):
    """Class s has probability `priors[s]`, and leaks N(`means[s]`, `variances[s]`)."""

    priors: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def of_one_bit(cls, snr: float) -> Self:
        """Two equally likely classes with equal noise."""
        return cls(np.full(2, 0.5), np.array([-1.0, 1.0]) * math.sqrt(snr), np.ones(2))

    @property
    def signal(self) -> float:
        return float(self.priors @ (self.means - self.priors @ self.means) ** 2)

    @property
    def noise(self) -> float:
        return float(self.priors @ self.variances)

    @property
    def spreads(self) -> np.ndarray:
        unit = math.sqrt(self.signal + self.noise) or 1.0
        return np.maximum(np.sqrt(self.variances), LEAST_SPREAD * unit)

    def at_snr(self, snr: float) -> Self:
        """Return these templates with noise added, or scaled down, until they have `snr`."""
        wanted = self.signal / snr
        if wanted >= self.noise:
            return replace(self, variances=self.variances + (wanted - self.noise))
        return replace(self, variances=self.variances * (wanted / self.noise))

    def log_density(self, leaks: np.ndarray) -> np.ndarray:
        return log_normal(leaks, self.means, self.spreads)

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        return panels(map(bell_edges, self.means, self.spreads))

    def hypothetical_information(self) -> float:
        """Return HI(S; L) in bits, which is no upper bound on what leaks.

        >>> round(Templates.of_one_bit(0.004).hypothetical_information(), 9)
        0.002879635
        """
        total = self.signal + self.noise
        if not total:
            return 0.0
        # Centred, the narrowest class keeps its digits under any offset.
        means = (self.means - self.priors @ self.means) / math.sqrt(total)
        standard = replace(self, means=means, variances=self.variances / total)
        return Model.hypothetical_information(standard)
