"""From an S-box's table to a folder of masked code that is right on all inputs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...emulation.elf import read_elf
from ...errors import InputError
from ...firmware.arm import require_shares
from ...firmware.arm.assembly import WORD_BYTES
from ...firmware.arm.polynomial import masked_circuit
from ...firmware.boards import BOARDS
from ...firmware.project import Project
from ...masking.decomposition import SBox, decompose
from ...traces.staging import require_free, staged_folder
from ..costing import checked_random_cycles
from ..masked_circuits import CPUS, EmulatedCircuit
from .files import ELF, NAME, SPEC, folder_files
from .result import SBoxBuild
from .table import ReadTable, in_order, read_table

# An S-box has no code for a board, so all that a board's name decides is the processor.
_PROCESSORS = {**{cpu: cpu for cpu in CPUS}, **dict.fromkeys(BOARDS, "cortex-m4")}


def build_sbox(
    table: str | Path | Sequence[int] | np.ndarray,
    folder: str | Path,
    *,
    method: str | None = None,
    shares: int = 2,
    profile: str | None = None,
    packed: bool = False,
    board: str = "arm7",
    seed: int = 0,
    base: int | None = None,
    order: str | None = None,
    random_cycles: int | None = None,
    compiler: str = "zig",
    overwrite: bool = False,
) -> SBoxBuild:
    """Write a masked S-box's sources, Makefile, ELF and `emulate` spec, whole or not at all.

    `table` is a text file, or the outputs for the inputs 0, 1, 2 and so on. The folder is kept only
    if the ELF gives that table in the emulator. `profile` names the field multiplication. A
    `packed` call does 8 S-boxes of 4 bits, or 4 wider ones.
    """
    folder, sources = Path(folder), [Path(table)] if isinstance(table, str | Path) else []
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
    box, is_small = given.box, given.box.input_bits == 4
    method = ("crv" if is_small else "algebraic") if method is None else method
    profile = ("full-table" if is_small else "exp-log-v2") if profile is None else profile

    title = f"An S-box of {box.input_bits} to {box.output_bits} bits, by {method} with seed {seed},"
    circuit = decompose(box, method, seed=seed, name=title)
    masked = masked_circuit(circuit, shares, profile, packed=packed, name=NAME)
    project = Project(ELF, CPUS[cpu], folder_files(masked, box))
    written = (folder / name for name in (ELF, *project.files))
    require_free(written, overwrite=overwrite, inputs=sources)
    with staged_folder(folder, overwrite=overwrite) as stage:
        code = EmulatedCircuit(masked, cpu, image=read_elf(project.build(stage, compiler)))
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
        profile=profile if circuit.count("multiply") else None,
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
        code_bytes=code.code_bytes,
        stack_bytes=run.stack_bytes,
        warnings=given.warnings,
    )
