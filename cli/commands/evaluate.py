"""`evaluate`, and the packaged `configs`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...errors import InputError
from ..flags import ConfigFlags, FailOnLeak, Force, Json, RunFlags, Scheduler
from ..output import show, show_findings
from .bench import show_trial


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


def configs(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The config to print.")] = None,
    as_json: Json = False,
) -> None:
    from ...evaluation.config.loading import packaged_configs

    texts = packaged_configs()
    if name is None:
        summaries = {each: text.splitlines()[0].lstrip("# ") for each, text in texts.items()}
        width = max(map(len, texts)) + 2
        lines = [f"{each:<{width}}{summary}" for each, summary in summaries.items()]
        show("\n".join(lines), {"configs": summaries}, (), as_json=as_json)
    elif name in texts:
        show(texts[name].rstrip(), {"name": name, "text": texts[name]}, (), as_json=as_json)
    else:
        raise InputError(f"no packaged config is named '{name}'. Choose from {', '.join(texts)}.")
