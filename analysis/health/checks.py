"""The health checks, as a statistic that shares its read with any other."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ...errors import InputError, Notice, notices
from ...traces import Batch, TraceSet, open_traces
from ...traces.inputs.groups import count_groups, group_labels, is_two_sets
from ...traces.inputs.opening import TraceSource
from ...traces.views.basic import Selection
from ..results import Subject
from ..runner import run
from ..statistic import Curves, State, Statistic, restored, state_of
from . import groups, strays, waveforms
from .evidence import Evidence
from .survey import Survey

LABELS_TRIED = 1 << 16


@dataclass(frozen=True)
class HealthResult:
    """`faults` has the codes of what the checks found. `warnings` has the set's own too.

    `copies` is how often a typical trace occurs in its group, if there are `duplicates`.
    """

    n_traces: int
    faults: tuple[str, ...]
    warnings: tuple[Notice, ...]
    by_group: bool
    copies: float = field(default=1.0, repr=False)

    def __str__(self) -> str:
        unchecked = "" if self.by_group else " (there are no groups 0 and 1 to check)"
        return f"health: {', '.join(self.faults) or 'no fault found'}{unchecked}"


def check_health(traces: TraceSource) -> HealthResult:
    """Look for faults of the capture, by group where the set has the column `group`.

    >>> samples = np.random.default_rng(1).normal(size=(500, 20))
    >>> samples[7] += 50
    >>> check_health(samples).faults
    ('outliers',)
    """
    return run(open_traces(traces), [HealthChecks()])[0]


class HealthChecks(Statistic[HealthResult]):
    """Looks for faults of the capture that hide or invent a leak. It uses `group` if it is there.

    It reads a few samples of every trace, and all samples of a few traces.
    """

    stored_name = "HealthChecks"

    def __init__(self) -> None:
        self._grouped = self._separate = self._emulated = False
        self._survey: Survey | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return ("group",) if self._grouped else ()

    @property
    def bytes_per_sample(self) -> int:
        return 1  # The state stays under 10 MB, however long the traces are.

    @property
    def settings(self) -> dict[str, Any]:
        return {"checked by group": self._grouped}

    def check(self, traces: TraceSet) -> None:
        self._grouped = "group" in traces.columns
        try:
            if self._grouped:
                count_groups(Selection(traces, slice(min(len(traces), LABELS_TRIED))))
        except InputError:
            self._grouped = False  # Other labels are for a test to refuse.
        self._emulated = traces.origin.target.emulated
        self._separate = is_two_sets(traces)

    def fresh(self) -> Self:
        fresh = copy.copy(self)
        fresh._survey = None
        return fresh

    def add(self, batch: Batch) -> None:
        samples = batch.samples
        labels = np.zeros(len(samples), np.uint8)
        if self._grouped and len(samples):
            labels = group_labels(batch.columns["group"])
        self._survey_for(samples.shape[1], samples.dtype).add(samples, batch.indices, labels)

    def merge(self, other: "HealthChecks") -> None:
        """Add all that another has seen of the traces that follow."""
        if later := other._survey:
            self._survey_for(later.n_samples, later.traces.dtype).merge(later)

    def _survey_for(self, n_samples: int, dtype: np.dtype) -> Survey:
        self._survey = self._survey or Survey.empty(n_samples, dtype)
        if n_samples != self._survey.n_samples:
            raise InputError(
                f"cannot check traces of {n_samples:,} samples with those of "
                f"{self._survey.n_samples:,}. Give both the same window."
            )
        return self._survey

    def state(self) -> State:
        if self._survey:
            self._survey.prune()
        return state_of("survey", self._survey)

    def restore(self, state: State) -> None:
        self._survey = restored(Survey, "survey", state)

    def measure(self) -> Curves:
        if not self._survey:
            raise InputError("there is no result before any traces.")
        self._survey.prune()
        # Nothing here is a curve over the samples, so each window is judged by itself.
        return {"surveys": np.array([self._survey], object)}

    def conclude(self, curves: Curves, subject: Subject) -> HealthResult:
        found = {each.code: each for each in notices.blank_traces.among(subject.warnings)}
        first = 0
        for survey in curves["surveys"]:
            evidence = Evidence(
                survey, subject, first, separate=self._separate, emulated=self._emulated
            )
            # Values near the ends of float64 overflow, and then raise no warning.
            with np.errstate(all="ignore"):
                for notice in _findings(evidence):
                    found.setdefault(notice.code, notice)
            first += survey.n_samples
        n_traces = int(curves["surveys"][0].counts.sum())
        warnings = subject.warned(found.values()).warnings
        copies = curves["surveys"][0].copies() if notices.duplicates.code in found else 1.0
        return HealthResult(n_traces, tuple(found), warnings, self._grouped, copies)


def _findings(evidence: Evidence) -> Iterator[Notice]:
    if evidence.identical:
        yield notices.no_signal(evidence.subject.name)
        return
    checks = [strays.outliers, strays.duplicates, groups.drift, waveforms.clipping]
    if notices.blank_traces.among(evidence.subject.warnings):
        checks = []  # They would all report those traces again.
    for check in (*checks, waveforms.misaligned, groups.group_offset, groups.not_interleaved):
        yield from check(evidence)
    yield from groups.unbalanced(evidence.survey.counts.tolist(), evidence.subject)
