"""A SimpleSerial target, which takes one input at a time. It has not been run on hardware.

Commands go by their letters in version 1.1: k, m, p and v; h is ours.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

import numpy as np
import serial

from ...errors import BenchError
from ..instruments import Ability, Hello, Request
from .config import TargetConfig

POLYNOMIAL = 0x4D  # Some documents still give 0xA6, which version 2.0 had.
MAX_INPUTS = 65_535
HELLO_FORMAT = 1
FIRMWARE_ERRORS = {
    16: "it has no source of masks. If its generator fails again after a reset, check its supply; "
    "start QEMU with -semihosting",
    17: "it has no key, so it has been reset since it was given one. Check its supply",
    18: "its clock did not start. Check the clock's wire or crystal, then reset it",
}
POLL_SECONDS = 0.05
LONGEST_FRAME = 512
MOST_OLD_FRAMES = 512
GREETING_SECONDS = 0.5
NOTHING = np.empty(0, np.uint8)

Frame = tuple[str, bytes]  # A reply's letter and its data.


class FrameError(Exception):
    """Bytes that are no frame."""


class TextFraming:
    """Version 1.1: a letter, hex digits and a newline."""

    baud = 38_400
    end = b"\n"  # Closes a frame, and occurs nowhere else.
    ack = "z"  # The letter of the frame that ends each reply. Its byte is 0, or an error code.
    version_reply = (("z", b"\x01"),)
    errors = ()  # What the codes from 1 on mean.

    def pack(self, letter: str, data: bytes) -> bytes:
        return f"{letter}{_counted(letter, data).hex()}\n".encode()

    def unpack(self, line: bytes) -> Frame:
        """Read a target's frame, given without its `end`."""
        if not (match := re.fullmatch(rb"([A-Za-z])((?:[0-9A-Fa-f]{2})*)\r?", line)):
            raise FrameError("it is not a letter followed by hex digits")
        return match[1].decode(), bytes.fromhex(match[2].decode())

    def reply_bytes(self, data_bytes: int) -> int:
        """Return the length of a target's frame."""
        return 2 * data_bytes + 2


class BinaryFraming:
    """Version 2.1: command, sub-command (from the host only), length, data and CRC, stuffed."""

    baud, end, ack = 230_400, b"\0", "e"
    version_reply = (("r", b"\x03"), ("e", b"\0"))
    errors = ("unknown command", "bad CRC", "time-out", "wrong length", "stray zero byte")

    def pack(self, letter: str, data: bytes) -> bytes:
        data = _counted(letter, data)
        # The cipher is command 1, and a bit of the sub-command says what the data are.
        codes = {"p": (1, 0x01), "k": (1, 0x02), "m": (1, 0x04)}.get(letter, (ord(letter), 0))
        body = bytes([*codes, len(data)]) + data
        return stuff(body + bytes([crc8(body)])) + self.end

    def unpack(self, line: bytes) -> Frame:
        body = unstuff(line)
        if len(body) < 3 or body[1] != len(body) - 3:
            raise FrameError("it does not have the length that it announces")
        if crc8(body[:-1]) != body[-1]:
            raise FrameError("its CRC is wrong")
        return chr(body[0]), body[2:-1]

    def reply_bytes(self, data_bytes: int) -> int:
        return data_bytes + 5


FRAMINGS: dict[str, TextFraming | BinaryFraming] = {"1.1": TextFraming(), "2.1": BinaryFraming()}


def crc8(data: bytes) -> int:
    """Return the CRC of version 2.1: top bit first, from 0, with no final XOR.

    >>> hex(crc8(b"123456789"))
    '0xc3'
    """
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc << 1 & 0xFF) ^ (POLYNOMIAL if crc & 0x80 else 0)
    return crc


def stuff(body: bytes) -> bytes:
    """COBS, for up to 253 bytes: each run between zeros follows the distance to the next."""
    return b"".join(bytes([len(run) + 1]) + run for run in body.split(b"\0"))


def unstuff(line: bytes) -> bytes:
    runs, start = [], 0
    while start < len(line):
        stop = start + line[start]
        if not start < stop <= len(line):
            raise FrameError("its byte stuffing is broken")
        runs.append(line[start + 1 : stop])
        start = stop
    return b"\0".join(runs)


def _counted(letter: str, data: bytes) -> bytes:
    """Masks alone have no fixed length, and follow a byte that gives it."""
    return bytes([len(data)]) + data if letter == "m" else data


def configured_hello(config: TargetConfig, link: str) -> Hello:
    return Hello(
        cipher=config.cipher,
        block_bytes=config.block_bytes,
        key_bytes=config.key_bytes,
        shares=config.shares,
        mask_bytes=config.mask_bytes,
        max_inputs=MAX_INPUTS,
        abilities=Ability(
            Ability.KEY_EACH * bool(config.key_bytes)
            | Ability.MASKS_GIVEN * bool(config.mask_bytes)
        ),
        description=link,
        output_bytes=config.output_bytes or config.block_bytes,
    )


