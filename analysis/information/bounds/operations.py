"""The operations of one masked S-box, by how often the code handles their operand."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Self

from ....ciphers import CIPHERS, DEFAULT_CIPHER
from ....errors import InputError


@dataclass(frozen=True)
class Operations:
    """Each of `counts` is (repetitions, linear operations, non-linear operations)."""

    name: str
    counts: tuple[tuple[int, int, int], ...]

    @classmethod
    def parse(cls, cipher: str | None, operations: str | None) -> Self:
        """Take a cipher's counts, or the user's own as `REPEATS:LINEAR:NONLINEAR,...`."""
        if cipher is not None and operations is not None:
            raise InputError("a cipher and operations both give the operation counts. Give one.")
        name = "the S-box as you counted it"
        if operations is None:
            cipher = DEFAULT_CIPHER if cipher is None else cipher.lower()
            counted = {key: ops for key, each in CIPHERS.items() if (ops := each.sbox_operations)}
            if cipher not in counted:
                raise InputError(
                    f"there are no operation counts for '{cipher}'. Choose from "
                    f"{', '.join(counted)}, or give your own operations."
                )
            name, operations = f"the {CIPHERS[cipher].title} S-box", counted[cipher]
        form = r"\s*([1-9][0-9]{0,5}):([0-9]{1,9}):([0-9]{1,9})\s*"
        matches = [re.fullmatch(form, part) for part in operations.split(",")]
        counts = [(int(each[1]), int(each[2]), int(each[3])) for each in matches if each]
        used = tuple(count for count in counts if any(count[1:]))
        if len(counts) < len(matches) or not used:
            raise InputError(
                f"'{operations}' does not count any operations. Write REPEATS:LINEAR:NONLINEAR for "
                "each number of repetitions, such as 1:40:0,2:13:5."
            )
        return cls(name, used)

    def tuples(self, shares: int) -> dict[int, int]:
        """Return how many encodings are handled each number of times. A product makes `shares`.

        >>> Operations.parse("fantomas", None).tuples(32)
        {2: 45, 3: 178, 4: 170}
        """
        tuples: dict[int, int] = {}
        for repeats, linear, nonlinear in self.counts:
            tuples[repeats] = tuples.get(repeats, 0) + linear + shares * nonlinear
        return tuples

    def handled(self, shares: int) -> dict[int, int]:
        """Return `tuples`, and each product's two operands as often as they can be handled.

        The counts take a product to read an operand once, but each of its partial products does.
        Any handling of an operand but the first, which makes it, may be by a product.

        >>> Operations.parse(None, "3:10:1").handled(4)
        {3: 14, 9: 2}
        """
        handled = Counter(self.tuples(shares))
        for repeats, _, nonlinear in self.counts:
            handled[max(shares, 1 + (repeats - 1) * shares)] += 2 * nonlinear
        return dict(+handled)
