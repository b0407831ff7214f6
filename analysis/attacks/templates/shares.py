"""The values that get a template: each mask, and the variable XOR all masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ....errors import InputError
from ....traces import TraceSet
from ...variables import Variable
from ..targets import Columns

# A value is summed by the classes of each of its bytes.
BYTE_BITS = 8


@dataclass(frozen=True)
class SharedVariable:
    """The shares are numbered: first each part of `variable` XOR its masks, then each mask.

    A mask has a part for each of the variable's, or one for all.
    """

    variable: Variable
    masks: tuple[Variable, ...]

    @classmethod
    def parse(cls, variable: str, masks: Sequence[str], traces: TraceSet) -> Self:
        parsed, *others = (Variable.parse_run(each, "value", traces) for each in (variable, *masks))
        for mask in others:
            if mask.n_parts not in (1, parsed.n_parts):
                raise InputError(
                    f"{mask.label} has {mask.n_parts} parts, and {parsed.label} has "
                    f"{parsed.n_parts}. Give a mask for each part, or one for all, and --mask "
                    f"again for each further share.{_split_advice(mask, parsed.n_parts)}"
                )
        shared = cls(parsed, tuple(others))
        for part, own in zip(parsed.singles(), shared.by_part, strict=True):
            if len({part.label, *(shared.labels[at] for at in own[1:])}) < len(own):
                raise InputError(
                    f"two shares of {part.label} would cancel. Give each mask once, and leave the "
                    "variable out of the masks. A capture stores one whole mask after another: "
                    "those of sbox:0 are masks:0, masks:16 and so on."
                )
        return shared

    @cached_property
    def _singles(self) -> list[list[str]]:
        return [[each.label for each in run.singles()] for run in (self.variable, *self.masks)]

    @cached_property
    def by_part(self) -> list[list[int]]:
        """The numbers of the shares of each part."""
        sizes = [len(each) for each in self._singles]
        firsts = np.cumsum([0, *sizes]).tolist()
        spans = list(zip(firsts, sizes, strict=False))
        return [[first + part % size for first, size in spans] for part in range(sizes[0])]

    @cached_property
    def labels(self) -> list[str]:
        plain = [label for run in self._singles for label in run]
        masked = ["^".join(plain[at] for at in own) for own in self.by_part]
        return masked + plain[len(masked) :]

    @cached_property
    def width(self) -> int:
        return max(each.width for each in (self.variable, *self.masks))

    @property
    def columns(self) -> tuple[str, ...]:
        every = (self.variable, *self.masks)
        return tuple(dict.fromkeys(name for each in every for name in each.columns))

    @property
    def settings(self) -> dict[str, Any]:
        return {"shares": [each.settings for each in (self.variable, *self.masks)]}

    def check(self, traces: TraceSet) -> None:
        for each in (self.variable, *self.masks):
            each.check(traces)

    def masked(self, values: np.ndarray, columns: Columns) -> np.ndarray:
        """Return traces x parts of anything, XOR the masks."""
        for mask in self.masks:
            values = values ^ mask.values(columns)
        return values

    def values(self, columns: Columns) -> np.ndarray:
        """Return traces x shares."""
        last = self.masked(self.variable.values(columns), columns)
        return np.hstack([last, *(mask.values(columns) for mask in self.masks)])


def _split_advice(mask: Variable, size: int) -> str:
    """Spell out the flags for a column that may hold several masks of `size` parts."""
    if mask.xor or size == 1 or mask.n_parts % size:
        return ""
    firsts = range(mask.first_part, mask.first_part + mask.n_parts, size)
    flags = " ".join(f"--mask {mask.name}:{first}-{first + size - 1}" for first in firsts)
    return f" If one whole mask follows another, as in a capture, that is: {flags}"


def byte_widths(width: int) -> list[int]:
    """Return the bits in each byte of a value, from the lowest."""
    return [min(BYTE_BITS, width - low) for low in range(0, width, BYTE_BITS)]


def bytes_of(values: np.ndarray, width: int) -> np.ndarray:
    """Split values into their bytes, along a new last axis."""
    lows = range(0, width, BYTE_BITS)
    return np.stack([(values >> low).astype(np.uint8) for low in lows], axis=-1)


def bit_table(width: int) -> np.ndarray:
    """Return the bits of every value: values x bits, from the lowest."""
    return (np.arange(1 << width)[:, np.newaxis] >> np.arange(width) & 1).astype(np.float64)
