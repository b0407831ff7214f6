"""All of the product's firmware by name: how each is generated, and built for a board.

Names, profiles and boards are checked here. How a firmware is called comes with its sources, as a
`CipherInterface`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple

from ..errors import InputError
from ..runtime.settings import Option, Settings
from .boards import BOARDS, BoardProject, arm7_project, beaglebone_project
from .codegen.hardening import HARDENED
from .generated import GeneratedCipher
from .schemes import first_order, m4_ciphers, neon_aes
from .schemes.arm import bitsliced, polynomial
from .schemes.arm.frame import SHARES
from .toolchain import SourceProject

Compiler = Annotated[
    str, Option("zig comes with the firmware extra. gnu is the GCC cross-compiler.", "zig|gnu")
]


@dataclass(frozen=True, kw_only=True)
class FirmwareSettings(Settings):
    """Which version of a firmware to compile. What is left out takes that firmware's default."""

    shares: Annotated[
        int | None,
        Option(
            "The number of shares. A cipher that takes 2 to 10 has 2 by default. For a cipher in "
            "32 shares, 2, 4, 8 or 16 give a reduced version, which is for evaluation only.",
            "D",
        ),
    ] = None
    random_bits: Annotated[
        int | None,
        Option(
            "Weaken a cipher in 32 shares, for evaluation only: keep just so many bits of each "
            "random word. It then leaks at that order.",
            "2|4",
        ),
    ] = None
    profile: Annotated[
        str | None,
        Option(
            "The version of the code. The default, hardened, keeps shares apart in registers and "
            "on buses. The others follow the papers, and do not. The NEON and bitsliced ciphers "
            "have paper, which refreshes before each AND, and lean, which does so only where it "
            "must. The ciphers in 32 shares have paper, and fg-present has cprr. For rp-aes, "
            "khl-aes and sbox, name a field multiplication: binary-v1, binary-v2, exp-log-v1, "
            "exp-log-v2, karatsuba, half-table or full-table. The first-order schemes have "
            "algorithm-4, original, algorithm-3 and efficient, all in C.",
            "P",
        ),
    ] = None
    board: Annotated[
        str | None,
        Option(
            "The Cortex-M4 board: stm32f4, sam4c or qemu. A cipher that takes 2 to 10 shares is "
            "by default built for arm7, which is ARM state and runs in the emulator alone.",
            "B",
        ),
    ] = None
    compiler: Compiler = "zig"

    @property
    def version(self) -> dict[str, Any]:
        """The arguments of `program`."""
        return {key: getattr(self, key) for key in ("shares", "profile", "random_bits", "board")}


class Board(NamedTuple):
    cpu: str
    project: Callable[[GeneratedCipher], SourceProject]


@dataclass(frozen=True)
class FirmwareFamily:
    """Firmware from one generator. The first of `profiles` and of `boards` is the default.

    The second profile is the same scheme without hardening. `generate` takes a name, a profile
    and, by keyword, those of its `options` that were given. `shares` lists what that option may be,
    and is empty where the name fixes it.
    """

    names: tuple[str, ...]
    profiles: tuple[str, ...]
    options: tuple[str, ...]
    generate: Callable[..., GeneratedCipher]
    boards: Mapping[str, Board]
    shares: tuple[int, ...] = ()

    def profile(self, name: str, given: str | None) -> str:
        """Return the profile that was given for one of `names`, or else the default."""
        if given not in (None, *self.profiles):
            raise InputError(
                f"{name} has no profile '{given}'. Choose from {', '.join(self.profiles)}."
            )
        return given or self.profiles[0]


BEAGLEBONE = {"beaglebone": Board("cortex-a8", beaglebone_project)}
CORTEX_M4 = {name: Board("cortex-m4", partial(BoardProject, board=name)) for name in BOARDS}
ARM = {"arm7": Board("arm7", arm7_project), **CORTEX_M4}
ARM_SCHEMES = (*polynomial.SCHEMES, *bitsliced.SCHEMES)

FAMILIES = (
    FirmwareFamily(neon_aes.VARIANTS, neon_aes.PROFILES, (), neon_aes.generate, BEAGLEBONE),
    FirmwareFamily(
        m4_ciphers.VARIANTS,
        m4_ciphers.PROFILES,
        ("shares", "random_bits"),
        m4_ciphers.generate,
        CORTEX_M4,
        m4_ciphers.SHARES,
    ),
    *(
        FirmwareFamily((each.name,), each.profiles, ("shares",), each.generate, ARM, tuple(SHARES))
        for each in ARM_SCHEMES
    ),
    FirmwareFamily(
        first_order.VARIANTS, (HARDENED, *first_order.PROFILES), (), first_order.generate, CORTEX_M4
    ),
)
NAMES = tuple(name for family in FAMILIES for name in family.names)
# These handle a value's shares one after another, so that no one sample sees them all.
SHARES_APART = (*(scheme.name for scheme in ARM_SCHEMES), *first_order.VARIANTS)


class BoardProgram(NamedTuple):
    """A cipher with a board's code."""

    cipher: GeneratedCipher
    board: str
    cpu: str
    project: SourceProject


def family_of(name: str) -> FirmwareFamily:
    for family in FAMILIES:
        if name in family.names:
            return family
    raise InputError(f"there is no firmware '{name}'. Choose from {', '.join(NAMES)}.")


def program(
    name: str,
    profile: str | None = None,
    *,
    shares: int | None = None,
    random_bits: int | None = None,
    board: str | None = None,
) -> BoardProgram:
    """Generate one of `NAMES`. What is left out takes that firmware's default."""
    family = family_of(name)
    board = next(iter(family.boards)) if board is None else board
    if board not in family.boards:
        raise InputError(
            f"there is no board '{board}' for {name}. Choose from {', '.join(family.boards)}."
        )
    if random_bits is not None and "random_bits" not in family.options:
        raise InputError(f"{name} has no version with fewer random bits. Leave out --random-bits.")
    given = {"shares": shares, "random_bits": random_bits}
    options = {key: given[key] for key in family.options if given[key] is not None}
    cipher = family.generate(name, family.profile(name, profile), **options)
    if shares not in (None, cipher.shares):
        raise InputError(
            f"{name} has {cipher.shares} shares, not {shares}. Leave out --shares, and "
            f"choose by name: {', '.join(family.names)}."
        )
    cpu, project = family.boards[board]
    return BoardProgram(cipher, board, cpu, project(cipher))
