from typing import Annotated

from typer import Option

from ...analysis.certification import certify as certify_model
from ...analysis.certification import information
from ...analysis.certification.cross_validation import CertifySettings
from ...analysis.certification.perceived import require_family
from ...evaluation.findings import Findings
from ...evaluation.inputs import SummedReadSettings
from ..flags import ReportFlags, RunFlags, Traces

PiFamily = Annotated[
    str | None,
    Option(metavar="F", help="Another for the PI and HI: gaussian, pearson, histogram or mixture."),
]
Shares = Annotated[int | None, Option(metavar="D", help="The shares in the mixture model.")]


def certify(
    traces: Traces,
    *,
    settings: CertifySettings,
    pi_family: PiFamily = None,
    shares: Shares = None,
    reading: SummedReadSettings,
    running: RunFlags,
    report: ReportFlags,
) -> None:
    family = pi_family or settings.family
    require_family(family, shares)
    opened = reading.open(traces)
    report.require_room(opened)
    with running.applied():
        verdict = certify_model(opened, **vars(settings))
        estimate = information(
            opened, settings.variable, settings.model, family=family, shares=shares
        )
    findings = Findings({"certification": verdict, "information": estimate}, traces=opened)
    report.deliver(findings, verdict.to_json() | estimate.to_json())
