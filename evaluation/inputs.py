"""Which traces to read, and their groups: the flags of the commands, and a config's `[input]`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from ..analysis.detection.groups import is_specific, open_grouped, require_one_way
from ..runtime.settings import Option, Settings
from ..traces import TraceSet, open_traces
from ..traces.views import parse_range
from ..traces.views.listed import parse_samples

Groups = Annotated[
    str | None,
    Option(
        "The labels, 0 fixed and 1 random; by default the column `group`. `auto` finds the input "
        "that repeats, and auto:NAME looks in that column. NAME=A,B picks two values. A cipher's "
        "intermediate makes a specific test, as in sbox:3/bit:0 or present.sbox:3=0x0.",
        "COLUMN|FILE",
        is_path=True,
    ),
]


@dataclass(frozen=True)
class ReadSettings(Settings):
    """How to read the files, and which part of them."""

    dataset: Annotated[
        str | None, Option("The array to read, where a file holds several.", "NAME")
    ] = None
    channel: Annotated[
        int | None, Option("The scope's channel to read, counted from 1.", "N", least=1)
    ] = None
    transpose: Annotated[bool, Option("Each trace is a column of the file, not a row.")] = False
    dtype: Annotated[
        str | None,
        Option("For raw files: the sample type, such as int16, or '>i2' if big-endian.", "TYPE"),
    ] = None
    length: Annotated[
        int | None, Option("For raw files: the samples in a trace.", "N", least=1)
    ] = None
    fields: Annotated[
        dict[str, str],
        Option(
            "Take a column from these bytes of a .trs file's data field.",
            "NAME=OFFSET:LENGTH",
            default={},
            flag="--field",
        ),
    ] = field(default_factory=dict)
    columns: Annotated[
        dict[str, str],
        Option(
            "Add a column with a value for each trace, such as the plaintexts.",
            "NAME=FILE",
            default={},
            flag="--column",
            is_path=True,
        ),
    ] = field(default_factory=dict)
    key: Annotated[
        str | None, Option("The key under which all traces were taken, in hex.", "HEX")
    ] = None
    range: Annotated[
        str | None,
        Option(
            "Use traces A to B - 1 only, written A:B. Either end may be left out.",
            "A:B",
            lambda text: parse_range(text, "--traces"),
            flag="--traces",
        ),
    ] = None
    skip: Annotated[
        Sequence[str],
        Option(
            "Leave out these traces, such as 17,300:320, counted from the start of the input.",
            "N,A:B",
            written=list[str],
        ),
    ] = ()
    samples: Annotated[
        str | None,
        Option("Use samples A to B - 1 only, or a list such as 3,10:20,400.", "A:B", parse_samples),
    ] = None

    def open(self, files: str | list[str], groups: str | None = None) -> TraceSet:
        # The others go to `open_traces` as they are, under their own names.
        options: dict[str, Any] = vars(self) | {"skip": ",".join(self.skip)}
        traces = parse_range(options.pop("range"), "--traces")
        return open_traces(files, groups=groups, traces=traces, **options)


@dataclass(frozen=True)
class SummedReadSettings(ReadSettings):
    sum: Annotated[int, Option("Replace each N adjacent samples by their sum.", "N", least=1)] = 1


@dataclass(frozen=True)
class GroupSettings(Settings):
    """Which traces to compare with which."""

    groups: Groups = None
    against: Annotated[
        list[str] | None,
        Option("The traces of group 1; the first set is then group 0.", "TRACES", is_path=True),
    ] = None
    against_dataset: Annotated[
        str | None, Option("The array that holds group 1, if it has another name.", "NAME")
    ] = None

    def open(self, files: str | list[str], reading: ReadSettings) -> TraceSet:
        """What `against` leaves out, it shares with the first set."""
        groups, second = self.groups or None, None
        if self.against or self.against_dataset:
            require_one_way(groups, True)
            dataset = self.against_dataset or reading.dataset
            second = replace(reading, dataset=dataset).open(self.against or files)
        elif not (groups and is_specific(groups)):
            return reading.open(files, groups)  # Labels attach before any selection.
        return open_grouped(reading.open(files), groups, second)
