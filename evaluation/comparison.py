"""`compare`: the costs of masked ciphers against their shares, as a table and a plot."""

import csv
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Self

from ..analysis.figures import COLOURS, GREY, Axes, Plot, as_png, new_plot
from ..emulation.recorder import cycles
from ..errors import InputError, Notice, notices
from ..firmware import registry
from ..runtime import limits
from ..runtime.output import require_free, staged_folder
from ..runtime.progress import progress
from ..runtime.settings import Option, Settings, documented
from .building import BuildResult, build
from .costing import RandomCycles

FILES = _TABLE, _PNG, _PDF = "compare.csv", "compare.png", "compare.pdf"
_MODELS = {"arm7": "ARM7 model", "cortex-m4": "Cortex-M4 model"}
_HEADS = (
    *("firmware", "shares", "cycles", "instructions", "random bytes", "code bytes", "stack"),
    "hardening",
)
# Seven markers against six colours give 42 lines that differ.
MARKERS = "os^Dv<>"
# Values that span more than this factor get a logarithmic axis.
WIDE = 8


@dataclass(frozen=True, kw_only=True)
class CompareSettings(Settings):
    shares: Annotated[
        str | int | Iterable[int] | None,
        Option(
            "The numbers of shares, such as 2-5,10. Each cipher is built at those that it can "
            "have, and by default at all.",
            "LIST",
            written=str | None,
        ),
    ] = None
    board: Annotated[
        str | None,
        Option("The board, for each cipher that has it. stm32f4 gives Cortex-M4 cycles.", "B"),
    ] = None
    random_cycles: RandomCycles = None
    compiler: registry.Compiler = "zig"


@dataclass(frozen=True)
class CostRow:
    """One build, as `Comparison` describes it."""

    firmware: str
    profile: str
    board: str
    shares: int
    blocks: int
    cycle_model: str | None
    random_cycles: int | None
    modelled_cycles: float | None
    instructions: float
    random_bytes: float
    code_bytes: int
    stack_bytes: int
    reduced: bool
    flaw: str | None
    unhardened_profile: str | None = None
    hardening_factor: float | None = None

    @classmethod
    def of(cls, built: BuildResult, unhardened: BuildResult | None = None) -> Self:
        values: dict[str, Any] = {
            each.name: getattr(built, each.name, None) for each in fields(cls)
        }
        if unhardened:
            own, least = (each.modelled_cycles or each.instructions for each in (built, unhardened))
            values["unhardened_profile"] = unhardened.profile
            values["hardening_factor"] = round(own / least, 3)
        for name in ("modelled_cycles", "instructions", "random_bytes"):
            if count := values[name]:
                values[name] = (
                    count / built.blocks if count % built.blocks else count // built.blocks
                )
        return cls(**values)

    @property
    def label(self) -> str:
        return f"{self.firmware}:{self.profile}{' (teaching example)' * bool(self.flaw)}"

    @property
    def model(self) -> str:
        """The terms on which its cycles are counted. Only rows that agree in them compare."""
        if self.cycle_model is None:
            return "No cycle model"
        price = f"{self.random_cycles:,} cycles" if self.random_cycles else "one load"
        return f"{_MODELS[self.cycle_model]}, {price} a random word"


