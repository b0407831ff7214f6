"""What a cipher declares: all that the analyses, the bench and the firmware know of it.

Blocks and keys are uint8, with a row for each trace. A key may also be one row for all.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ..errors import InputError

Bytes = np.ndarray | bytes
Recoding = Callable[[np.ndarray], np.ndarray]
KeyedFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False, kw_only=True)
class KeyGuess:
    """How each part of an intermediate follows from its text and a small guess at the key:

        value = table[inputs(text) ^ guess] ^ added(text)

    `table` is uint8, with an entry for each guess: a power of two, up to 256. `right` gives the
    right guesses from the cipher's key, and `key` undoes that, if they hold all of it. Where they
    are not of the first round key, `name` says what they are.
    """

    table: np.ndarray
    inputs: Recoding
    right: Recoding
    added: Recoding | None = None
    key: Recoding | None = None
    name: str = "guess"


@dataclass(frozen=True, eq=False, kw_only=True)
class Intermediate:
    """A value inside the cipher, in `parts` of up to 8 `bits` each.

    `compute` takes the columns `text` and `key`, and returns uint8: traces x parts. Without a
    `guess` it can be profiled and tested, but not attacked. A campaign keeps it in the column
    `stored_as`.
    """

    description: str
    compute: KeyedFunction
    parts: int
    bits: int = 8
    text: str = "plaintext"
    guess: KeyGuess | None = None
    stored_as: str | None = None


def _no_plaintext(_sbox_input: int, _key: np.ndarray) -> np.ndarray:
    raise NotImplementedError("a cipher with generated firmware declares `plaintext_for`")


@dataclass(frozen=True, eq=False, kw_only=True)
class Cipher:
    """`name` is what a target's hello says, and `vectors` has (key, plaintext, ciphertext) in hex.

    The rest is for few ciphers. `output_bytes` is for an output of another length than a block.
    `sbox_operations` are those of one masked S-box, as `bound` takes them. Generated firmware needs
    `rounds`, and `plaintext_for`, which takes a value and a key, and gives all S-boxes of the
    first round that value.
    """

    name: str
    title: str
    block_bytes: int
    key_bytes: int
    encrypt: KeyedFunction
    intermediates: Mapping[str, Intermediate]
    vectors: tuple[tuple[str, str, str], ...] = ()
    output_bytes: int | None = None
    sbox_operations: str | None = None
    rounds: int = 0
    plaintext_for: Callable[[int, np.ndarray], np.ndarray] = _no_plaintext

    def __str__(self) -> str:
        return self.name.upper()

    def column_bytes(self, column: str) -> int:
        """Return the length of the `key`, the `plaintext` or the `ciphertext`."""
        others = {"key": self.key_bytes, "ciphertext": self.output_bytes or self.block_bytes}
        return others.get(column, self.block_bytes)

    def first_value(self, plaintexts: np.ndarray, key: np.ndarray) -> tuple[str, np.ndarray]:
        """Describe and compute the first intermediate of the plaintext, or else the output."""
        for each in self.intermediates.values():
            if each.text == "plaintext":
                return each.description, each.compute(plaintexts, key)
        return "the output", self.encrypt(plaintexts, key)

    @property
    def sbox_bits(self) -> int:
        return self.intermediates["sbox"].bits

    @property
    def sbox_zero(self) -> int:
        """What the S-box maps to 0."""
        guess = self.intermediates["sbox"].guess
        assert guess
        return int(guess.table.argmin())


def as_bytes(given: Bytes, name: str, size: int | None = None) -> np.ndarray:
    """Return a uint8 array, with `size` bytes along its last axis if that is given.

    >>> as_bytes(b"ab", "key", 2).tolist()
    [97, 98]
    """
    is_buffer = isinstance(given, bytes | bytearray)
    array = np.frombuffer(given, np.uint8) if is_buffer else np.asarray(given)
    if array.dtype != np.uint8:
        if array.dtype.kind not in "iu" or ((array < 0) | (array > 255)).any():
            raise InputError(f"the {name} is not made of bytes. Give integers from 0 to 255.")
        array = array.astype(np.uint8)
    if size is not None and array.shape[-1:] != (size,):
        raise InputError(
            f"the {name} has the shape {array.shape}. This cipher takes {size} bytes, along the "
            "last axis."
        )
    return array
