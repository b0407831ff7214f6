"""`emulate`, which can also store the traces that it made."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from ...evaluation.emulation import workflow
from ...runtime.settings import Option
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
    settings: workflow.EmulateSettings,
    samples: Annotated[
        str | None, Option("Test the executed instructions A to B - 1 only.", "A:B")
    ] = None,
    save: Annotated[
        Path | None, Option("Store the traces of the worst fixed input.", "OUT.h5")
    ] = None,
    scheduler: Scheduler = None,
    report: ReportFlags,
    fail_on_leak: Annotated[
        bool, Option("Exit with status 1 unless the code holds its claim.")
    ] = False,
) -> None:
    report.require_room()
    if save:
        require_output(save, overwrite=report.force)
    with RunFlags(scheduler=scheduler).applied():
        found = workflow.emulate(
            source, samples=parse_range(samples, "--samples"), **vars(settings)
        )
    saved = None
    if save and found.traces:
        convert(found.traces, save, overwrite=report.force)
        saved = str(save)
    # A leak above the claim is found and reported, but does not fail.
    fails = fail_on_leak and not found.passed
    report.deliver(found, found.to_json() | {"saved": saved}, fail_on_leak=fails)
