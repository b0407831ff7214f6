"""The record that each filter and alignment leaves in the provenance, and its lasting warnings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from ...errors import Notice, notices
from ..traceset import TraceSet

# What stays true of traces after a step, also once they are saved and opened again.
LASTING_NOTICES = {"elastic": notices.warped(), "absolute": notices.rectified()}


def records(traces: TraceSet) -> list[Any]:
    """Return what has been done to a set, earliest first."""
    done = traces.origin.provenance.get("processing")
    return done if isinstance(done, list) else []


def steps(traces: TraceSet) -> list[Mapping[str, Any]]:
    """Return the records of what changed the samples, without those of mere copies."""
    return [each for each in records(traces) if isinstance(each, Mapping) and "step" in each]


def add_record(traces: TraceSet, record: Mapping[str, Any], notices: Sequence[Notice] = ()) -> None:
    """Note a step in the provenance, with its warnings, so that a saved set keeps them."""
    record = {**record, "warnings": [asdict(each) for each in notices]} if notices else dict(record)
    provenance = {**traces.origin.provenance, "processing": [*records(traces), record]}
    traces.origin = replace(traces.origin, provenance=provenance)
    recall(traces)


def repeats(traces: TraceSet) -> int:
    """Return how many measurements each trace is the mean of."""
    counts = (each.get("repeats") for each in steps(traces) if each["step"] == "average")
    return math.prod(count for count in counts if isinstance(count, int) and count > 1)


def recall(traces: TraceSet) -> None:
    """Give a set the warnings that its provenance calls for."""
    # One warning counts the traces, and a view may have other traces than its source. But where
    # parts were processed apart, the provenance is only the first one's, so their own counts stay.
    if repeats(traces) > 1 and not notices.processing_differs.among(traces.warnings):
        kept = notices.averaged.removed_from(traces.warnings)
        traces.origin = replace(traces.origin, notices=kept)
    traces.warn(*recalled_notices(traces))


def recalled_notices(traces: TraceSet) -> list[Notice]:
    """Return the warnings that the provenance calls for, and that the set does not carry yet."""
    warnings, carried = [], traces.warnings
    if repeats(traces) > 1 and not notices.averaged.among(carried):
        warnings.append(notices.averaged(traces.name, len(traces), repeats(traces)))
    # A capture notes its own warnings beside the records.
    for record in (*records(traces), traces.origin.provenance):
        match record:
            case {"step": str(step)} if step in LASTING_NOTICES:
                warnings.append(LASTING_NOTICES[step])
        match record:
            case {"warnings": list(noted)}:
                whole = (each for each in noted if isinstance(each, Mapping) and "message" in each)
                warnings += [Notice(str(each.get("code")), str(each["message"])) for each in whole]
    # Joining files adds a count to the end of a message.
    return [
        notice
        for notice in dict.fromkeys(warnings)
        if not any(each.message.startswith(notice.message) for each in carried)
    ]
