"""What an attack predicts: bytes of an AES round, or a hypothesis that its caller gives."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...ciphers import aes
from ...errors import InputError, Notice
from ...traces import TraceSet
from ...traces.inputs.grouping import without_fixed_input
from ...traces.inputs.groups import column_pieces
from ..information.variables import BYTES, INTERMEDIATES, MODELS, Variable

Columns = Mapping[str, np.ndarray]
XOR = BYTES[:, np.newaxis] ^ BYTES
ROUNDS = 10
# With fewer values of an input byte, some wrong guess fits about as well as the right one.
FEW_VALUES = 16


@dataclass(frozen=True)
class Hypothesis:
    """A prediction of your own. `predict` takes a batch's `columns`, and returns traces x guesses.

    `correct` is the number of the right guess, if it is known. A checkpoint knows a hypothesis
    by its `name` alone.
    """

    name: str
    predict: Callable[[Columns], np.ndarray]
    correct: int | None = None
    columns: tuple[str, ...] = ("plaintext",)
    n_guesses: int = 256

    def __post_init__(self) -> None:
        if self.n_guesses < 2 or not 0 <= (self.correct or 0) < self.n_guesses:
            raise InputError(
                f"{self.name} has {self.n_guesses} guesses, and the right one is {self.correct}. "
                "Give two or more, and count them from 0."
            )

    def __str__(self) -> str:
        return self.name

    @property
    def parts(self) -> range:
        """The pieces of the secret that are guessed apart."""
        return range(1)

    def usable(self, traces: TraceSet) -> TraceSet:
        self.check(traces)
        return without_fixed_input(traces, self.columns) if self.columns else traces

    def check(self, traces: TraceSet) -> None:
        for name in self.columns:
            traces.require_column(name)

    def right_guesses(self, traces: TraceSet) -> np.ndarray | None:
        return None if self.correct is None else np.array([self.correct])

    def predictions(self, columns: Columns, n_traces: int) -> np.ndarray:
        values = np.asarray(self.predict(columns))
        shape = n_traces, self.n_guesses
        if values.shape != shape or values.dtype.kind not in "biuf":
            raise InputError(
                f"{self.name} predicts {values.dtype} of shape {values.shape} for {n_traces:,} "
                f"traces. Return numbers of shape {shape}: one for each trace and each guess."
            )
        if not np.isfinite(values).all():
            raise InputError(f"{self.name} predicts values that are not finite. Return numbers.")
        return values


@dataclass(frozen=True)
class AesRound:
    """Bytes of `sbox` or `last-round`. A guess is a byte of the first or the last round key."""

    variable: Variable
    n_guesses = 256

    @classmethod
    def parse(cls, variable: str, model: str, traces: TraceSet) -> Self:
        name, colon, _ = variable.strip().partition(":")
        if name not in INTERMEDIATES or re.search("[/=]", variable):
            raise InputError(
                f"'{variable}' cannot be attacked. Write sbox or last-round, or some of their "
                "bytes, such as sbox:2 or sbox:0-3."
            )
        return cls(Variable.parse_run(variable if colon else f"{name}:all", model, traces))

    def __str__(self) -> str:
        return str(self.variable)

    @property
    def is_first(self) -> bool:
        return self.variable.name == "sbox"

    @property
    def parts(self) -> range:
        return range(self.variable.byte, self.variable.byte + self.variable.n_bytes)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.variable.columns[:1]

    def usable(self, traces: TraceSet) -> TraceSet:
        if self.is_first and "ciphertext" in traces.columns and "plaintext" not in traces.columns:
            raise InputError(
                f"{traces.name} has ciphertexts, but no column 'plaintext'. Give it with --column "
                "plaintext=FILE, or attack with --variable last-round."
            )
        self.check(traces)
        return without_fixed_input(traces, self.columns)

    def input_notices(self, traces: TraceSet) -> list[Notice]:
        """Warn of input bytes that hardly vary, and refuse the traces if none varies at all."""
        (name,), seen = self.columns, np.zeros((len(self.parts), self.n_guesses), bool)
        for _, values in column_pieces(traces, name):
            seen[np.arange(len(seen)), self.inputs({name: values})] = True
            if seen.sum(axis=1).min() >= FEW_VALUES:
                return []
        counts = seen.sum(axis=1)
        if counts.max() == 1 and len(traces) > 2:
            raise InputError(
                f"the attacked bytes of the {name} are the same in all {len(traces):,} usable "
                f"traces of {traces.name}, so no guess can be told from another. An attack needs "
                f"random inputs: check the column '{name}', or capture with them."
            )
        few = counts < min(FEW_VALUES, len(traces) / 2)
        message = (
            f"In {traces.name}, the {name} takes at most {counts[few].max(initial=0)} value(s) in "
            f"byte(s) {', '.join(map(str, np.array(self.parts)[few]))}. There a wrong guess can "
            "come first, and be significant, however much the device leaks. Use random inputs."
        )
        return [Notice("few_inputs", message)] if few.any() else []

    def check(self, traces: TraceSet) -> None:
        self.variable.check(traces, self.columns)

    def known_key(self, traces: TraceSet) -> np.ndarray | None:
        """Return the one key of all traces, if they have that column."""
        if "key" not in traces.columns:
            return None
        self.variable.check(traces, ("key",))
        key = traces.column("key", slice(1)).reshape(-1)
        for first, values in column_pieces(traces, "key"):
            keys = values.reshape(len(values), -1)
            if (differs := (keys != key).any(axis=1)).any():
                fix = "choose its traces with --traces"
                if (keys[1:] != keys[:-1]).any(axis=1).sum() > len(keys) / 4:
                    fix = "these are random, so capture again with campaign.kind = random"
                raise InputError(
                    f"{traces.locate(first + int(differs.argmax()))} has another key than the "
                    f"traces before it. An attack needs one key: {fix}."
                )
        return key.astype(np.uint8)

    def right_guesses(self, traces: TraceSet) -> np.ndarray | None:
        key = self.known_key(traces)
        return None if key is None else aes.expand_key(key)[0 if self.is_first else -1][self.parts]

    def cipher_key(self, guesses: np.ndarray) -> np.ndarray | None:
        """Return the key behind a guess for each byte, which takes all 16."""
        if len(guesses) < aes.BLOCK_BYTES:
            return None
        round_key = guesses.astype(np.uint8)
        return round_key if self.is_first else first_round_key(round_key)

    def _text(self, columns: Columns) -> np.ndarray:
        return columns[self.columns[0]].reshape(-1, aes.BLOCK_BYTES).astype(np.uint8, copy=False)

    def inputs(self, columns: Columns) -> np.ndarray:
        """Return the bytes to which the guesses are added: traces x parts."""
        return self._text(columns)[:, self.parts.start : self.parts.stop]

    @property
    def table(self) -> np.ndarray:
        """The first round's prediction, for each value of input XOR guess."""
        return MODELS[self.variable.model][aes.SBOX]

    def predictions(self, columns: Columns, n_traces: int) -> np.ndarray:
        """Return the last round's, which each depend on two bytes: traces x (parts x guesses)."""
        before = aes.INVERSE_SBOX[XOR].take(self.inputs(columns), axis=0)
        before ^= self._text(columns)[:, aes.SHIFT_ROWS[self.parts], np.newaxis]
        # NumPy would first widen each byte to an index, which takes several times as long.
        predicted = before.tobytes().translate(MODELS[self.variable.model].tobytes())
        return np.frombuffer(predicted, np.uint8).reshape(n_traces, -1)


Target = AesRound | Hypothesis


def first_round_key(last: np.ndarray) -> np.ndarray:
    """Run the key schedule of AES-128 backwards, from the last round key to the cipher's key.

    >>> last = np.frombuffer(bytes.fromhex("d014f9a8c9ee2589e13f0cc8b6630ca6"), np.uint8)
    >>> first_round_key(last).tobytes().hex()
    '2b7e151628aed2a6abf7158809cf4f3c'
    """
    constants = [np.uint8(1)]
    while len(constants) < ROUNDS:
        constants.append(aes.DOUBLE[constants[-1]])
    words = last.reshape(4, 4).copy()
    for constant in reversed(constants):
        words[1:] = words[1:] ^ words[:-1]
        words[0] ^= aes.SBOX[np.roll(words[3], -1)]
        words[0, 0] ^= constant
    return words.reshape(-1)
