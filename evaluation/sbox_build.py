"""From an S-box's table to a folder of masked code that is right on all inputs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from ..emulation.binary.elf import read_elf
from ..errors import InputError, Notice
from ..firmware.boards import BOARDS
from ..firmware.codegen.hardening import HARDENED
from ..firmware.isa.arm import WORD_BYTES
from ..firmware.schemes.arm.field_circuits import MaskedCircuit, masked_circuit
from ..firmware.schemes.arm.frame import require_shares
from ..firmware.sources import braced_bytes
from ..firmware.toolchain import SourceProject
from ..masking.decomposition import SBox, decompose
from ..runtime.output import require_free, staged_folder
from ..runtime.settings import Option, Settings, documented
from .costing import CPUS, Costs, EmulatedCircuit, checked_random_cycles
from .sbox_table import ReadTable, in_order, read_table

PARTS = {
    "multiplications": "ISW multiplications",
    "quadratics": "CPRR evaluations",
    "linear": "linear maps and calls",
    "randomness": "randomness and refreshes",
}
# An S-box has no code for a board, so all that a board's name decides is the processor.
_PROCESSORS = {**{cpu: cpu for cpu in CPUS}, **dict.fromkeys(BOARDS, "cortex-m4")}
NAME, ELF, SPEC = "masked_sbox", "masked_sbox.elf", "emulate.toml"

_START = f"""\
/* Lets {ELF} link. That program is for the emulator alone, which calls {NAME}
 * itself. Your own firmware needs only {NAME}.S and {NAME}.h. */
void _start(void) {{
    __builtin_trap();
}}
"""


@dataclass(frozen=True, kw_only=True)
class SBoxSettings(Settings):
    """What only an S-box takes. A flag that is left out is None, so that others can refuse it."""

    method: Annotated[
        str | None,
        Option(
            "How an S-box is decomposed: crv, crv-cprr or algebraic. The default is crv for 4 "
            "bits, and algebraic for more.",
            "M",
        ),
    ] = None
    packed: Annotated[
        bool, Option("Let one call do 8 S-boxes of 4 bits, or 4 wider ones.", default=None)
    ] = False
    seed: Annotated[
        int,
        Option("The seed of the search for an S-box's decomposition.", "N", default=None, least=0),
    ] = 0
    base: Annotated[
        int | None, Option("The base of an S-box's table, where that is in doubt.", "2|10|16")
    ] = None
    order: Annotated[
        str | None,
        Option(
            "How an S-box's table is laid out. plain reads it row by row. With des, the outer "
            "bits of an input choose the row.",
            "plain|des",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class SBoxBuild(Costs):
    """A masked S-box whose machine code is right on all inputs, and the cost of one call.

    `instructions`, `random_bytes`, `code_bytes`, `stack_bytes`, `cycle_model`, `modelled_cycles`,
    `random_cycles`, `shares`, `board`, `compiler` and `elf` are as for a `BuildResult`.

    table: The outputs as they were read. They map `input_bits` to `output_bits`.
    notation: How the file wrote them, such as `hex`.
    method: The decomposition, which was found with `seed`.
    multiplications: The ISW multiplications in one call.
    quadratics: Its CPRR evaluations.
    refreshes: Its refreshes.
    cycle_split: The cycles in `multiplications`, `quadratics`, `linear` and `randomness`.
    profile: `hardened`, or the field multiplication. It is None if neither applies.
    sboxes: How many S-boxes one call does.
    spec: The path of a spec for `emulate` and `verify`.
    warnings: Any doubts about how the table was read.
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
    warnings: tuple[Notice, ...]

    def to_json(self) -> dict[str, Any]:
        paths = {"elf": str(self.elf), "spec": str(self.spec)}
        return {"firmware": "sbox", **asdict(self), **paths, "emulated": True}

    def __str__(self) -> str:
        form = "{:#04x}" if self.notation == "hex" else "{}"
        *first, last = map(form.format, (*self.table[:4], self.table[-1]))
        read = f", read as {self.notation}" if self.notation else ""
        profile = f", profile {self.profile}" if self.profile else ""
        return "\n".join(
            [
                f"The table maps {self.input_bits} bits to {self.output_bits}{read}: "
                f"{', '.join(first)}, ..., {last}.",
                f"Method {self.method}, seed {self.seed}{profile}. ISW multiplications: "
                f"{self.multiplications}. CPRR evaluations: {self.quadratics}. "
                f"Refreshes: {self.refreshes}.",
                f"Built for {self.board}, with {self.compiler}: {self.elf}",
                f"It gives the table's answer on all {len(self.table)} inputs. One call, on "
                f"{self.sboxes} S-box{'es' * (self.sboxes > 1)} in {self.shares} shares, takes:",
                *self.cost_lines(PARTS),
                f"To test it for leakage, give `leakgauge emulate` the spec {self.spec}",
            ]
        )


