"""What `build sbox` made, and what it costs."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ...errors import Notice
from ..costing import cost_lines

PARTS = {
    "multiplications": "ISW multiplications",
    "quadratics": "CPRR evaluations",
    "linear": "linear maps and calls",
    "randomness": "randomness and refreshes",
}


@dataclass(frozen=True)
class SBoxBuild:
    """A masked S-box whose machine code gave `table` on all inputs, and the cost of one call.

    One call does `sboxes` S-boxes. `profile` is the field multiplication, if any is made.
    `notation` says how a file's values were read. `spec` is a file for `emulate`.
    """

    table: tuple[int, ...]
    notation: str | None
    input_bits: int
    output_bits: int
    method: str
    seed: int
    multiplications: int
    quadratics: int
    refreshes: int
    profile: str | None
    shares: int
    sboxes: int
    board: str
    compiler: str
    elf: Path
    spec: Path
    instructions: int
    modelled_cycles: int
    cycle_model: str
    random_cycles: int
    cycle_split: dict[str, int]
    random_bytes: int
    code_bytes: int
    stack_bytes: int
    warnings: tuple[Notice, ...]

    def to_json(self) -> dict[str, Any]:
        paths = {"elf": str(self.elf), "spec": str(self.spec)}
        return {"firmware": "sbox", **asdict(self), **paths, "emulated": True}

    def __str__(self) -> str:
        form = "{:#04x}" if self.notation == "hex" else "{}"
        *first, last = map(form.format, (*self.table[:4], self.table[-1]))
        read = f", read as {self.notation}" if self.notation else ""
        profile = f" by {self.profile}" if self.profile else ""
        return "\n".join(
            [
                f"The table maps {self.input_bits} bits to {self.output_bits}{read}: "
                f"{', '.join(first)}, ..., {last}.",
                f"Method {self.method}, seed {self.seed}. ISW multiplications: "
                f"{self.multiplications}{profile}. CPRR evaluations: {self.quadratics}. "
                f"Refreshes: {self.refreshes}.",
                f"Built for {self.board}, with {self.compiler}: {self.elf}",
                f"It gives the table's answer on all {len(self.table)} inputs. One call, on "
                f"{self.sboxes} S-box{'es' * (self.sboxes > 1)} in {self.shares} shares, takes:",
                *cost_lines(self, PARTS),
                f"To test it for leakage, give `leakgauge emulate` the spec {self.spec}",
            ]
        )
