"""What an attack predicts: parts of an intermediate, or a hypothesis that its caller gives."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import ClassVar, Self

import numpy as np

from ...ciphers import CIPHERS
from ...ciphers.declaration import Cipher, Intermediate, KeyGuess, SecondGuess
from ...errors import InputError, Notice, notices
from ...traces import TraceSet
from ...traces.inputs.groups import column_pieces, without_fixed_input
from ...traces.views.unfilled import without_unfilled_ends
from ..variables import Variable
from ..variables.models import BYTES, modelled
from ..variables.names import INTERMEDIATES, OTHER_CIPHERS, cipher_meant, with_cipher

Columns = Mapping[str, np.ndarray]
# With fewer values of an input byte, some wrong guess fits about as well as the right one.
FEW_VALUES = 16
# A key of more parts takes longer to list and to try, in proportion.
USUAL_PARTS = 64


@dataclass(frozen=True)
class Hypothesis:
    """A prediction of your own, which `cpa` takes in the place of a variable and a model.

    `predict` gets a batch's `columns` by name, and returns the leakage under each of `n_guesses`,
    as traces x guesses. It must depend on nothing else. `correct` is the right guess, if it is
    known. A checkpoint knows a hypothesis by its `name` alone, so rename it when you change it.

    >>> from leakgauge.analysis import cpa
    >>> from leakgauge.traces import open_traces
    >>> def low_bits(columns):
    ...     return (columns["text"].reshape(-1, 1) * np.arange(256) % 257) & 3
    >>> rng = np.random.default_rng(1)
    >>> columns = {"text": rng.integers(0, 256, 500)}
    >>> traces = open_traces(rng.normal(low_bits(columns)[:, [43]]), columns=columns)
    >>> cpa(traces, Hypothesis("a product", low_bits, columns=("text",))).guesses.tolist()
    [43]
    """

    name: str
    predict: Callable[[Columns], np.ndarray]
    correct: int | None = None
    columns: tuple[str, ...] = ("plaintext",)
    n_guesses: int = 256

    # The pieces of the secret that are guessed apart, and what one is called.
    parts: ClassVar = range(1)
    unit: ClassVar = "byte"

    def __post_init__(self) -> None:
        if self.n_guesses < 2 or not 0 <= (self.correct or 0) < self.n_guesses:
            raise InputError(
                f"{self.name} has {self.n_guesses} guesses, and the right one is {self.correct}. "
                "Give two or more, and count them from 0."
            )

    def __str__(self) -> str:
        return self.name

    def usable(self, traces: TraceSet) -> TraceSet:
        self.check(traces)
        traces = without_unfilled_ends(traces)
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
class KeyParts:
    """Parts of a cipher's intermediate, each with a guess at the part of the key that it takes."""

    variable: Variable
    # What a first attack found, for an intermediate that has a `second_guess`.
    known: bytes | None = None

    @classmethod
    def parse(
        cls, variable: str, model: str, traces: TraceSet, *, known: str | None = None
    ) -> Self:
        name, colon, _ = with_cipher(variable, traces).strip().partition(":")
        each = INTERMEDIATES[name][1] if name in INTERMEDIATES else None
        if not each or not (each.guess or each.second_guess) or re.search("[/=^]", variable):
            raise InputError(f"'{variable}' cannot be attacked. {_attackable(name, traces)}")
        parsed = Variable.parse_run(variable if colon else f"{name}:all", model, traces)
        return cls(parsed, _known_bytes(name, each, known))

    def __str__(self) -> str:
        return str(self.variable) + (f", given {self.known.hex()}" if self.known else "")

    @property
    def cipher(self) -> Cipher:
        return INTERMEDIATES[self.variable.name][0]

    @property
    def _intermediate(self) -> Intermediate:
        return INTERMEDIATES[self.variable.name][1]

    @property
    def guess(self) -> KeyGuess:
        if (second := self._intermediate.second_guess) and self.known:
            return _given(second, self.known)
        assert self._intermediate.guess
        return self._intermediate.guess

    @property
    def n_guesses(self) -> int:
        return self.guess.n_guesses

    @property
    def unit(self) -> str:
        return self.guess.unit or unit_of(self.n_guesses)

    @property
    def parts(self) -> range:
        return range(self.variable.first_part, self.variable.first_part + self.variable.n_parts)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.variable.columns[:1]

    @property
    def _prefix(self) -> str:
        return "".join(self.variable.name.rpartition(".")[:2])

    def usable(self, traces: TraceSet) -> TraceSet:
        (text,) = self.columns
        for name, other in self.cipher.intermediates.items():
            if text not in traces.columns and other.guess and other.text in traces.columns:
                raise InputError(
                    f"{traces.name} has {other.text}s, but no column '{text}'. Give it with "
                    f"--column {text}=FILE, or attack with --variable {self._prefix}{name}."
                )
        self.check(traces)
        traces = without_unfilled_ends(traces)
        return without_fixed_input(traces, self.columns) if self.guess.takes_text else traces

    def input_notices(self, traces: TraceSet) -> list[Notice]:
        """Warn of input bytes that hardly vary, and refuse the traces if none varies at all."""
        if not self.guess.takes_text:
            return []
        (name,), seen = self.columns, np.zeros((len(self.parts), len(self.guess.by_input())), bool)
        enough = min(FEW_VALUES, 0.75 * self.n_guesses)
        rest = (values for _, values in column_pieces(traces, name))
        for values in chain([traces.column(name, slice(4 * FEW_VALUES))], rest):
            seen[np.arange(len(seen)), self.inputs({name: values})] = True
            if seen.sum(axis=1).min() >= enough:
                return []
        counts = seen.sum(axis=1)
        if counts.max() == 1 and len(traces) > 2:
            raise InputError(
                f"the attacked bytes of the {name} are the same in all {len(traces):,} usable "
                f"traces of {traces.name}, so no guess can be told from another. An attack needs "
                f"random inputs: check the column '{name}', or capture with them."
            )
        few = counts < min(enough, len(traces) / 2)
        if not few.any():
            return []
        parts = np.array(self.parts)[few].tolist()
        return [notices.few_inputs(traces.name, name, counts[few].max(), self.unit, parts)]

    def check(self, traces: TraceSet) -> None:
        self.variable.check(traces, self.columns)

    def right_guesses(self, traces: TraceSet) -> np.ndarray | None:
        """Return those of the one key of all traces, if they have that column."""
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
        key = key.astype(np.uint8)
        if second := self._intermediate.second_guess:
            own = self.cipher.intermediates[second.known]
            text = np.zeros(self.cipher.column_bytes(own.text), np.uint8)
            if (meant := own.compute(text, key).tobytes()) != self.known:
                raise InputError(
                    f"--known is not {second.known} of the key of {traces.name}, which is "
                    f"{meant.hex()}. Check both."
                )
        return self.guess.right(key)[self.parts]

    @property
    def _has_all_parts(self) -> bool:
        return len(self.parts) == self._intermediate.parts

    @property
    def leads_to_key(self) -> bool:
        """Whether the guesses hold all of the key, or so much that a search finds the rest."""
        return self._has_all_parts and bool(self.guess.key or self.guess.completions)

    def _narrowed(self, guesses: np.ndarray) -> np.ndarray:
        return guesses.astype(np.min_scalar_type(self.n_guesses - 1))

    def cipher_keys(self, guesses: np.ndarray) -> np.ndarray | None:
        """Return the keys behind guesses, if they hold it all: (..., parts) to (..., bytes)."""
        whole = self.guess.key if self._has_all_parts else None
        return whole(self._narrowed(guesses)) if whole else None

    def completions(self, guesses: np.ndarray) -> np.ndarray | None:
        """Return the further keys to try for one guess at each part, if there are any."""
        complete = self.guess.completions if self._has_all_parts else None
        return complete(self._narrowed(guesses)) if complete else None

    def search_bits(self, bits: int) -> int:
        """Return log2 of the guessed keys that cost as much to try as 2^`bits` usual ones."""
        missing = 8 * self.cipher.key_bytes - len(self.parts) * math.log2(self.n_guesses)
        completed = self.leads_to_key and not self.guess.key
        dearer = missing if completed else math.log2(max(1, len(self.parts) / USUAL_PARTS))
        return max(0, bits - math.ceil(dearer))

    def key_part(self, guesses: np.ndarray) -> tuple[str, str] | None:
        """Name what one guess at each part holds of the key, and give it in hex."""
        found = self.guess.key_part and self.guess.key_part(self._narrowed(guesses), self.parts)
        return (found[0], found[1].tobytes().hex()) if found else None

    @property
    def next_variable(self) -> str | None:
        """What to attack next, given the `key_part`."""
        name = self._intermediate.next_step
        return name and self._prefix + name

    def _text(self, columns: Columns) -> np.ndarray:
        (name,) = self.columns
        text = columns[name].reshape(-1, self.cipher.column_bytes(name))
        return text.astype(np.uint8, copy=False)

    def inputs(self, columns: Columns) -> np.ndarray:
        """Return what each part takes of the text: traces x parts."""
        return self.guess.inputs(self._text(columns))[:, self.variable.span]

    @property
    def table(self) -> np.ndarray | None:
        """The prediction for each value of input XOR guess, if it depends on nothing else."""
        if self.guess.table is None or self.guess.added:
            return None
        return modelled(self.guess.table, self.variable.model)

    def values(self, columns: Columns) -> np.ndarray:
        """Return the unsigned value under each guess, with no model: traces x parts x guesses."""
        return self.guess.values(self._text(columns), self.variable.span)

    def predictions(self, columns: Columns, n_traces: int) -> np.ndarray:
        """Return traces x (parts x guesses)."""
        if not self.guess.added:
            return _modelled_by_input(self).take(self.inputs(columns), axis=0).reshape(n_traces, -1)
        # NumPy would first widen each byte to an index, which takes several times as long.
        model = modelled(BYTES, self.variable.model).tobytes()
        predicted = self.values(columns).tobytes().translate(model)
        return np.frombuffer(predicted, np.uint8).reshape(n_traces, -1)


