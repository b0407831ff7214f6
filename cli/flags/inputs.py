"""The flags that say which traces to read."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ...errors import InputError
from .options import Groups

if TYPE_CHECKING:
    from ...traces import TraceSet


@dataclass(frozen=True)
class InputFlags:
    """Which traces to read."""

    dataset: Annotated[
        str | None, Option(metavar="NAME", help="The array to read, where a file holds several.")
    ] = None
    channel: Annotated[
        int | None, Option(metavar="N", min=1, help="The channel to read, counted from 1.")
    ] = None
    transpose: Annotated[
        bool, Option("--transpose", help="Each trace is a column of the file, not a row.")
    ] = False
    dtype: Annotated[
        str | None, Option(metavar="TYPE", help="For raw files: the sample type, such as int16.")
    ] = None
    length: Annotated[
        int | None, Option(metavar="N", min=1, help="For raw files: the samples in a trace.")
    ] = None
    field: Annotated[
        list[str] | None,
        Option(metavar="NAME=OFFSET:LENGTH", help="Cut a column from a .trs file's data field."),
    ] = None
    column: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="Attach a column. May be repeated.")
    ] = None
    key: Annotated[str | None, Option(metavar="HEX", help="The key of all traces.")] = None
    trace_range: Annotated[
        str | None, Option("--traces", metavar="A:B", help="Use traces A to B - 1 only.")
    ] = None
    skip: Annotated[
        list[str] | None,
        Option(
            metavar="N,A:B", help="Leave out these traces, counted from the start of the input."
        ),
    ] = None
    samples: Annotated[str | None, Option(metavar="A:B", help="Use samples A to B - 1 only.")] = (
        None
    )

    def open(self, names: list[str], *, groups: str | None = None) -> "TraceSet":
        from ...traces import open_traces
        from ...traces.views import parse_range

        # The others go to `open_traces` as they are, under their own names.
        options = {each.name: getattr(self, each.name) for each in fields(InputFlags)}
        parsed = {
            "fields": _pairs(options.pop("field"), "--field", "NAME=OFFSET:LENGTH"),
            "columns": _pairs(options.pop("column"), "--column", "NAME=FILE"),
            "traces": parse_range(options.pop("trace_range"), "--traces"),
            "skip": ",".join(options.pop("skip") or ()),
            "samples": parse_range(options.pop("samples"), "--samples"),
        }
        return open_traces(names, groups=groups, **(options | parsed))


@dataclass(frozen=True)
class TraceFlags(InputFlags):
    sum: Annotated[int, Option(metavar="N", min=1, help="Add each N adjacent samples.")] = 1

    def open(self, names: list[str], *, groups: str | None = None) -> "TraceSet":
        from ...traces import open_traces

        opened = super().open(names, groups=groups)
        return opened if self.sum == 1 else open_traces(opened, sum=self.sum)


@dataclass(frozen=True)
class GroupFlags:
    """Which traces to compare with which."""

    groups: Groups = None
    against: Annotated[
        list[str] | None,
        Option(metavar="TRACES", help="The traces of group 1; the first set is then group 0."),
    ] = None
    against_dataset: Annotated[
        str | None, Option(metavar="NAME", help="The array of group 1, if not that of --dataset.")
    ] = None

    def open(self, names: list[str], flags: InputFlags) -> "TraceSet":
        from ...evaluation.groups import open_groups

        return open_groups(
            lambda files, array, labels: replace(flags, dataset=array).open(files, groups=labels),
            (names, flags.dataset),
            (self.against, self.against_dataset),
            groups=self.groups,
            names="--groups and --against",
        )


def _pairs(given: list[str] | None, flag: str, form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in given or ():
        name, _, value = text.partition("=")
        if not name or not value or name in pairs:
            raise InputError(f"{flag} {text} is not understood. Write {form}, with each name once.")
        pairs[name] = value
    return pairs
