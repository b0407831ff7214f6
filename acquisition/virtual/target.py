"""The target's end of the target protocol, in front of a leakage model."""

import socket
import threading
import time
from collections.abc import Callable

import numpy as np

from ...errors import InputError
from .. import protocol
from ..instruments import Ability, Hello, Request
from ..protocol import Command, MalformedError, Status
from .config import InjectedFaults
from .signal import Signal

MAX_INPUTS = 4096
LINGER_SECONDS = 1.0


class VirtualTarget:
    """Encrypts, and sends the trace of each encryption down the trigger line."""

    def __init__(
        self,
        model: Signal,
        trigger: Callable[[np.ndarray], None],
        faults: InjectedFaults | None = None,
    ) -> None:
        self._model, self._trigger, self._faults = model, trigger, faults or InjectedFaults()
        self._busy = threading.Lock()
        cipher = model.device.cipher
        output_bytes = cipher.column_bytes("ciphertext")
        self.hello = Hello(
            cipher=cipher.name,
            block_bytes=cipher.block_bytes,
            key_bytes=cipher.key_bytes,
            output_bytes=0 if output_bytes == cipher.block_bytes else output_bytes,
            shares=model.device.shares,
            mask_bytes=model.device.mask_bytes,
            max_inputs=MAX_INPUTS,
            # The model's trace covers the first round only, whether that is asked for or not.
            abilities=protocol.REQUEST_FLAGS | Ability.MODELLED,
            description=model.description,
        )

    def serve(self, connection: socket.socket) -> None:
        longest = protocol.longest_request(self.hello)
        while True:
            try:
                command, payload = protocol.receive_frame(connection, longest)
            except MalformedError as error:
                # There is no telling where the next frame starts.
                connection.sendall(_refusal(error))
                _hang_up(connection)
                return
            try:
                reply = protocol.frame(Status.OK, self._answer(command, payload))
            except MalformedError as error:
                reply = _refusal(error)
            except InputError as error:  # From the user's cipher.
                reply = _refusal(MalformedError(Status.TARGET_FAILED, str(error)))
            if command != Command.ENCRYPT or not self._faults.loses_reply():
                connection.sendall(reply)

    def encrypt(self, request: Request) -> np.ndarray:
        with self._busy:
            ciphertexts, traces = self._model.run(request)
            self._trigger(traces)
            wrong = self._faults.among(self._faults.config.wrong_ciphertext, len(ciphertexts))
            ciphertexts[wrong, -1] ^= 1
        return ciphertexts

    def _answer(self, command: int, payload: bytes) -> bytes:
        if command == Command.ENCRYPT:
            return self.encrypt(protocol.unpack_request(payload, self.hello)).tobytes()
        if command != Command.HELLO:
            raise MalformedError(Status.UNKNOWN_COMMAND, f"there is no command {command}")
        if payload:
            raise MalformedError(Status.BAD_LENGTH, "a hello request has no payload")
        return protocol.pack_hello(self.hello)


def _refusal(error: MalformedError) -> bytes:
    return protocol.frame(error.status, str(error).encode()[: protocol.LONGEST_TEXT])


def _hang_up(connection: socket.socket) -> None:
    """Closing on unread bytes resets the connection, which could wipe out the last reply."""
    connection.shutdown(socket.SHUT_WR)
    connection.settimeout(LINGER_SECONDS)
    deadline = time.monotonic() + LINGER_SECONDS
    while time.monotonic() < deadline and connection.recv(1 << 16):
        pass