@dataclass(frozen=True)
class Comparison:
    """The emulated costs of masked ciphers. `plot` draws them, and `save` writes them.

    `warnings` lists the shares and boards that a cipher lacked, and any teaching example. `rows`
    has a row for each cipher and number of shares. A row has `firmware`, `profile`, `board`,
    `shares`, `blocks`, `cycle_model`, `random_cycles`, `code_bytes`, `stack_bytes`, `reduced` and
    `flaw`, as a `BuildResult` has. Its `modelled_cycles`, `instructions` and `random_bytes` are
    for one block, even where a run encrypts two.

    A hardened row also names the `unhardened_profile` that it starts from. Its `hardening_factor`
    is the ratio of their cycles, or for NEON of their instructions.
    """

    rows: tuple[CostRow, ...]
    warnings: tuple[Notice, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"rows": [asdict(row) for row in self.rows], "emulated": True}

    def plot(self) -> Plot:
        return plot_costs(self.rows)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write compare.csv, compare.png and compare.pdf."""
        plot = self.plot()
        with staged_folder(Path(folder), overwrite=overwrite) as stage:
            with (stage / _TABLE).open("w", encoding="utf-8", newline="") as file:
                writer = csv.DictWriter(file, [field.name for field in fields(CostRow)])
                writer.writeheader()
                writer.writerows(asdict(row) for row in self.rows)
            (stage / _PNG).write_bytes(as_png(plot))
            plot.savefig(stage / _PDF)

    def __str__(self) -> str:
        cells = {row: _cells(row) for row in self.rows}
        widths = [max(map(len, column)) for column in zip(_HEADS, *cells.values(), strict=True)]

        def line(texts: tuple[str, ...]) -> str:
            numbers = map(str.rjust, texts[1:], widths[1:])
            return "  ".join((texts[0].ljust(widths[0]), *numbers))

        lines, models = [], dict.fromkeys(row.model for row in self.rows)
        for model in models:
            own = (line(cells[row]) for row in self.rows if row.model == model)
            lines += [f"{model}:", line(_HEADS), *own, ""]
        lines.append("Cycles, instructions and random bytes are for one block of each cipher.")
        if any(row.hardening_factor for row in self.rows):
            lines.append("Hardening is the cost over that of the same scheme without it.")
        several = {row.firmware: row.blocks for row in self.rows if row.blocks > 1}
        lines += [f"{name} does {count} blocks in one run." for name, count in several.items()]
        if any(row.reduced for row in self.rows):
            lines.append("* A reduced version of code for 32 shares, for evaluation only.")
        if len({row.cycle_model for row in self.rows} - {None}) > 1:
            lines.append("Cycles of different models do not compare. Choose one with --board.")
        lines.append("These figures are emulated: nothing was timed on a board.")
        return "\n".join(lines)


def _cells(row: CostRow) -> tuple[str, ...]:
    counts = row.modelled_cycles, row.instructions, row.random_bytes, row.code_bytes
    return (
        row.label,
        f"{'*' * row.reduced}{row.shares}",
        *("-" if count is None else f"{count:,.0f}" for count in (*counts, row.stack_bytes)),
        f"{row.hardening_factor - 1:+.0%}" if row.hardening_factor else "-",
    )


@dataclass(frozen=True)
class _Choice:
    """One line of the plot. `shares` is (None,) where the name fixes them."""

    name: str
    profile: str
    board: str
    is_modelled: bool
    shares: tuple[int | None, ...]


@documented(CompareSettings)
def compare(
    firmware: str | Iterable[str],
    folder: str | Path | None = None,
    *,
    overwrite: bool = False,
    **keywords: Any,
) -> Comparison:
    """Build, check and measure each firmware, given as NAME or NAME:PROFILE.

    `folder` gets the table and the plot.
    """
    settings = CompareSettings(**keywords)
    board, random_cycles = settings.board, settings.random_cycles
    names = [firmware] if isinstance(firmware, str) else list(firmware)
    if not names:
        raise InputError(f"there is nothing to compare. Choose from {', '.join(registry.NAMES)}.")
    wanted = None if settings.shares is None else sorted(set(_counts(settings.shares)))
    choices = list(dict.fromkeys(_choice(name, wanted, board) for name in names))
    if board is not None and all(choice.board != board for choice in choices):
        families = (registry.family_of(choice.name) for choice in choices)
        boards = dict.fromkeys(each for family in families for each in family.boards)
        raise InputError(f"none of these has the board '{board}'. Choose from {', '.join(boards)}.")
    if random_cycles is not None and not any(choice.is_modelled for choice in choices):
        raise InputError("none of these has a cycle model. Leave out --random-cycles.")
    if folder is not None:
        require_free((Path(folder, name) for name in FILES), overwrite=overwrite)

    rows = []
    with progress("Building", sum(len(choice.shares) for choice in choices), "builds") as advance:
        for choice in choices:
            for count in choice.shares:
                rows.append(_row(choice, count, settings))
                advance(1)
    comparison = Comparison(tuple(rows), _warnings(rows, wanted, board))
    if folder is not None:
        comparison.save(folder, overwrite=overwrite)
    return comparison


def _row(choice: _Choice, shares: int | None, settings: CompareSettings) -> CostRow:
    def built(profile: str) -> BuildResult:
        with tempfile.TemporaryDirectory(prefix="leakgauge-") as scratch:
            return build(
                choice.name,
                scratch,
                shares=shares,
                profile=profile,
                board=choice.board,
                random_cycles=settings.random_cycles if choice.is_modelled else None,
                compiler=settings.compiler,
            )

    hardened, unhardened, *_ = registry.family_of(choice.name).profiles
    own = built(choice.profile)
    return CostRow.of(own, built(unhardened) if choice.profile == hardened else None)


def _counts(shares: str | int | Iterable[int]) -> Iterable[int]:
    if not isinstance(shares, str):
        return [shares] if isinstance(shares, int) else shares
    counts: list[int] = []
    for piece in shares.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,99})\s*(?:-\s*([0-9]{1,99})\s*)?", piece)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise InputError(f"'{shares}' is not a list of share counts. Write it like 2-5,10.")
        if span[-1] > 99:  # So 2-99 may stand for all.
            raise InputError(
                f"'{shares}' goes past the limit of {limits.SHARES} shares. Write it like 2-5,10."
            )
        counts += span
    return counts


def _choice(text: str, wanted: Sequence[int] | None, board: str | None) -> _Choice:
    name, colon, profile = text.partition(":")
    family = registry.family_of(name)
    profile, boards = family.profile(name, profile if colon else None), family.boards
    counts = tuple(count for count in sorted(family.shares) if wanted is None or count in wanted)
    if family.shares and not counts:
        raise InputError(
            f"{name} has none of those share counts. Give --shares one of "
            f"{', '.join(map(str, sorted(family.shares)))}."
        )
    own = board if board and board in boards else next(iter(boards))
    is_modelled = boards[own].cpu in cycles.MODELS
    return _Choice(name, profile, own, is_modelled, counts or (None,))


def _warnings(
    rows: Sequence[CostRow], wanted: Sequence[int] | None, board: str | None
) -> tuple[Notice, ...]:
    warnings = []
    for row in rows:
        name, built = row.firmware, {each.shares for each in rows if each.firmware == row.firmware}
        if missing := [count for count in wanted or () if count not in built]:
            warnings.append(notices.shares_left_out(name, missing, built))
        if board is not None and board != row.board:
            warnings.append(notices.other_board(name, board, row.board))
        if row.flaw:
            warnings.append(Notice(notices.teaching_example.code, row.flaw))
    return tuple(dict.fromkeys(warnings))


def plot_costs(rows: Sequence[CostRow]) -> Plot:
    from matplotlib.lines import Line2D

    styles: dict[str, dict] = {
        label: {"color": COLOURS[n % len(COLOURS)], "marker": MARKERS[n % len(MARKERS)]}
        for n, label in enumerate(dict.fromkeys(row.label for row in rows))
    }
    views = []
    for model in dict.fromkeys(row.model for row in rows):
        own = [row for row in rows if row.model == model]
        if own[0].cycle_model:
            views.append((model, "modelled cycles a block", "modelled_cycles", own))
        else:
            views.append((model, "instructions a block", "instructions", own))
    views += [
        ("Randomness", "random bytes a block", "random_bytes", rows),
        ("Code size", "bytes of code", "code_bytes", rows),
    ]
    plot, panels = new_plot(len(views), row_inches=2.7)
    for panel, (title, unit, key, own) in zip(panels, views, strict=True):
        _draw(panel, own, key, styles)
        panel.set_title(title, loc="left", fontsize=10)
        panel.set_ylabel(unit)

    counts = sorted({row.shares for row in rows})
    if counts[-1] >= WIDE * counts[0]:
        panels[-1].set_xscale("log")
    panels[-1].set_xticks(counts, map(str, counts))
    panels[-1].xaxis.set_ticks([], minor=True)
    panels[-1].set_xlabel("shares (all figures are emulated)")
    keys = [Line2D([], [], label=label, **style) for label, style in styles.items()]
    if any(row.reduced for row in rows):
        label = "hollow: reduced, for evaluation only"
        keys.append(Line2D([], [], label=label, color=GREY, marker="o", mfc="white", ls=""))
    plot.legend(handles=keys, loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return plot


def _draw(panel: Axes, rows: Sequence[CostRow], key: str, styles: dict[str, dict]) -> None:
    from matplotlib.ticker import EngFormatter, LogLocator

    for label in dict.fromkeys(row.label for row in rows):
        own = [row for row in rows if row.label == label]
        points = [row.shares for row in own], [getattr(row, key) for row in own]
        hollow = [row.reduced for row in own]
        panel.plot(*points, label=label, linewidth=1.2, markersize=5, **styles[label])
        if any(hollow):
            panel.plot(*points, markevery=hollow, mfc="white", ls="", ms=5, **styles[label])
    values = [getattr(row, key) for row in rows]
    if 0 < WIDE * min(values) < max(values):
        panel.set_yscale("log")
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        panel.yaxis.set_minor_formatter("")
    else:
        panel.set_ylim(0, 1.1 * max(1, *values))
    panel.yaxis.set_major_formatter(EngFormatter(sep=""))
