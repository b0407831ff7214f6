"""The classes that a profile sorts traces into: a byte that the cipher handles, and a model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...ciphers import aes
from ...errors import InputError
from ...traces import TraceSet
from ...traces.inputs.grouping import without_fixed_input
from ...traces.inputs.groups import column_pieces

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


@dataclass(frozen=True)
class Variable:
    """Byte `byte` of an AES intermediate or of a column, seen through `model`."""

    name: str
    byte: int
    model: str

    @classmethod
    def parse(cls, variable: str, model: str) -> Self:
        match = re.fullmatch(r"([^:]+)(?::([0-9]{1,6}))?", variable.strip())
        if not match or (match[1] in INTERMEDIATES and int(match[2] or 16) >= aes.BLOCK_BYTES):
            raise InputError(
                f"'{variable}' is not a variable. Write sbox:B or last-round:B, with a byte B "
                "from 0 to 15, or COLUMN:B."
            )
        if model not in MODELS:
            raise InputError(f"'{model}' is not a model. Write value, weight, or bit:0 to bit:7.")
        return cls(match[1], int(match[2] or 0), model)

    def __str__(self) -> str:
        model = self.model.replace(":", " ") if ":" in self.model else f"the {self.model}"
        return f"{model} of {self.name}:{self.byte}"

    @property
    def columns(self) -> tuple[str, ...]:
        return INTERMEDIATES[self.name][1] if self.name in INTERMEDIATES else (self.name,)

    @property
    def n_classes(self) -> int:
        return int(MODELS[self.model].max()) + 1

    def check(self, traces: TraceSet) -> None:
        """Refuse columns that are missing, too short, or not bytes."""
        for name in self.columns:
            column = traces.require_column(name)
            width, place = int(np.prod(column.shape)), f"column '{name}' of {traces.name}"
            if self.name in INTERMEDIATES and width != aes.BLOCK_BYTES:
                raise InputError(
                    f"{place} has {width} values a trace, but {self.name} is of AES-128 and needs "
                    "16 bytes. For another cipher, give its values as a column, and use COLUMN:B."
                )
            if self.byte >= width:
                raise InputError(f"{place} has no byte {self.byte}. Choose from 0 to {width - 1}.")
            if column.dtype.kind not in "biuf":
                raise InputError(f"{place} holds text. Give it as numbers from 0 to 255.")
            if column.dtype.itemsize > 1:
                self._require_bytes(traces, name)

    def usable(self, traces: TraceSet) -> TraceSet:
        """Return the traces that can be profiled: those of a fixed input cannot."""
        self.check(traces)
        return without_fixed_input(traces, self.columns) if self.name in INTERMEDIATES else traces

    def _require_bytes(self, traces: TraceSet, name: str) -> None:
        used = slice(None) if self.name in INTERMEDIATES else slice(self.byte, self.byte + 1)
        for first, values in column_pieces(traces, name):
            values = values.reshape(len(values), -1)[:, used]
            wrong = np.argwhere(~((values >= 0) & (values <= 255) & (values == np.round(values))))
            if len(wrong):
                raise InputError(
                    f"{traces.locate(first + int(wrong[0, 0]))} has {values[tuple(wrong[0])]} in "
                    f"column '{name}'. A variable is made of bytes: give values from 0 to 255."
                )

    def classes(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return each trace's class, as uint8."""
        arrays = [columns[name].reshape(len(columns[name]), -1) for name in self.columns]
        if self.name not in INTERMEDIATES:
            return MODELS[self.model][arrays[0][:, self.byte].astype(np.uint8)]
        text, key = (array.astype(np.uint8) for array in arrays)
        if (key == key[0]).all():  # One key schedule then serves the batch.
            key = key[0]
        return MODELS[self.model][INTERMEDIATES[self.name][0](text, key)[:, self.byte]]
