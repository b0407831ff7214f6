"""Fantomas* over batches. A block or key is 16 bytes along the last axis.

Fantomas is by Grosso, Leurent, Standaert and Varici (FSE 2014). Journault and Standaert (2017)
add a constant to all eight rows in each round, and call that Fantomas*. They publish no constants,
so `STARRED` is this project's own choice, and matches no other implementation. It is the first 192
bytes of SHAKE128 of `Fantomas*`, as 12 x 8 little-endian rows. Zeros under a key of zeros give
`2ec2f43206659085faadd2f5477c6eb8`. With the constants `STANDARD`, this is Fantomas itself.

An S-box takes a column of the state, whose bit j is from row j. `first_round_sbox` and
`first_round_lbox` give the first round's values.

`encrypt` is the reference that targets are checked against. It is not constant time.
"""

import hashlib
from dataclasses import replace
from functools import cache, partial

import numpy as np

from .declaration import Bytes, Cipher, Intermediate, KeyGuess, Recoding, as_bytes, in_slices

__all__ = ["STANDARD", "STARRED", "encrypt", "first_round_lbox", "first_round_sbox"]

BLOCK_BYTES, ROUNDS, ROWS = 16, 12, 8

# What the L-box makes of each bit of a row.
LBOX_COLUMNS = (
    *(0xBFFF, 0x6E90, 0x4137, 0xD548, 0x5296, 0xD183, 0xC2B1, 0x496C),
    *(0x74C2, 0xD324, 0xCE28, 0x6856, 0xE489, 0x6839, 0x5E44, 0x614B),
)


def _every_image() -> np.ndarray:
    images = np.zeros(1, np.uint16)
    for column in LBOX_COLUMNS:
        images = np.concatenate([images, images ^ np.uint16(column)])
    return images


_lbox = _every_image().take


@cache
def _inverse_lbox() -> np.ndarray:
    return np.argsort(_every_image()).astype(np.uint16)


# Round constants: rounds x rows.
STANDARD = np.zeros((ROUNDS, ROWS), "<u2")
STANDARD[:, 0] = _lbox(np.arange(1, ROUNDS + 1, dtype=np.uint16))
STANDARD.flags.writeable = False
STARRED = np.frombuffer(hashlib.shake_128(b"Fantomas*").digest(STANDARD.nbytes), "<u2").reshape(
    STANDARD.shape
)


def _five_bits(rows: list[np.ndarray]) -> list[np.ndarray]:
    a, b, c, d, e = rows
    c = c ^ (a & b)
    b = b ^ c
    d = d ^ (a & e)
    c = c ^ d
    a = a ^ (b & d)
    e = e ^ b
    return [a, b ^ (c & e) ^ a, c, d, e]


def _sbox(state: np.ndarray) -> np.ndarray:
    *wide, f, g, h = np.moveaxis(state, -1, 0)
    a, b, c, d, e = _five_bits(wide)
    a, b, c = a ^ f, b ^ g, c ^ h
    narrow = [f ^ (~g & h) ^ a, g ^ (~h & f) ^ b, h ^ (~f & g) ^ c]
    return np.stack([*_five_bits([a, b, c, ~d, ~e]), *narrow], axis=-1)


def _rows(block: Bytes, name: str) -> np.ndarray:
    return np.ascontiguousarray(as_bytes(block, name, BLOCK_BYTES)).view("<u2")


def _first_sbox(plaintext: Bytes, key: Bytes, constants: np.ndarray) -> np.ndarray:
    return _sbox(_rows(plaintext, "plaintext") ^ _rows(key, "key") ^ constants[0])


def _block(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows, "<u2").view(np.uint8)


def _columns(block: np.ndarray) -> np.ndarray:
    """Return what each S-box takes of a block. Bit j of byte c is row j of column c."""
    bits = np.unpackbits(block, axis=-1, bitorder="little").reshape(*block.shape[:-1], ROWS, 16)
    return np.packbits(bits, axis=-2, bitorder="little")[..., 0, :]


def _from_columns(columns: np.ndarray) -> np.ndarray:
    bits = np.unpackbits(columns[..., np.newaxis, :], axis=-2, bitorder="little")
    return np.packbits(bits.reshape(*columns.shape[:-1], -1), axis=-1, bitorder="little")


def encrypt(plaintext: Bytes, key: Bytes, constants: np.ndarray = STARRED) -> np.ndarray:
    """Encrypt uint8 blocks under one key, or under one key each.

    >>> encrypt(np.zeros(16, np.uint8), np.full(16, 255, np.uint8), STANDARD).tobytes().hex()
    '3c32bf7c318d95bd95b7b67f2ac02ca3'
    """
    text, key = as_bytes(plaintext, "plaintext"), as_bytes(key, "key")
    return in_slices(partial(_state, constants=constants), text, key)


