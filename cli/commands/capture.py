import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..flags import ConfigFlags, Force, Json
from ..output import show

if TYPE_CHECKING:
    from ...acquisition import Trial

# Readers of a folder of traces pass over notes.
TRIAL_PICTURE = "notes-trial.png"


def capture(
    config: ConfigFlags,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The campaign's folder.")],
    resume: Annotated[
        bool, Option("--resume", help="Go on with the campaign in DIR, or start it.")
    ] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    from ... import acquisition
    from ...evaluation.findings import MODELLED

    result = acquisition.capture(
        config.load(),
        output,
        overwrite=force,
        resume=resume,
        on_trial=lambda trial: show_trial(trial, output),
    )
    text = f"Captured {result.n_traces:,} traces into {output}, with seed {result.seed}."
    if result.retries:
        causes = (f"{cause} {count:,}" for cause, count in result.retries_by_cause.items())
        text += f"\nRetries: {result.retries:,} ({', '.join(causes).replace('_', ' ')})."
    if any(result.retries_by_group):
        first, second = result.retries_by_group
        text += f"\nInputs taken again: {first:,} in group 0, and {second:,} in group 1."
    text += f"\n{MODELLED}" if result.modelled else ""
    show(text, result.to_json(), result.warnings, as_json=as_json)


def show_trial(trial: "Trial", folder: Path) -> None:
    """Show the trial while there is still time to stop."""
    from ...analysis.figures import as_png
    from ...traces.staging import staged_file

    with staged_file(folder / TRIAL_PICTURE, overwrite=True) as partial:
        partial.write_bytes(as_png(trial.plot()))
    print(f"{trial}\nPicture: {folder / TRIAL_PICTURE}", file=sys.stderr)
    for notice in trial.warnings:
        print(f"trial warning: {notice.message}", file=sys.stderr, flush=True)
