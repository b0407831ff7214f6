"""The classes that a profile sorts traces into: a value that the cipher handles, and a model."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..ciphers import CIPHERS, DEFAULT_CIPHER, recorded_cipher
from ..ciphers.declaration import Cipher, Intermediate
from ..errors import InputError, Notice, notices
from ..runtime.settings import Option
from ..traces import TraceSet, open_traces
from ..traces.inputs.groups import column_pieces, without_fixed_input
from ..traces.inputs.opening import TraceSource
from ..traces.views.selection import TraceView

# By every spelling: `present.sbox`, and for the default cipher also plain `sbox`.
INTERMEDIATES = {
    prefix + name: (cipher, intermediate)
    for key, cipher in CIPHERS.items()
    for name, intermediate in cipher.intermediates.items()
    for prefix in (("", f"{key}.") if key == DEFAULT_CIPHER else (f"{key}.",))
}
BYTES = np.arange(256, dtype=np.uint8)
MODELS = {
    "value": BYTES,
    "weight": np.unpackbits(BYTES[:, np.newaxis], axis=1).sum(axis=1, dtype=np.uint8),
    **{f"bit:{bit}": (BYTES >> bit) & 1 for bit in range(8)},
}
# The state of a statistic grows with a run's length, or with its square.
LONGEST_RUN = 128
# More than one, since a capture's first answers are often stale.
PAIRS_TRIED = 16


def blocks(traces: TraceSet, cipher: Cipher, name: str) -> np.ndarray | None:
    """Return the first few rows of a column, if it is there and as long as the cipher's."""
    column, length = traces.columns.get(name), cipher.column_bytes(name)
    if not column or column.dtype.kind not in "iuf" or math.prod(column.shape) != length:
        return None
    rows = np.nan_to_num(traces.column(name, slice(PAIRS_TRIED)), posinf=0, neginf=0)
    return rows.reshape(-1, length).astype(np.uint8)


def fits_a_pair(traces: TraceSet, cipher: Cipher, key: np.ndarray) -> bool | None:
    """Whether `key` encrypts one of the first plaintexts to its ciphertext; None without pairs."""
    plaintext, ciphertext = (blocks(traces, cipher, name) for name in ("plaintext", "ciphertext"))
    # Some formats keep zeros for what was not recorded.
    if plaintext is None or ciphertext is None or not ciphertext.any():
        return None
    if (cipher.encrypt(plaintext, key) == ciphertext).all(axis=1).any():
        return True
    return False if plaintext.any() else None


def key_notices(traces: TraceSet, cipher: Cipher) -> list[Notice]:
    """Warn if the column `key` is not that of the set's own pairs."""
    key = blocks(traces, cipher, "key")
    if key is None or fits_a_pair(traces, cipher, key) is not False:
        return []
    return [notices.key_mismatch(traces.name, str(cipher))]


def require_model(model: str) -> None:
    if model not in MODELS:
        raise InputError(f"'{model}' is not a model. Write value, weight, or bit:0 to bit:7.")


VariableName = Annotated[
    str | ArrayLike,
    Option(
        "sbox:B, last-round:B or COLUMN:B, for a byte B; another cipher's as present.sbox:B. "
        "`snr` and `regress` also take a run, such as masks:0-3 or sbox:all.",
        "V",
        written=str,
    ),
]
ModelName = Annotated[str, Option("What leaks of it: value, weight or bit:N.", "M", require_model)]


def with_cipher(variable: str, traces: TraceSet) -> str:
    """Put the cipher that the traces' target recorded before the name of its intermediate.

    The default cipher needs no name. A column comes first, unless it is named like one of its.
    """
    name, cipher = variable.strip().partition(":")[0], _recorded(traces)
    is_column = name in traces.columns and name not in INTERMEDIATES
    if is_column or cipher == DEFAULT_CIPHER or f"{cipher}.{name}" not in INTERMEDIATES:
        return variable
    return f"{cipher}.{variable.strip()}"


def _recorded(traces: TraceSet) -> str | None:
    return recorded_cipher(traces.origin.target.cipher)


def _width(name: str, traces: TraceSet) -> int:
    if name in INTERMEDIATES:
        return INTERMEDIATES[name][1].parts
    if "." in name and name not in traces.columns:
        raise InputError(
            f"'{name}' is neither a column of {traces.name} nor an intermediate. Choose from "
            f"{', '.join(INTERMEDIATES)}."
        )
    return math.prod(traces.require_column(name).shape)


