"""The BeagleBone's agent: a Linux program that serves a masked cipher to a capture."""

from ..generated import Generated
from ..project import Project
from ..sources import packaged_folder
from ..toolchain import CORTEX_A8


def project(cipher: Generated) -> Project:
    name = f'#define FIRMWARE "{cipher.name}, profile {cipher.profile}"\n'
    sources = {**packaged_folder("beaglebone"), **cipher.files, "firmware.h": name}
    return Project("agent.elf", CORTEX_A8, sources)
