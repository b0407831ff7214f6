"""The two ways to sum what correlations need. A point is a sample, or a product of two."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from ..accumulators.class_moments import ClassMoments
from ..accumulators.cross_products import CrossProducts
from ..statistic import State, restored, state_of
from ..variables import BYTES, MODELS
from .convolution import CLASSES, TILE, convolve
from .targets import XOR, Columns, KeyParts, Target

# The predictions of a block of traces. It bounds a temporary array.
BLOCK_PREDICTIONS = 1 << 23
# The share of a mean square that rounding can leave of a variance of zero.
ROUNDING = 1e-12


def inverse_deviations(variances: np.ndarray) -> np.ndarray:
    """Return 1 / sqrt(variance). What is constant gets 0, and so correlates with nothing."""
    return 1 / np.sqrt(np.where(variances > 0, variances, np.inf))


@dataclass
class ClassSums:
    """For a prediction from input XOR guess alone: the sum of each point, by each input's value.

    A narrower input than a byte leaves classes empty.
    """

    target: KeyParts
    classes: ClassMoments
    total: ClassMoments

    @classmethod
    def empty(cls, target: KeyParts, points: np.ndarray) -> Self:
        width, highest = points.shape[1], ClassMoments.for_means(points)
        classes = ClassMoments.empty(CLASSES * len(target.parts), width, highest)
        return cls(target, classes, ClassMoments.empty(1, width, 2))

    def state(self) -> State:
        return state_of("classes", self.classes) | state_of("total", self.total)

    @property
    def count(self) -> int:
        return int(self.total.counts[0])

    def add(self, points: np.ndarray, columns: Columns) -> None:
        self.total.add(points, np.zeros(len(points), np.uint8))
        self.classes.add(points, self.target.inputs(columns))

    def merge(self, other: Self) -> None:
        self.total.merge(other.total)
        self.classes.merge(other.classes)

    def variances(self) -> np.ndarray:
        return np.where(self.total.n_levels() > 1, self.total.moments(0)[1], 0)

    def scaled_covariances(self, part: int, scales: np.ndarray) -> np.ndarray:
        """Return guesses x points: covariance over the prediction's deviation, times `scales`."""
        own = self.classes.classes(CLASSES * part, CLASSES * (part + 1))
        powers, spectrum = _tables(self.target)
        # BLAS would start threads of its own for this, inside ours.
        means, squares = np.einsum("pgc,c->pg", powers, own.counts / self.count)
        variances = squares - means**2
        guess_scales = inverse_deviations(variances * (variances > ROUNDING * squares)) / self.count
        centre = np.stack([self.total.pivots[0], self.total.sums[0, 0] / self.count])
        out, room = np.empty((CLASSES, len(scales))), np.zeros(CLASSES * TILE)
        arrays = own.counts, own.pivots, own.sums, centre, spectrum
        convolve(*arrays, guess_scales, scales, room, out)
        return out[: self.target.n_guesses]


@lru_cache(maxsize=2)
def _tables(target: KeyParts) -> tuple[np.ndarray, np.ndarray]:
    """Return each guess's prediction for each input, with its square; and their spectrum."""
    table = np.resize(target.table, CLASSES).astype(np.float64)
    signs = 1.0 - 2.0 * (MODELS["weight"][np.bitwise_and.outer(BYTES, BYTES)] & 1)
    return np.stack([table[XOR], table[XOR] ** 2]), signs @ (table - table.mean()) / CLASSES


@dataclass
class ProductSums:
    """For any prediction: the sum of its product with each point."""

    target: Target
    products: CrossProducts

    @classmethod
    def empty(cls, target: Target, points: np.ndarray) -> Self:
        n_predictions = len(target.parts) * target.n_guesses
        return cls(target, CrossProducts.of_two_sides(n_predictions, points.shape[1]))

    def state(self) -> State:
        return state_of("products", self.products)

    @property
    def count(self) -> int:
        return int(self.products.count)

    @property
    def _n_predictions(self) -> int:
        return self.products.products.shape[1]

    def add(self, points: np.ndarray, columns: Columns) -> None:
        step = max(1, BLOCK_PREDICTIONS // self._n_predictions)
        for first in range(0, len(points), step):
            block = points[first : first + step]
            own = {name: values[first : first + step] for name, values in columns.items()}
            self.products.add(self.target.predictions(own, len(block)), block)

    def merge(self, other: Self) -> None:
        self.products.merge(other.products)

    def variances(self) -> np.ndarray:
        return self.products.variances()[self._n_predictions :]

    def scaled_covariances(self, part: int, scales: np.ndarray) -> np.ndarray:
        """Return guesses x points: covariance over the prediction's deviation, times `scales`."""
        band = slice(part * self.target.n_guesses, (part + 1) * self.target.n_guesses)
        out = self.products.covariances(band)
        out *= inverse_deviations(self.products.variances()[band])[:, np.newaxis]
        out *= scales
        return out


Sums = ClassSums | ProductSums


def _by_classes(target: Target) -> bool:
    return isinstance(target, KeyParts) and not target.guess.added


def empty_sums(target: Target, points: np.ndarray) -> Sums:
    """Make room for points of this width and type."""
    if isinstance(target, KeyParts) and _by_classes(target):
        return ClassSums.empty(target, points)
    return ProductSums.empty(target, points)


def restored_sums(target: Target, state: State) -> Sums | None:
    classes, total = (restored(ClassMoments, name, state) for name in ("classes", "total"))
    if isinstance(target, KeyParts) and classes and total:
        return ClassSums(target, classes, total)
    products = restored(CrossProducts, "products", state)
    return products and ProductSums(target, products)


def bytes_per_point(target: Target) -> int:
    if _by_classes(target):
        return ClassMoments.bytes_per_sample(len(target.parts) * CLASSES + 1, 2)
    return CrossProducts.bytes_per_column(len(target.parts) * target.n_guesses)
