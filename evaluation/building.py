"""From a firmware's name to a folder of sources and a checked, measured ELF."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..ciphers import CIPHERS
from ..emulation.elf import read_elf
from ..errors.wording import counted
from ..firmware import registry
from ..firmware.generated import GeneratedCipher
from ..firmware.schemes import neon_aes
from ..runtime.output import require_free, staged_folder
from .costing import PARTS, BuiltCode, checked_random_cycles, measure


@dataclass(frozen=True, kw_only=True)
class BuildResult(BuiltCode):
    """A built firmware, and the cost of one run of its cipher, as counted in an emulator.

    The counts leave out the key schedule, and also sharing and unmasking unless `cycle_split` names
    them. The making of randomness is in `modelled_cycles` alone, at `random_cycles` a word. Those
    three are None for a processor that has no `cycle_model`. `operations` counts one S-box's, as
    `bound` takes them.
    """

    firmware: str
    profile: str
    random_bits: int | None
    blocks: int
    operations: str | None
    paper_operations: str | None
    flaw: str | None  # The warning of a teaching example.
    caveat: str | None

    @property
    def is_reduced(self) -> bool:
        """Whether code that is made for 32 shares was built with fewer."""
        return bool(self.operations) and self.firmware not in neon_aes.VARIANTS and self.shares < 32

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "elf": str(self.elf), "emulated": True}

    def __str__(self) -> str:
        blocks = counted(self.blocks, "block")
        reduced = f" with {self.random_bits} random bits a word" if self.random_bits else ""
        lines = [
            f"Built {self.firmware}, profile {self.profile}, for the {self.board} board, with "
            f"{self.compiler}: {self.elf}",
            "It gives the unmasked cipher's answer. "
            f"One run, on {blocks} in {self.shares} shares{reduced}, takes:",
            *self.cost_lines(PARTS),
        ]
        if self.operations and self.firmware in neon_aes.VARIANTS:
            lines.append(f"For bound, its S-box has --operations {self.operations}")
        elif self.is_reduced or (self.operations and self.random_bits):
            lines.append("This reduced version is for evaluation only.")
        elif self.operations:
            lines += [
                "That its gadgets compose securely at 32 shares is a conjecture.",
                f"For bound, its S-box has --operations {self.operations}",
                f"The paper's Table 3 gives --operations {self.paper_operations}",
            ]
        return "\n".join(filter(None, [*lines, self.caveat, self.flaw]))


def build(
    firmware: str,
    folder: str | Path,
    *,
    shares: int | None = None,
    profile: str | None = None,
    random_bits: int | None = None,
    board: str | None = None,
    random_cycles: int | None = None,
    compiler: str = "zig",
    overwrite: bool = False,
) -> BuildResult:
    """Write a firmware's sources, Makefile and ELF into `folder`, whole or not at all.

    The ELF is kept only if its cipher gives a known answer in the emulator. What is left out takes
    the firmware's default, and a random word then costs 10 cycles on the Cortex-M4. On the ARM7
    it costs only the load that fetches it, as in Goudarzi and Rivain's model.
    """
    folder = Path(folder)
    program = registry.program(
        firmware, profile, shares=shares, random_bits=random_bits, board=board
    )
    cipher, cpu, project = program.cipher, program.cpu, program.project
    random_cycles = checked_random_cycles(random_cycles, firmware, cpu)
    names = (*project.outputs, *project.files)
    require_free((folder / name for name in names), overwrite=overwrite)
    with staged_folder(folder, overwrite=overwrite) as stage:
        image = read_elf(project.build(stage, compiler))
        costs = measure(image, cipher, cpu, random_cycles or 0)
    return BuildResult(
        firmware=firmware,
        profile=cipher.profile,
        shares=cipher.shares,
        random_bits=cipher.random_bits,
        blocks=cipher.blocks,
        board=program.board,
        compiler=compiler,
        elf=folder / project.elf,
        instructions=costs.instructions,
        modelled_cycles=sum(costs.cycles.values()) if costs.cycles else None,
        cycle_model=cpu if costs.cycles else None,
        random_cycles=random_cycles,
        cycle_split=costs.cycles,
        random_bytes=costs.random_bytes,
        code_bytes=costs.code_bytes,
        stack_bytes=costs.stack_bytes,
        operations=cipher.operations,
        paper_operations=_paper_operations(cipher),
        flaw=cipher.flaw.message if cipher.flaw else None,
        caveat=cipher.caveat.message if cipher.caveat else None,
    )


def _paper_operations(cipher: GeneratedCipher) -> str | None:
    return cipher.operations and CIPHERS[cipher.interface.algorithm].sbox_operations
