"""Serves the virtual scope and target on loopback, joined by a trigger line."""

import socket
import struct
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Self

import numpy as np

from ..errors import BenchError, InputError
from ..runtime.output import uninterrupted
from .cipher import load_cipher
from .config import CaptureConfig
from .protocol import receive
from .virtual.config import InjectedFaults
from .virtual.scope import VirtualScope
from .virtual.signal import make_signal
from .virtual.target import VirtualTarget

# VICP, the protocol of a LeCroy on a LAN.
PORT = 1861
VERSION = 1
HEADER = struct.Struct(">BBBxI")  # Flags, version, sequence number, length of the payload.
DATA, CLEAR, END = 0x80, 0x10, 0x01
LONGEST_MESSAGE = 1 << 16
PACKET_BYTES = 1 << 17

LOOPBACK_HOSTS = [f"127.0.0.{last}" for last in range(1, 255)]
RESUMED = 1 << 16


class Listener:
    """Listens from the moment it is made. `serve` ends a connection by returning or by OSError."""

    def __init__(self, host: str, port: int, serve: Callable[[socket.socket], None]) -> None:
        # This leaves SO_REUSEADDR off on Windows, where it would take over a port in use.
        self._socket = socket.create_server((host, port))
        self.host, self.port = host, self._socket.getsockname()[1]
        self._serve = serve
        self._clients: dict[threading.Thread, socket.socket] = {}
        self._closing = threading.Event()
        self._acceptor = threading.Thread(target=self._accept, name="virtual bench", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        self._closing.set()
        if self._acceptor.is_alive():
            with socket.socket() as caller:  # Only a connection wakes `accept` on every system.
                caller.connect_ex((self.host, self.port))
        self._acceptor.join()
        self._socket.close()
        for thread, connection in self._clients.items():
            # It takes the first to wake a blocked thread on Linux, and the second on Windows.
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()
            thread.join()

    def _accept(self) -> None:
        while not self._closing.is_set():
            try:
                connection, _ = self._socket.accept()
            except ConnectionError:
                continue
            if self._closing.is_set():
                connection.close()
                return
            thread = threading.Thread(
                target=self._run, args=(connection,), name="virtual bench client", daemon=True
            )
            self._clients = {t: client for t, client in self._clients.items() if t.is_alive()}
            self._clients[thread] = connection
            thread.start()

    def _run(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._serve(connection)


def serve_vicp(connection: socket.socket, execute: Callable[[str], bytes]) -> None:
    """Pass each whole message to `execute`, and send what it returns. Garbage ends the link."""
    message = b""
    while True:
        flags, version, sequence, length = HEADER.unpack(receive(connection, HEADER.size))
        if flags & CLEAR:
            message = b""
        if version != VERSION or len(message) + length > LONGEST_MESSAGE:
            return
        message += receive(connection, length)
        if flags & END:
            reply, message = execute(message.decode("ascii", "replace")), b""
            for start in range(0, len(reply), PACKET_BYTES):
                piece = memoryview(reply)[start : start + PACKET_BYTES]
                flags = DATA | END * (start + PACKET_BYTES >= len(reply))
                connection.sendall(HEADER.pack(flags, VERSION, sequence, len(piece)) + piece)


class VirtualBench:
    """Serves a config's modelled bench on loopback, for the length of a `with` block.

    `scope_address` and `target_address` are what `scope.address` and `target.address` take.
    With another `first_trace`, the same seed gives other masks and noise, as a resume needs.
    """

    scope_address: str
    target_address: str

    def __init__(self, config: CaptureConfig, *, first_trace: int = 0) -> None:
        if config.virtual is None:
            raise InputError(
                "the config has no [virtual] section, so there is no modelled bench to serve. "
                "Add one; it may be empty."
            )
        self._config = config.virtual
        self._seed = config.campaign.seed if config.virtual.seed is None else config.virtual.seed
        self._cipher, self._first_trace = load_cipher(config.campaign.cipher), first_trace
        self._running = ExitStack()

    def __enter__(self) -> Self:
        # Each child adds to this key, so no two parts of a campaign share a stream.
        key = (RESUMED, self._first_trace) if self._first_trace else ()
        leakage, *faults = np.random.SeedSequence(self._seed, spawn_key=key).spawn(3)
        model = make_signal(self._config, leakage, self._cipher)
        scope_faults, target_faults = (InjectedFaults(self._config, seed) for seed in faults)
        scope = VirtualScope(scope_faults, model.n_samples)
        target = VirtualTarget(model, scope.trigger, target_faults)
        with ExitStack() as stack:
            with uninterrupted():
                serve_scope = partial(serve_vicp, execute=scope.execute)
                host = stack.enter_context(closing(listen_for_vicp(serve_scope))).host
                port = stack.enter_context(closing(Listener(host, 0, target.serve))).port
                stack.callback(scope.power_off)
            self.scope_address, self.target_address = host, f"{host}:{port}"
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with uninterrupted():
            self._running.close()


def listen_for_vicp(serve: Callable[[socket.socket], None]) -> Listener:
    """pyvisa-py reaches VICP on one port only, so each bench takes an address of its own."""
    for host in LOOPBACK_HOSTS:
        with suppress(OSError):
            return Listener(host, PORT, serve)
    raise BenchError(
        f"the virtual scope cannot listen on port {PORT} of any loopback address. Stop the "
        "other virtual bench; on macOS, `sudo ifconfig lo0 alias 127.0.0.2` makes room for two."
    )
