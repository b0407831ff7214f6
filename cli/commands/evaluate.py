from pathlib import Path
from typing import Annotated

from typer import Option

from ..flags import ConfigFlags, FailOnLeak, Force, Json, RunFlags, Scheduler
from ..output import show_findings
from .capture import show_trial


def evaluate(
    config: ConfigFlags,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="DIR", help="Default: a new folder, evaluation-NNN."),
    ] = None,
    scheduler: Scheduler = None,
    force: Force = False,
    fail_on_leak: FailOnLeak = False,
    as_json: Json = False,
) -> None:
    from ... import evaluation

    loaded = config.load()
    with RunFlags(scheduler=scheduler).applied():
        findings = evaluation.evaluate(loaded, output, overwrite=force, on_trial=show_trial)
    show_findings(findings, findings.to_json(), as_json=as_json, fail_on_leak=fail_on_leak)
