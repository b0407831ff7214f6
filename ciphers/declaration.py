"""What a cipher declares: all that the analyses, the bench and the firmware know of it.

Blocks and keys are uint8, with a row for each trace. A key may also be one row for all.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..errors import InputError

Bytes = np.ndarray | bytes
Recoding = Callable[[np.ndarray], np.ndarray]
KeyedFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
# One trace's columns, each as a row of bytes.
Record = Mapping[str, np.ndarray]
# Takes a key in each row, and says of each whether it is right.
KeyTest = Callable[[np.ndarray], np.ndarray]
# So many rows of a batch stay in the cache.
SLICE_ROWS = 1 << 13


@dataclass(frozen=True, eq=False, kw_only=True)
class KeyGuess:
    """How each part of an intermediate follows from its text and a small guess at the key.

    `inputs` gives what each part takes of the text. The usual form, and the quickest to attack, is

        value = table[inputs(text) ^ guess] ^ added(text)

    where `table` is uint8, and its length a power of two, up to 256. For any other form,
    `tabulate` returns the unsigned value for each input and guess: inputs x guesses.
    There are `count` guesses, or else as many as the table has entries.

    `right` gives the right guesses from the cipher's key, and `key` undoes that, if they hold all
    of it. Both take batches. Where they are not of the first round key, `name` says what they are.
    `unit` is what a part is called. A value that is of the key alone has `takes_text` False.
    `key_part` names and gives the bytes that one guess for each of some parts holds, if any.
    `completions` takes one guess for every part, and gives the further keys that are worth a try.
    """

    inputs: Recoding
    right: Recoding
    table: np.ndarray | None = None
    added: Recoding | None = None
    tabulate: Callable[[], np.ndarray] | None = None
    count: int | None = None
    key: Recoding | None = None
    key_part: Callable[[np.ndarray, range], tuple[str, np.ndarray] | None] | None = None
    completions: Recoding | None = None
    name: str = "guess"
    unit: str | None = None
    takes_text: bool = True

    @property
    def n_guesses(self) -> int:
        return self.count or len(np.asarray(self.table))

    def by_input(self) -> np.ndarray:
        """Return inputs x guesses: the values, before anything is `added`."""
        if self.tabulate:
            return self.tabulate()
        table = np.asarray(self.table)
        return table[np.arange(len(table))[:, np.newaxis] ^ np.arange(self.n_guesses)]

    def values(self, text: np.ndarray, parts: slice = slice(None)) -> np.ndarray:
        """Return the value under each guess: traces x parts x guesses."""
        values = self.by_input().take(self.inputs(text)[:, parts], axis=0)
        if self.added:
            values ^= self.added(text)[:, parts, np.newaxis]
        return values


@dataclass(frozen=True, eq=False)
class SecondGuess:
    """A guess that is `given` the bytes of the intermediate `known`, which a first attack found."""

    known: str
    given: Callable[[np.ndarray], KeyGuess]


@dataclass(frozen=True, eq=False, kw_only=True)
class Intermediate:
    """A value inside the cipher, in `parts` of up to 16 `bits` each.

    `compute` takes the columns `text` and `key`, and returns the bits: traces x parts, as uint8,
    or above 8 bits as uint16. A signed value is in two's complement. Without a `guess` it can be
    profiled and tested, but not attacked. A campaign keeps it in the column `stored_as`.
    `next_step` names the intermediate whose `second_guess` goes on from this one's guess.
    """

    description: str
    compute: KeyedFunction
    parts: int
    bits: int = 8
    text: str = "plaintext"
    guess: KeyGuess | None = None
    second_guess: SecondGuess | None = None
    next_step: str | None = None
    stored_as: str | None = None

    @classmethod
    def of(cls, guess: KeyGuess, description: str, parts: int, text: str = "plaintext") -> Self:
        """Declare the value that the right guess predicts, by a table."""
        table = np.asarray(guess.table)

        def compute(texts: np.ndarray, key: np.ndarray) -> np.ndarray:
            values = table.take(guess.inputs(texts) ^ guess.right(key))
            return values ^ guess.added(texts) if guess.added else values

        bits = int(table.max()).bit_length()
        return cls(
            description=description, compute=compute, parts=parts, bits=bits, text=text, guess=guess
        )


def _no_plaintext(_sbox_input: int, _key: np.ndarray) -> np.ndarray:
    raise NotImplementedError("a cipher with generated firmware declares `plaintext_for`")


@dataclass(frozen=True, eq=False, kw_only=True)
class Cipher:
    """`name` is what a target's hello says, and `vectors` has (key, plaintext, ciphertext) in hex.

    The rest is for few ciphers. `output_bytes` is for an output of another length than a block.
    `sbox_operations` are those of one masked S-box, as `bound` takes them. Generated firmware needs
    `rounds`, and `plaintext_for`, which takes a value and a key, and gives all S-boxes of the
    first round that value.

    What is no block cipher has a `key_test`. It makes a test of keys from those `key_test_columns`
    that one trace has, or gives None if they do not serve. `key_proof` says what a key does that
    passes. `whole_key_bytes` is a second length of the column `key`, whose first `key_bytes` count.
    """

    name: str
    title: str
    block_bytes: int
    key_bytes: int
    encrypt: KeyedFunction
    intermediates: Mapping[str, Intermediate]
    vectors: tuple[tuple[str, str, str], ...] = ()
    output_bytes: int | None = None
    whole_key_bytes: int | None = None
    key_test: Callable[[Record], KeyTest | None] | None = None
    key_test_columns: tuple[str, ...] = ()
    key_proof: str = "encrypts a plaintext of the set to its ciphertext"
    sbox_operations: str | None = None
    rounds: int = 0
    plaintext_for: Callable[[int, np.ndarray], np.ndarray] = _no_plaintext

    def __str__(self) -> str:
        return self.name.upper()

    def column_bytes(self, column: str) -> int:
        """Return the length of the `key`, the `plaintext` or the `ciphertext`."""
        others = {"key": self.key_bytes, "ciphertext": self.output_bytes or self.block_bytes}
        return others.get(column, self.block_bytes)

    def takes(self, column: str, length: int) -> bool:
        whole = column == "key" and length == self.whole_key_bytes
        return whole or length == self.column_bytes(column)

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
        assert guess and guess.table is not None
        return int(guess.table.argmin())


def in_slices(function: KeyedFunction, text: np.ndarray, key: np.ndarray) -> np.ndarray:
    """Apply a function to a key in each row, a few thousand rows at a time."""
    if key.ndim != 2 or text.ndim > 2 or len(key) <= SLICE_ROWS:
        return function(text, key)
    text = np.broadcast_to(text, (len(key), text.shape[-1]))
    rows = (slice(first, first + SLICE_ROWS) for first in range(0, len(key), SLICE_ROWS))
    return np.concatenate([function(text[some], key[some]) for some in rows])


def spellings(names: Iterable[str]) -> str:
    """List names of intermediates for a message, with all rounds of a step as one.

    >>> spellings(["sbox", "sbox@1", "add-key@0", "sbox@2", "add-key@1"])
    'sbox, or STEP@ROUND, for a round up to 2 and a step of sbox, add-key'
    """
    split = [name.partition("@") for name in names]
    plain = ", ".join(step for step, at, _ in split if not at)
    if not (steps := ", ".join(dict.fromkeys(step for step, at, _ in split if at))):
        return plain
    last = max(int(number) for _, at, number in split if at)
    return f"{plain}, or STEP@ROUND, for a round up to {last} and a step of {steps}"


def as_bytes(given: Bytes, name: str, size: int | None = None) -> np.ndarray:
    """Return a uint8 array, with `size` bytes along its last axis if that is given.

    >>> as_bytes(b"ab", "key", 2).tolist()
    [97, 98]
    """
    is_buffer = isinstance(given, bytes | bytearray)
    array = np.frombuffer(given, np.uint8) if is_buffer else np.asarray(given)
    if array.dtype != np.uint8:
        if array.dtype.kind not in "iu" or ((array < 0) | (array > 255)).any():
            is_text = array.dtype.kind == "U"
            fix = "Read hex with bytes.fromhex" if is_text else "Give integers from 0 to 255"
            raise InputError(f"the {name} is not made of bytes. {fix}.")
        array = array.astype(np.uint8)
    if size is not None and array.shape[-1:] != (size,):
        raise InputError(
            f"the {name} has the shape {array.shape}. This cipher takes {size} bytes, along the "
            "last axis."
        )
    return array
