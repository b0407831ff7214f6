"""From a firmware's name to a folder of sources and a checked, measured ELF."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..ciphers import CIPHERS
from ..emulation.binary.elf import read_elf
from ..errors.wording import counted
from ..firmware import registry
from ..runtime.output import require_free, staged_folder
from ..runtime.settings import documented
from .costing import PARTS, Costs, RandomCycles, checked_random_cycles, measure


@dataclass(frozen=True, kw_only=True)
class BuildSettings(registry.FirmwareSettings):
    random_cycles: RandomCycles = None


@dataclass(frozen=True, kw_only=True)
class BuildResult(Costs):
    """A built firmware, and the cost of one run of its cipher, as counted in an emulator.

    A run is one encryption. Except for NEON, it includes the refresh of the round keys. It leaves
    out the key schedule, and also sharing and unmasking unless `cycle_split` names them.

    `firmware`, `profile`, `shares`, `random_bits`, `board` and `compiler` say what was built, and
    `elf` is the program's path. `to_json` adds `emulated`, which is always true.

    blocks: How many blocks one run encrypts.
    instructions: The instructions that one run executes.
    random_bytes: The randomness that it takes.
    code_bytes: The size of the cipher with its tables, without the C that shares and unmasks.
    stack_bytes: The most stack that it uses.
    cycle_model: `arm7` or `cortex-m4`. NEON has no model, so this and the next three are None.
    modelled_cycles: The cycles of one run, with the making of its randomness.
    random_cycles: What making one random word was taken to cost.
    cycle_split: Those cycles by part: `sbox`, `linear`, `randomness` and perhaps `sharing`.
    operations: The operations of one S-box before hardening, as `bound` takes them, or None.
    paper_operations: The same from Table 3 of Journault and Standaert.
    reduced: Whether this is a weakened version of code for 32 shares, for evaluation only.
    flaw: The warning of a teaching example, which is known to leak, or None.
    caveat: The warning of a scheme whose masks hide only a byte's weight, or None.
    """

    firmware: str
    profile: str
    shares: int
    random_bits: int | None
    reduced: bool
    blocks: int
    board: str
    compiler: str
    elf: Path
    operations: str | None
    paper_operations: str | None
    flaw: str | None
    caveat: str | None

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
        counts = f"For bound, its S-box has --operations {self.operations}"
        if self.reduced:
            lines.append("This reduced version is for evaluation only.")
        elif self.shares == 32:
            lines += [
                "That its gadgets compose securely at 32 shares is a conjecture.",
                counts,
                f"The paper's Table 3 gives --operations {self.paper_operations}",
            ]
        elif self.operations:
            lines.append(counts)
        return "\n".join(filter(None, [*lines, self.caveat, self.flaw]))


@documented(BuildSettings)
def build(
    firmware: str, folder: str | Path, *, overwrite: bool = False, **keywords: Any
) -> BuildResult:
    """Write a firmware's sources, Makefile and ELF into `folder`, whole or not at all.

    The folder is kept only if the cipher gives a known answer in the emulator. `overwrite` replaces
    the files of an earlier build, and leaves all others.
    """
    folder, settings = Path(folder), BuildSettings(**keywords)
    program = registry.program(firmware, **settings.version)
    cipher, cpu, project = program.cipher, program.cpu, program.project
    random_cycles = checked_random_cycles(settings.random_cycles, firmware, cpu)
    names = (*project.outputs, *project.files)
    require_free((folder / name for name in names), overwrite=overwrite)
    with staged_folder(folder, overwrite=overwrite) as stage:
        image = read_elf(project.build(stage, settings.compiler))
        costs = measure(image, cipher, cpu, random_cycles)
    return BuildResult(
        firmware=firmware,
        profile=cipher.profile,
        shares=cipher.shares,
        random_bits=cipher.random_bits,
        reduced=bool(cipher.operations and cipher.reduction),
        blocks=cipher.blocks,
        board=program.board,
        compiler=settings.compiler,
        elf=folder / project.elf,
        operations=cipher.operations,
        paper_operations=cipher.operations and CIPHERS[cipher.interface.algorithm].sbox_operations,
        flaw=cipher.flaw.message if cipher.flaw else None,
        caveat=cipher.caveat.message if cipher.caveat else None,
        **vars(costs),
    )
