"""All that a bound needs to know of unmasked traces, and whether its model fits them."""

from dataclasses import replace

from ...analysis.certification import information
from ...analysis.certification.perceived import LEAST_TRACES
from ...analysis.information.bounds.conversion import profile
from ...analysis.information.variables import Variable
from ...errors import notices
from ...traces import TraceSet
from ..findings import Findings
from .certifying import certify_profile


def profile_findings(
    traces: TraceSet, variable: Variable, alpha: float, *, pi: bool = False
) -> Findings:
    """The PI is estimated if `pi` asks for it, or if the Gaussian model is rejected."""
    variable = variable.of(traces)
    measured, regression = profile(traces, variable, alpha)
    found = Findings(profile_traces=traces).with_results(snr=measured, regression=regression)
    if not measured.significant:
        return found
    certified = certify_profile(variable, traces, measured.sample, alpha)
    found = found.with_results(profile_certification=certified)
    if rejected := certified.rejected_moments:
        found = replace(found, notices=(notices.model_rejected(rejected, in_profile=True),))
    if (pi or rejected) and len(traces) >= LEAST_TRACES:
        family = "histogram" if rejected else "gaussian"
        perceived = information(traces, variable.label, variable.model, family=family)
        found = found.with_results(information=perceived)
    return found
