"""The ways to give a test its groups: labels, an intermediate, or a second set of traces."""

from collections.abc import Callable
from typing import TypeVar

from ..analysis.detection.specific import is_specific
from ..analysis.detection.two_groups import open_grouped, require_one_way
from ..traces import TraceSet
from ..traces.traceset import USUAL_GROUPS

Files = TypeVar("Files")


def open_groups(
    open_set: Callable[[Files, str | None, str | None], TraceSet],
    first: tuple[Files, str | None],
    against: tuple[Files | None, str | None],
    *,
    groups: str | None,
    names: str,
) -> TraceSet:
    """Each set is its files and its dataset. What `against` leaves out, it shares with `first`.

    `open_set` takes those two and the labels. `names` is as for `require_one_way`.
    """
    second = None
    if any(against):
        require_one_way(groups or None, against, names)
        second = open_set(against[0] or first[0], against[1] or first[1], None)
    elif not (groups and is_specific(groups)):
        return open_set(*first, groups or None)  # Labels attach before any selection.
    return open_grouped(open_set(*first, None), groups or None, second)


def groups_caveat(traces: TraceSet | None) -> str:
    """Say what the choice of groups leaves untested."""
    if traces is None or traces.group_names == USUAL_GROUPS:
        return "One fixed input can hide a leak that another would show."
    return (
        f"This test is specific: it compares the traces where {traces.group_names[0]} with those "
        f"where {traces.group_names[1]}. It says nothing of other bits and values, and it takes "
        "the key and the columns to be right."
    )
