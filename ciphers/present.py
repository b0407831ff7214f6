"""PRESENT-80 over batches. A block is 8 bytes along the last axis, and a key 10.

The cipher is by Bogdanov, Knudsen, Leander, Paar, Poschmann, Robshaw, Seurin and Vikkelsoe
(CHES 2007). Byte 0 is the most significant, so that bytes read as the published vectors do.
The S-boxes' nibbles count from the lowest up. `first_round_sbox` and `first_round_player` give the
first round's values.

A round key holds 64 of the key's 80 bits. An attack searches for the other 16, which takes 16 of
the bits of `--search`. One bit of so small an S-box can fit several guesses, so attack the weight.

`encrypt` is the reference that targets are checked against. It is not constant time.
"""

from dataclasses import replace

import numpy as np

from .declaration import Bytes, Cipher, Intermediate, KeyGuess, Recoding, as_bytes, in_slices

__all__ = ["encrypt", "first_round_player", "first_round_sbox"]

BLOCK_BYTES, KEY_BYTES, ROUNDS = 8, 10, 31

SBOX = np.array([int(digit, 16) for digit in "c56b90ad3ef84712"], np.uint8)
INVERSE_SBOX = np.argsort(SBOX).astype(np.uint8)
# Bit i of the state, where 0 is the least significant, moves to bit PLAYER[i].
PLAYER = tuple(16 * (bit % 4) + bit // 4 for bit in range(64))

_BOTH_NIBBLES = (SBOX[:, np.newaxis] << 4 | SBOX).ravel()
_INDEX_HAS = [np.uint64(sum(1 << at for at in range(64) if at >> bit & 1)) for bit in range(6)]


def substitute(state: np.ndarray) -> np.ndarray:
    """Apply the S-box to both nibbles of each byte."""
    return _BOTH_NIBBLES.take(state)


def _player(state: np.ndarray) -> np.ndarray:
    """The pLayer turns each bit's index by two places. That is four swaps of two of its bits."""
    word = np.ascontiguousarray(state).view(">u8").astype(np.uint64)
    for low, high in ((0, 2), (1, 3), (2, 4), (3, 5)):
        distance, mask = np.uint64((1 << high) - (1 << low)), _INDEX_HAS[low] & ~_INDEX_HAS[high]
        differs = (word ^ word >> distance) & mask
        word ^= differs | differs << distance
    return word.astype(">u8").view(np.uint8)


def _nibbles(block: np.ndarray) -> np.ndarray:
    """Return a block's 16 nibbles, a byte each, from the lowest up."""
    block = block[..., ::-1]
    return np.stack([block & 0xF, block >> 4], axis=-1).reshape(*block.shape[:-1], 16)


def _from_nibbles(nibbles: np.ndarray) -> np.ndarray:
    return (nibbles[..., ::2] | nibbles[..., 1::2] << 4)[..., ::-1]


def _before_player(block: np.ndarray) -> np.ndarray:
    # The pLayer has order three.
    return _nibbles(_player(_player(block)))


def _keyed(plaintext: Bytes, key: Bytes) -> np.ndarray:
    first_round_key = as_bytes(key, "key", KEY_BYTES)[..., :BLOCK_BYTES]
    return as_bytes(plaintext, "plaintext", BLOCK_BYTES) ^ first_round_key


def _register(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the upper 64 bits and the lower 16, each with a last axis of one."""
    upper, lower = (np.ascontiguousarray(each) for each in np.split(key, [BLOCK_BYTES], axis=-1))
    return upper.view(">u8").astype(np.uint64), lower.view(">u2").astype(np.uint64)


def _with_top_nibble(upper: np.ndarray, table: np.ndarray) -> np.ndarray:
    return upper << 4 >> 4 | table.astype(np.uint64).take((upper >> 60).view(np.int64)) << 60


def expand_key(key: np.ndarray) -> list[np.ndarray]:
    """Return the 32 round keys, of 8 bytes each."""
    (upper, lower), round_keys = _register(key), [key[..., :BLOCK_BYTES]]
    for counter in range(1, ROUNDS + 1):
        upper, lower = upper << 61 | lower << 45 | upper >> 19, upper >> 3 & 0xFFFF
        upper, lower = _with_top_nibble(upper, SBOX) ^ counter >> 1, lower ^ (counter & 1) << 15
        round_keys.append(upper.astype(">u8").view(np.uint8))
    return round_keys


def _first_register(last: np.ndarray) -> np.ndarray:
    """Run the key schedule backwards, from its register's last 10 bytes to the key."""
    upper, lower = _register(last)
    for counter in range(ROUNDS, 0, -1):
        upper = _with_top_nibble(upper ^ counter >> 1, INVERSE_SBOX)
        lower = lower ^ (counter & 1) << 15
        upper, lower = upper << 19 | lower << 3 | upper >> 61, upper >> 45 & 0xFFFF
    halves = upper.astype(">u8"), lower.astype(">u2")
    return np.concatenate([half.view(np.uint8) for half in halves], axis=-1)


def _state(plaintext: np.ndarray, key: np.ndarray, rounds: int = ROUNDS) -> np.ndarray:
    """Return the state after so many rounds, and the key addition that follows them."""
    state = _keyed(plaintext, key)
    for round_key in expand_key(key)[1 : rounds + 1]:
        state = _player(substitute(state)) ^ round_key
    return state


def encrypt(plaintext: Bytes, key: Bytes) -> np.ndarray:
    """Encrypt uint8 blocks under one key, or under one key each.

    >>> encrypt(np.zeros(8, np.uint8), np.zeros(10, np.uint8)).tobytes().hex()
    '5579c1387b228445'
    """
    return in_slices(_state, as_bytes(plaintext, "plaintext"), as_bytes(key, "key", KEY_BYTES))


def first_round_sbox(plaintext: Bytes, key: Bytes) -> np.ndarray:
    """Return the 16 S-box outputs of the first round, a byte each, from the lowest nibble up."""
    return _nibbles(substitute(_keyed(plaintext, key)))


def first_round_player(plaintext: Bytes, key: Bytes) -> np.ndarray:
    """Return the state after the first round's pLayer, as a block."""
    return _player(substitute(_keyed(plaintext, key)))


def _registers(round_key: np.ndarray) -> np.ndarray:
    """Return all 65,536 key registers that hold a round key."""
    lower = np.arange(1 << 16, dtype=np.uint16).view(np.uint8).reshape(-1, 2)
    return np.hstack([np.broadcast_to(round_key, (len(lower), BLOCK_BYTES)), lower])


# A round key holds 64 of the key's 80 bits, so no guess gives the whole `key`.
_FIRST = KeyGuess(
    table=SBOX,
    inputs=_nibbles,
    right=lambda key: _nibbles(key[..., :BLOCK_BYTES]),
    key_part=lambda guesses, parts: (
        ("the first round key", _from_nibbles(guesses)) if len(parts) == 16 else None
    ),
    completions=lambda guesses: _registers(_from_nibbles(guesses)),
)
_LAST = KeyGuess(
    table=INVERSE_SBOX,
    inputs=_before_player,
    right=lambda key: _before_player(expand_key(key)[-1]),
    key_part=lambda guesses, parts: (
        ("the last round key", _player(_from_nibbles(guesses))) if len(parts) == 16 else None
    ),
    completions=lambda guesses: _first_register(_registers(_player(_from_nibbles(guesses)))),
    name="last-key guess",
)
_SAME = np.arange(16, dtype=np.uint8)


def _steps(number: int) -> dict[str, Intermediate]:
    def step(place: str, view: Recoding, parts: int) -> Intermediate:
        return Intermediate(
            description=f"the state {place}",
            compute=lambda plaintext, key: view(_state(plaintext, key, number - 1)),
            parts=parts,
            bits=64 // parts,
        )

    steps = {
        "sbox-in": step("before the S-boxes", _nibbles, 16),
        "sbox": step("after the S-boxes", lambda state: _nibbles(substitute(state)), 16),
        "player": step("after the pLayer", lambda state: _player(substitute(state)), BLOCK_BYTES),
    }
    if number == 1:
        steps["sbox-in"] = replace(steps["sbox-in"], guess=replace(_FIRST, table=_SAME))
        steps["sbox"] = replace(steps["sbox"], guess=_FIRST)
    if number == ROUNDS:
        for name, guess in (("sbox-in", _LAST), ("sbox", replace(_LAST, table=_SAME))):
            steps[name] = Intermediate.of(guess, steps[name].description, 16, "ciphertext")
    return {f"{name}@{number}": each for name, each in steps.items()}


_CIPHER = Cipher(
    name="present-80",
    title="PRESENT",
    block_bytes=BLOCK_BYTES,
    key_bytes=KEY_BYTES,
    encrypt=encrypt,
    intermediates={
        "sbox": replace(
            Intermediate.of(_FIRST, "the first round's S-box output", 16), stored_as="sbox_1"
        ),
        "player": Intermediate(
            description="the state after the first round's pLayer",
            compute=first_round_player,
            parts=BLOCK_BYTES,
        ),
        "last-round": Intermediate.of(
            replace(_LAST, added=_nibbles),
            "what the last round flips in the state register",
            16,
            "ciphertext",
        ),
        **{name: each for number in range(ROUNDS) for name, each in _steps(number + 1).items()},
    },
    # From the paper's appendix.
    vectors=(
        ("00" * 10, "00" * 8, "5579c1387b228445"),
        ("ff" * 10, "ff" * 8, "3333dcd3213210d2"),
    ),
    rounds=ROUNDS,
    plaintext_for=lambda sbox_input, key: key[..., :BLOCK_BYTES] ^ np.uint8(0x11 * sbox_input),
)
CIPHERS = {"present": _CIPHER}
