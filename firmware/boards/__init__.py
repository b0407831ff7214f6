"""What serves a masked cipher on each board. None of it has been run on hardware.

A bare Cortex-M4 speaks SimpleSerial, and the BeagleBone runs a Linux agent. The ELF for the
paper's ARM7 is for the emulator alone.

The facts about the chips come from these sources:

- STM32F4: addresses from ST's stm32f415xx.h (STMicroelectronics/cmsis_device_f4), the clock
  controller's bits from libopencm3's stm32/f4/rcc.h, and the generator from ST's RM0090, section
  24.4, with its restart from RM0401. The CW308's pins and clock: ChipWhisperer's stm32f4_hal.c.
- SAM4C: Atmel's framework, as kept in avrxml/asf (sam4c16c_0.h and its headers, sam4c/pll.h, pmc.c
  and sam4c_ek.h).
- AM335x: addresses and pin numbers agree with QNX's headers and Adafruit's BBIO.
- Several public copies of the makers' headers agree on the bits of the STM32F4's USART and
  generator, the password of the SAM4C's generator, and the bit that starts the cycle counter.

The STM32F4's PLL limits and pin modes, both chips' values after reset, and the cycle counter's
addresses were not checked against a manual.
"""

from pathlib import Path

from ...ciphers import CIPHERS
from ...errors import require_extra
from ..generated import GeneratedCipher
from ..sources import packaged, packaged_folder
from ..toolchain import ARM7, CORTEX_A8, CORTEX_M4, Cpu, SourceProject

BOARDS = ("stm32f4", "sam4c", "qemu")
OUTPUTS = ELF, _HEX, _BIN = "firmware.elf", "firmware.hex", "firmware.bin"

# The SAM4C's first core has no floating-point unit, and a compiler may park integers in one.
_CPU = Cpu(CORTEX_M4.triple, ("-mcpu=cortex-m4", "-mfloat-abi=soft", "-mthumb"))
_DATA, _END, _UPPER_ADDRESS = 0, 1, 4
_RECORD_BYTES = 16


def flash_image(elf: Path) -> tuple[int, bytes]:
    """Return the address of the first byte that `elf` loads, and all bytes from there."""
    elffile = require_extra("elftools.elf.elffile", "firmware")
    with elf.open("rb") as file:
        segments = elffile.ELFFile(file).iter_segments("PT_LOAD")
        pieces = sorted((each["p_paddr"], each.data()) for each in segments if each["p_filesz"])
    start, image = pieces[0][0], b""
    for address, data in pieces:
        image = image.ljust(address - start, b"\0") + data
    return start, image


def intel_hex(start: int, image: bytes) -> str:
    """Return `image` as Intel HEX. `start` is a multiple of 16.

    >>> intel_hex(0x0800_0000, b"ab").split()
    [':020000040800F2', ':0200000061623B', ':00000001FF']
    """
    records = []
    for offset in range(0, len(image), _RECORD_BYTES):
        upper, lower = divmod(start + offset, 1 << 16)
        if not offset or not lower:
            records.append(_record(_UPPER_ADDRESS, 0, upper.to_bytes(2)))
        records.append(_record(_DATA, lower, image[offset : offset + _RECORD_BYTES]))
    return "".join([*records, _record(_END, 0, b"")])


def _record(kind: int, address: int, data: bytes) -> str:
    body = bytes([len(data), *address.to_bytes(2), kind, *data])
    return f":{body.hex().upper()}{-sum(body) & 0xFF:02X}\n"


class BoardProject(SourceProject):
    """A cipher with the server and one of `BOARDS`. It also makes the images for the flash."""

    def __init__(self, cipher: GeneratedCipher, board: str) -> None:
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


def beaglebone_project(cipher: GeneratedCipher) -> SourceProject:
    name = f'#define FIRMWARE "{cipher.name}, profile {cipher.profile}"\n'
    sources = {**packaged_folder("boards/beaglebone"), **cipher.files, "firmware.h": name}
    return SourceProject("agent.elf", CORTEX_A8, sources)


def arm7_project(cipher: GeneratedCipher) -> SourceProject:
    """Return the cipher with a start, and a `masked_random` to stand in for."""
    sources = {**cipher.files, "arm7.c": packaged("templates/arm/arm7.c")}
    return SourceProject("firmware.elf", ARM7, sources)
