"""Profiles unmasked traces for a bound, and certifies models at the sample that matters."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from ..analysis import OrderResult, TTestResult
from ..analysis.bounds.conversion import profile
from ..analysis.certification import information
from ..analysis.certification.cross_validation import DEFAULT_FOLDS, Certification
from ..analysis.certification.perceived import LEAST_TRACES
from ..analysis.certification.result import CertifyResult
from ..analysis.runner import run
from ..analysis.variables import Variable
from ..errors import notices
from ..traces import TraceSet
from ..traces.views import SampleSums, Selection
from .findings import Findings

if TYPE_CHECKING:
    from .config.schema import CertifyConfig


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


def _under(traces: TraceSet, peak: OrderResult, excluded: Sequence[range]) -> TraceSet:
    """Of a sum that an exclusion cuts in pieces, this is the longest piece."""
    positions = traces.axis.positions()
    first = positions.index(peak.sample)
    covered = range(first, min(first + peak.width // traces.axis.step, len(positions)))
    pieces = groupby(covered, lambda at: any(positions[at] in span for span in excluded))
    kept = max((list(piece) for left_out, piece in pieces if not left_out), key=len)
    window = Selection(traces, samples=slice(kept[0], kept[-1] + 1))
    return window if len(kept) == 1 else SampleSums(window, len(kept))


def profile_findings(
    traces: TraceSet, variable: Variable, alpha: float, *, pi: bool = False
) -> Findings:
    """The PI is estimated if `pi` asks for it, or if the Gaussian model is rejected."""
    variable = variable.of(traces)
    measured, regression = profile(traces, variable, alpha)
    found = Findings(profile_traces=traces).with_results(snr=measured, regression=regression)
    if not measured.significant:
        return found
    # Certify the Gaussian templates that the bound rests on.
    index = traces.axis.positions().index(measured.sample)
    best = Selection(traces, samples=slice(index, index + 1))
    [certified] = run(best, [Certification(variable, best, "gaussian", DEFAULT_FOLDS, alpha)])
    found = found.with_results(profile_certification=certified)
    if rejected := certified.rejected_moments:
        found = replace(found, notices=(notices.model_rejected(rejected, in_profile=True),))
    if (pi or rejected) and len(traces) >= LEAST_TRACES:
        family = "histogram" if rejected else "gaussian"
        perceived = information(traces, variable.label, variable.model, family=family)
        found = found.with_results(information=perceived)
    return found
