"""The paper's platform: ARM state on an ARM7. Its ELF is for the emulator alone."""

from ..generated import Generated
from ..project import Project
from ..sources import packaged
from ..toolchain import ARM7


def project(cipher: Generated) -> Project:
    """Return the cipher with a start, and a `masked_random` to stand in for."""
    sources = {**cipher.files, "arm7.c": packaged("arm/templates/arm7.c")}
    return Project("firmware.elf", ARM7, sources)
