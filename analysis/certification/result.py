"""The verdict of a certification."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import Notice, notices
from ...errors.wording import plural
from ..models.pearson import Pearson
from ..results import Subject, save_arrays
from .moment_tests import LEAST_TRACES

if TYPE_CHECKING:
    from ..figures import Plot

NAMES = ("mean", "variance", "skewness", "kurtosis", "moment 5", "moment 6")
FITTED = {"gaussian": 2, "pearson": 4}
# With fewer of the traces in classes that could be tested, a pass says too little.
LEAST_COVERED = 0.5


def corrected(log_p: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Return ln p of the lowest among the tests that were made, by Šidák's correction."""
    lowest = np.fmin.reduce(log_p, axis=axis).astype(np.float64)
    tests = np.count_nonzero(~np.isnan(log_p), axis=axis)
    with np.errstate(divide="ignore", invalid="ignore"):
        exact = np.log(-np.expm1(tests * np.log1p(-np.exp(np.minimum(lowest, 0)))))
        return np.where(lowest < -100, lowest + np.log(tests), exact)


@dataclass(frozen=True)
class MomentResult:
    """`p` is corrected for all `tests`. It and its place are None where none could be made."""

    moment: int
    rejected: bool
    p: float | None
    sample: int | None
    label: int | None
    tests: int


@dataclass(frozen=True, eq=False)
class CertifyResult:
    """`log_p` is ln p of each single test: moments x classes x samples, NaN where there is none.

    The histories hold ln p after each count of `history_traces`. `sample_history` is moments x
    counts x samples, corrected over the classes. `class_history` is moments x counts x classes,
    at `sample`, where `class_moments` has each class's mean, variance, skewness and kurtosis.
    """

    family: str
    variable: str
    folds: int
    alpha: float
    log_p: np.ndarray = field(repr=False)
    counts: np.ndarray = field(repr=False)
    history_traces: tuple[int, ...] = field(repr=False)
    sample_history: np.ndarray = field(repr=False)
    class_history: np.ndarray = field(repr=False)
    class_moments: np.ndarray = field(repr=False)
    subject: Subject = field(repr=False)

    @cached_property
    def moments(self) -> tuple[MomentResult, ...]:
        return tuple(self._judge(*each) for each in enumerate(self.log_p, 1))

    def _judge(self, moment: int, log_p: np.ndarray) -> MomentResult:
        tests = int(np.count_nonzero(~np.isnan(log_p)))
        if not tests:
            return MomentResult(moment, False, None, None, None, 0)
        label, sample = divmod(int(np.nanargmin(log_p)), log_p.shape[1])
        p = math.exp(corrected(log_p, (0, 1)))
        position = self.subject.axis.positions()[sample]
        return MomentResult(moment, p < self.alpha, p, position, label, tests)

    @property
    def rejected_moments(self) -> list[int]:
        return [each.moment for each in self.moments if each.rejected]

    @property
    def verdict(self) -> str:
        """`rejected`, `not_rejected`, or `inconclusive` if too little could be tested."""
        if self.rejected_moments:
            return "rejected"
        covered = self.counts[self.counts >= LEAST_TRACES].sum() / self.counts.sum()
        complete = covered >= LEAST_COVERED and all(each.tests for each in self.moments)
        return "not_rejected" if complete else "inconclusive"

    @cached_property
    def sample(self) -> int:
        """Where the model fits worst, counted from the start of the input as given."""
        lowest = np.nan_to_num(np.fmin.reduce(self.log_p, axis=(0, 1)), nan=1)
        return self.subject.axis.positions()[int(lowest.argmin())]

    @property
    def pearson_types(self) -> dict[str, int]:
        """How many of the tested classes are of each type, at `sample`."""
        tested = self.class_moments[self.counts >= LEAST_TRACES].tolist()
        return dict(Counter(Pearson(*moments).type for moments in tested).most_common())

    @property
    def warnings(self) -> tuple[Notice, ...]:
        warnings, counts = list(self.subject.warnings), self.counts
        if small := int(np.sum(counts < LEAST_TRACES)):
            warnings.append(notices.classes_not_certified(counts.tolist(), LEAST_TRACES))
        shaped = (len(counts) - small) * self.log_p.shape[2]
        if constant := shaped - self.moments[-1].tests:
            warnings.append(notices.constant_classes(constant, shaped))
        if self.moments[0].tests < self.moments[-1].tests:
            warnings.append(notices.class_in_one_fold())
        if any(moment <= FITTED[self.family] for moment in self.rejected_moments):
            warnings.append(notices.drift(self.subject.name, "moment"))
        return tuple(warnings)

    def headline(self) -> str:
        model = f"The {self.family.title()} model of {self.variable}"
        traces, rejected = f"{self.counts.sum():,} traces", self.rejected_moments
        if rejected:
            listed = ", ".join(map(str, rejected))
            return f"{model} is rejected at {plural('moment', len(rejected))} {listed} in {traces}."
        if self.verdict == "inconclusive":
            return f"{model} cannot be certified: too little could be tested in {traces}."
        return f"{model} is not rejected in {traces}. That is not proof that it is right."

    def __str__(self) -> str:
        lines = [self.headline(), *(f"  {self._describe(each)}" for each in self.moments)]
        if self.family == "pearson" and self.pearson_types:
            types = ", ".join(f"{name} ({count})" for name, count in self.pearson_types.items())
            lines.append(f"The classes' Pearson types at sample {self.sample}: {types}.")
        return "\n".join(lines)

    def _describe(self, result: MomentResult) -> str:
        name = f"{NAMES[result.moment - 1]:<9}"
        if result.p is None:
            return f"{name} not tested"
        p = f"p = {result.p:.2g}" if result.p > 1e-300 else "p < 1e-300"
        if not result.rejected:
            return f"{name} passes, {p}"
        return f"{name} rejected, {p} for class {result.label} at sample {result.sample}"

    def to_json(self) -> dict[str, Any]:
        """Return the certification's part of what `leakgauge certify --json` prints."""
        return {
            "family": self.family,
            "verdict": self.verdict,
            "rejected_moments": self.rejected_moments,
            "moments": [asdict(each) for each in self.moments],
            "worst_sample": self.sample,
            "pearson_types": self.pearson_types,
            "folds": self.folds,
            "alpha": self.alpha,
            "n_traces": int(self.counts.sum()),
            "untested_classes": np.flatnonzero(self.counts < LEAST_TRACES).tolist(),
            "warnings": [asdict(notice) for notice in self.warnings],
        }

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write HDF5 with this result's arrays under their names, and `samples`."""
        names = "log_p", "counts", "history_traces", "sample_history", "class_history"
        arrays = {name: getattr(self, name) for name in (*names, "class_moments")}
        names = "family", "variable", "folds", "alpha", "verdict", "sample"
        facts = {name: getattr(self, name) for name in names}
        arrays["samples"] = self.subject.axis.positions()
        save_arrays(path, arrays, facts, overwrite=overwrite)

    def plot(self) -> "Plot":
        """Return a matplotlib figure of each moment's p-values against the number of traces."""
        from .plots import plot_p_values  # matplotlib takes a while to import.

        return plot_p_values(self)
