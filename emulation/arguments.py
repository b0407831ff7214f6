"""A function's arguments: what they hold in each trace, and how that is shared and laid out."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from .replay.draws import random_bytes

WORD_BITS = 32
Role = Literal["secret", "public", "random", "output"]


@dataclass(frozen=True)
class Argument:
    """`count` little-endian elements of `width` bytes, each in `shares` shares.

    Shares are joined by XOR, or by addition where there is a `modulus`. They lie one whole share
    after the other, or, if `interleaved`, element by element. A secret with a `value` has it in
    every trace. `order` lists the bytes of a value, or all its bits, as the function wants them.
    """

    name: str
    role: Role
    width: int = 1
    count: int = 1
    shares: int = 1
    modulus: int | None = None
    interleaved: bool = False
    by_value: bool = False
    symbol: str | None = None
    value: bytes | None = None
    order: tuple[int, ...] | None = None
    signed: bool = False  # How a narrow value fills its register.

    @property
    def size(self) -> int:
        """The bytes of the value, or of one share."""
        return self.width * self.count

    @property
    def varies(self) -> bool:
        """Whether this is what the two groups differ in."""
        return self.role == "secret" and self.value is None

    @property
    def is_raw_random(self) -> bool:
        """Whether this is a buffer of its own, full of uniform bits."""
        return self.role == "random" and self._wraps and not (self.by_value or self.symbol)

    @property
    def _dtype(self) -> np.dtype:
        return np.dtype(f"<u{self.width}")

    @property
    def _wraps(self) -> bool:
        return self.modulus in (None, 1 << 8 * self.width)

    def describe(self, offset: int) -> str:
        """Name what lies so many bytes into its memory.

        >>> Argument("key", "secret", 4, 4, 2).describe(20)
        'share 1 of key[1]'
        """
        share, element = divmod(offset // self.width, self.count)
        if self.interleaved:
            element, share = divmod(offset // self.width, self.shares)
        name = f"{self.name}[{element}]" if self.count > 1 else self.name
        return f"share {share} of {name}" if self.shares > 1 else name

    def uniform(self, start: np.uint64, rows: slice, copies: int = 1) -> np.ndarray:
        """Return the bytes of `copies` uniform values for each trace."""
        if self._wraps:
            return random_bytes(start, rows, self.size * copies)
        # Such a modulus has at most 32 bits, so the bias is below 2 ** -32.
        wide = random_bytes(start, rows, 8 * self.count * copies).view(np.uint64)
        return (wide % np.uint64(self.modulus or 1)).astype(self._dtype).view(np.uint8)

    def share(self, values: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """Return each trace's memory. `masks` are all shares but the first; None gives zeros."""
        shares = np.zeros((len(values), self.shares, self.count), self._dtype)
        if masks is not None:
            shares[:, 1:] = masks.view(self._dtype).reshape(shares[:, 1:].shape)
        elements = np.ascontiguousarray(self._reordered(values)).view(self._dtype)
        shares[:, 0] = self._combined(elements, shares[:, 1:], subtract=True)
        laid_out = shares.swapaxes(1, 2) if self.interleaved else shares
        return np.ascontiguousarray(laid_out).view(np.uint8).reshape(len(values), -1)

    def unshare(self, memory: np.ndarray) -> np.ndarray:
        """Return the values that each trace's memory holds."""
        shares = self._by_share(np.ascontiguousarray(memory))
        values = self._combined(shares[:, 0], shares[:, 1:], subtract=False).view(np.uint8)
        return self._reordered(values, back=True)

    def disturb(self, memory: np.ndarray, share: int) -> None:
        """Give each trace that share of the trace before it, in place."""
        own = self._by_share(memory)[:, share]
        own[:] = np.roll(own, 1, axis=0)

    def _reordered(self, values: np.ndarray, *, back: bool = False) -> np.ndarray:
        if not self.order:
            return values
        order = np.argsort(self.order) if back else np.array(self.order)
        if len(order) == values.shape[1]:
            return values[:, order]
        bits = np.unpackbits(values, axis=1, bitorder="little")
        return np.packbits(bits.take(order, axis=1), axis=1, bitorder="little")

    def _by_share(self, memory: np.ndarray) -> np.ndarray:
        """Return a view of traces x shares x elements."""
        elements = memory.view(self._dtype)
        if self.interleaved:
            return elements.reshape(len(elements), self.count, self.shares).swapaxes(1, 2)
        return elements.reshape(len(elements), self.shares, self.count)

    def _combined(self, first: np.ndarray, others: np.ndarray, *, subtract: bool) -> np.ndarray:
        total = first.astype(self._dtype if self._wraps else np.int64, order="C")
        join = np.bitwise_xor if self.modulus is None else np.subtract if subtract else np.add
        for index in range(others.shape[1]):
            join(total, others[:, index], out=total)
        return total if self._wraps else (total % self.modulus).astype(self._dtype)


@dataclass(frozen=True)
class PackedArgument(Argument):
    """`count` bytes. Word w stands for bit `order[w]`, with shares in its low `live` bits.

    The other bits are zero, or copies if the shares are `repeated`. `shares` counts them too, so
    that a share's size times `shares` is still the size in memory.

    >>> bits = PackedArgument("x", "secret", live=4, repeated=True)
    >>> [hex(word) for word in bits.share(np.array([[5]], np.uint8), None).view("<u4")[0, :3]]
    ['0x11111111', '0x0', '0x11111111']
    """

    shares: int = WORD_BITS
    live: int = WORD_BITS
    repeated: bool = False

    def describe(self, offset: int) -> str:
        return f"word {offset // 4} of {self.name}"

    def uniform(self, start: np.uint64, rows: slice, copies: int = 1) -> np.ndarray:
        """Masks come as a whole word for each bit, of which `share` takes what it needs."""
        return random_bytes(start, rows, self.size * (1 if copies == 1 else WORD_BITS))

    def share(self, values: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        bits = np.unpackbits(self._reordered(values), axis=1, bitorder="little")
        words = bits.astype("<u4", order="C")
        if masks is not None:
            # Each of live - 1 random bits goes into two neighbouring shares.
            drawn = masks.view("<u4") & np.uint32((1 << self.live) - 2)
            words ^= drawn ^ drawn >> np.uint32(1)
        if self.repeated:
            words *= np.uint32(sum(1 << bit for bit in range(0, WORD_BITS, self.live)))
        return words.view(np.uint8)

    def unshare(self, memory: np.ndarray) -> np.ndarray:
        words = np.ascontiguousarray(memory).view("<u4")
        # Copies do not count. Bits that start as zeros do, since a gadget moves shares into them.
        half = (self.live if self.repeated else WORD_BITS) // 2
        while half:
            words, half = words ^ words >> np.uint32(half), half // 2
        values = np.packbits((words & 1).astype(np.uint8), axis=1, bitorder="little")
        return self._reordered(values, back=True)

    def disturb(self, memory: np.ndarray, share: int) -> None:
        words = memory.view("<u4")
        words ^= (words ^ np.roll(words, 1, axis=0)) & np.uint32(1 << share)
