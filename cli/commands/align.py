"""`align`, which runs one step of a config's `[[process]]` by itself."""

from pathlib import Path
from typing import Annotated

from ...analysis.alignment.saving import save_aligned
from ...evaluation.config.processing import AlignSettings
from ...evaluation.inputs import Groups, SummedReadSettings
from ...runtime.settings import Option
from ..flags import Traces
from ..output import Force, Json, show


def align(
    traces: Traces,
    *,
    output: Annotated[Path, Option("The store. Its picture is OUT.png.", "OUT.h5")],
    settings: AlignSettings,
    groups: Groups = None,
    reading: SummedReadSettings,
    force: Force = False,
    as_json: Json = False,
) -> None:
    step = settings.build()
    saved = save_aligned(reading.open(traces, groups), step, output, overwrite=force)
    show(str(saved), saved.to_json(), saved.traces.warnings, as_json=as_json)
