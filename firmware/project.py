"""A folder of sources for one program, which `make` builds as well as `compile_elf`."""

from collections.abc import Mapping
from pathlib import Path

from . import toolchain
from .sources import COMPILED, INCLUDED, packaged, packaged_folder


class Project:
    """`files` are the `sources`, the C that all platforms share, and a Makefile."""

    def __init__(
        self,
        elf: str,
        cpu: toolchain.Cpu,
        sources: Mapping[str, str],
        linker_script: str | None = None,
    ) -> None:
        self.elf, self._cpu, self._linker_script = elf, cpu, linker_script
        self.outputs: tuple[str, ...] = (elf,)
        self.files = {**packaged_folder("."), **sources}
        self.files["Makefile"] = self._makefile()

    def build(self, folder: Path, compiler: str = "zig") -> Path:
        """Write the files into `folder`, make the `outputs` there, and return the ELF's path."""
        for name, text in self.files.items():
            (folder / name).write_text(text, encoding="utf-8", newline="\n")
        return toolchain.compile_elf(
            folder,
            [name for name in self._named(COMPILED) if name != toolchain.SUPPORT],
            folder / self.elf,
            entry="_start",
            compiler=compiler,
            cpu=self._cpu,
            linker_script=self._linker_script,
        )

    def _named(self, endings: tuple[str, ...]) -> list[str]:
        return sorted(name for name in self.files if name.endswith(endings))

    def _makefile(self) -> str:
        script = toolchain.script_flags(self._linker_script, Path())
        fields = {
            "ELF": [self.elf],
            "GCC": [self._cpu.gcc],
            "CPU_FLAGS": self._cpu.flags,
            "COMPILE_FLAGS": toolchain.COMPILE_FLAGS,
            "LINK_FLAGS": [*toolchain.GNU_LINK_FLAGS, *(f"-Wl,{flag}" for flag in script)],
            "SOURCES": self._named(COMPILED),
            "INCLUDED": self._named(INCLUDED),
        }
        makefile = packaged("project.mk")
        for field, words in fields.items():
            makefile = makefile.replace(f"@{field}@", " ".join(words))
        return makefile
