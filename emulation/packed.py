"""An argument that gives each of its bits a word, which holds all shares of that bit."""

from dataclasses import dataclass

import numpy as np

from .arguments import Argument
from .replay.draws import random_bytes

WORD_BITS = 32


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
