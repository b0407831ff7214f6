from typing import Annotated

from typer import Option

from ..flags import MODEL, ReportFlags, RunFlags, TraceFlags, Traces


def cpa(
    traces: Traces,
    *,
    variable: Annotated[
        str, Option(metavar="V", help="sbox or last-round, or some bytes, such as sbox:0-3.")
    ] = "sbox",
    model: Annotated[str, MODEL] = "weight",
    order: Annotated[
        int, Option(metavar="1|2", help="2 attacks the centred products of all pairs of samples.")
    ] = 1,
    experiments: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Also attack N disjoint parts, for the success rate and the guessing entropy.",
        ),
    ] = None,
    alpha: Annotated[
        float, Option(metavar="P", help="The chance that noise makes a byte's guess significant.")
    ] = 1e-5,
    flags: TraceFlags,
    running: RunFlags,
    report: ReportFlags,
) -> None:
    """Recover an AES key by correlation analysis of the first or the last round."""
    from ...analysis import attacks
    from ...evaluation.lone_findings import AttackFindings

    opened = flags.open(traces)
    report.require_room(opened)
    with running.applied():
        result = attacks.cpa(
            opened, variable, model, order=order, experiments=experiments, alpha=alpha
        )
    findings = AttackFindings(cpa=result, traces=opened)
    report.deliver(findings, result.to_json())
