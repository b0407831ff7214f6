import importlib.util
import os
import threading
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest

from leakgauge.acquisition import protocol
from leakgauge.acquisition.drivers.chipwhisperer import board
from leakgauge.acquisition.drivers.config import ScopeConfig, TargetConfig
from leakgauge.acquisition.drivers.opening import open_instruments
from leakgauge.acquisition.drivers.tcp_target import TcpTarget
from leakgauge.acquisition.instruments import Ability, Hello, Request

from .modelled_chipwhisperer import UsbContext, make_chipwhisperer
from .modelled_cw305 import CW305
from .modelled_picoscope import install_picoscope
from .modelled_program import Program, encrypt
from .modelled_scpi import SCPI_SCOPES, serve_vxi11


@pytest.fixture(scope="session")
def vendor_package():
    """Import a maker's package, or skip. CI installs them, so there a missing one is a failure."""

    def find(name):
        if importlib.util.find_spec(name) is None:
            reason = f"{name} is not installed; CONTRIBUTING.md says how to add it for the tests"
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
        return importlib.import_module(name)

    return find


@pytest.fixture
def plug_chipwhisperer(vendor_package, monkeypatch):
    """Put a modelled device behind libusb. All of the maker's library runs above it."""
    vendor_package("chipwhisperer")
    devices = []
    monkeypatch.setattr("usb1.USBContext", lambda: UsbContext(devices))
    # The library waits seconds for its hardware to settle.
    sleep, tester = time.sleep, threading.get_ident()
    monkeypatch.setattr(time, "sleep", lambda s: sleep(0 if threading.get_ident() == tester else s))
    # The modelled program has answered by the time that a write returns.
    monkeypatch.setattr(board, "POLL_SECONDS", 0.002)

    def plug(model, serial="5001", version="2.1"):
        device = CW305(serial) if model == "CW305" else make_chipwhisperer(model, serial)
        device.program = Program(version, device.trigger)
        devices.append(device)
        return device

    return plug


@pytest.fixture
def plug_picoscope(vendor_package, monkeypatch):
    """Put a modelled device in place of the C library that the maker's wrapper loads."""
    vendor_package("picosdk")
    return lambda series: install_picoscope(series, monkeypatch)


@pytest.fixture
def plug_scpi(listen):
    """Serve a modelled Keysight or Tektronix. Return its config, and the device."""

    def plug(kind, **habits):
        driver, model, usual = SCPI_SCOPES[kind]
        device = model(**usual | habits)
        address = listen(lambda connection: serve_vxi11(connection, device.execute))
        # With its port, VXI-11 needs no port mapper.
        return {"driver": driver, "address": address.replace(":", ",")}, device

    return plug


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def start(scope, target, **keys):
            opened = open_instruments(ScopeConfig(**scope), TargetConfig(**target), **keys)
            return stack.enter_context(opened)

        yield start


@pytest.fixture
def serial_url(listen):
    """Serve a modelled program's serial line, as an emulator does."""

    def start(program):
        def serve(connection):
            while data := connection.recv(4096):
                connection.sendall(program.feed(data))

        return f"socket://{listen(serve)}"

    return start


@pytest.fixture
def tcp_target(listen):
    """Serve the target protocol, with the trigger wired to a function. Return its config."""
    hello = Hello("aes-128", 16, 16, 1, 0, 1000, Ability.MODELLED, "modelled")

    def start(trigger):
        def serve(connection):
            while True:
                command, payload = protocol.receive_frame(connection, 1 << 20)
                reply = protocol.pack_hello(hello)
                if command == protocol.Command.ENCRYPT:
                    request = protocol.unpack_request(payload, hello)
                    key, blocks = request.key.tobytes(), [bytes(row) for row in request.plaintexts]
                    for block in blocks:
                        trigger(block, key)
                    reply = encrypt(b"".join(blocks), key)
                connection.sendall(protocol.frame(protocol.Status.OK, reply))

        return {"address": listen(serve)}

    return start


@pytest.fixture
def virtual_lecroy(bench):
    """Return the virtual scope's config, and a function that triggers it."""
    with closing(TcpTarget(TargetConfig(address=bench.target_address))) as source:

        def trigger(block, key):
            source.encrypt(Request(np.frombuffer(block, np.uint8)[None], np.frombuffer(key, "u1")))

        yield {"address": bench.scope_address}, trigger