def _plain_table(box: SBox) -> str:
    return f"""\
/* The table that {NAME} was checked against, for tests of your own. Generated by leakgauge. */
#ifndef PLAIN_SBOX_H
#define PLAIN_SBOX_H

#include <stdint.h>

static const uint8_t plain_sbox[{len(box.table)}] = {braced_bytes(box.table)};

#endif
"""


def _spec(masked: MaskedCircuit) -> str:
    return f"""\
# Tests the masked S-box for leakage: leakgauge emulate {SPEC} --leakage weight
elf = "{ELF}"
function = "{NAME}"
argument = [
    {{ name = "out", role = "output", shares = {masked.shares} }},
    {{ name = "in", role = "secret", shares = {masked.shares} }},
    {{ name = "random", role = "random", count = {max(masked.random_words, 1)} }},
]
"""


@documented(SBoxSettings)
def build_sbox(
    table: str | Path | Sequence[int] | np.ndarray,
    folder: str | Path,
    *,
    shares: int = 2,
    profile: str | None = None,
    board: str = "arm7",
    random_cycles: int | None = None,
    compiler: str = "zig",
    overwrite: bool = False,
    **keywords: Any,
) -> SBoxBuild:
    """Write a masked S-box's sources, Makefile, ELF and `emulate` spec, whole or not at all.

    `table` is a text file, or the outputs for the inputs 0, 1, 2 and so on. The folder is kept only
    if the ELF gives that table in the emulator. `shares`, `profile`, `random_cycles` and `compiler`
    are as for `build`. `board` is `arm7` or `cortex-m4`.
    """
    folder, sources = Path(folder), [Path(table)] if isinstance(table, str | Path) else []
    settings = SBoxSettings(**keywords)
    method, seed, base, order = settings.method, settings.seed, settings.base, settings.order
    if board not in _PROCESSORS:
        raise InputError(f"there is no board '{board}'. Choose from {', '.join(_PROCESSORS)}.")
    cpu = _PROCESSORS[board]
    require_shares("an S-box", shares)
    random_cycles = checked_random_cycles(random_cycles, "sbox", cpu) or 0
    if isinstance(table, str | Path):
        given = read_table(Path(table), base=base, order=order)
    elif base is None:
        given = ReadTable(in_order(SBox.of(table), order, "the table"), None)
    else:
        raise InputError("`base` is for a table in a file. Leave it out.")
    box = given.box
    method = ("crv" if box.input_bits == 4 else "algebraic") if method is None else method
    profile = HARDENED if profile is None else profile

    title = f"An S-box of {box.input_bits} to {box.output_bits} bits, by {method} with seed {seed},"
    circuit = decompose(box, method, seed=seed, name=title)
    masked = masked_circuit(circuit, shares, profile, packed=settings.packed, name=NAME)
    beside = {"start.c": _START, "plain_sbox.h": _plain_table(box), SPEC: _spec(masked)}
    project = SourceProject(ELF, CPUS[cpu], masked.sources() | beside)
    written = (folder / name for name in (ELF, *project.files))
    require_free(written, overwrite=overwrite, inputs=sources)
    with staged_folder(folder, overwrite=overwrite) as stage:
        code = EmulatedCircuit(masked, cpu, read_elf(project.build(stage, compiler)))
        if len(wrong := np.argwhere(code.table() != box.table)):
            raise RuntimeError(f"{NAME} differs from its table at the input {wrong[0, 1]}")
        run, cycles = code.recording, code.cycles()

    products, quadratics, refreshes = (
        cycles.pop(f"{NAME}_{routine}", 0) for routine in ("multiply", "quadratic", "refresh")
    )
    split = {
        "multiplications": products,
        "quadratics": quadratics,
        "linear": cycles.total(),
        "randomness": refreshes + random_cycles * masked.random_words,
    }
    return SBoxBuild(
        table=box.table,
        notation=given.notation,
        input_bits=box.input_bits,
        output_bits=box.output_bits,
        method=method,
        seed=seed,
        multiplications=circuit.count("multiply"),
        quadratics=circuit.count("quadratic"),
        refreshes=circuit.count("refresh"),
        profile=profile if circuit.count("multiply") or profile == HARDENED else None,
        shares=shares,
        sboxes=len(masked.lanes.shifts),
        board=board,
        compiler=compiler,
        elf=folder / ELF,
        spec=folder / SPEC,
        instructions=run.n_instructions,
        modelled_cycles=sum(split.values()),
        cycle_model=cpu,
        random_cycles=random_cycles,
        cycle_split=split,
        random_bytes=WORD_BYTES * masked.random_words,
        code_bytes=code.image.symbol(NAME).size,
        stack_bytes=run.stack_bytes,
        warnings=given.warnings,
    )
