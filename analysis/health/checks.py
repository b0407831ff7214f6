"""The health checks as a statistic, with those of how the groups were taken."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy import special

from ...errors import InputError, Notice, notices
from ...traces import Batch, TraceSet, open_traces
from ...traces.inputs.groups import count_groups, group_labels, is_two_sets
from ...traces.inputs.opening import TraceSource
from ...traces.traceset import USUAL_GROUPS
from ...traces.views.selection import Selection
from ...traces.views.unfilled import has_blank_ends
from ..results import TraceSummary
from ..runner import run
from ..statistic import AccumulatingStatistic, Curves, State
from . import outliers, waveforms
from .scan import COUNT, FIRST, HEAD, KEY, LEVEL, LINE, SPAN
from .survey import HealthEvidence, HealthSurvey, groups_of

# Beyond this ratio of the groups' sizes, t has heavier tails than its threshold allows for.
MOST_IMBALANCE = 2
CHANCE = 1e-7
N_BLOCKS, LEAST_BLOCK = 16, 16
# Drift under this share of one sample's noise, or of a trace's span, does no harm.
LEAST_DRIFT, LEAST_GAIN_DRIFT = 0.5, 0.15
LEAST_OFFSET_SAMPLES = 4
LABELS_TRIED = 1 << 16


@dataclass(frozen=True)
class HealthResult:
    """What `check_health` found in `n_traces` traces.

    faults: The codes of the warnings that the checks raised. It is empty if they found nothing.
    warnings: Those warnings, and the set's own, each with its `code` and `message`.
    by_group: Whether the set had two groups to check.
    copies: How often a typical trace occurs in its group, if there are duplicates.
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


class HealthChecks(AccumulatingStatistic[HealthResult]):
    """Looks for faults of the capture that hide or invent a leak. It uses `group` if it is there.

    It reads a few samples of every trace, and all samples of a few traces.
    """

    stored_name = "HealthChecks"
    task = "Checking the capture"
    accumulators: ClassVar = {"survey": HealthSurvey}

    def __init__(self) -> None:
        super().__init__()
        self._grouped = self._separate = self._emulated = False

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

    def add(self, batch: Batch) -> None:
        samples = batch.samples
        labels = np.zeros(len(samples), np.uint8)
        if self._grouped and len(samples):
            labels = group_labels(batch.columns["group"])
        survey = self._part("survey", HealthSurvey.empty, samples.shape[1], samples.dtype)
        survey.add(samples, batch.indices, labels)

    def state(self) -> State:
        for survey in self._parts.values():
            survey.prune()
        return super().state()

    def measure(self) -> Curves:
        survey = self._filled("survey")
        survey.prune()
        # Nothing here is a curve over the samples, so each window is judged by itself.
        return {"surveys": np.array([survey], object)}

    def conclude(self, curves: Curves, subject: TraceSummary) -> HealthResult:
        found = {each.code: each for each in notices.blank_traces.among(subject.warnings)}
        first = 0
        for survey in curves["surveys"]:
            evidence = HealthEvidence(survey, subject, first, self._separate, self._emulated)
            # Values near the ends of float64 overflow, and then raise no warning.
            with np.errstate(all="ignore"):
                for notice in _findings(evidence):
                    found.setdefault(notice.code, notice)
            first += survey.n_samples
        n_traces = int(curves["surveys"][0].counts.sum())
        warnings = subject.warned(found.values()).warnings
        copies = curves["surveys"][0].copies() if notices.duplicates.code in found else 1.0
        return HealthResult(n_traces, tuple(found), warnings, self._grouped, copies)


def _findings(evidence: HealthEvidence) -> Iterator[Notice]:
    if evidence.identical:
        yield notices.no_signal(evidence.subject.name)
        return
    checks = [outliers.outliers, outliers.duplicates, drift, waveforms.clipping]
    if has_blank_ends(evidence.subject.warnings):
        checks = []  # They would all report those traces again.
    for check in (*checks, waveforms.misaligned, group_offset, not_interleaved):
        yield from check(evidence)
    yield from unbalanced(evidence.survey.counts.tolist(), evidence.subject)


def unbalanced(counts: Sequence[int], subject: TraceSummary) -> Iterator[Notice]:
    fewest, most = sorted(counts)
    # A fair coin makes tiny groups unequal.
    if fewest and most > MOST_IMBALANCE * fewest and most - fewest > 4 * math.sqrt(most + fewest):
        yield notices.unbalanced(fewest, most, specific=subject.group_names != USUAL_GROUPS)


