"""What a bound must know of the masking: the order that it keeps, and its operations."""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

from ...ciphers import CIPHERS, DEFAULT_CIPHER
from ...errors import InputError

MOST_SHARES = 1_024
# Transitions leak the distance between two shares, which halves the order.
HALVING = 2
COUNTED = {key: counts for key, each in CIPHERS.items() if (counts := each.sbox_operations)}

OrderRule = Callable[[int], int]


def divided_order(shares: int, factor: float) -> int:
    """Return the order that is left if the shares act as `factor` times fewer.

    >>> [divided_order(32, factor) for factor in (1, 2, 4, 1.5)]
    [31, 15, 7, 20]
    """
    # 33 / 1.1 must count as 30, although it falls just short in binary.
    return max(0, math.floor(shares / factor + 1e-9) - 1)


def scaled_order(shares: int, known_shares: int, known_order: int) -> int:
    """Return the order of `shares` that lose the same fraction of it as `known_shares` did.

    >>> [scaled_order(8, known_shares=4, known_order=order) for order in range(4)]
    [0, 2, 4, 7]
    """
    return known_order * (shares - 1) // max(1, known_shares - 1)


def order_rule(
    shares: int, security_order: int | None, factor: float | None, *, default_factor: float
) -> OrderRule:
    """Check what was said of `shares`, and return the order as a function of any share count."""
    if shares not in range(1, MOST_SHARES + 1):
        raise InputError(f"there cannot be {shares} shares. Give from 1 to {MOST_SHARES}.")
    if security_order is None:
        if factor is not None and not 1 <= factor < math.inf:
            raise InputError(
                f"the order cannot be reduced by a factor of {factor}. Give 1 for no reduction, "
                "2 for halving, or any factor above 1."
            )
        return partial(divided_order, factor=factor or default_factor)
    if factor is not None:
        raise InputError("a security order and an order reduction say the same thing. Give one.")
    if security_order not in range(shares):
        raise InputError(
            f"{shares} shares cannot have security order {security_order}. "
            f"Give one from 0 to {shares - 1}."
        )
    return partial(scaled_order, known_shares=shares, known_order=security_order)


@dataclass(frozen=True)
class Operations:
    """Each of `counts` is (repetitions, linear operations, non-linear operations).

    `stand_in` has a sentence to say so, if they are of another cipher than the one profiled.
    """

    name: str
    counts: tuple[tuple[int, int, int], ...]
    stand_in: tuple[str, ...] = ()

    @classmethod
    def of_profiled(cls, cipher: str | None) -> Self:
        """Take this cipher's counts, or if it has none, the default cipher's."""
        if cipher is None or cipher in COUNTED:
            return cls.parse(cipher, None)
        own, lender = CIPHERS.get(cipher, cipher), CIPHERS[DEFAULT_CIPHER]
        sentence = (
            f"{own} has no built-in operation counts, so those of {lender} stand in. Give your own "
            "with --operations, or as bound.operations."
        )
        name = f"the {own} S-box (with the counts of {lender})"
        return cls(name, cls.parse(None, None).counts, (sentence,))

    @classmethod
    def parse(cls, cipher: str | None, operations: str | None) -> Self:
        """Take a cipher's counts, or the user's own as `REPEATS:LINEAR:NONLINEAR,...`."""
        if cipher is not None and operations is not None:
            raise InputError("a cipher and operations both give the operation counts. Give one.")
        name = "the S-box as you counted it"
        if operations is None:
            cipher = DEFAULT_CIPHER if cipher is None else cipher.lower()
            if cipher not in COUNTED:
                raise InputError(
                    f"there are no operation counts for '{cipher}'. Choose from "
                    f"{', '.join(COUNTED)}, or give your own operations."
                )
            name, operations = f"the {CIPHERS[cipher].title} S-box", COUNTED[cipher]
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
        tuples = Counter[int]()
        for repeats, linear, nonlinear in self.counts:
            tuples[repeats] += linear + shares * nonlinear
        return dict(tuples)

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
