"""The first round of Ascon-AEAD128 (NIST SP 800-232), and of Ascon-128 and -128a, version 1.2.

The state is five words of 64 bits: a constant, two of the key and two of the nonce. Part C is bit C
of each, with word 0 as `bit:4`. It takes two bits of the key, so it has 4 guesses. A single output
bit never tells them all apart. Choose `--samples` after the nonce is loaded, since its own leak
correlates with wrong guesses.

The column `nonce` has 16 bytes. If your capture stored it as the plaintext, give
`--column nonce=plaintext`. A key is confirmed on `plaintext` and `ciphertext`, or on the `tag` of
an empty message. If there was associated data, even the right key fails without the column
`associated_data`.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from .declaration import Cipher, Intermediate, KeyGuess, KeyTest, Record, in_slices

KEY_BYTES = NONCE_BYTES = TAG_BYTES = 16
ROUND_CONSTANTS = [np.uint64(0xF0 - 0x0F * number) for number in range(12)]
ROTATIONS = ((19, 28), (61, 39), (1, 6), (10, 17), (7, 41))
# Fewer bytes of output would let a wrong key through a search.
LEAST_OUTPUT = 8
TEXTS = ("nonce", "plaintext", "ciphertext", "tag", "associated_data")
NOTHING = np.zeros(0, np.uint8)
Words = list[np.ndarray]


def _substitute(words: Words) -> Words:
    a, b, c, d, e = words
    a, c, e = a ^ e, c ^ b, e ^ d
    a, b, c, d, e = a ^ (~b & c), b ^ (~c & d), c ^ (~d & e), d ^ (~e & a), e ^ (~a & b)
    return [a ^ e, b ^ a, ~c, d ^ c, e]


def _permute(words: Words, rounds: int) -> Words:
    for constant in ROUND_CONSTANTS[-rounds:]:
        words = _substitute([*words[:2], words[2] ^ constant, *words[3:]])
        words = [
            x ^ (x >> near | x << 64 - near) ^ (x >> far | x << 64 - far)
            for x, (near, far) in zip(words, ROTATIONS, strict=True)
        ]
    return words


def _columns(words: Words) -> np.ndarray:
    """Return 64 columns from words that have a last axis of one, the first word on top."""
    bits = [
        np.unpackbits(word.astype("<u8").view(np.uint8), axis=-1, bitorder="little")
        for word in np.broadcast_arrays(*words)
    ]
    return np.bitwise_or.reduce([bit << place for place, bit in enumerate(reversed(bits))])


def _from_columns(columns: np.ndarray, n_words: int) -> Words:
    return [
        np.packbits(np.ascontiguousarray(columns >> place & 1), -1, bitorder="little").view("<u8")
        for place in reversed(range(n_words))
    ]


SBOX = _columns(_substitute(_from_columns(np.arange(64, dtype=np.uint8), 5)))[:32]
# Guesses fill the low bits of a table's index, so there the key's two bits come after the nonce's.
_KEY_LAST = np.arange(32, dtype=np.uint8).reshape(2, 4, 4).transpose(0, 2, 1).ravel()


@dataclass(frozen=True)
class Ascon:
    """`rounds` are those after each block of `rate` bytes.

    `word` is how bytes make a word: the standard reads from the low byte up, and 1.2 downwards.
    """

    constant: int
    word: str
    rate: int
    rounds: int

    def _words(self, row: np.ndarray) -> Words:
        words = np.ascontiguousarray(row).view(self.word)
        return [words[..., at : at + 1].astype(np.uint64) for at in range(words.shape[-1])]

    def _bytes(self, words: Words) -> np.ndarray:
        return np.concatenate(words, axis=-1).astype(self.word, order="C").view(np.uint8)

    def _start(self, nonce: np.ndarray, key: np.ndarray) -> Words:
        return [np.array([self.constant], np.uint64), *self._words(key), *self._words(nonce)]

    def _absorb(self, state: Words, message: np.ndarray) -> tuple[Words, np.ndarray]:
        """Return the state after the padded message's last block, and the message encrypted."""
        padded = np.zeros((len(message) // self.rate + 1) * self.rate, np.uint8)
        padded[: len(message) + 1] = *message, 0x01 if self.word == "<u8" else 0x80
        output, width = [], self.rate // 8
        for number, block in enumerate(padded.reshape(-1, self.rate)):
            state = _permute(state, self.rounds) if number else state
            state = [*map(np.bitwise_xor, state, self._words(block)), *state[width:]]
            output += state[:width]
        return state, self._bytes(output)[..., : len(message)]

    def seal(
        self,
        nonce: np.ndarray,
        key: np.ndarray,
        plaintext: np.ndarray = NOTHING,
        associated_data: np.ndarray = NOTHING,
    ) -> np.ndarray:
        """Return the ciphertext and the tag of one message, under each nonce and key."""
        upper, lower = self._words(key)
        *state, d, e = _permute(self._start(nonce, key), 12)
        state = [*state, d ^ upper, e ^ lower]
        if len(associated_data):
            state = _permute(self._absorb(state, associated_data)[0], self.rounds)
        state[4] = state[4] ^ np.uint64(1 << 63 if self.word == "<u8" else 1)
        state, ciphertext = self._absorb(state, plaintext)
        at = self.rate // 8
        state[at : at + 2] = state[at] ^ upper, state[at + 1] ^ lower
        *_, d, e = _permute(state, 12)
        return np.concatenate([ciphertext, self._bytes([d ^ upper, e ^ lower])], axis=-1)

    def key_test(self, record: Record) -> KeyTest | None:
        """Try keys on the first bytes of a ciphertext and its tag. No plaintext is an empty one."""
        nonce, plaintext, ciphertext, tag, associated_data = (
            record.get(name, NOTHING) for name in TEXTS
        )
        # A capture of one block in and one out has the nonce and the tag under those names too.
        plaintext = NOTHING if np.array_equal(plaintext, nonce) else plaintext
        ciphertext = NOTHING if np.array_equal(ciphertext, tag) else ciphertext
        output = np.concatenate([ciphertext, tag])[:TAG_BYTES]
        whole = len(ciphertext) - len(plaintext) in ((0, TAG_BYTES) if len(plaintext) else (0,))
        if len(nonce) != NONCE_BYTES or not whole or len(output) < LEAST_OUTPUT or not output.any():
            return None
        seal = partial(self.seal, plaintext=plaintext[:TAG_BYTES], associated_data=associated_data)
        return lambda keys: (in_slices(seal, nonce, keys)[:, : len(output)] == output).all(axis=1)

    def _guess(self, table: np.ndarray) -> KeyGuess:
        def inputs(nonce: np.ndarray) -> np.ndarray:
            constant, b, c, d, e = self._start(nonce, np.zeros(KEY_BYTES, np.uint8))
            return _columns([constant, d, e, b, c ^ ROUND_CONSTANTS[0]])

        return KeyGuess(
            table=table,
            count=4,
            inputs=inputs,
            right=lambda key: _columns(self._words(key)),
            key=lambda guesses: self._bytes(_from_columns(guesses, 2)),
            unit="column",
        )

    def declare(self, name: str, vector: tuple[str, str, str]) -> Cipher:
        tables = {"sbox": ("output", SBOX[_KEY_LAST]), "sbox-in": ("input", _KEY_LAST)}
        return Cipher(
            name=name,
            title="Ascon",
            block_bytes=NONCE_BYTES,
            key_bytes=KEY_BYTES,
            encrypt=self.seal,
            key_test=self.key_test,
            key_test_columns=TEXTS,
            key_proof="gives a ciphertext or a tag of the set",
            intermediates={
                step: Intermediate.of(
                    self._guess(table), f"the first round's S-box {side}", 64, "nonce"
                )
                for step, (side, table) in tables.items()
            },
            vectors=(vector,),
        )


AEAD128 = Ascon(0x00001000808C0001, "<u8", rate=16, rounds=8)
V12_128 = Ascon(0x80400C0600000000, ">u8", rate=8, rounds=6)
V12_128A = Ascon(0x80800C0800000000, ">u8", rate=16, rounds=8)

# The tags of an empty message: the first known answer of each, from the designers' ascon-c.
_LOW, _HIGH = bytes(range(16)).hex(), bytes(range(16, 32)).hex()
CIPHERS = {
    "ascon": AEAD128.declare("ascon-aead128", (_LOW, _HIGH, "4f9c278211bec9316bf68f46ee8b2ec6")),
    "ascon128": V12_128.declare("ascon-128", (_LOW, _LOW, "e355159f292911f794cb1432a0103a8a")),
    "ascon128a": V12_128A.declare("ascon-128a", (_LOW, _LOW, "7a834e6f09210957067b10fd831f0078")),
}
