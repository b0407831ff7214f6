import functools
import select
import subprocess
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from leakgauge.acquisition.config import TargetConfig
from leakgauge.acquisition.drivers.tcp_target import TcpTarget
from leakgauge.firmware import boards

from .neon_builds import generated


@pytest.fixture(scope="session")
def qemu(system_program):
    return [system_program("qemu-arm"), "-cpu", "cortex-a8"]


@pytest.fixture(scope="session")
def agent_elf(tmp_path_factory):
    """Build an agent, once. Each edit is a file's name, a text in it, and what replaces that."""

    @functools.cache
    def build(name="neon-aes-4", profile="lean", *, edits=(), compiler="zig"):
        project = boards.beaglebone_project(generated(name, profile))
        for file, old, new in edits:
            assert project.files[file].count(old) == 1, (file, old)
            project.files[file] = project.files[file].replace(old, new)
        return project.build(tmp_path_factory.mktemp("agent"), compiler)

    return build


@pytest.fixture
def run_agent(qemu, agent_elf):
    """Run an agent that is expected to exit."""

    def run(*flags, elf=None):
        command = [*qemu, elf or agent_elf(), *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    return run


@pytest.fixture
def start_agent(qemu, agent_elf, tmp_path_factory):
    """Start an agent on loopback, and connect the product's driver to it."""
    with ExitStack() as stack:

        def start(*flags, elf=None, pin=None, emulator=()):
            folder = tmp_path_factory.mktemp("run")
            edges, errors = folder / "edges", folder / "errors"
            trigger = ["--pin", pin] if pin else ["--stand-in", edges]
            command = [*qemu, *emulator, elf or agent_elf(), "--listen", "127.0.0.1:0", *trigger]
            with errors.open("wb") as file:
                process = subprocess.Popen(
                    [*command, *flags], stdout=subprocess.PIPE, stderr=file, text=True
                )
            stack.enter_context(process)
            stack.callback(process.kill)
            assert select.select([process.stdout], [], [], 30)[0], "the agent is silent"
            line = process.stdout.readline()
            assert line.startswith("listening on 127.0.0.1:"), errors.read_text()
            address = line.split()[-1]

            def connect():
                config = TargetConfig(address=address, timeout=60)
                return stack.enter_context(closing(TcpTarget(config)))

            return SimpleNamespace(
                process=process,
                port=int(address.rpartition(":")[2]),
                connect=connect,
                target=connect(),
                edges=edges.read_text,
                errors=errors.read_bytes,
            )

        yield start