def unit_of(n_guesses: int) -> str:
    """Return what to call a part of a key."""
    return {256: "byte", 16: "nibble"}.get(n_guesses, "part")


@lru_cache(maxsize=1)
def _given(second: SecondGuess, known: bytes) -> KeyGuess:
    return second.given(np.frombuffer(known, np.uint8))


@lru_cache(maxsize=1)
def _modelled_by_input(target: KeyParts) -> np.ndarray:
    return modelled(target.guess.by_input(), target.variable.model)


def _attackable(name: str, traces: TraceSet) -> str:
    cipher = cipher_meant(name, traces)
    steps = CIPHERS[cipher].intermediates
    names = [step for step, each in steps.items() if each.guess and each.guess.takes_text]
    ends = [step for step in names if "@" in step and step.startswith("sbox")]
    plain = [step for step in names if "@" not in step]
    return (
        f"Of {CIPHERS[cipher]}, write one such as {', '.join(plain + ends)}, or some of its parts, "
        f"such as {plain[0]}:2 or {plain[0]}:0-3. {OTHER_CIPHERS}"
    )


def _known_bytes(name: str, intermediate: Intermediate, known: str | None) -> bytes | None:
    second = intermediate.second_guess
    if not second and known is None:
        return None
    if not second:
        raise InputError(
            f"{name} is guessed from its {intermediate.text} alone. Leave out --known, which is "
            "for the second round of a long key, such as aes256.sbox@2."
        )
    digits = re.sub(r"0x|[:,\s]", "", (known or "").lower())
    if not re.fullmatch(f"[0-9a-f]{{{2 * intermediate.parts}}}", digits):
        raise InputError(
            f"an attack on {name} needs {second.known}. Attack the round outside it first, and "
            f"give the {intermediate.parts} bytes that it finds with --known HEX."
        )
    return bytes.fromhex(digits)


Target = KeyParts | Hypothesis
