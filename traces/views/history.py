"""The record that each filter and alignment leaves in the provenance, and its lasting warnings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from ...errors import Notice
from ..traceset import TraceSet

# What stays true of traces after a step, also once they are saved and opened again.
LASTING_NOTICES = {
    "elastic": Notice(
        "warped",
        "These traces were warped by elastic alignment, and warping can lower a leak's order: a "
        "leak found in them is real, but the device may leak only at a higher order.",
    ),
    "absolute": Notice(
        "rectified",
        "The absolute value of these traces was taken, which can lower a leak's order, or hide a "
        "leak that lies in the sign.",
    ),
}
AVERAGED = "averaged"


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
    if repeats(traces) > 1 and all(each.code != "processing_differs" for each in traces.warnings):
        kept = tuple(each for each in traces.warnings if each.code != AVERAGED)
        traces.origin = replace(traces.origin, notices=kept)
    traces.warn(*recalled_notices(traces))


def recalled_notices(traces: TraceSet) -> list[Notice]:
    """Return the warnings that the provenance calls for, and that the set does not carry yet."""
    notices, carried = [], traces.warnings
    if (each_trace := repeats(traces)) > 1 and all(each.code != AVERAGED for each in carried):
        message = (
            f"Each trace of {traces.name} is the mean of {each_trace:,} measurements, so "
            f"{len(traces):,} traces took {len(traces) * each_trace:,} measurements. The trace "
            "count of a test on them is no security level, and neither is that number: an "
            "attacker cannot repeat the masks to average the noise away."
        )
        notices.append(Notice(AVERAGED, message))
    # A capture notes its own warnings beside the records.
    for record in (*records(traces), traces.origin.provenance):
        match record:
            case {"step": str(step)} if step in LASTING_NOTICES:
                notices.append(LASTING_NOTICES[step])
        match record:
            case {"warnings": list(noted)}:
                whole = (each for each in noted if isinstance(each, Mapping) and "message" in each)
                notices += [Notice(str(each.get("code")), str(each["message"])) for each in whole]
    # Joining files adds a count to the end of a message.
    return [
        notice
        for notice in dict.fromkeys(notices)
        if not any(each.message.startswith(notice.message) for each in carried)
    ]