def not_interleaved(evidence: HealthEvidence) -> Iterator[Notice]:
    """Count the changes of group (the runs test), and compare its share along the set."""
    (n0, n1), total = evidence.survey.counts.tolist(), evidence.n_traces
    if evidence.separate or evidence.emulated or not (n0 and n1):
        return
    expected, switches = 2 * n0 * n1 / total, evidence.survey.n_switches
    deviation = math.sqrt(max(0, expected * (expected - 1)) / (total - 1))
    name, specific = evidence.subject.name, evidence.subject.group_names != USUAL_GROUPS
    if switches < min(expected / 2, expected - 5 * deviation) and expected > 8:
        yield notices.not_interleaved(name, specific=specific, switches=(switches, total, expected))
    elif min(map(len, evidence.drawn_groups)) >= 100 and (
        change := _change(evidence.drawn, groups_of(evidence.drawn).astype(float))
    ):
        yield notices.not_interleaved(name, specific=specific, change=change)


def drift(evidence: HealthEvidence) -> Iterator[Notice]:
    """Compare stretches of the set within each group, so that no leak passes for drift."""
    for group, records in enumerate(evidence.drawn_groups):
        lines = evidence.line_groups[group]
        if len(records) < 2 * LEAST_BLOCK or len(lines) < 3:
            continue
        level, span = (_change(records, records[:, field]) for field in (LEVEL, SPAN))
        if not level and not span:
            continue
        # Neighbours share their drift, so their difference is noise.
        noise = math.sqrt(np.median((np.diff(lines, axis=0) ** 2).mean(axis=1)) / 2)
        name, of_group = evidence.subject.name, f" of group {group}" * evidence.separate
        if level and level[0] > LEAST_DRIFT * noise:
            size = f"{level[0] / noise:.1f} times a sample's noise" if noise else f"{level[0]:g}"
            yield notices.drift(name, "level", size, level[1] + of_group)
            return
        if span and span[0] > LEAST_GAIN_DRIFT * (usual := records[:, SPAN].mean()):
            yield notices.drift(name, "amplitude", f"{span[0] / usual:.0%}", span[1] + of_group)
            return


def _change(records: np.ndarray, values: np.ndarray) -> tuple[float, str] | None:
    """Return how far apart the means of blocks lie, and where, unless chance explains it.

    It is an analysis of variance, on values whose extremes are pulled in.
    """
    n, n_blocks = len(values), min(N_BLOCKS, len(values) // LEAST_BLOCK)
    ordered = np.sort(values)
    low, high = ordered[n // 50], ordered[-1 - n // 50]
    if n_blocks < 2 or low == high:
        return None
    values = values.clip(low, high)
    values, edges = values - values.mean(), np.arange(n_blocks + 1) * n // n_blocks
    means = np.add.reduceat(values, edges[:-1]) / np.diff(edges)
    explained = min(1.0, (means**2 * np.diff(edges)).sum() / (values**2).sum())
    if special.betainc((n - n_blocks) / 2, (n_blocks - 1) / 2, 1 - explained) > CHANCE:
        return None
    indices = records[:, KEY].astype(np.int64) // 2
    blocks = sorted([means.argmin(), means.argmax()])
    one, other = (f"{indices[edges[each]]}-{indices[edges[each + 1] - 1]}" for each in blocks)
    return float(np.ptp(means)), f"traces {one} and {other}"


def group_offset(evidence: HealthEvidence) -> Iterator[Notice]:
    """Find a difference of the groups that is there at the first sample, and stays."""
    survey, axis = evidence.survey, evidence.subject.axis
    heads = [traces[:, :LINE].astype(np.float64) for traces in evidence.trace_groups]
    from_start = axis.start == evidence.first == 0 and survey.n_samples >= LEAST_OFFSET_SAMPLES
    if evidence.emulated or not from_start or min(map(len, heads)) < 3:
        return
    counts = survey.heads[:, COUNT]
    means = survey.heads[:, [FIRST, HEAD]] / counts[:, np.newaxis]
    first, head = means[1] - means[0]
    variances = [[each[:, 0].var(ddof=1), each.mean(axis=1).var(ddof=1)] for each in heads]
    errors = np.sqrt((np.array(variances) / counts[:, np.newaxis]).sum(axis=0))
    degrees = sum(map(len, heads)) - 2
    needed = -special.stdtrit(degrees, [1e-3, CHANCE]) * errors
    # A leak in a few of these samples makes the two differences unlike.
    alike = first * head > 0 and abs(first - head) < abs(head) / 2 + 2 * errors[0]
    apart = np.sign(head) * (heads[1].mean(axis=0) - heads[0].mean(axis=0))
    unsure = np.sqrt(sum(each.var(axis=0, ddof=1) / len(each) for each in heads))
    # So does one that changes sign; and a group without any noise met no set-up.
    steady = (apart > -4 * unsure).all() and np.all(variances)
    if alike and steady and (np.abs([first, head]) > needed).all():
        yield notices.group_offset(evidence.subject.name, head)
