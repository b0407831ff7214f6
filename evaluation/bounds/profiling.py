"""All that a bound needs to know of unmasked traces, and whether its model fits them."""

from dataclasses import replace

from ...analysis.certification import information
from ...analysis.certification.perceived import LEAST_TRACES
from ...analysis.information.bounds.conversion import profile
from ...analysis.information.variables import Variable
from ...errors import Notice
from ...errors.wording import listed
from ...traces import TraceSet
from ..findings import Findings
from .certifying import certify_profile

MODEL_REJECTED = "model_rejected"


def moments(numbers: list[int]) -> str:
    return f"moment{'s' * (len(numbers) > 1)} {listed(map(str, numbers))}"


def profile_findings(
    traces: TraceSet, variable: Variable, alpha: float, *, pi: bool = False
) -> Findings:
    """The PI is estimated if `pi` asks for it, or if the Gaussian model is rejected."""
    measured, regression = profile(traces, variable, alpha)
    found = Findings(snr=measured, regression=regression, profile_traces=traces)
    if not measured.significant:
        return found
    certified = certify_profile(variable, traces, measured.sample, alpha)
    found = replace(found, profile_certification=certified)
    if rejected := certified.rejected_moments:
        message = (
            f"Certification rejects Gaussian noise in the profile, at {moments(rejected)}. "
            "The papers' estimates assume it. The bound credits only noise that passes for steady "
            "and Gaussian."
        )
        found = replace(found, notices=(Notice(MODEL_REJECTED, message),))
    if (pi or rejected) and len(traces) >= LEAST_TRACES:
        family = "histogram" if rejected else "gaussian"
        perceived = information(traces, variable.label, variable.model, family=family)
        found = replace(found, information=perceived)
    return found