def _state(plaintext: np.ndarray, key: np.ndarray, constants: np.ndarray) -> np.ndarray:
    """Return the state after a round for each constant."""
    key_rows = _rows(key, "key")
    state = _rows(plaintext, "plaintext") ^ key_rows
    for constant in constants:
        state = _lbox(_sbox(state ^ constant)) ^ key_rows
    return _block(state)


def first_round_sbox(plaintext: Bytes, key: Bytes, constants: np.ndarray = STARRED) -> np.ndarray:
    """Return the 16 S-box outputs of the first round. Bit j of byte c is row j of column c."""
    return _columns(_block(_first_sbox(plaintext, key, constants)))


def first_round_lbox(plaintext: Bytes, key: Bytes, constants: np.ndarray = STARRED) -> np.ndarray:
    """Return the state after the first round's L-boxes, as a block."""
    return _block(_lbox(_first_sbox(plaintext, key, constants)))


def plaintext_for(sbox_input: int, key: np.ndarray) -> np.ndarray:
    """Return the plaintext that gives all 16 S-boxes of Fantomas*'s first round this input."""
    return _from_columns(np.full(BLOCK_BYTES, sbox_input, np.uint8)) ^ _block(STARRED[0]) ^ key


_EVERY_INPUT = _from_columns(np.arange(256, dtype=np.uint8).reshape(-1, BLOCK_BYTES))
SBOX = _columns(_block(_sbox(_rows(_EVERY_INPUT, "state")))).ravel()


def _before_lbox(block: np.ndarray) -> np.ndarray:
    return _columns(_block(_inverse_lbox().take(_rows(block, "state"))))


_FIRST = KeyGuess(
    table=SBOX,
    inputs=lambda plaintext: _columns(plaintext ^ _block(STARRED[0])),
    right=_columns,
    key=_from_columns,
    name="column guess",
)
# The L-box is linear, so the last key addition can be moved before it.
_LAST = KeyGuess(
    table=np.argsort(SBOX).astype(np.uint8),
    inputs=_before_lbox,
    right=_before_lbox,
    key=lambda guesses: _block(_lbox(_rows(_from_columns(guesses), "key"))),
    name="column guess",
)
_SAME = np.arange(256, dtype=np.uint8)


def _steps(number: int) -> dict[str, Intermediate]:
    def step(place: str, view: Recoding) -> Intermediate:
        def compute(plaintext: np.ndarray, key: np.ndarray) -> np.ndarray:
            state = _rows(_state(plaintext, key, STARRED[: number - 1]), "state")
            return view(state ^ STARRED[number - 1])

        return Intermediate(description=f"the state {place}", compute=compute, parts=BLOCK_BYTES)

    steps = {
        "sbox-in": step("before the S-boxes", lambda rows: _columns(_block(rows))),
        "sbox": step("after the S-boxes", lambda rows: _columns(_block(_sbox(rows)))),
        "lbox": step("after the L-boxes", lambda rows: _block(_lbox(_sbox(rows)))),
    }
    if number == 1:
        steps["sbox-in"] = replace(steps["sbox-in"], guess=replace(_FIRST, table=_SAME))
        steps["sbox"] = replace(steps["sbox"], guess=_FIRST)
    if number == ROUNDS:
        for name, guess in (("sbox-in", _LAST), ("sbox", replace(_LAST, table=_SAME))):
            steps[name] = Intermediate.of(guess, steps[name].description, BLOCK_BYTES, "ciphertext")
    return {f"{name}@{number}": each for name, each in steps.items()}


_CIPHER = Cipher(
    name="fantomas*",
    title="Fantomas*",
    block_bytes=BLOCK_BYTES,
    key_bytes=BLOCK_BYTES,
    encrypt=encrypt,
    intermediates={
        "sbox": Intermediate(
            description="the first round's S-box output",
            compute=first_round_sbox,
            parts=BLOCK_BYTES,
            guess=_FIRST,
            stored_as="sbox_1",
        ),
        "lbox": Intermediate(
            description="the state after the first round's L-boxes",
            compute=first_round_lbox,
            parts=BLOCK_BYTES,
        ),
        "last-round": Intermediate.of(
            replace(_LAST, added=lambda ciphertext: _columns(ciphertext ^ _block(STARRED[-1]))),
            "what the last round flips in the state register",
            BLOCK_BYTES,
            "ciphertext",
        ),
        **{name: each for number in range(ROUNDS) for name, each in _steps(number + 1).items()},
    },
    # With constants of our own, this vector is our own too.
    vectors=(("00" * 16, "00" * 16, "2ec2f43206659085faadd2f5477c6eb8"),),
    # Table 3 of Journault and Standaert, "Very High Order Masking".
    sbox_operations="2:13:1,3:18:5,4:10:5",
    rounds=ROUNDS,
    plaintext_for=plaintext_for,
)
CIPHERS = {"fantomas": _CIPHER}
