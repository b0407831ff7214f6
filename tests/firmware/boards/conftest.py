import functools
import socket
import subprocess
from contextlib import ExitStack, closing

import pytest

from leakgauge.acquisition.drivers.config import TargetConfig
from leakgauge.acquisition.drivers.simpleserial.port import SerialPort
from leakgauge.acquisition.drivers.simpleserial.target import SimpleSerialTarget
from leakgauge.firmware import boards
from leakgauge.firmware.schemes import m4_ciphers

from .stand_in import CIPHER


@pytest.fixture(params=["zig", pytest.param("gnu", marks=pytest.mark.slow)])
def compiler(request, system_program):
    if request.param == "gnu":
        system_program("arm-linux-gnueabihf-gcc")
    return request.param


@pytest.fixture(scope="session")
def firmware_elf(tmp_path_factory):
    """Build a firmware, once. Each edit is a file's name, a text in it, and what replaces that."""

    @functools.cache
    def build(board, name=None, *, profile="paper", edits=(), compiler="zig", **options):
        project = boards.BoardProject(
            m4_ciphers.generate(name, profile, **options) if name else CIPHER, board
        )
        for file, old, new in edits:
            assert project.files[file].count(old) == 1, (file, old)
            project.files[file] = project.files[file].replace(old, new)
        return project.build(tmp_path_factory.mktemp(board), compiler)

    return build


@pytest.fixture
def boot(system_program):
    """Start QEMU with its UART on loopback, and connect the product's driver to it."""
    with ExitStack() as stack:

        def start(image, machine="mps2-an386", flags=("-semihosting",)):
            # QEMU inherits the listening socket, so no other process can take the port first.
            with socket.create_server(("127.0.0.1", 0)) as listener:
                uart = f"socket,id=uart,fd={listener.fileno()},server=on,wait=off,nodelay=on"
                command = [system_program("qemu-system-arm"), "-M", machine, "-kernel", image]
                command += ["-nodefaults", "-display", "none", *flags]
                command += ["-chardev", uart, "-serial", "chardev:uart"]
                process = subprocess.Popen(command, pass_fds=[listener.fileno()])
                url = f"socket://127.0.0.1:{listener.getsockname()[1]}"
            stack.enter_context(process)
            stack.callback(process.kill)
            config = TargetConfig(driver="simpleserial", hello=True, timeout=60)
            port = stack.enter_context(closing(SerialPort(url, 230_400, config.timeout)))
            return SimpleSerialTarget(config, port)

        yield start