def firmware_hello(reply: bytes, name: str, link: str) -> Hello:
    """Read the data that answer `h`: six numbers, then two lines of text."""
    cipher, _, description = reply[6:].decode("ascii", "replace").partition("\n")
    if not description or reply[0] != HELLO_FORMAT or not all(reply[1:5]):
        raise foreign_program(name)
    block_bytes, key_bytes, shares, mask_bytes, emulated = reply[1:6]
    abilities = Ability.KEY_EACH | Ability.MASKS_OFF | Ability.MASKS_GIVEN
    return Hello(
        cipher=cipher,
        block_bytes=block_bytes,
        key_bytes=key_bytes,
        shares=shares,
        mask_bytes=mask_bytes,
        max_inputs=MAX_INPUTS,
        abilities=Ability(abilities | Ability.MODELLED * bool(emulated)),
        description=f"{description}, {link}",
        output_bytes=block_bytes,
    )


def foreign_program(name: str) -> BenchError:
    return BenchError(
        f"{name} did not describe itself as firmware from this version of `leakgauge build` does. "
        "Flash that, or leave target.hello out and describe the program in [target]."
    )


class Port(Protocol):
    """A stream of bytes whose every failure is a BenchError."""

    name: str

    def write(self, data: bytes) -> None: ...

    def read(self, most: int) -> bytes:
        """Return `most` bytes, or as many as come within about POLL_SECONDS."""
        ...

    def close(self) -> None: ...


class SerialPort:
    """A serial device or a pyserial URL, at 8 bits, no parity and one stop bit."""

    def __init__(self, port: str, baud: int, timeout: float) -> None:
        self.name = port
        device = str(Path(port).expanduser()) if port.startswith("~") else port
        try:
            self._serial = serial.serial_for_url(
                device, baud, timeout=POLL_SECONDS, do_not_open=True
            )
            self._serial.exclusive = True  # A second reader would take part of each reply.
            if not port.lower().startswith("rfc2217:"):  # That transport refuses the setting.
                self._serial.write_timeout = timeout
            self._serial.open()
        except Exception as error:  # Each transport has exceptions of its own.
            cause = getattr(error.__context__, "strerror", None) or error
            raise BenchError(
                f"cannot open the serial port {port}: {cause}. Check target.port and target.baud, "
                "your right to use the port, and that no other program has it open."
            ) from error

    def write(self, data: bytes) -> None:
        with self._failures():
            self._serial.write(data)

    def read(self, most: int) -> bytes:
        with self._failures():
            return self._serial.read(most)

    def close(self) -> None:
        with suppress(Exception):  # The link may be what failed.
            self._serial.close()

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BenchError(
                f"lost the serial port {self.name}: {error}. Check its cable and its power."
            ) from error


def baud_rate(config: TargetConfig) -> int:
    return config.baud or FRAMINGS[config.version].baud


