"""Single flags that several commands take."""

from typing import Annotated

from typer import Argument, Option

Traces = Annotated[
    list[str],
    Argument(metavar="TRACES...", help="Files, a folder or a glob, read in natural order as one."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Force = Annotated[bool, Option("--force", help="Replace an earlier output.")]
FailOnLeak = Annotated[
    bool,
    Option("--fail-on-leak", help="Exit with status 1 unless the test passes without a caveat."),
]
Alpha = Annotated[
    float, Option(metavar="P", help="The chance of a false alarm, over all that is tested.")
]
Orders = Annotated[str, Option(metavar="A-B", help="The orders to test, from 1 to 6.")]
Statistic = Annotated[
    str,
    Option(
        metavar="NAME", help="Which t to show, and to hold to --threshold: standard or calibrated."
    ),
]
Threshold = Annotated[
    float | None,
    Option(metavar="T", help="A standard's fixed rule, such as 4.5: t at single samples decides."),
]
Tests = Annotated[
    str | None,
    Option(metavar="LIST", help="Some of samples, sums, trimmed and pairs. By default all."),
]
TwoSets = Annotated[
    bool, Option("--two-sets", help="A leak must show in two disjoint halves of the traces.")
]
Exclude = Annotated[
    list[str] | None, Option(metavar="A:B", help="Leave out samples A to B - 1. May be repeated.")
]
Power = Annotated[float, Option(metavar="P", help="The chance with which an effect must show.")]
Groups = Annotated[
    str | None,
    Option(
        metavar="COLUMN|FILE",
        help="The labels, 0 fixed and 1 random; by default the column `group`. `auto` finds the "
        "input that repeats. NAME=A,B picks two values. sbox:3/bit:0 or sbox:3=0x00 makes a "
        "specific test.",
    ),
]
VARIABLE = Option(
    metavar="V",
    help="sbox:B, last-round:B or COLUMN:B, for a byte B. `snr` and `regress` also take a run of "
    "bytes, such as masks:0-3 or sbox:all.",
)
MODEL = Option(metavar="M", help="value, weight or bit:N.")
