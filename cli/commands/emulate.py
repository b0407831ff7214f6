from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ... import evaluation
from ...analysis.detection.ttest.rules import WhichT
from ...analysis.thresholds import DEFAULT_ALPHA, Alpha
from ...traces import convert
from ...traces.conversion import require_output
from ...traces.views import parse_range
from ..flags import ReportFlags, RunFlags, Scheduler


def emulate(
    source: Annotated[
        str,
        Argument(
            metavar="FIRMWARE|SPEC",
            help="A firmware's name, example-flawed, example-fixed, or a TOML file for your code.",
        ),
    ],
    *,
    count: Annotated[int, Option(metavar="N", help="Traces for each fixed input.")] = 100_000,
    leakage: Annotated[
        str | None,
        Option(
            metavar="MODEL,...",
            help="Narrow the models: weight, distance, bus, address, unequal, spread, coupling.",
        ),
    ] = None,
    noise: Annotated[
        float, Option(metavar="S", help="The noise's standard deviation, in bits' weights.")
    ] = 0.0,
    seed: Annotated[int, Option(metavar="N", help="Seed of the inputs, masks and noise.")] = 0,
    masks: Annotated[str, Option(metavar="on|off", help="off makes all randomness zero.")] = "on",
    fixed: Annotated[
        list[str] | None,
        Option(metavar="NAME|HEX", help="A fixed input to try, or `random`. May be repeated."),
    ] = None,
    orders: Annotated[
        str | None,
        Option(metavar="A-B", help="Test and gate these. By default, gate those below the shares."),
    ] = None,
    alpha: Alpha = DEFAULT_ALPHA,
    statistic: WhichT = "standard",
    bivariate: Annotated[
        bool, Option("--bivariate", help="Also give t for every pair of instructions.")
    ] = False,
    samples: Annotated[
        str | None, Option(metavar="A:B", help="Test the executed instructions A to B - 1 only.")
    ] = None,
    sum: Annotated[
        int, Option(metavar="N", min=1, help="Add each N adjacent instructions' samples.")
    ] = 1,
    rounds: Annotated[
        int | None, Option(metavar="N", help="A firmware's rounds to run; 1 by default.")
    ] = None,
    part: Annotated[
        str | None, Option(metavar="sbox", help="Run a firmware's S-box, and no round.")
    ] = None,
    shares: Annotated[
        int | None, Option(metavar="D", help="A firmware's shares, as for build.")
    ] = None,
    random_bits: Annotated[int | None, Option(metavar="2|4", help="As for build.")] = None,
    profile: Annotated[
        str | None, Option(metavar="P", help="A firmware's profile, as for build.")
    ] = None,
    board: Annotated[str | None, Option(metavar="B", help="As for build.")] = None,
    compiler: Annotated[str, Option(metavar="zig|gnu", help="As for build.")] = "zig",
    elf: Annotated[
        Path | None, Option(metavar="FILE", help="Run this build of the firmware or spec.")
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="OUT.h5", help="Store the traces of the worst fixed input.")
    ] = None,
    scheduler: Scheduler = None,
    report: ReportFlags,
    fail_on_leak: Annotated[
        bool, Option("--fail-on-leak", help="Exit with status 1 unless the code holds its claim.")
    ] = False,
) -> None:
    report.require_room()
    if save:
        require_output(save, overwrite=report.force)
    with RunFlags(scheduler=scheduler).applied():
        found = evaluation.emulate(
            source,
            count=count,
            leakage=leakage,
            noise=noise,
            seed=seed,
            masks=masks,
            fixed=fixed or (),
            orders=orders,
            alpha=alpha,
            statistic=statistic,
            bivariate=bivariate,
            samples=parse_range(samples, "--samples"),
            sum=sum,
            rounds=rounds,
            part=part,
            shares=shares,
            random_bits=random_bits,
            profile=profile,
            board=board,
            compiler=compiler,
            elf=elf,
        )
    saved = None
    if save and found.traces:
        convert(found.traces, save, overwrite=report.force)
        saved = str(save)
    # A leak above the claim is found and reported, but does not fail.
    fails = fail_on_leak and not found.passed
    report.deliver(found, found.to_json() | {"saved": saved}, fail_on_leak=fails)
