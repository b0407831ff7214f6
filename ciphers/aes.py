"""AES (FIPS 197) over batches. A block is 16 bytes along the last axis, and a key 16, 24 or 32.

`encrypt` is the reference that targets are checked against. It is not constant time.
`first_round_sbox` and `last_round_flips` give the values that attacks usually predict.
"""

from functools import lru_cache

import numpy as np

from ..errors import InputError
from .declaration import Bytes, as_bytes, in_slices

__all__ = ["encrypt", "first_round_sbox", "last_round_flips"]

BLOCK_BYTES = 16
# By the key's length in bytes.
ROUNDS = {16: 10, 24: 12, 32: 14}
# Twice each element of the field.
DOUBLE = np.array([(value << 1) ^ (0x11B * (value >> 7)) for value in range(256)], np.uint8)


def _make_sbox() -> np.ndarray:
    # 3 generates the field, so its powers list each element beside its inverse.
    powers = [1]
    for _ in range(254):
        powers.append(powers[-1] ^ int(DOUBLE[powers[-1]]))
    inverse = np.zeros(256, np.uint8)
    inverse[powers] = [powers[-exponent] for exponent in range(255)]
    sbox = inverse ^ np.uint8(0x63)
    for turn in range(1, 5):
        sbox ^= (inverse << turn) | (inverse >> (8 - turn))
    return sbox


SBOX = _make_sbox()
INVERSE_SBOX = np.argsort(SBOX).astype(np.uint8)
# The powers of 2 in the field.
ROUND_CONSTANTS = np.frombuffer(bytes.fromhex("01020408102040801b36"), np.uint8)

_BYTES = np.arange(BLOCK_BYTES)
SHIFT_ROWS = (_BYTES + 4 * (_BYTES % 4)) % 16
UNSHIFT_ROWS = np.argsort(SHIFT_ROWS)
_NEXT_IN_COLUMN = _BYTES - _BYTES % 4 + (_BYTES + 1) % 4


# A key search encrypts under a million keys. So inside, a batch lies with the same byte of all
# blocks side by side (Fortran's order), where moving bytes is copying rows.
def _look_up(table: np.ndarray, state: np.ndarray) -> np.ndarray:
    return table.take(state.T).T


def _moved(state: np.ndarray, order: np.ndarray) -> np.ndarray:
    return state.T.take(order, axis=0).T


