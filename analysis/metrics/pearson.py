"""Pearson's system: the one density of its kind that has four given moments.

In standard units z, its logarithm has the slope -(D z + c1) / (c0 + c1 z + c2 z ** 2). The roots
of that denominator decide the type, and are the ends of the support.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .models import REACH, ClassModel, bell_edges, panels

# This near to the border between two types, the shapes of either would be too large to compute.
BORDER = 1e-6
# Panels shrink by these steps towards an end where the density is steep, and grow in the tails.
GRADES = 4.0 ** -np.arange(22)
TAILS = REACH * 2.0 ** np.arange(1, 11)


def coefficients(skewness: Any, kurtosis: Any) -> tuple[Any, Any, Any, Any]:
    """Return c0, c1, c2 and D, for numbers or arrays."""
    g, b = skewness, kurtosis
    return 4 * b - 3 * g**2, g * (b + 3), 2 * b - 3 * g**2 - 6, 10 * b - 12 * g**2 - 18


def next_moment(moments: Sequence[Any], j: int) -> tuple[Any, Any]:
    """Return the numerator and denominator of standardised moment j + 1, from moments 0 to j."""
    c0, c1, c2, d = coefficients(moments[3], moments[4])
    return j * (c0 * moments[j - 1] + c1 * moments[j]), d - (j + 2) * c2


class Beta(NamedTuple):
    """Type I: `lower + width * X`, where X follows the beta distribution of these shapes."""

    alpha: float
    beta: float
    lower: float
    width: float


@dataclass(frozen=True)
class Pearson:
    """One class's distribution. The kurtosis is 3 for a Gaussian, and above 1 + skewness ** 2.

    >>> fit = Pearson(13 / 7, 0.2295918367, 0.5962847940, 2.88)
    >>> fit.type, [round(value, 6) for value in fit.beta]
    ('I', [2.0, 5.0, 1.0, 3.0])
    """

    mean: float
    variance: float
    skewness: float
    kurtosis: float

    @cached_property
    def type(self) -> str:
        """`I` to `VII`, `normal`, or `degenerate` for one or two values, which have no density."""
        if not (self.variance > 0 and self.kurtosis - self.skewness**2 - 1 > BORDER):
            return "degenerate"
        c0, c1, c2, _ = coefficients(self.skewness, self.kurtosis)
        if abs(c2) < BORDER:
            return "normal" if self.skewness**2 < BORDER else "III"
        if abs(self.skewness) < BORDER:
            return "II" if c2 < 0 else "VII"
        if c2 < 0:
            return "I"
        criterion = c1**2 / (4 * c0 * c2)
        return "V" if abs(criterion - 1) < BORDER else "IV" if criterion < 1 else "VI"

    @property
    def beta(self) -> Beta:
        """The parameters of type I, and of type II, which is its symmetric case."""
        if self.type not in ("I", "II"):
            raise ValueError(f"a Pearson distribution of type {self.type} is no beta distribution")
        g, b = self.skewness, self.kurtosis
        total = 6 * (b - g**2 - 1) / -coefficients(g, b)[2]
        q = math.sqrt((total + 2) ** 2 * g**2 + 16 * (total + 1))
        alpha, width = total / 2 * (1 - g * (total + 2) / q), math.sqrt(self.variance) * q / 2
        return Beta(alpha, total - alpha, self.mean - width * alpha / total, width)

    def log_density(self, leaks: np.ndarray) -> np.ndarray:
        """Return minus infinity outside the support."""
        with np.errstate(divide="ignore", invalid="ignore"):
            standard = self._log_standard((leaks - self.mean) / self._unit)
        return np.where(np.isfinite(standard), standard - math.log(abs(self._unit)), -np.inf)

    def edges(self) -> np.ndarray:
        """Return the edges of panels over which the density is smooth."""
        ends = self._ends()
        cuts = [end for end, _ in ends]
        for end, shape in ends:
            cuts += list(end * (1 - GRADES)) if shape < 2 else []
        # Shared powers of two keep the panels few, however many classes have tails.
        spread = math.sqrt(self.variance)
        grain = 2.0 ** np.floor(np.log2(spread * TAILS / 4))
        tails = [(self.mean + side * spread * TAILS) // grain * grain for side in (-1, 1)]
        bell = bell_edges(self.mean, spread)
        return np.concatenate([bell, self.mean + self._unit * np.array(cuts), *tails])

    @property
    def _unit(self) -> float:
        """Mirrored by its sign, every distribution leans to the right."""
        return math.copysign(math.sqrt(self.variance), self.skewness)

    def _ends(self) -> list[tuple[float, float]]:
        """Return each finite end z, with the shape a of the density's |l - z| ** (a - 1) there."""
        c0, c1, c2, d = coefficients(abs(self.skewness), self.kurtosis)
        if self.type in ("I", "II"):
            alpha, beta, lower, width = Pearson(0, 1, abs(self.skewness), self.kurtosis).beta
            return [(lower, alpha), (lower + width, beta)]
        if self.type == "III":
            return [(-2 / abs(self.skewness), 4 / self.skewness**2)]
        if self.type == "V":
            return [(-c1 / (2 * c2), 1.0)]
        if self.type == "VI":
            root = math.sqrt(c1**2 - 4 * c0 * c2)
            end = -2 * c0 / (c1 + root)
            return [(end, 1 - (d * end + c1) / root)]
        return []

    def _log_standard(self, z: np.ndarray) -> np.ndarray:
        c0, c1, c2, d = coefficients(abs(self.skewness), self.kurtosis)
        if self.type == "degenerate":
            raise ValueError("one or two values have no Pearson density")
        if self.type == "normal":
            return -(z**2 + math.log(2 * math.pi)) / 2
        if self.type in ("IV", "VII"):
            centre, scale = -c1 / (2 * c2), math.sqrt(4 * c0 * c2 - c1**2) / (2 * c2)
            m, nu, x = d / (2 * c2), (d * centre + c1) / (c2 * scale), (z - centre) / scale
            norm = 2 * (special.loggamma(m + 0.5j * nu).real - special.gammaln(m))
            norm -= math.log(scale) + special.betaln(m - 0.5, 0.5)
            return norm - m * np.log1p(x**2) - nu * np.arctan(x)
        (end, a), *upper = self._ends()
        x = z - end
        if self.type == "III":
            rate = math.sqrt(a)
            return a * math.log(rate) + (a - 1) * np.log(x) - rate * x - special.gammaln(a)
        if self.type == "V":
            a, scale = d / c2 - 1, -(d * end + c1) / c2
            return a * math.log(scale) - (a + 1) * np.log(x) - scale / x - special.gammaln(a)
        if self.type == "VI":
            b, scale = d / c2 - 1, math.sqrt(c1**2 - 4 * c0 * c2) / c2
            rest = -(a + b) * np.log1p(x / scale)
        else:
            b, scale = upper[0][1], upper[0][0] - end
            rest = (b - 1) * np.log1p(-x / scale)
        return (a - 1) * np.log(x / scale) + rest - special.betaln(a, b) - math.log(scale)


@dataclass(frozen=True, eq=False)
class PearsonTemplates(ClassModel):
    priors: np.ndarray
    classes: Sequence[Pearson]

    def log_density(self, leaks: np.ndarray) -> np.ndarray:
        return np.stack([each.log_density(leaks) for each in self.classes], axis=1)

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        return panels(each.edges() for each in self.classes)
