"""Every step of AES-128, -192 and -256 (FIPS 197). A part is a byte of the state after that step.

The prefix `inv-` is for the inverse cipher, and `eq-inv-` for the equivalent inverse cipher. Both
count their rounds as they run them, from the ciphertext. Part B of `flips` is the byte that
ShiftRows moves to B.

A round key is the same in all traces under one key, so only templates can attack it. At a key
addition, a guess and its complement have the same |r|: `cpa` reports the tie, and tries both.
The second attack on AES-192 guesses 16 bytes where 8 would do, so its rank overstates the work.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from . import aes
from .aes import BLOCK_BYTES, INVERSE_SBOX, SBOX, SHIFT_ROWS, UNSHIFT_ROWS
from .declaration import Cipher, Intermediate, KeyGuess, Recoding, SecondGuess

SAME = np.arange(256, dtype=np.uint8)
IN_PLACE = np.arange(BLOCK_BYTES)
PLACES = {
    "sbox-in": "before {}SubBytes",
    "sbox": "after {}SubBytes",
    "shift-rows": "after {}ShiftRows",
    "mix-columns": "after {}MixColumns",
    "add-key": "after AddRoundKey",
}


@dataclass(frozen=True, eq=False)
class View:
    """`mix(table[state][order])`. Without a `mix`, each byte takes one byte of the state."""

    table: np.ndarray
    order: np.ndarray
    mix: Recoding | None = None

    def __call__(self, state: np.ndarray) -> np.ndarray:
        values = self.table.take(state[..., self.order])
        return self.mix(values) if self.mix else values


STATE, SUBSTITUTED = View(SAME, IN_PLACE), View(SBOX, IN_PLACE)
TURNED, SHIFTED = View(SAME, SHIFT_ROWS), View(SBOX, SHIFT_ROWS)
MIXED, UNMIXED = View(SBOX, SHIFT_ROWS, aes.mix_columns), View(SAME, IN_PLACE, aes.unmix_columns)


def _steps(rounds: int) -> Iterator[tuple[str, int, View]]:
    """Yield each name, the round after whose key addition its state stands, and its view of that.

    So decryption too is seen through the states of encryption. Round -1 stands for the plaintext.
    """
    yield "add-key@0", 0, STATE
    for prefix in ("inv-", "eq-inv-"):
        yield f"{prefix}add-key@0", rounds - 1, SHIFTED
    for number in range(1, rounds + 1):
        ahead, back, inner = number - 1, rounds - number, number < rounds
        steps = {
            "sbox-in": (ahead, STATE),
            "sbox": (ahead, SUBSTITUTED),
            "shift-rows": (ahead, SHIFTED),
            "mix-columns": (ahead, MIXED),
            "add-key": (number, STATE),
            "inv-shift-rows": (back, SUBSTITUTED),
            "inv-sbox-in": (back, SUBSTITUTED),
            "inv-sbox": (back, STATE),
            "inv-add-key": (back - 1, MIXED if inner else STATE),
            "inv-mix-columns": (back - 1, SHIFTED),
            "eq-inv-sbox-in": (back, SHIFTED),
            "eq-inv-sbox": (back, TURNED),
            "eq-inv-shift-rows": (back, STATE),
            "eq-inv-mix-columns": (back, UNMIXED),
            "eq-inv-add-key": (back - 1, SHIFTED if inner else STATE),
        }
        for step, (after, view) in steps.items():
            if inner or "mix" not in step:
                yield f"{step}@{number}", after, view


def _state(text: np.ndarray, key: np.ndarray, after: int, column: str) -> np.ndarray:
    keys = aes.round_keys(key)
    if column == "plaintext":
        return aes.forwards(text, keys, after)
    state = aes.backwards(text, keys, len(keys) - 1, max(after, 0))
    return state if after >= 0 else state ^ keys[0]


@dataclass(frozen=True)
class RoundKeyGuesses:
    """Guesses at round key `number`. `known` is its outer neighbour, if the key is a long one."""

    key_bytes: int
    number: int
    known: np.ndarray | None = None

    @property
    def rounds(self) -> int:
        return aes.ROUNDS[self.key_bytes]

    def of(self, inputs: Recoding, table: np.ndarray, order: np.ndarray, mixed: bool) -> KeyGuess:
        """Part B takes byte `order[B]` of the inputs, and of the round key.

        If that is added after MixColumns is done, and so `mixed`, it is guessed with that undone.
        """
        back = np.argsort(order)

        def right(key: np.ndarray) -> np.ndarray:
            round_key = aes.round_keys(key)[self.number]
            return (aes.unmix_columns(round_key) if mixed else round_key)[..., order]

        def round_key(guesses: np.ndarray) -> np.ndarray:
            return aes.mix_columns(guesses[..., back]) if mixed else guesses[..., back]

        def key_part(guesses: np.ndarray, parts: range) -> tuple[str, np.ndarray] | None:
            whole = len(parts) == BLOCK_BYTES
            return (f"round-key@{self.number}", round_key(guesses)) if whole else None

        whole = self.key_bytes == BLOCK_BYTES or self.known is not None
        return KeyGuess(
            table=table,
            inputs=lambda text: inputs(text)[..., order],
            right=right,
            key=(lambda guesses: self._key(round_key(guesses))) if whole else None,
            key_part=None if whole else key_part,
            name=f"round-{self.number} guess" if self.number else "guess",
        )

    def _key(self, round_key: np.ndarray) -> np.ndarray:
        if self.known is None:
            return aes.key_from(round_key, 4 * self.number)
        known = np.broadcast_to(self.known, round_key.shape)
        if self.number == 1:
            return np.concatenate([known, round_key], axis=-1)[..., : self.key_bytes]
        end = np.concatenate([round_key, known], axis=-1)[..., -self.key_bytes :]
        return aes.key_from(end, 4 * self.rounds + 4 - self.key_bytes // 4)

    def outer_state(self, text: np.ndarray) -> np.ndarray:
        """Return the state that the text and `known` give, on the near side of the guessed key."""
        if self.known is None:
            return text
        return (MIXED if self.number == 1 else aes.before_sboxes)(text ^ self.known)

    def ahead(self, view: View) -> KeyGuess:
        """Guess the state after this key's addition, from the plaintext."""
        return self.of(self.outer_state, view.table, view.order, False)

    def back(self, view: View) -> KeyGuess:
        """Guess the state at the start of this key's round, from the ciphertext."""
        mixed = self.number < self.rounds
        return self.of(
            lambda text: aes.unmix_columns(self.outer_state(text)) if mixed else text,
            view.table[INVERSE_SBOX],
            UNSHIFT_ROWS[view.order],
            mixed,
        )

    def flips(self) -> KeyGuess:
        return replace(self.back(TURNED), added=lambda text: TURNED(self.outer_state(text)))

    def itself(self) -> KeyGuess:
        return replace(self.of(np.zeros_like, SAME, IN_PLACE, False), takes_text=False)


