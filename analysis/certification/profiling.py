"""Fits a family at one sample: to all traces of each stage, and without each of its folds."""

import math
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from ...errors import InputError
from ...errors.wording import counted
from ...traces import Batch
from ..accumulators.class_moments import ClassMoments
from ..accumulators.histograms import ClassHistograms
from ..metrics.models import ClassModel, Histogram, Mixture, Templates, bulk, weight_chances
from ..metrics.pearson import Pearson, PearsonTemplates
from ..metrics.snr import LEAST_FOR_OWN_VARIANCE
from ..results import TraceSummary, require_signal
from ..runner.checksums import lots
from ..statistic import Curves, VariableStatistic
from ..variables import Variable
from ..variables.models import modelled
from .moment_tests import LEAST_TRACES, PooledPowerSums

MOST_STAGES = 8
# Of the PI. Its models are then trained on nine traces in ten.
FOLDS = 10
FAMILIES = ("gaussian", "pearson", "histogram", "mixture")
BINS = 512
# With the bulk of the traces in fewer of them, the bins blur the leak.
LEAST_BINS = 32


def count_stages(n_traces: int, least: int) -> int:
    """Each stage has twice the traces of the one before, and the first has at least `least`."""
    return min(MOST_STAGES, max(1, (n_traces // least).bit_length()))


@dataclass(frozen=True)
class FoldBlocks:
    """Runs of consecutive traces, of which the equal folds of every stage can be put together.

    A stage is the start of the set. Its folds are consecutive, so that a drift tells them apart.
    """

    span: range
    folds: int
    stages: int

    def __len__(self) -> int:
        return len(self._edges()) - 1

    def find(self, indices: np.ndarray) -> np.ndarray:
        """Return the block of each trace."""
        edges = self._edges()
        starts = self.span.start + edges[1:-1] * len(self.span) // edges[-1]
        return np.searchsorted(starts, indices, "right")

    def folds_at(self, stage: int) -> list[range]:
        """Return the blocks in each fold."""
        edges = np.searchsorted(self._edges(), np.arange(self.folds + 1) << stage)
        return [range(*each) for each in pairwise(edges.tolist())]

    def _edges(self) -> np.ndarray:
        """In units of the first stage's folds."""
        return np.unique(np.arange(self.folds + 1, dtype=np.int64) << np.c_[: self.stages])


def set_aside(indices: np.ndarray) -> np.ndarray:
    """Return which traces serve to choose the sample: one in four."""
    return lots(indices) >> np.uint64(62) == 0


@dataclass(frozen=True)
class RandomFolds:
    """Deals traces at random into FOLDS folds, and into stages that double in size."""

    stages: int
    sets_aside: bool

    def __call__(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first stage that holds each trace (`stages` for none), and its fold."""
        bits = lots(indices)
        ticket = (bits & np.uint64((1 << self.stages - 1) - 1)).astype(np.float64)
        stage = np.frexp(ticket)[1]
        if self.sets_aside:
            stage[set_aside(indices)] = self.stages
        return stage, (bits >> np.uint64(MOST_STAGES)).astype(np.uint32) % FOLDS


@dataclass(frozen=True)
class StageModels:
    """One stage's models, of the classes with `counts`. `without[f]` has never seen fold f.

    `coarse` says that far-off traces have widened the bins behind them.
    """

    counts: np.ndarray
    whole: ClassModel
    without: list[ClassModel]
    coarse: bool


class ModelFitting(VariableStatistic[list[StageModels]]):
    """For traces of one sample. Its state is the moments, or histograms, of each stage and fold."""

    stored_name = "ModelFitting"
    task = "Fitting models"
    can_grow = False
    accumulators: ClassVar = {"cell_": ClassMoments, "histograms": ClassHistograms}

    def __init__(
        self, variable: Variable, family: str, shares: int | None, deal: RandomFolds
    ) -> None:
        super().__init__(variable)
        self._family, self._shares, self._deal = family, shares, deal
        self._binned = family in ("histogram", "mixture")
        self._shape = deal.stages, FOLDS, variable.n_classes
        self._n_sets = math.prod(self._shape)

    @property
    def bytes_per_sample(self) -> int:
        binned = self._binned * ClassHistograms.bytes_per_sample(self._n_sets, BINS)
        return ClassMoments.bytes_per_sample(self._n_sets, 4) + binned

    @property
    def settings(self) -> dict[str, Any]:
        family = {"family": self._family, "shares": self._shares}
        return super().settings | family | asdict(self._deal)

    def _cells(self) -> list[ClassMoments]:
        """Return the moments of each fold of each stage in turn."""
        names = (f"cell_{cell}" for cell in range(self._deal.stages * FOLDS))
        return [self._part(name, ClassMoments.empty, self._shape[2], 1, 4) for name in names]

    def add(self, batch: Batch) -> None:
        (stage, fold), classes = self._deal(batch.indices), self._variable.classes(batch.columns)
        cells, leaks = stage * FOLDS + fold, batch.samples.astype(np.float64)
        for cell, moments in enumerate(self._cells()):
            rows = np.flatnonzero(cells == cell)
            moments.add(leaks[rows], classes[rows])
        if self._binned:
            rows, whole = stage < self._deal.stages, batch.samples.dtype.kind != "f"
            shape = self._n_sets, 1, BINS
            histograms = self._part("histograms", ClassHistograms.empty, *shape, whole=whole)
            histograms.add(leaks[rows], (cells * self._shape[2] + classes)[rows])

    def measure(self) -> Curves:
        """Each array has stages x folds x classes first. A stage includes those before it."""
        sets = [[(moments, label)] for moments in self._cells() for label in range(self._shape[2])]
        pooled = PooledPowerSums.of(sets, slice(1))
        curves = {
            "sums": pooled.sums.reshape(*self._shape, -1, 1).cumsum(axis=0),
            "mean": pooled.mean,
            "variance": pooled.variance,
        }
        if histograms := self._parts.get("histograms"):
            curves["bins"] = histograms.counts.reshape(*self._shape, -1, 1).cumsum(axis=0)
            edges, body = histograms.edges(0), bulk(histograms.counts.sum(axis=(0, 1)))
            exact = histograms.whole and edges[1] - edges[0] == 1
            curves["edges"] = edges[:, np.newaxis]
            curves["coarse"] = np.array([body.stop - body.start < LEAST_BINS and not exact])
        return curves

    def conclude(self, curves: Curves, subject: TraceSummary) -> list[StageModels]:
        require_signal(curves["variance"] > 0, subject)
        curves = {name: values[..., 0] for name, values in curves.items()}
        counts = curves["sums"][..., 0].sum(axis=1).astype(np.int64)
        n_classes, total = np.count_nonzero(counts[-1]), counts[-1].sum()
        if n_classes < 2 or total < 2 * n_classes:
            raise InputError(
                f"{self._variable} takes {counted(int(n_classes), 'value')} in the {total:,} "
                f"traces of {subject.name} that estimate the PI. It needs two or more, with "
                "several traces each: use random inputs, more traces, or a model with fewer "
                "classes."
            )
        return [self._profile(curves, *each) for each in enumerate(counts)]

    def _profile(self, curves: Curves, stage: int, counts: np.ndarray) -> StageModels:
        present = np.flatnonzero(counts)
        priors = counts[present] / counts.sum()
        folds = curves["bins" if self._binned else "sums"][stage][:, present]

        def fit(seen: np.ndarray) -> ClassModel:
            if self._family == "histogram":
                return Histogram.fit(priors, curves["edges"], seen)
            if self._family == "mixture":
                return Mixture.fit(priors, self._chances(present), curves["edges"], seen)
            mean, variance, *shape = _moments(seen)
            mean = curves["mean"] + mean * np.sqrt(curves["variance"])
            templates = Templates(priors, mean, variance * curves["variance"])
            return templates if self._family == "gaussian" else _pearson(templates, *shape)

        without = [fit(np.delete(folds, fold, axis=0).sum(axis=0)) for fold in range(FOLDS)]
        return StageModels(counts, fit(folds.sum(axis=0)), without, bool(curves.get("coarse")))

    def _chances(self, labels: np.ndarray) -> np.ndarray:
        assert self._shares
        model = self._variable.model
        values = np.array(self._variable.levels or range(256), np.uint64)
        ones = modelled(values[labels], "weight") if model == "value" else labels
        bits = 1 if model.startswith("bit") else self._variable.width
        return np.array([weight_chances(self._shares, each, bits) for each in ones.tolist()])


def _moments(sums: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each class's mean, variance, skewness and kurtosis, from its standard power sums."""
    counts = sums[:, 0]
    # A class that was never seen is given the leak of all classes, which tells nothing.
    sums = np.where(counts[:, np.newaxis] > 0, sums, sums.sum(axis=0))
    mean, r2, r3, r4 = (sums[:, 1:] / sums[:, :1]).T
    variance = np.maximum(r2 - mean**2, 0)
    third = r3 - 3 * mean * r2 + 2 * mean**3
    fourth = r4 - 4 * mean * r3 + 6 * mean**2 * r2 - 3 * mean**4
    # A class far narrower than all together has lost the digits of its shape.
    shaped = (counts >= LEAST_TRACES) & (variance > 1e-6 * r2)
    safe = np.where(shaped, variance, 1)
    small = (counts > 0) & (counts < LEAST_FOR_OWN_VARIANCE)
    # Small classes alone would make the pooled variance too small, by the means that they fit.
    pooled = counts @ variance / max(1, counts.sum() - np.count_nonzero(counts))
    shape = np.where(shaped, third / safe**1.5, 0), np.where(shaped, fourth / safe**2, 3)
    return mean, np.where(small, pooled, variance), *shape


def _pearson(templates: Templates, skewness: np.ndarray, kurtosis: np.ndarray) -> PearsonTemplates:
    moments = np.column_stack([templates.means, templates.spreads**2, skewness, kurtosis])
    fits = (Pearson(*each) for each in moments.tolist())
    classes = [Pearson(p.mean, p.variance, 0, 3) if p.type == "degenerate" else p for p in fits]
    return PearsonTemplates(templates.priors, classes)
