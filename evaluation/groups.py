"""The ways to give a test its groups: labels, an intermediate, or a second set of traces."""

from collections.abc import Callable
from typing import TypeVar

from ..analysis.detection.specific import is_specific
from ..analysis.detection.two_groups import open_grouped
from ..errors import InputError
from ..traces import TraceSet
from ..traces.inputs.groups import as_two_groups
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

    `open_set` takes those two and the labels. `names` is what the user calls the two ways.
    """
    if not any(against):
        if groups and is_specific(groups):
            return open_grouped(open_set(*first, None), groups)
        return open_set(*first, groups or None)
    if groups:
        raise InputError(f"{names} both say what the groups are. Give one of them.")
    second = open_set(against[0] or first[0], against[1] or first[1], None)
    return as_two_groups(open_set(*first, None), second)


def groups_caveat(traces: TraceSet | None) -> str:
    """Say what the choice of groups leaves untested."""
    if traces is None or traces.group_names == USUAL_GROUPS:
        return "One fixed input can hide a leak that another would show."
    return (
        f"This test is specific: it compares the traces where {traces.group_names[0]} with those "
        f"where {traces.group_names[1]}. It says nothing of other bits and values, and it takes "
        "the key and the columns to be right."
    )