def _declare(key_bytes: int) -> dict[str, Intermediate]:
    rounds, long = aes.ROUNDS[key_bytes], key_bytes > BLOCK_BYTES
    # The round keys that a guess reaches, and those that it reaches given the one outside them.
    outer, inner = (0, rounds), {1: 0, rounds - 1: rounds} if long else {}

    def guessed(each: Intermediate, number: int, guess: Callable[..., KeyGuess]) -> Intermediate:
        if number in inner:
            second = SecondGuess(
                f"round-key@{inner[number]}",
                lambda known: guess(RoundKeyGuesses(key_bytes, number, known)),
            )
            return replace(each, second_guess=second)
        return replace(each, guess=guess(RoundKeyGuesses(key_bytes, number)))

    def step(name: str, after: int, view: View) -> Intermediate:
        ahead, back = after in (0, 1 * long), rounds - 1 - after in (0, 1 * long)
        reached = (ahead or back) and not view.mix
        column = "ciphertext" if (back if reached else "inv-" in name) else "plaintext"
        _, inverse, stem = name.partition("@")[0].rpartition("inv-")
        each = Intermediate(
            description="the state " + PLACES[stem].format("Inv" * bool(inverse)),
            compute=lambda text, key: view(_state(text, key, after, column)),
            parts=BLOCK_BYTES,
            text=column,
        )
        if not reached:
            return each
        if ahead:
            return guessed(each, after, partial(RoundKeyGuesses.ahead, view=view))
        return guessed(each, after + 1, partial(RoundKeyGuesses.back, view=view))

    def flips(number: int) -> Intermediate:
        reached = number > 1 and (number in outer or number in inner)
        column = "ciphertext" if reached else "plaintext"
        each = Intermediate(
            description="what the round flips in the state register",
            compute=lambda text, key: TURNED(
                _state(text, key, number - 1, column) ^ _state(text, key, number, column)
            ),
            parts=BLOCK_BYTES,
            text=column,
        )
        return guessed(each, number, RoundKeyGuesses.flips) if reached else each

    def round_key(number: int, column: str, view: View = STATE) -> Intermediate:
        each = Intermediate(
            description="the key that the round adds",
            compute=lambda text, key: view(aes.round_keys(key)[number]) | np.zeros_like(text),
            parts=BLOCK_BYTES,
            text=column,
        )
        reached = not view.mix and (not long or number in outer or number in inner)
        return guessed(each, number, RoundKeyGuesses.itself) if reached else each

    steps = {name: step(name, after, view) for name, after, view in _steps(rounds)}
    steps |= {f"flips@{number}": flips(number) for number in range(1, rounds + 1)}
    for number in range(rounds + 1):
        back = rounds - number
        view = STATE if back in outer else UNMIXED
        steps[f"round-key@{number}"] = round_key(number, "plaintext")
        steps[f"inv-round-key@{number}"] = round_key(back, "ciphertext")
        steps[f"eq-inv-round-key@{number}"] = round_key(back, "ciphertext", view)
    for name, each in steps.items():
        stem, _, number = name.partition("@")
        inwards = f"{stem}@{int(number) + (1 if int(number) < rounds / 2 else -1)}"
        if each.guess and inwards in steps and steps[inwards].second_guess:
            steps[name] = replace(each, next_step=inwards)
    return {
        "sbox": replace(steps["sbox@1"], description="the first round's S-box output"),
        "last-round": replace(
            steps[f"flips@{rounds}"], description="what the last round flips in the state register"
        ),
        "inv-sbox": replace(steps["inv-sbox@1"], description="decryption's first S-box output"),
    } | steps


def _cipher(key_bytes: int, ciphertext: str) -> Cipher:
    return Cipher(
        name=f"aes-{8 * key_bytes}",
        title="AES",
        block_bytes=BLOCK_BYTES,
        key_bytes=key_bytes,
        encrypt=aes.encrypt,
        intermediates=_declare(key_bytes),
        # FIPS 197, appendix C.
        vectors=((bytes(range(key_bytes)).hex(), "00112233445566778899aabbccddeeff", ciphertext),),
        # Table 3 of Journault and Standaert, "Very High Order Masking".
        sbox_operations="2:20:2,3:55:16,4:18:2,5:12:7,6:10:5",
        rounds=aes.ROUNDS[key_bytes],
        plaintext_for=lambda sbox_input, key: key[..., :BLOCK_BYTES] ^ np.uint8(sbox_input),
    )


CIPHERS = {
    "aes": _cipher(16, "69c4e0d86a7b0430d8cdb78070b4c55a"),
    "aes192": _cipher(24, "dda97ca4864cdfe06eaf70a0ec0d7191"),
    "aes256": _cipher(32, "8ea2b7ca516745bfeafc49904b496089"),
}