class SimpleSerialTarget:
    """Gets in step with the target. Unless that has a hello, the config stands in for one."""

    def __init__(self, config: TargetConfig, port: Port, remark: str = "") -> None:
        self.name = f"the target on {port.name}"
        self._config, self._port, self._framing = config, port, FRAMINGS[config.version]
        self._unread = bytearray()
        self._in_step = False
        self._get_in_step()
        link = f"SimpleSerial {config.version} at {baud_rate(config)} baud{remark}"
        self.hello = self._ask_hello(link) if config.hello else configured_hello(config, link)

    def encrypt(self, request: Request) -> np.ndarray:
        if lacking := request.needs & ~self.hello.abilities:
            raise BenchError(f"{self.name} speaks SimpleSerial, which has no {lacking.name}.")
        if not self._in_step:
            self._get_in_step()
        self._in_step = False  # Until every reply has been read.
        own_keys = request.key.ndim == 2
        # Our firmware shares the key under the chosen masks, and drops both after one input.
        masks_first = self._config.hello and (request.masks_off or request.masks is not None)
        # With each request: a target that has been reset falls back to a key of its own.
        if self.hello.key_bytes and not own_keys and not masks_first:
            self._ask("k", request.key)
        outputs = np.empty((len(request.plaintexts), self.hello.output_bytes), np.uint8)
        for row, plaintext in enumerate(request.plaintexts):
            masks = NOTHING if request.masks is None else request.masks[row]
            if masks_first:
                self._ask("m", masks)
            # Also when it is the one before: skipping it would treat the fixed group differently.
            if own_keys or masks_first:
                self._ask("k", request.key[row] if own_keys else request.key)
            if masks.size and not masks_first:
                self._ask("m", masks)
            outputs[row] = np.frombuffer(self._ask("p", plaintext, outputs.shape[1]), np.uint8)
        self._in_step = True
        return outputs

    def close(self) -> None:
        self._port.close()

    def _get_in_step(self) -> None:
        """Discard all that comes before the answer to `v`, so that no old reply meets a new input.

        A target that is still starting misses the question, so it is asked until it answers.
        """
        framing, expected = self._framing, list(self._framing.version_reply)
        deadline = time.monotonic() + self._config.timeout
        frames: list[Frame] = []
        heard = False
        while frames != expected:
            # Two frame ends abort a command that was cut short.
            self._port.write(2 * framing.end + framing.pack("v", b""))
            pause = min(deadline, time.monotonic() + GREETING_SECONDS)
            for _ in range(MOST_OLD_FRAMES):
                if frames == expected or (line := self._line(LONGEST_FRAME, pause)) is None:
                    break
                heard = True
                with suppress(FrameError):
                    frames = [*frames, framing.unpack(line)][-len(expected) :]
            if frames != expected and time.monotonic() >= deadline:
                raise self._unanswered(heard=heard or bool(self._unread))
        # Earlier questions may be answered too.
        while self._port.read(LONGEST_FRAME) and time.monotonic() < deadline:
            pass
        self._unread.clear()
        self._in_step = True

    def _ask_hello(self, link: str) -> Hello:
        what, framing = "the question of what it runs", self._framing
        self._port.write(framing.pack("h", b""))
        deadline = time.monotonic() + self._config.timeout
        kind, reply = self._frame(what, 1, deadline)
        if kind != "r" or self._frame(what, 1, deadline) != (framing.ack, b"\0"):
            raise foreign_program(self.name)
        return firmware_hello(reply, self.name, link)

    def _ask(self, letter: str, data: np.ndarray, reply_bytes: int = 0) -> bytes:
        framing = self._framing
        what = {"k": "a key", "m": "masks", "p": "an input"}[letter]
        self._port.write(framing.pack(letter, data.tobytes()))
        deadline = time.monotonic() + self._config.timeout
        reply = b""
        if reply_bytes:
            kind, reply = self._frame(what, reply_bytes, deadline)
            if (kind, len(reply)) != ("r", reply_bytes):
                raise self._unexpected(what, (kind, reply), f"'r' with {reply_bytes} bytes")
        if (ack := self._frame(what, 1, deadline)) != (framing.ack, b"\0"):
            raise self._unexpected(what, ack, "an acknowledgement")
        return reply

    def _frame(self, what: str, data_bytes: int, deadline: float) -> Frame:
        line = self._line(self._framing.reply_bytes(data_bytes), deadline)
        if line is None:
            raise BenchError(
                f"{self.name} was sent {what}, and did not answer in full within "
                f"{self._config.timeout:g} s. Check its supply and its clock, and that "
                "the lengths in [target], such as block_bytes and key_bytes, suit its program."
            )
        try:
            return self._framing.unpack(line)
        except FrameError as error:
            raise BenchError(
                f"{self.name} was sent {what}, and answered {line[:40]!r}: {error}. "
                "Check the wires, and that target.baud suits its clock."
            ) from error

    def _line(self, likely_bytes: int, deadline: float) -> bytes | None:
        """Return what comes before the next frame end, or None if that is not there in time."""
        is_late = False
        while (end := self._unread.find(self._framing.end)) < 0:
            if is_late:
                return None
            # One more read, in case it was this computer that stalled.
            is_late = time.monotonic() >= deadline
            del self._unread[:-LONGEST_FRAME]
            self._unread += self._port.read(max(1, likely_bytes - len(self._unread)))
        line = bytes(self._unread[:end])
        del self._unread[: end + 1]
        return line

    def _unanswered(self, *, heard: bool) -> BenchError:
        config = self._config
        return BenchError(
            f"{self.name} {'sent other bytes' if heard else 'was silent'} for {config.timeout:g} s "
            f"when asked for its version in SimpleSerial {config.version} at {baud_rate(config)} "
            "baud. Check target.version, its supply, its clock and the wires. A program's baud "
            "rate scales with its clock, so check target.baud too."
        )

    def _unexpected(self, what: str, frame: Frame, expected: str) -> BenchError:
        kind, data = frame
        if kind == self._framing.ack and len(data) == 1 and data[0]:
            if self._config.hello and (cause := FIRMWARE_ERRORS.get(data[0])):
                return BenchError(f"{self.name} was sent {what}, and answered that {cause}.")
            meanings = dict(enumerate(self._framing.errors, 1))
            meaning = meanings.get(data[0], "a code of its program's own")
            answer = f"error {data[0]} ({meaning})"
        else:
            answer = f"{kind!r} with {len(data)} bytes, not {expected}"
        return BenchError(
            f"{self.name} was sent {what}, and answered {answer}. Check the wires, and that "
            "the lengths in [target], such as block_bytes and key_bytes, suit its program."
        )
