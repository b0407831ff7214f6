"""PRESENT-80 over batches. A block is 8 bytes along the last axis, and a key 10.

The cipher is by Bogdanov, Knudsen, Leander, Paar, Poschmann, Robshaw, Seurin and Vikkelsoe
(CHES 2007). Byte 0 is the most significant, so that bytes read as the published vectors do.

This is the reference that targets are checked against. It is not constant time.
"""

import numpy as np

from .blocks import Bytes, as_bytes

__all__ = ["encrypt", "first_round_player", "first_round_sbox"]

BLOCK_BYTES, KEY_BYTES, ROUNDS = 8, 10, 31

SBOX = np.array([int(digit, 16) for digit in "c56b90ad3ef84712"], np.uint8)
# Bit i of the state, where 0 is the least significant, moves to bit PLAYER[i].
PLAYER = tuple(16 * (bit % 4) + bit // 4 for bit in range(64))

_BOTH_NIBBLES = (SBOX[:, np.newaxis] << 4 | SBOX).ravel()
# The pLayer is its own mirror image, so it also holds with the most significant bit first.
_SOURCES = np.argsort(PLAYER)


def substitute(state: np.ndarray) -> np.ndarray:
    """Apply the S-box to both nibbles of each byte."""
    return _BOTH_NIBBLES.take(state)


def _player(state: np.ndarray) -> np.ndarray:
    return np.packbits(np.unpackbits(state, axis=-1).take(_SOURCES, axis=-1), axis=-1)


def _keyed(plaintext: Bytes, key: Bytes) -> np.ndarray:
    first_round_key = as_bytes(key, "key", KEY_BYTES)[..., :BLOCK_BYTES]
    return as_bytes(plaintext, "plaintext", BLOCK_BYTES) ^ first_round_key


def expand_key(key: np.ndarray) -> list[np.ndarray]:
    """Return the 32 round keys, of 8 bytes each."""
    round_keys = [key[..., :BLOCK_BYTES]]
    for counter in range(1, ROUNDS + 1):
        # A rotation to the left by 61 bits: 7 bytes and 5 bits.
        key = np.roll(key, -7, axis=-1) << 5 | np.roll(key, -8, axis=-1) >> 3
        key[..., 0] = SBOX.take(key[..., 0] >> 4) << 4 | key[..., 0] & 0xF
        key[..., 7] ^= np.uint8(counter >> 1)
        key[..., 8] ^= np.uint8((counter & 1) << 7)
        round_keys.append(key[..., :BLOCK_BYTES])
    return round_keys


def encrypt(plaintext: Bytes, key: Bytes) -> np.ndarray:
    """Encrypt uint8 blocks under one key, or under one key each.

    >>> encrypt(np.zeros(8, np.uint8), np.zeros(10, np.uint8)).tobytes().hex()
    '5579c1387b228445'
    """
    state = _keyed(plaintext, key)
    for round_key in expand_key(as_bytes(key, "key"))[1:]:
        state = _player(substitute(state)) ^ round_key
    return state


def first_round_sbox(plaintext: Bytes, key: Bytes) -> np.ndarray:
    """Return the 16 S-box outputs of the first round, a byte each, from the lowest nibble up."""
    state = substitute(_keyed(plaintext, key))[..., ::-1]
    return np.stack([state & 0xF, state >> 4], axis=-1).reshape(*state.shape[:-1], 16)


def first_round_player(plaintext: Bytes, key: Bytes) -> np.ndarray:
    """Return the state after the first round's pLayer, as a block."""
    return _player(substitute(_keyed(plaintext, key)))


def plaintext_for(sbox_input: int, key: np.ndarray) -> np.ndarray:
    """Return the plaintext that gives all 16 S-boxes of the first round this input."""
    return key[..., :BLOCK_BYTES] ^ np.uint8(0x11 * sbox_input)
