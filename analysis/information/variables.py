"""The classes that a profile sorts traces into: a byte that the cipher handles, and a model."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ...ciphers import aes
from ...errors import InputError
from ...traces import TraceSet, open_traces
from ...traces.inputs.grouping import without_fixed_input
from ...traces.inputs.groups import column_pieces
from ...traces.inputs.opening import TraceSource
from ...traces.views.basic import View
from .known_key import key_notices

INTERMEDIATES = {
    "sbox": (aes.first_round_sbox, ("plaintext", "key")),
    "last-round": (aes.last_round_flips, ("ciphertext", "key")),
}
BYTES = np.arange(256, dtype=np.uint8)
MODELS = {
    "value": BYTES,
    "weight": np.unpackbits(BYTES[:, np.newaxis], axis=1).sum(axis=1, dtype=np.uint8),
    **{f"bit:{bit}": (BYTES >> bit) & 1 for bit in range(8)},
}
# The state of a statistic grows with a run's length, or with its square.
LONGEST_RUN = 128


def open_labelled(source: TraceSource, variable: str | ArrayLike) -> tuple[TraceSet, str]:
    """Open traces, and name their variable. An array of labels becomes the column `labels`."""
    if isinstance(variable, str):
        return open_traces(source), variable
    opened = open_traces(source, columns={"labels": variable})
    if math.prod(opened.columns["labels"].shape) != 1:
        raise InputError(
            "the variable has several values a trace. Give one byte a trace; or attach them with "
            "open_traces(samples, columns={'NAME': values}), and name the variable NAME:B."
        )
    return opened, "labels:0"


@dataclass(frozen=True)
class Variable:
    """Byte `byte` of an AES intermediate or of a column, seen through `model`.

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
        if not match or (match[1] in INTERMEDIATES and int(match[2] or 16) >= aes.BLOCK_BYTES):
            raise InputError(
                f"'{variable}' is not a variable. Write sbox:B or last-round:B, with a byte B "
                "from 0 to 15, or COLUMN:B."
            )
        if model not in MODELS:
            raise InputError(f"'{model}' is not a model. Write value, weight, or bit:0 to bit:7.")
        return cls(match[1], int(match[2] or 0), model)

    @classmethod
    def parse_run(cls, variable: str, model: str, traces: TraceSet) -> Self:
        """Read one byte, a run such as `masks:0-3`, or all that `traces` has, as in `sbox:all`."""
        match = re.fullmatch(r"([^:]+):(?:all|([0-9]{1,6})-([0-9]{1,6}))", variable.strip())
        if not match:
            return cls.parse(variable, model)
        name, first = match[1], int(match[2] or 0)
        known = name in INTERMEDIATES
        width = aes.BLOCK_BYTES if known else math.prod(traces.require_column(name).shape)
        last = int(match[3] or width - 1)
        if not first <= last < min(width, first + LONGEST_RUN):
            raise InputError(
                f"'{variable}' is not a run of bytes. Write {name}:A-B, with A <= B <= {width - 1} "
                f"and at most {LONGEST_RUN} bytes."
            )
        return replace(cls.parse(f"{name}:{first}", model), n_bytes=last - first + 1)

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
        known = self.name in INTERMEDIATES
        width = aes.BLOCK_BYTES if known else math.prod(traces.require_column(self.name).shape)
        count = min(width, LONGEST_RUN)
        whole = replace(self, byte=min(self.byte, width - count), model="value", n_bytes=count)
        try:
            whole.check(traces)
        except InputError:  # The rest of the column holds something other than bytes.
            return replace(self, model="value")
        return whole

    @property
    def columns(self) -> tuple[str, ...]:
        return INTERMEDIATES[self.name][1] if self.name in INTERMEDIATES else (self.name,)

    @property
    def n_classes(self) -> int:
        return int(MODELS[self.model].max()) + 1

    def check(self, traces: TraceSet, names: tuple[str, ...] = ()) -> None:
        """Refuse its columns, or those of `names`, if they are missing, too short, or not bytes."""
        self._require_columns(traces, names or self.columns)
        for name in names or self.columns:
            if traces.columns[name].dtype.itemsize > 1:
                self._require_bytes(traces, name)

    def _require_columns(self, traces: TraceSet, names: tuple[str, ...]) -> None:
        for name in names:
            column = traces.require_column(name)
            width, place = int(np.prod(column.shape)), f"column '{name}' of {traces.name}"
            if self.name in INTERMEDIATES:
                self._require_aes(traces, width, place)
            if self.byte + self.n_bytes > width:
                last = self.byte + self.n_bytes - 1
                raise InputError(f"{place} has no byte {last}. Choose from 0 to {width - 1}.")
            if column.dtype.kind not in "biuf":
                raise InputError(f"{place} holds text. Give it as numbers from 0 to 255.")

    def _require_aes(self, traces: TraceSet, width: int, place: str) -> None:
        """AES's values in another cipher's traces would show no signal, and pass for security."""
        cipher = str(traces.origin.target.get("cipher") or "aes")
        if width != aes.BLOCK_BYTES:
            cause = f"{place} has {width} values a trace, but {self.name} is of AES-128 and needs "
            cause += "16 bytes"
        elif "aes" not in cipher.lower():
            cause = f"{traces.name} was taken of {cipher}, but {self.name} is of AES-128"
        else:
            return
        advice = "For another cipher, give its values as a column, and use COLUMN:B."
        if "sbox_1" in traces.columns:
            advice = f"Its own cipher's S-box outputs are the variable sbox_1:{self.byte}."
        raise InputError(f"{cause}. {advice}")

    def usable(self, traces: TraceSet) -> TraceSet:
        """Return the traces that can be profiled, without a fixed input's. Warn of a wrong key.

        The columns' values are left to `check`, which reads them all, and which the runner calls.
        """
        self._require_columns(traces, self.columns)
        if self.name not in INTERMEDIATES:
            return traces
        usable = without_fixed_input(traces, self.columns)
        # Where the text never changes, it is the key that is fixed or random.
        usable = without_fixed_input(traces, self.columns[::-1]) if usable is traces else usable
        if notices := key_notices(usable):
            usable = View(usable)  # The caller's own set keeps its warnings.
            usable.warn(*notices)
        return usable

    @property
    def _span(self) -> slice:
        return slice(self.byte, self.byte + self.n_bytes)

    def _require_bytes(self, traces: TraceSet, name: str) -> None:
        used = slice(None) if self.name in INTERMEDIATES else self._span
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
        if self.name not in INTERMEDIATES:
            return MODELS[self.model].take(arrays[0][:, self._span].astype(np.uint8))
        text, key = (array.astype(np.uint8) for array in arrays)
        if (key == key[0]).all():  # One key schedule then serves the batch.
            key = key[0]
        return MODELS[self.model].take(INTERMEDIATES[self.name][0](text, key)[:, self._span])

    def bits(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the bits of `values`, lowest first: traces x 8 `n_bytes`."""
        return np.unpackbits(self.values(columns), axis=1, bitorder="little")

    def classes(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return each trace's class, as uint8."""
        return self.values(columns)[:, 0]
