"""What counts as an S-box."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...errors import InputError
from ...errors.wording import counted

SIZES = (16, 32, 64, 128, 256)


@dataclass(frozen=True)
class SBox:
    """The outputs for the inputs 0, 1, 2 and so on. None is wider than an input.

    >>> box = SBox.of([x * x % 7 for x in range(64)])
    >>> box.input_bits, box.output_bits
    (6, 3)
    """

    table: tuple[int, ...]

    @classmethod
    def of(cls, table: ArrayLike, name: str = "the table") -> Self:
        """Return the S-box, or raise InputError with the reason why `name` is none."""
        values = np.array(list(table) if isinstance(table, bytes | bytearray) else table, object)
        if values.ndim != 1:
            raise InputError(
                f"{name} is not a flat list. Give the outputs for the inputs 0, 1, 2 and so on."
            )
        size = len(values)
        if size not in SIZES:
            raise InputError(
                f"{name} has {counted(size, 'value')}, but an S-box of 4 to 8 bits has "
                "16, 32, 64, 128 or 256. Give one output for each input."
            )
        for x, value in enumerate(values):
            if not isinstance(value, int | np.integer):
                raise InputError(f"{name} maps {x} to {value!r}. Give integers.")
            if not 0 <= value < size:
                raise InputError(
                    f"{name} maps {x} to {value}, but an S-box with {size} inputs has outputs from "
                    f"0 to {size - 1}. Check that value, and that the table is complete."
                )
        return cls(tuple(map(int, values)))

    @property
    def input_bits(self) -> int:
        return len(self.table).bit_length() - 1

    @property
    def output_bits(self) -> int:
        return max(self.table).bit_length() or 1
