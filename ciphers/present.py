"""PRESENT-80 over batches. A block is 8 bytes along the last axis, and a key 10.

The cipher is by Bogdanov, Knudsen, Leander, Paar, Poschmann, Robshaw, Seurin and Vikkelsoe
(CHES 2007). Byte 0 is the most significant, so that bytes read as the published vectors do.

This is the reference that targets are checked against. It is not constant time.
"""

import numpy as np

from .declaration import Bytes, Cipher, Intermediate, KeyGuess, as_bytes

__all__ = ["encrypt", "first_round_player", "first_round_sbox"]

BLOCK_BYTES, KEY_BYTES, ROUNDS = 8, 10, 31

SBOX = np.array([int(digit, 16) for digit in "c56b90ad3ef84712"], np.uint8)
INVERSE_SBOX = np.argsort(SBOX).astype(np.uint8)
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


def _nibbles(block: np.ndarray) -> np.ndarray:
    """Return a block's 16 nibbles, a byte each, from the lowest up."""
    block = block[..., ::-1]
    return np.stack([block & 0xF, block >> 4], axis=-1).reshape(*block.shape[:-1], 16)


def _before_player(block: np.ndarray) -> np.ndarray:
    # The pLayer has order three.
    return _nibbles(_player(_player(block)))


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
    return _nibbles(substitute(_keyed(plaintext, key)))


def first_round_player(plaintext: Bytes, key: Bytes) -> np.ndarray:
    """Return the state after the first round's pLayer, as a block."""
    return _player(substitute(_keyed(plaintext, key)))


def last_round_flips(ciphertext: np.ndarray, key: np.ndarray) -> np.ndarray:
    """Return the last round's 16 S-box inputs, XOR the ciphertext's nibbles that replace them."""
    outputs = _before_player(ciphertext ^ expand_key(key)[-1])
    return INVERSE_SBOX.take(outputs) ^ _nibbles(ciphertext)


CIPHER = Cipher(
    name="present-80",
    title="PRESENT",
    block_bytes=BLOCK_BYTES,
    key_bytes=KEY_BYTES,
    encrypt=encrypt,
    # A round key holds 64 of the key's 80 bits, so no guess gives the whole `key`.
    intermediates={
        "sbox": Intermediate(
            description="the first round's S-box output",
            compute=first_round_sbox,
            parts=16,
            bits=4,
            guess=KeyGuess(
                table=SBOX, inputs=_nibbles, right=lambda key: _nibbles(key[..., :BLOCK_BYTES])
            ),
            stored_as="sbox_1",
        ),
        "player": Intermediate(
            description="the state after the first round's pLayer",
            compute=first_round_player,
            parts=BLOCK_BYTES,
        ),
        "last-round": Intermediate(
            description="what the last round flips in the state register",
            compute=last_round_flips,
            parts=16,
            bits=4,
            text="ciphertext",
            guess=KeyGuess(
                table=INVERSE_SBOX,
                inputs=_before_player,
                added=_nibbles,
                right=lambda key: _before_player(expand_key(key)[-1]),
                name="last-key guess",
            ),
        ),
    },
    # From the paper's appendix.
    vectors=(
        ("00" * 10, "00" * 8, "5579c1387b228445"),
        ("ff" * 10, "ff" * 8, "3333dcd3213210d2"),
    ),
    rounds=ROUNDS,
    plaintext_for=lambda sbox_input, key: key[..., :BLOCK_BYTES] ^ np.uint8(0x11 * sbox_input),
)
