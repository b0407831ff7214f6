from typing import Annotated

from typer import Option

from ..flags import MODEL, VARIABLE, Alpha, ReportFlags, RunFlags, TraceFlags, Traces

Family = Annotated[str, Option(metavar="F", help="The model to certify: gaussian or pearson.")]
Folds = Annotated[int, Option(metavar="K", help="Runs of consecutive traces to cross-validate.")]
PiFamily = Annotated[
    str | None,
    Option(metavar="F", help="Another for the PI and HI: gaussian, pearson, histogram or mixture."),
]
Shares = Annotated[int | None, Option(metavar="D", help="The shares in the mixture model.")]


def certify(
    traces: Traces,
    *,
    variable: Annotated[str, VARIABLE],
    model: Annotated[str, MODEL] = "value",
    family: Family = "gaussian",
    folds: Folds = 4,
    alpha: Alpha = 1e-5,
    pi_family: PiFamily = None,
    shares: Shares = None,
    flags: TraceFlags,
    running: RunFlags,
    report: ReportFlags,
) -> None:
    """Test whether a leakage model fits, moment by moment, and estimate its PI and HI."""
    from ...analysis import certification
    from ...analysis.certification.perceived import require_family
    from ...evaluation.findings import Findings

    if pi_family or shares is not None:
        require_family(pi_family or family, shares)
    opened = flags.open(traces)
    report.require_room(opened)
    subject = opened, variable, model
    with running.applied():
        verdict = certification.certify(*subject, family=family, folds=folds, alpha=alpha)
        estimate = certification.information(*subject, family=pi_family or family, shares=shares)
    findings = Findings(certification=verdict, information=estimate, profile_traces=opened)
    report.deliver(findings, verdict.to_json() | estimate.to_json())
