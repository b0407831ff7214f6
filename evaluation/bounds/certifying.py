"""Leakage certification within an evaluation: at the one sample that matters to each set."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from ...analysis import OrderResult, TTestResult
from ...analysis.certification.cross_validation import DEFAULT_FOLDS, Certification
from ...analysis.certification.result import CertifyResult
from ...analysis.information.variables import Variable
from ...analysis.runner import run
from ...traces import TraceSet
from ...traces.views import SampleSums, Selection

if TYPE_CHECKING:
    from ..configuring.config import CertifyConfig


def certify_tested(
    settings: "CertifyConfig", traces: TraceSet, tested: TTestResult
) -> dict[str, CertifyResult]:
    """Certify each family at the sample, or the sum, with the highest |t| of any order."""
    strongest = max(tested.orders, key=lambda outcome: outcome.max_abs_t)
    variable, families = settings.parsed().of(traces), list(dict.fromkeys(settings.families))
    usable = _under(variable.usable(traces), strongest, tested.excluded)
    tests = [
        Certification(variable, usable, family, settings.folds, tested.alpha) for family in families
    ]
    return dict(zip(families, run(usable, tests), strict=True))


def certify_profile(
    variable: Variable, traces: TraceSet, sample: int, alpha: float
) -> CertifyResult:
    """Certify the Gaussian templates that the bound rests on."""
    best = _at(traces, sample)
    return run(best, [Certification(variable, best, "gaussian", DEFAULT_FOLDS, alpha)])[0]


def _under(traces: TraceSet, peak: OrderResult, excluded: Sequence[range]) -> TraceSet:
    """Of a sum that an exclusion cuts in pieces, this is the longest piece."""
    positions = traces.axis.positions()
    first = positions.index(peak.sample)
    covered = range(first, min(first + peak.width // traces.axis.step, len(positions)))
    pieces = groupby(covered, lambda at: any(positions[at] in span for span in excluded))
    kept = max((list(piece) for left_out, piece in pieces if not left_out), key=len)
    window = Selection(traces, samples=slice(kept[0], kept[-1] + 1))
    return window if len(kept) == 1 else SampleSums(window, len(kept))


def _at(traces: TraceSet, sample: int) -> TraceSet:
    index = traces.axis.positions().index(sample)
    return Selection(traces, samples=slice(index, index + 1))
