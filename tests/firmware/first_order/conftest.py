import os
import subprocess

import pytest

from leakgauge.firmware.schemes import first_order


@pytest.fixture
def sources(tmp_path):
    """Write a scheme's files. Each edit is a file's name, a text in it, and what replaces that."""

    def write(name, profile, edits=()):
        files = first_order.generate(name, profile).files
        for file, old, new in edits:
            assert old in files[file]
            files[file] = files[file].replace(old, new)
        for file, text in files.items():
            (tmp_path / file).write_text(text, encoding="utf-8")
        return tmp_path

    return write


@pytest.fixture
def make(system_program):
    def run(folder, *words, needs):
        for program in needs:
            system_program(program)
        if "avr-gcc" in needs and not os.environ.get("CI"):
            # Some systems package the compiler apart from its library.
            found = subprocess.check_output(["avr-gcc", "-print-file-name=libc.a"], text=True)
            if found.strip() == "libc.a":
                pytest.skip("avr-libc is not installed")
        command = [system_program("make"), "-s", "-f", "portable.mk", *words]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)

    return run
