"""How the tests of two groups get their groups."""

from collections.abc import Iterable

from ...errors import InputError
from ...traces import TraceSet, open_traces
from ...traces.inputs.columns import ColumnSource
from ...traces.inputs.groups import as_two_groups, count_groups
from ...traces.inputs.opening import TraceSource
from ...traces.traceset import USUAL_GROUPS
from .specific import Split, is_specific


def require_one_way(groups: object, against: object, names: str) -> None:
    """Refuse labels beside a second set. `names` is what the user calls those two ways."""
    if groups is not None and against is not None:
        raise InputError(f"{names} both say what the groups are. Give one of them.")


def open_grouped(
    source: TraceSource, groups: ColumnSource | None, against: TraceSource | None = None
) -> TraceSet:
    """Open traces `against` others, or with `groups`: those of `open_traces`, or a specific test's.

    >>> opened = open_traces([[0]] * 4, columns={"state": [2, 3, 5, 8]})
    >>> grouped = open_grouped(opened, "state:0/bit:0")
    >>> grouped.column("group").tolist(), grouped.group_names[1]
    ([0, 1, 1, 0], 'bit 0 of state:0 is 1')
    """
    require_one_way(groups, against, "`groups` and `against`")
    if against is not None:
        return as_two_groups(open_traces(source), open_traces(against))
    if isinstance(groups, TraceSet) or sum(size > 1 for size in getattr(groups, "shape", ())) > 1:
        raise InputError(
            "`groups` takes one label a trace. If that is a second set, give it as `against=`."
        )
    if not isinstance(groups, str) or not is_specific(groups):
        return open_traces(source, groups=groups)
    opened = open_traces(source)
    if groups.partition("=")[0] in opened.columns:
        return open_traces(opened, groups=groups)
    return Split.parse(groups).applied(opened)


def require_groups(traces: TraceSet, *, halved: bool = False) -> None:
    source = traces.require_column("group").source
    name = traces.name + (f" with {source}" if source else "")
    require_counts(count_groups(traces), name, halved, traces.group_names)


def require_counts(
    counts: Iterable[int], name: str, halved: bool, names: tuple[str, str] = USUAL_GROUPS
) -> None:
    for group, count in enumerate(counts):
        if count < 2 * (1 + halved):
            size = {0: "is empty", 1: "has only one trace"}.get(count, f"has only {count} traces")
            raise InputError(
                f"group {group} ({names[group]}) of {name} {size}. A test needs "
                f"at least two traces in each {'half of a ' * halved}group; check the labels and "
                "the range of traces."
            )
