"""What `compare` found, as a table, as JSON and as files."""

import csv
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ...analysis.figures import as_png
from ...errors import Notice
from ...traces.staging import staged_folder
from ..building import BuildResult

if TYPE_CHECKING:
    from ...analysis.figures import Plot

FILES = _TABLE, _PNG, _PDF = "compare.csv", "compare.png", "compare.pdf"
_MODELS = {"arm7": "ARM7 model", "cortex-m4": "Cortex-M4 model"}
_HEADS = ("firmware", "shares", "cycles", "instructions", "random bytes", "code bytes", "stack")


@dataclass(frozen=True)
class Row:
    """One build. Cycles, instructions and random bytes are those of one block.

    A `reduced` version has fewer shares than its code is made for, and serves for evaluation only.
    """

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

    @classmethod
    def of(cls, built: BuildResult) -> Self:
        def per_block(count: int) -> float:
            return count / built.blocks if count % built.blocks else count // built.blocks

        return cls(
            firmware=built.firmware,
            profile=built.profile,
            board=built.board,
            shares=built.shares,
            blocks=built.blocks,
            cycle_model=built.cycle_model,
            random_cycles=built.random_cycles,
            modelled_cycles=built.modelled_cycles and per_block(built.modelled_cycles),
            instructions=per_block(built.instructions),
            random_bytes=per_block(built.random_bytes),
            code_bytes=built.code_bytes,
            stack_bytes=built.stack_bytes,
            reduced=built.is_reduced,
            flaw=built.flaw,
        )

    @property
    def label(self) -> str:
        return f"{self.firmware}:{self.profile}{' (teaching example)' * bool(self.flaw)}"

    @property
    def model(self) -> str:
        """The terms on which its cycles are counted. Only rows that agree in them compare."""
        if self.cycle_model is None:
            return "No cycle model"
        price = f"{self.random_cycles:,} cycles" if self.random_cycles else "one load"
        return f"{_MODELS.get(self.cycle_model, self.cycle_model)}, {price} a random word"


@dataclass(frozen=True)
class Comparison:
    """Emulated costs, with a row for each firmware and share count."""

    rows: tuple[Row, ...]
    warnings: tuple[Notice, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"rows": [asdict(row) for row in self.rows], "emulated": True}

    def plot(self) -> "Plot":
        from .plots import plot_costs

        return plot_costs(self.rows)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write compare.csv, compare.png and compare.pdf."""
        plot = self.plot()
        with staged_folder(Path(folder), overwrite=overwrite) as stage:
            with (stage / _TABLE).open("w", encoding="utf-8", newline="") as file:
                writer = csv.DictWriter(file, [field.name for field in fields(Row)])
                writer.writeheader()
                writer.writerows(map(asdict, self.rows))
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
        several = {row.firmware: row.blocks for row in self.rows if row.blocks > 1}
        lines += [f"{name} does {count} blocks in one run." for name, count in several.items()]
        if any(row.reduced for row in self.rows):
            lines.append("* A reduced version of code for 32 shares, for evaluation only.")
        if len({row.cycle_model for row in self.rows} - {None}) > 1:
            lines.append("Cycles of different models do not compare. Choose one with --board.")
        lines.append("These figures are emulated: nothing was timed on a board.")
        return "\n".join(lines)


def _cells(row: Row) -> tuple[str, ...]:
    counts = row.modelled_cycles, row.instructions, row.random_bytes, row.code_bytes
    return (
        row.label,
        f"{'*' * row.reduced}{row.shares}",
        *("-" if count is None else f"{count:,.0f}" for count in (*counts, row.stack_bytes)),
    )
