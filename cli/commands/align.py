"""`align`, which runs one step of a config's `[[process]]` by itself, and `cut`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from ...analysis.alignment import cutting
from ...analysis.alignment.saving import save_aligned
from ...evaluation.config.processing import AlignSettings
from ...evaluation.inputs import Groups, ReadSettings, SummedReadSettings
from ...runtime.settings import Option
from ...traces import convert
from ...traces.conversion import require_output
from ...traces.views.history import records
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
    """Shifts, windows and periods count the input's samples, even after --sum. The store numbers
    its own samples from 0. Each trace gets the column `quality`, and also `shift` unless it was
    warped. With --min-quality, the column `input_trace` says which traces were kept.

    The JSON has `n_traces`, `n_samples`, `columns`, `plot`, `dropped` (a list of traces), `reason`
    (what was done, and why) and `alignment`. That holds the settings, the `median_quality`, and a
    checksum `time_base`, which only sets that were aligned alike share. Its `step` is `elastic`
    only if the traces were warped.
    """
    step = settings.build()
    saved = save_aligned(reading.open(traces, groups), step, output, overwrite=force)
    show(str(saved), saved.to_json(), saved.traces.warnings, as_json=as_json)


def cut(
    traces: Traces,
    *,
    output: Annotated[Path, Option("OUT.h5 (a store), OUT.npy or OUT.trs.", "FILE")],
    settings: cutting.CutSettings,
    groups: Groups = None,
    reading: ReadSettings,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """--column, --groups and --key describe the operations, in the order of time. A column of the
    recordings is passed on only if you name it, as in --column key=key. Each trace gets the columns
    `recording`, `start` and `quality`. Keep very long recordings out of stores, which check a whole
    trace at each read.

    The JSON has `n_traces`, `n_samples`, `columns` and `cut`. That holds the settings, the
    `lowest_quality` and the `spacing` that was found.
    """
    recordings = replace(reading, columns={}, key=None).open(traces)
    require_output(output, overwrite=force, inputs=recordings.origin.files)
    labels = {"columns": reading.columns, "groups": groups, "key": reading.key}
    found = cutting.cut(recordings, **labels, **vars(settings))
    lost, record = convert(found, output, overwrite=force), records(found)[-1]
    text = (
        f"{output}: {len(found):,} traces of {found.n_samples:,} samples\n"
        f"Matches have a quality of {record['lowest_quality']:.2f} or more"
    )
    text += (
        ", and lie {:,} to {:,} samples apart.".format(*record["spacing"])
        if record["spacing"]
        else "."
    )
    facts = {"n_traces": len(found), "n_samples": found.n_samples, "columns": list(found.columns)}
    show(text, facts | {"cut": record}, (*found.warnings, *lost), as_json=as_json)
