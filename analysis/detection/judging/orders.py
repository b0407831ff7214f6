"""Which orders to test."""

import re
from collections.abc import Iterable

from ....errors import InputError

HIGHEST_ORDER = 6


def checked_orders(orders: Iterable[int]) -> tuple[int, ...]:
    # A lone 2 could mean order 2, or all orders up to it.
    if isinstance(orders, str) or not isinstance(orders, Iterable):
        raise InputError(f"the orders cannot be {orders!r}. Give a list of numbers, like [1, 2].")
    orders = tuple(sorted(set(orders)))
    if not orders or any(order not in range(1, HIGHEST_ORDER + 1) for order in orders):
        raise InputError(f"the orders must lie between 1 and {HIGHEST_ORDER}. Give some like 1-4.")
    return tuple(map(int, orders))


def parse_orders(text: str) -> tuple[int, ...]:
    """Read orders as users write them.

    >>> parse_orders("1-3"), parse_orders("4, 2")
    ((1, 2, 3), (2, 4))
    """
    orders: list[int] = []
    for piece in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,3})\s*(?:-\s*([0-9]{1,3})\s*)?", piece)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            raise InputError(f"'{text}' is not a list of orders. Write it like 1-4, 2 or 1,3.")
        orders += span
    return checked_orders(orders)
