"""Bare Cortex-M4 firmware that serves a masked cipher over SimpleSerial. Not run on hardware."""

from pathlib import Path

from ...ciphers import CIPHERS
from ..generated import Generated
from ..project import Project
from ..sources import packaged, packaged_folder
from ..toolchain import CORTEX_M4, Cpu
from .images import flash_image, intel_hex

BOARDS = ("stm32f4", "sam4c", "qemu")
OUTPUTS = ELF, _HEX, _BIN = "firmware.elf", "firmware.hex", "firmware.bin"

# The SAM4C's first core has no floating-point unit, and a compiler may park integers in one.
_CPU = Cpu(CORTEX_M4.triple, ("-mcpu=cortex-m4", "-mfloat-abi=soft", "-mthumb"))


class BoardProject(Project):
    """A cipher with the server and one of `BOARDS`. It also makes the images for the flash."""

    def __init__(self, cipher: Generated, board: str) -> None:
        algorithm = CIPHERS[cipher.interface.algorithm]
        sources = {
            **packaged_folder("boards/server"),
            **{name: packaged(f"boards/chips/{name}") for name in (f"{board}.c", f"{board}.ld")},
            **cipher.files,
            "firmware.h": (
                f'#define FIRMWARE "{cipher.title}, board {board}"\n'
                f'#define FIRMWARE_CIPHER "{algorithm.name}"\n'
                # Shares that no random bit reaches protect nothing, and must not enter a bound.
                f"#define FIRMWARE_LIVE_SHARES {cipher.live_shares}\n"
            ),
        }
        super().__init__(ELF, _CPU, sources, f"{board}.ld")
        self.outputs = OUTPUTS
        self.files["Makefile"] += packaged("boards/images.mk")

    def build(self, folder: Path, compiler: str = "zig") -> Path:
        elf = super().build(folder, compiler)
        start, image = flash_image(elf)
        (folder / _HEX).write_text(intel_hex(start, image), encoding="ascii", newline="\n")
        (folder / _BIN).write_bytes(image)
        return elf
