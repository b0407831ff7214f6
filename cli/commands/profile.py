"""`profile`, whose output is a file of templates and no report."""

from pathlib import Path
from typing import Annotated

from ... import analysis
from ...analysis.attacks.templates.profiling import ProfileSettings
from ...evaluation.inputs import SummedReadSettings
from ...runtime.output import require_free
from ...runtime.settings import Option
from ..flags import RunFlags, Traces
from ..output import Force, Json, show


def profile(
    traces: Traces,
    *,
    settings: ProfileSettings,
    output: Annotated[Path, Option("The file for the templates.", "FILE.h5")],
    reading: SummedReadSettings,
    running: RunFlags,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """The traces' key and masks must be known. `attack` takes the file that this writes.

    The JSON has `variable`, `order`, `n_traces`, `n_held_out`, each part's `pi` and `pi_error`, and
    `shares`. That lists each template's `share`, `model`, `samples`, `strongest_sample`, `pi`,
    `pi_error` and `informative`.
    """
    opened = reading.open(traces)
    inputs = (*opened.origin.files, *filter(None, [running.checkpoint]))
    require_free([output], overwrite=force, inputs=inputs)
    with running.applied():
        result = analysis.profile(opened, **vars(settings))
    result.save(output, overwrite=force)
    data = result.to_json() | {"templates": str(output)}
    show(f"{result}\n\nTemplates: {output}", data, result.warnings, as_json=as_json)