def _words(row: np.ndarray) -> list[np.ndarray]:
    return np.split(np.asfortranarray(row), row.shape[-1] // 4, axis=-1)


def _joined(words: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([word.T for word in words]).T


def _twisted(before: np.ndarray, index: int, key_words: int) -> np.ndarray:
    """Return what word `index` of the schedule takes from the word before it."""
    if index % key_words == 0:
        word = _look_up(SBOX, _moved(before, _NEXT_IN_COLUMN[:4]))
        word[..., 0] ^= ROUND_CONSTANTS[index // key_words - 1]
        return word
    return _look_up(SBOX, before) if key_words == 8 and index % 8 == 4 else before


def expand_key(key: np.ndarray) -> list[np.ndarray]:
    """Return the 11, 13 or 15 round keys."""
    words, key_words = _words(key), key.shape[-1] // 4
    for index in range(key_words, 4 * ROUNDS[key.shape[-1]] + 4):
        words.append(words[-key_words] ^ _twisted(words[-1], index, key_words))
    return [_joined(words[first : first + 4]) for first in range(0, len(words), 4)]


def key_from(stretch: np.ndarray, first_word: int) -> np.ndarray:
    """Run the key schedule backwards, from a stretch of it as long as the key, to the key.

    >>> last = np.frombuffer(bytes.fromhex("d014f9a8c9ee2589e13f0cc8b6630ca6"), np.uint8)
    >>> key_from(last, 40).tobytes().hex()
    '2b7e151628aed2a6abf7158809cf4f3c'
    """
    words = _words(stretch)
    for index in reversed(range(len(words), first_word + len(words))):
        words = [words[-1] ^ _twisted(words[-2], index, len(words)), *words[:-1]]
    return _joined(words)


@lru_cache(maxsize=4)
def _one_schedule(key: bytes) -> list[np.ndarray]:
    """For a small batch, the schedule would cost more than the rounds."""
    return expand_key(np.frombuffer(key, np.uint8))


def round_keys(key: Bytes) -> list[np.ndarray]:
    """Check a key, or a key in each row, and expand it. The result is not to be changed."""
    key = as_bytes(key, "key")
    if not key.ndim or key.shape[-1] not in ROUNDS:
        raise InputError(
            f"the key has the shape {key.shape}. AES takes 16, 24 or 32 bytes, along the last axis."
        )
    return _one_schedule(key.tobytes()) if key.ndim == 1 else expand_key(key)


def mix_columns(state: np.ndarray) -> np.ndarray:
    pairs = state ^ _moved(state, _NEXT_IN_COLUMN)
    column = pairs ^ _moved(pairs, _NEXT_IN_COLUMN[_NEXT_IN_COLUMN])
    return state ^ column ^ (pairs + pairs) ^ (pairs > 127) * np.uint8(0x1B)


def unmix_columns(state: np.ndarray) -> np.ndarray:
    # MixColumns has order four.
    return mix_columns(mix_columns(mix_columns(state)))


def shifted_sboxes(state: np.ndarray) -> np.ndarray:
    """Apply SubBytes and ShiftRows."""
    return _look_up(SBOX, _moved(state, SHIFT_ROWS))


def before_sboxes(state: np.ndarray) -> np.ndarray:
    """Undo ShiftRows and SubBytes."""
    return _look_up(INVERSE_SBOX, _moved(state, UNSHIFT_ROWS))


def forwards(plaintext: np.ndarray, keys: list[np.ndarray], last: int) -> np.ndarray:
    """Return the state after the key addition of round `last`, from 0."""
    state = np.asfortranarray(plaintext ^ keys[0])
    for number in range(1, last + 1):
        state = shifted_sboxes(state)
        state = (mix_columns(state) if number < len(keys) - 1 else state) ^ keys[number]
    return state


def backwards(state: np.ndarray, keys: list[np.ndarray], first: int, last: int) -> np.ndarray:
    """Undo rounds: from the state after round `first`'s key addition, to that after `last`'s."""
    for number in range(first, last, -1):
        state = state ^ keys[number]
        state = before_sboxes(unmix_columns(state) if number < len(keys) - 1 else state)
    return state


def _encrypt(plaintext: np.ndarray, key: np.ndarray) -> np.ndarray:
    keys = round_keys(key)
    return np.ascontiguousarray(forwards(plaintext, keys, len(keys) - 1))


def encrypt(plaintext: Bytes, key: Bytes) -> np.ndarray:
    """Encrypt uint8 blocks under one key, or under one key each.

    >>> key = np.frombuffer(bytes.fromhex("0123456789abcdef123456789abcdef0"), np.uint8)
    >>> block = np.frombuffer(bytes.fromhex("da39a3ee5e6b4b0d3255bfef95601890"), np.uint8)
    >>> encrypt(block, key).tobytes().hex()
    '8d9d32bc8889fb06f461bf6990f1c3c5'
    """
    return in_slices(_encrypt, as_bytes(plaintext, "plaintext", BLOCK_BYTES), as_bytes(key, "key"))


def rewind(state: np.ndarray, key: np.ndarray, round_number: int) -> np.ndarray:
    """Return the plaintexts whose state is `state` at the start of a round, from 1 to 10.

    That is after the key addition of the round before, and before this round's S-boxes.
    """
    keys = round_keys(key)
    return np.ascontiguousarray(backwards(state, keys, round_number - 1, 0) ^ keys[0])


def first_round_sbox(plaintext: Bytes, key: Bytes) -> np.ndarray:
    """Return the S-box outputs of the first round: of whole blocks, or of any bytes of them."""
    return SBOX.take(as_bytes(plaintext, "plaintext") ^ as_bytes(key, "key"))


def last_round_flips(ciphertext: Bytes, key: Bytes) -> np.ndarray:
    """Return the bits that the last round flips in the state register.

    Byte B is the register byte whose old value depends on byte B of the last round key.
    `key` is the cipher's key, not the last round's.
    """
    ciphertext = as_bytes(ciphertext, "ciphertext", BLOCK_BYTES)
    before = INVERSE_SBOX.take(ciphertext ^ round_keys(key)[-1])
    return before ^ ciphertext[..., SHIFT_ROWS]
