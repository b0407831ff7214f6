"""Joins the virtual scope and target by a trigger line, and serves both on loopback."""

import socket
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Self

import numpy as np

from ...errors import BenchError, InputError
from ...traces.staging import uninterrupted
from ..campaigns.cipher import load_cipher
from ..config import CaptureConfig
from . import vicp
from .faults import Faults
from .leakage.signal import make_signal, target_cipher
from .listener import Listener
from .scope import VirtualScope
from .target import VirtualTarget

LOOPBACK_HOSTS = [f"127.0.0.{last}" for last in range(1, 255)]
RESUMED = 1 << 16


class VirtualBench:
    """Serves a modelled bench, in threads, for the length of a `with` block.

    `scope_address` and `target_address` are what `scope.address` and `target.address` take.
    A bench for a campaign's later traces gets their `first_trace`, and so other masks and noise.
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
        cipher = target_cipher(self._config, self._cipher)
        model = make_signal(self._config, leakage, cipher)
        scope_faults, target_faults = (Faults(self._config, seed) for seed in faults)
        scope = VirtualScope(scope_faults, model.n_samples)
        target = VirtualTarget(model, scope.trigger, cipher, target_faults)
        with ExitStack() as stack:
            with uninterrupted():
                serve_scope = partial(vicp.serve_vicp, execute=scope.execute)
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
            return Listener(host, vicp.PORT, serve)
    raise BenchError(
        f"the virtual scope cannot listen on port {vicp.PORT} of any loopback address. Stop the "
        "other virtual bench; on macOS, `sudo ifconfig lo0 alias 127.0.0.2` makes room for two."
    )
