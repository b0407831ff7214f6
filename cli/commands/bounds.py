"""`certify`, `bound` and `plan`, which each take more or less than one analysis of traces."""

from dataclasses import replace
from typing import Annotated

from typer import Argument

from ... import analysis
from ...analysis.bounds.bound import BoundSettings
from ...analysis.certification import certify as certify_model
from ...analysis.certification import information
from ...analysis.certification.cross_validation import CertifySettings
from ...analysis.certification.perceived import require_family
from ...analysis.detection.ttest import planning, rules
from ...analysis.thresholds import DEFAULT_ALPHA, Alpha
from ...analysis.variables import Variable
from ...errors import InputError
from ...evaluation.findings import Findings
from ...evaluation.inputs import SummedReadSettings
from ...evaluation.profiling import profile_findings
from ...runtime.settings import Option
from ..flags import ReportFlags, RunFlags, Traces
from ..output import Json, show

PiFamily = Annotated[
    str | None,
    Option(
        "The model for the PI and HI, if not --family: gaussian, pearson, histogram or mixture.",
        "F",
    ),
]
Shares = Annotated[int | None, Option("The number of shares in the mixture model.", "D")]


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
    """It also estimates the perceived and the hypothetical information, PI and HI. The JSON joins
    the keys of `CertifyResult`, such as `rejected_moments`, and of `InformationResult`, such as
    `pi` and `hi`.
    """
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


def bound(
    traces: Annotated[
        list[str] | None, Argument(metavar="[TRACES]...", help="Unmasked traces to profile.")
    ] = None,
    *,
    settings: BoundSettings,
    snr: Annotated[
        float | None, Option("One share's SNR over all its samples, in place of traces.", "X")
    ] = None,
    word_snr: Annotated[
        float | None, Option("The SNR of a word of D one-bit shares: D times one share's.", "X")
    ] = None,
    variable: Annotated[
        str | None, Option("With TRACES: the value to profile, such as sbox:0.", "V")
    ] = None,
    model: Annotated[
        str | None, Option("With TRACES: value (the default), weight or bit:N.", "M")
    ] = None,
    reading: SummedReadSettings,
    running: RunFlags,
    report: ReportFlags,
) -> None:
    """Give one share's SNR, or traces in which a variable of up to 8 bits is not masked.

    The JSON has `traces`, `log2_traces` and the other keys of `BoundResult`.
    """
    snrs = [each for each in (snr, word_snr and word_snr / settings.shares) if each is not None]
    if len(snrs) + bool(traces) != 1 or bool(traces) != bool(variable):
        raise InputError(
            "a bound needs exactly one source for its SNR. "
            "Give --snr, or --word-snr, or TRACES with --variable."
        )
    if not traces and (model is not None or reading != SummedReadSettings()):
        raise InputError(
            "--model and the flags that read traces would be ignored, since the SNR is given. "
            "Leave them out, or give TRACES with --variable in place of the SNR."
        )
    if not traces and running != RunFlags():
        raise InputError(
            "--checkpoint and --scheduler are for a pass over traces, and a bound from a given SNR "
            "has none. Leave them out."
        )
    opened = reading.open(traces) if traces else None
    report.require_room(opened)
    found = Findings()
    with running.applied():
        if opened and variable:
            parsed = Variable.parse(variable, "value" if model is None else model)
            found = profile_findings(parsed.usable(opened), parsed, DEFAULT_ALPHA)
        source = found.snr or snrs[0]
        given = vars(settings) | {"regression": found.regression, "information": found.information}
        result = analysis.bound(source, **given)
        if settings.method != "fano" and report.output:  # An estimate never leads a report.
            limit = analysis.bound(source, **given | {"method": "fano", "target_bits": None})
            found = replace(found, limit=limit)
    report.deliver(found.with_results(bound=result), result.to_json())


def plan(
    *,
    samples: Annotated[int, Option("The samples of a trace that are to be tested.", "N")],
    effect: Annotated[
        float | None, Option("Find the traces for this effect, in standard deviations.", "E")
    ] = None,
    traces: Annotated[
        int | None, Option("Find the effect for this many traces in all.", "N")
    ] = None,
    orders: rules.Orders = "1-4",
    alpha: Alpha = DEFAULT_ALPHA,
    power: rules.Power = rules.DEFAULT_POWER,
    threshold: rules.Threshold = None,
    tests: rules.Tests = None,
    two_sets: rules.TwoSets = False,
    as_json: Json = False,
) -> None:
    """The JSON has `effect`, `n_traces`, `orders` and the other fields of `Plan`."""
    result = planning.plan(
        samples,
        effect=effect,
        n_traces=traces,
        orders=orders or "",
        alpha=alpha,
        power=power,
        threshold=threshold,
        tests=tests,
        two_sets=two_sets,
    )
    show(str(result), result.to_json(), (), as_json=as_json)
