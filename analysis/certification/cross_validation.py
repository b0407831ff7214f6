"""Leakage certification: tests of a model's moments in each class at each sample, in one pass."""

from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Annotated, Any, ClassVar

import numpy as np

from ...errors import InputError
from ...runtime.memory import available_memory
from ...runtime.settings import Option
from ...traces import Batch, TraceSet
from ...traces.spans import spans_of
from ..accumulators.class_moments import ClassMoments
from ..declaration import AnalysisSettings, analysis
from ..results import TraceSummary, frozen, require_signal
from ..runner import WORKING_COPIES, run
from ..statistic import Curves, VariableStatistic
from ..thresholds import DEFAULT_ALPHA, Alpha
from ..variables import ModelName, Variable, VariableName, open_labelled
from .moment_tests import HIGHEST, LEAST_TRACES, TESTED, PooledPowerSums, class_tests
from .profiling import FoldBlocks, count_stages
from .result import CertifyResult, corrected

DEFAULT_FOLDS = 4
MOST_FOLDS = 100
WINDOW_SAMPLES = 1 << 10
# The windows' p-values, those joined, and what is computed from them.
RESULT_COPIES = 3


def _require_family(family: str) -> None:
    if family not in TESTED:
        raise InputError(f"'{family}' is no family to certify. Write gaussian or pearson.")


def _require_folds(folds: int) -> None:
    if folds not in range(2, MOST_FOLDS + 1):
        raise InputError(f"there cannot be {folds} folds. Give from 2 to {MOST_FOLDS}.")


@dataclass(frozen=True)
class CertifySettings(AnalysisSettings):
    variable: VariableName
    model: ModelName = "value"
    _: KW_ONLY
    family: Annotated[
        str, Option("The model to certify: gaussian or pearson.", "F", _require_family)
    ] = "gaussian"
    folds: Annotated[
        int,
        Option("Cross-validate between so many runs of consecutive traces.", "K", _require_folds),
    ] = DEFAULT_FOLDS
    alpha: Alpha = DEFAULT_ALPHA


@analysis(CertifySettings)
def certify(traces: TraceSet, settings: CertifySettings) -> CertifyResult:
    """Test whether a family of distributions describes each class of a variable at each sample.

    `variable` and `model` are those of `snr`, but the traces may be masked. `family` is
    `gaussian` (moments 1 to 4 are tested) or `pearson` (1 to 6). The moments that it fits are
    compared across `folds` runs of consecutive traces, and the others with what it predicts
    (Grégoire et al., "Vectorizing higher-order masking", section 4.2). `alpha` is each moment's
    chance of a false rejection, over all classes and samples together.

    A model that passes may still be wrong, by less than these traces can show.

    >>> rng = np.random.default_rng(1)
    >>> shares = rng.integers(0, 2, (20_000, 3))
    >>> samples = shares.sum(axis=1, keepdims=True) + rng.normal(scale=0.5, size=(20_000, 1))
    >>> certify(samples, shares.sum(axis=1) % 2, "bit:0").rejected_moments[0]
    3
    """
    opened, variable = open_labelled(traces, settings.variable)
    parsed = Variable.parse_one(variable, settings.model, opened)
    usable = parsed.usable(opened)
    test = Certification(parsed, usable, settings.family, settings.folds, settings.alpha)
    return run(usable, [test])[0]