def open_labelled(source: TraceSource, variable: str | ArrayLike) -> tuple[TraceSet, str]:
    """Open traces, and name their variable. An array of labels becomes the column `labels`."""
    if isinstance(variable, str):
        opened = open_traces(source)
        return opened, with_cipher(variable, opened)
    opened = open_traces(source, columns={"labels": variable})
    if math.prod(opened.columns["labels"].shape) != 1:
        raise InputError(
            "the variable has several values a trace. Give one byte a trace; or attach them with "
            "open_traces(samples, columns={'NAME': values}), and name the variable NAME:B."
        )
    return opened, "labels:0"


@dataclass(frozen=True)
class Variable:
    """Byte `byte` of a column, or that part of a cipher's intermediate, seen through `model`.

    With `n_bytes` above 1 it is a run of bytes from there on, for the statistics that take one.
    """

    name: str
    byte: int
    model: str
    n_bytes: int = 1

    @classmethod
    def parse(cls, variable: str, model: str) -> Self:
        """Read a variable of one byte."""
        match = re.fullmatch(r"([^:]+)(?::([0-9]{1,6}))?", variable.strip())
        if not match:
            raise InputError(
                f"'{variable}' is not a variable. Write sbox:B, last-round:B or COLUMN:B, with a "
                "byte B."
            )
        require_model(model)
        parsed = cls(match[1], int(match[2] or 0), model)
        if (known := parsed.intermediate) and (not match[2] or parsed.byte >= known.parts):
            raise InputError(
                f"'{variable}' is not a variable. Write {parsed.name}:B, with B from 0 to "
                f"{known.parts - 1}."
            )
        if parsed.n_classes < 2:
            raise InputError(
                f"{parsed.label} has {parsed.width} bits, and so no {model}. Choose from bit:0 to "
                f"bit:{parsed.width - 1}."
            )
        return parsed

    @classmethod
    def parse_run(cls, variable: str, model: str, traces: TraceSet) -> Self:
        """Read one byte, a run such as `masks:0-3`, or all that `traces` has, as in `sbox:all`."""
        variable = with_cipher(variable, traces)
        match = re.fullmatch(r"([^:]+):(?:all|([0-9]{1,6})-([0-9]{1,6}))", variable.strip())
        if not match:
            return cls.parse(variable, model)
        name, first = match[1], int(match[2] or 0)
        width = _width(name, traces)
        last = int(match[3] or width - 1)
        if not first <= last < min(width, first + LONGEST_RUN):
            raise InputError(
                f"'{variable}' is not a run of bytes. Write {name}:A-B, with A <= B <= {width - 1} "
                f"and at most {LONGEST_RUN} bytes."
            )
        return replace(cls.parse(f"{name}:{first}", model), n_bytes=last - first + 1)

    def of(self, traces: TraceSet) -> Self:
        """Return what a variable that was read without its traces means in them."""
        return self.parse_run(self.label, self.model, traces)

    @property
    def cipher(self) -> Cipher | None:
        return INTERMEDIATES[self.name][0] if self.name in INTERMEDIATES else None

    @property
    def intermediate(self) -> Intermediate | None:
        return INTERMEDIATES[self.name][1] if self.name in INTERMEDIATES else None

    def cipher_in(self, traces: TraceSet) -> str | None:
        """Return the key in `CIPHERS` of the cipher that handles it, or what the target said."""
        name = self.cipher.name if self.cipher else traces.origin.target.cipher
        return recorded_cipher(name) or name

    @property
    def width(self) -> int:
        """The bits in each of its bytes."""
        return self.intermediate.bits if self.intermediate else 8

    @property
    def span(self) -> slice:
        return slice(self.byte, self.byte + self.n_bytes)

    @property
    def label(self) -> str:
        """The bytes as users write them."""
        run = f"-{self.byte + self.n_bytes - 1}" if self.n_bytes > 1 else ""
        return f"{self.name}:{self.byte}{run}"

    def __str__(self) -> str:
        model = self.model.replace(":", " ") if ":" in self.model else f"the {self.model}"
        return f"{model} of {self.label}"

    @property
    def settings(self) -> dict[str, Any]:
        """What a checkpoint knows it by."""
        return {"variable": self.label, "model": self.model}

    def singles(self) -> list[Self]:
        """Return each byte of the run as a variable of its own."""
        return [replace(self, byte=self.byte + at, n_bytes=1) for at in range(self.n_bytes)]

    def with_neighbours(self, traces: TraceSet) -> Self:
        """Return the values of all bytes of its intermediate or column, as far as a run goes."""
        width = _width(self.name, traces)
        count = min(width, LONGEST_RUN)
        whole = replace(self, byte=min(self.byte, width - count), model="value", n_bytes=count)
        try:
            whole.check(traces)
        except InputError:  # The rest of the column holds something other than bytes.
            return replace(self, model="value")
        return whole

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.intermediate.text, "key") if self.intermediate else (self.name,)

    @property
    def n_classes(self) -> int:
        return int(MODELS[self.model][: 1 << self.width].max()) + 1

    def check(self, traces: TraceSet, names: tuple[str, ...] = ()) -> None:
        """Refuse its columns, or those of `names`, if they are missing, too short, or not bytes."""
        self._require_columns(traces, names or self.columns)
        for name in names or self.columns:
            if traces.columns[name].dtype.itemsize > 1:
                self._require_bytes(traces, name)

    def _require_columns(self, traces: TraceSet, names: tuple[str, ...]) -> None:
        if self.cipher:
            self._require_cipher(traces, self.cipher, names)
        elif (last := self.byte + self.n_bytes - 1) >= (width := _width(self.name, traces)):
            raise InputError(
                f"column '{self.name}' of {traces.name} has no byte {last}. Choose from 0 to "
                f"{width - 1}."
            )
        for name in names:
            if traces.require_column(name).dtype.kind not in "biuf":
                raise InputError(
                    f"column '{name}' of {traces.name} holds text. Give it as numbers from 0 to "
                    "255."
                )

    def _require_cipher(self, traces: TraceSet, cipher: Cipher, names: tuple[str, ...]) -> None:
        """One cipher's values in another's traces would show no signal, and pass for security."""
        others = ", ".join(name for name, (own, _) in INTERMEDIATES.items() if own is not cipher)
        advice = (
            f"For another cipher, name its intermediate ({others}), or give its values as a "
            "column, and use COLUMN:B."
        )
        if "." not in self.name and _recorded(traces) != DEFAULT_CIPHER:
            raise InputError(
                f"{traces.name} was taken of {traces.origin.target.cipher}, but "
                f"{self.name} is of {cipher}. {advice}"
            )
        for name in names:
            width, needed = math.prod(traces.require_column(name).shape), cipher.column_bytes(name)
            if width != needed:
                raise InputError(
                    f"column '{name}' of {traces.name} has {width} values a trace, but "
                    f"{self.name} is of {cipher} and needs {needed} bytes. {advice}"
                )

    def usable(self, traces: TraceSet) -> TraceSet:
        """Return the traces that can be profiled, without a fixed input's. Warn of a wrong key.

        The columns' values are left to `check`, which reads them all, and which the runner calls.
        """
        meant = self.of(traces)
        meant._require_columns(traces, meant.columns)
        if not meant.cipher:
            return traces
        usable = without_fixed_input(traces, meant.columns)
        # Where the text never changes, it is the key that is fixed or random.
        usable = without_fixed_input(traces, meant.columns[::-1]) if usable is traces else usable
        if notices := key_notices(usable, meant.cipher):
            usable = TraceView(usable)  # The caller's own set keeps its warnings.
            usable.warn(*notices)
        return usable

    def _require_bytes(self, traces: TraceSet, name: str) -> None:
        used = slice(None) if self.intermediate else self.span
        for first, values in column_pieces(traces, name):
            values = values.reshape(len(values), -1)[:, used]
            wrong = np.argwhere(~((values >= 0) & (values <= 255) & (values == np.round(values))))
            if len(wrong):
                raise InputError(
                    f"{traces.locate(first + int(wrong[0, 0]))} has {values[tuple(wrong[0])]} in "
                    f"column '{name}'. A variable is made of bytes: give values from 0 to 255."
                )

    def values(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the bytes seen through the model, as uint8: traces x `n_bytes`."""
        arrays = [columns[name].reshape(len(columns[name]), -1) for name in self.columns]
        if not self.intermediate:
            return MODELS[self.model].take(arrays[0][:, self.span].astype(np.uint8))
        text, key = (array.astype(np.uint8) for array in arrays)
        if (key == key[0]).all():  # One key schedule then serves the batch.
            key = key[0]
        return MODELS[self.model].take(self.intermediate.compute(text, key)[:, self.span])

    def bits(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the bits of `values`, lowest first: traces x (`n_bytes` x `width`)."""
        values = self.values(columns)
        bits = np.unpackbits(values, axis=1, bitorder="little").reshape(*values.shape, 8)
        return bits[..., : self.width].reshape(len(values), -1)

    def classes(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return each trace's class, as uint8."""
        return self.values(columns)[:, 0]
