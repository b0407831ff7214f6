"""The bytes of the target protocol, for both of its ends. See docs/reference/target-protocol.md."""

import socket
import struct
import time
from enum import IntEnum

import numpy as np

from .instruments import Ability, Hello, Request

MAGIC = b"LG"
VERSION = 1
LONGEST_TEXT = 256

HEADER = struct.Struct("<2sBBI")  # Magic, version, command or status, length of the payload.
HELLO = struct.Struct("<16sIIIHHHH")
BATCH = struct.Struct("<II")  # Flags, number of inputs.

REQUEST_FLAGS = Ability.KEY_EACH | Ability.MASKS_OFF | Ability.MASKS_GIVEN | Ability.FIRST_ROUND


class Command(IntEnum):
    HELLO = 1
    ENCRYPT = 2


class Status(IntEnum):
    OK = 0
    BAD_FRAME = 1
    BAD_VERSION = 2
    UNKNOWN_COMMAND = 3
    BAD_LENGTH = 4
    UNSUPPORTED_FLAGS = 5
    BAD_COUNT = 6
    TARGET_FAILED = 7


class MalformedError(Exception):
    """A message that breaks the protocol, with the status that a target answers it by."""

    def __init__(self, status: Status, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def frame(code: int, payload: bytes = b"") -> bytes:
    """Return a request (`code` is a command) or a reply (`code` is a status)."""
    return HEADER.pack(MAGIC, VERSION, code, len(payload)) + payload


def receive_frame(
    connection: socket.socket, longest: int, deadline: float | None = None
) -> tuple[int, bytes]:
    """Return the code and the payload of the next frame, if that has at most `longest` bytes."""
    header = receive(connection, HEADER.size, deadline)
    magic, version, code, length = HEADER.unpack(header)
    if magic != MAGIC:
        raise MalformedError(Status.BAD_FRAME, f"a frame opens with {header!r}, not with 'LG'")
    if version != VERSION:
        raise MalformedError(Status.BAD_VERSION, f"a frame is of version {version}, not {VERSION}")
    if length > longest:
        raise MalformedError(
            Status.BAD_FRAME, f"a frame announces {length:,} bytes, where {longest:,} is the most"
        )
    return code, receive(connection, length, deadline)


def receive(connection: socket.socket, count: int, deadline: float | None = None) -> bytes:
    """Return exactly `count` bytes, by `deadline` on the monotonic clock."""
    received = bytearray()
    while len(received) < count:
        if deadline is not None:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            connection.settimeout(left)
        piece = connection.recv(min(count - len(received), 1 << 20))
        if not piece:
            raise ConnectionError("the other end closed the connection")
        received += piece
    return bytes(received)


def pack_hello(hello: Hello) -> bytes:
    fixed = HELLO.pack(
        hello.cipher.encode("ascii", "replace"),
        hello.abilities,
        hello.max_inputs,
        hello.mask_bytes,
        hello.block_bytes,
        hello.key_bytes,
        hello.shares,
        hello.output_bytes,
    )
    return fixed + hello.description.encode()[:LONGEST_TEXT]


def unpack_hello(payload: bytes) -> Hello:
    if len(payload) < HELLO.size:
        raise MalformedError(
            Status.BAD_LENGTH, f"its hello has {len(payload)} bytes, not {HELLO.size} or more"
        )
    cipher, abilities, max_inputs, mask_bytes, *sizes = HELLO.unpack_from(payload)
    block, key, shares, output = sizes
    if not (max_inputs and block and shares):
        raise MalformedError(
            Status.BAD_COUNT,
            f"its hello announces {shares} shares, blocks of {block} bytes "
            f"and {max_inputs} inputs a batch",
        )
    return Hello(
        cipher=printable(cipher),
        block_bytes=block,
        key_bytes=key,
        shares=shares,
        mask_bytes=mask_bytes,
        max_inputs=max_inputs,
        abilities=Ability(abilities),
        description=printable(payload[HELLO.size :]),
        output_bytes=output,
    )


def pack_request(request: Request) -> bytes:
    shared_key, fields = request.key.tobytes(), [request.plaintexts]
    if Ability.KEY_EACH in request.needs:
        shared_key, fields = b"", [request.key, request.plaintexts]
    if request.masks is not None:
        fields.append(request.masks)
    records = np.hstack(fields).tobytes()
    return BATCH.pack(request.needs, len(request.plaintexts)) + shared_key + records


def unpack_request(payload: bytes, hello: Hello) -> Request:
    """Read a request as the target that sent `hello` does."""
    if len(payload) < BATCH.size:
        raise MalformedError(Status.BAD_LENGTH, "the request ends before its count of inputs")
    flags, count = BATCH.unpack_from(payload)
    contradictory = flags & Ability.MASKS_OFF and flags & Ability.MASKS_GIVEN
    if contradictory or flags & ~int(hello.abilities & REQUEST_FLAGS):
        raise MalformedError(Status.UNSUPPORTED_FLAGS, f"flags {flags:#x} cannot be served")
    if not 1 <= count <= hello.max_inputs:
        raise MalformedError(Status.BAD_COUNT, f"a batch has 1 to {hello.max_inputs} inputs")
    own_key = hello.key_bytes if flags & Ability.KEY_EACH else 0
    mask_bytes = hello.mask_bytes if flags & Ability.MASKS_GIVEN else 0
    shared_key = hello.key_bytes - own_key
    expected = BATCH.size + shared_key + count * (own_key + hello.block_bytes + mask_bytes)
    if len(payload) != expected:
        raise MalformedError(Status.BAD_LENGTH, f"{count} inputs take {expected} bytes")
    body = np.frombuffer(payload, np.uint8, offset=BATCH.size)
    records = body[shared_key:].reshape(count, -1)
    keys, plaintexts, masks = np.hsplit(records, [own_key, own_key + hello.block_bytes])
    return Request(
        plaintexts,
        keys if own_key else body[:shared_key],
        masks_off=bool(flags & Ability.MASKS_OFF),
        masks=masks if flags & Ability.MASKS_GIVEN else None,
        first_round=bool(flags & Ability.FIRST_ROUND),
    )


def longest_request(hello: Hello) -> int:
    return BATCH.size + hello.max_inputs * (hello.key_bytes + hello.block_bytes + hello.mask_bytes)


def printable(text: bytes) -> str:
    """Decode an instrument's text so that it is fit for a one-line message."""
    decoded = text.partition(b"\0")[0].decode(errors="replace")
    return "".join(letter if letter.isprintable() else " " for letter in decoded).strip()
