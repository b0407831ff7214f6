"""The BeagleBone's agent: a Linux program that serves a masked cipher to a capture."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from .. import toolchain
from ..neon import Generated
from ..toolchain import CORTEX_A8

__all__ = ["ELF", "build_agent", "project_files"]

ELF = "agent.elf"
_COMPILED = (".c", ".S")


def project_files(cipher: Generated) -> dict[str, str]:
    """Return, by name, the files of a folder that `make` builds: `cipher`'s and the agent's."""
    packaged = resources.files(__name__)
    files = {
        entry.name: entry.read_text("utf-8")
        for entry in packaged.iterdir()
        if entry.name.endswith((*_COMPILED, ".h"))
    }
    files |= cipher.files
    files["firmware.h"] = f'#define FIRMWARE "{cipher.name}, profile {cipher.profile}"\n'
    files[toolchain.SUPPORT] = toolchain.support_source()
    fields = {
        "ELF": [ELF],
        "GCC": [CORTEX_A8.gcc],
        "CPU_FLAGS": CORTEX_A8.flags,
        "COMPILE_FLAGS": toolchain.COMPILE_FLAGS,
        "LINK_FLAGS": toolchain.GNU_LINK_FLAGS,
        "SOURCES": sorted(name for name in files if name.endswith(_COMPILED)),
        "HEADERS": sorted(name for name in files if name.endswith(".h")),
    }
    makefile = packaged.joinpath("agent.mk").read_text("utf-8")
    for field, words in fields.items():
        makefile = makefile.replace(f"@{field}@", " ".join(words))
    return {**files, "Makefile": makefile}


def build_agent(files: Mapping[str, str], folder: Path, *, compiler: str = "zig") -> Path:
    """Write `project_files` into `folder`, compile them there, and return the ELF's path."""
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    sources = sorted(name for name in set(files) - {toolchain.SUPPORT} if name.endswith(_COMPILED))
    return toolchain.compile_elf(folder, sources, folder / ELF, entry="_start", compiler=compiler)