class Certification(VariableStatistic[CertifyResult]):
    """Its state is the class moments of each block. `traces` is all that it will come to see."""

    stored_name = "Certification"
    task = "Certifying"
    can_grow = False
    accumulators: ClassVar = {"block_": ClassMoments}

    def __init__(
        self, variable: Variable, traces: TraceSet, family: str, folds: int, alpha: float
    ) -> None:
        variable = variable.classified(traces)
        super().__init__(variable)
        self._family, self._alpha = family, alpha
        stages = count_stages(len(traces), LEAST_TRACES * variable.n_classes)
        self._blocks = FoldBlocks(traces.input_range(), int(folds), stages)

    @property
    def bytes_per_sample(self) -> int:
        one = ClassMoments.bytes_per_sample(self._variable.n_classes, HIGHEST[self._family])
        return len(self._blocks) * one

    def check(self, traces: TraceSet) -> None:
        """The runner can narrow the state to one sample, but not the result."""
        super().check(traces)
        n_classes, spare = self._variable.n_classes, available_memory() // 2
        state = WORKING_COPIES * self.bytes_per_sample
        each = RESULT_COPIES * 4 * TESTED[self._family] * (n_classes + self._blocks.stages)
        needed, most = state + each * traces.n_samples, (spare - state) // each
        if needed > spare:
            fix = f"Choose at most {most * traces.axis.step:,} samples with --samples A:B, or"
            raise InputError(
                f"certifying {n_classes} classes x {self._blocks.folds} folds x "
                f"{traces.n_samples:,} samples of {traces.name} needs at least "
                f"{needed / 1e6:,.0f} MB of memory, and {spare / 1e6:,.0f} MB can be spared. "
                f"{fix if most > 0 else 'Use fewer --folds, or'} a --model with fewer classes."
            )

    def add(self, batch: Batch) -> None:
        classes, blocks = self._variable.classes(batch.columns), self._blocks.find(batch.indices)
        shape = self._variable.n_classes, batch.samples.shape[1], HIGHEST[self._family]
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(blocks)) + 1, len(blocks)]):
            moments = self._part(f"block_{blocks[start]}", ClassMoments.empty, *shape)
            moments.add(batch.samples[start:stop], classes[start:stop])

    @property
    def settings(self) -> dict[str, Any]:
        blocks = self._blocks
        return super().settings | {
            "family": self._family,
            "folds": blocks.folds,
            "stages": blocks.stages,
            "traces": f"{blocks.span.start}:{blocks.span.stop}",
        }

    def measure(self) -> Curves:
        seen = list(self._parts.values())
        for moments in seen:
            moments.moments(int(moments.counts.argmax()))  # It refuses what overflowed.
        n_samples, counts = seen[0].pivots.shape[1], self._counts()
        shape = TESTED[self._family], self._variable.n_classes, n_samples
        log_p = np.empty(shape, np.float32)
        history = np.empty((shape[0], self._blocks.stages, n_samples), np.float32)
        for window in spans_of(n_samples, WINDOW_SAMPLES):
            for stage in range(self._blocks.stages):
                log_p[..., window] = self._tests(stage, counts[stage], window)
                history[:, stage, window] = corrected(log_p[..., window], axis=1)
        worst = int(np.nan_to_num(np.fmin.reduce(log_p, axis=(0, 1)), nan=1).argmin())
        at = slice(worst, worst + 1)
        levels = np.concatenate([moments.levels for moments in seen])
        return {
            "log_p": log_p,
            "history": history,
            "varies": np.fmin.reduce(levels) < np.fmax.reduce(levels),
            # Only each window's worst sample keeps the history and the moments of each class.
            "classes": np.stack([self._tests(*each, at) for each in enumerate(counts)], axis=1),
            "shapes": self._shapes(counts[-1], at),
            "counts": counts[..., np.newaxis],
        }

    def _counts(self) -> np.ndarray:
        """Return the traces in each class, up to the end of each stage."""
        counts = np.zeros((len(self._blocks), self._variable.n_classes), np.int64)
        for name, moments in self._parts.items():
            counts[int(name.removeprefix("block_"))] = moments.counts
        ends = [self._blocks.folds_at(stage)[-1].stop for stage in range(self._blocks.stages)]
        return counts.cumsum(axis=0)[np.subtract(ends, 1)]

    def _pooled(self, stage: int, label: int, window: slice) -> PooledPowerSums:
        folds = [
            [(moments, label) for block in fold if (moments := self._parts.get(f"block_{block}"))]
            for fold in self._blocks.folds_at(stage)
        ]
        return PooledPowerSums.of(folds, window)

    def _tests(self, stage: int, counts: np.ndarray, window: slice) -> np.ndarray:
        shape = TESTED[self._family], len(counts), window.stop - window.start
        log_p = np.full(shape, np.nan, np.float32)
        for label in np.flatnonzero(counts >= LEAST_TRACES).tolist():
            log_p[:, label] = class_tests(self._pooled(stage, label, window), self._family)
        return log_p

    def _shapes(self, counts: np.ndarray, window: slice) -> np.ndarray:
        shapes = np.full((len(counts), 4, 1), np.nan)
        for label in np.flatnonzero(counts >= LEAST_TRACES).tolist():
            pooled = self._pooled(self._blocks.stages - 1, label, window)
            shapes[label] = pooled.mean, pooled.variance, *pooled.m[3:5]
        return shapes

    def conclude(self, curves: Curves, subject: TraceSummary) -> CertifyResult:
        require_signal(curves["varies"], subject)
        lowest = np.fmin.reduce(curves["classes"][:, -1], axis=(0, 1))
        worst = int(np.nan_to_num(lowest, nan=1).argmin())
        counts = curves["counts"][..., 0]
        return CertifyResult(
            family=self._family,
            variable=str(self._variable),
            folds=self._blocks.folds,
            alpha=self._alpha,
            log_p=frozen(curves["log_p"]),
            counts=frozen(counts[-1].copy()),
            history_traces=tuple(counts.sum(axis=1).tolist()),
            sample_history=frozen(curves["history"]),
            class_history=frozen(curves["classes"][..., worst].copy()),
            class_moments=frozen(curves["shapes"][..., worst].copy()),
            subject=subject,
            levels=self._variable.levels,
        )
