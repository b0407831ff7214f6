"""The commands evaluate and configs, and the flags of every command that takes a config."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument

from ... import acquisition, evaluation
from ...analysis.figures import as_png
from ...errors import InputError
from ...evaluation.config.loading import load_config, packaged_configs
from ...evaluation.config.schema import Config
from ...runtime.output import staged_file
from ...runtime.settings import Option
from ..flags import FailOnLeak, RunFlags, Scheduler, show_findings
from ..output import Force, Json, show

# Readers of a folder of traces pass over notes.
TRIAL_PICTURE = "notes-trial.png"


@dataclass(frozen=True)
class ConfigFlags:
    """The flags that name a config, and change it."""

    source: Annotated[
        str, Argument(metavar="CONFIG", help="A TOML file, or a name from `leakgauge configs`.")
    ]
    set: Annotated[
        Sequence[str],
        Option(
            "Override a value of the config, or remove it with the value unset.",
            "SECTION.KEY=VALUE",
            written=list[str],
        ),
    ] = ()

    def load(self) -> Config:
        return load_config(self.source, self.set)


def evaluate(
    config: ConfigFlags,
    output: Annotated[
        Path | None, Option("The report's folder. Default: a new evaluation-NNN.", "DIR")
    ] = None,
    scheduler: Scheduler = None,
    force: Force = False,
    fail_on_leak: FailOnLeak = False,
    as_json: Json = False,
) -> None:
    """The JSON's `verdict` is the worst of all tests, and `caveats` has those of all. Each analysis
    has a key of its own, such as `ttest`, `snr` or `bound`, which is null if it did not run.
    `processing` lists the filters and alignments.
    """
    loaded = config.load()
    with RunFlags(scheduler=scheduler).applied():
        findings = evaluation.evaluate(loaded, output, overwrite=force, on_trial=show_trial)
    show_findings(findings, findings.to_json(), as_json=as_json, fail_on_leak=fail_on_leak)


def configs(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The config to print.")] = None,
    as_json: Json = False,
) -> None:
    """The JSON has `configs`, or the `name` and `text` of one."""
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


def show_trial(trial: acquisition.Trial, folder: Path) -> None:
    """Show the trial while there is still time to stop."""
    with staged_file(folder / TRIAL_PICTURE, overwrite=True) as partial:
        partial.write_bytes(as_png(trial.plot()))
    print(f"{trial}\nPicture: {folder / TRIAL_PICTURE}", file=sys.stderr)
    for notice in trial.warnings:
        print(f"trial warning: {notice.message}", file=sys.stderr, flush=True)
