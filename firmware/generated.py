"""What every generator returns: the sources, and what a caller has to know of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..ciphers import CIPHERS
from ..errors import Notice


class ElementLayout(NamedTuple):
    """Shared data is a row of elements of `width` bytes, each with its shares side by side."""

    width: int


class BitLayout(NamedTuple):
    """Each bit has a 32-bit word, with its shares in the low `live` bits.

    The rest of the word is zero, or is filled with copies if they are `repeated`.
    """

    live: int
    repeated: bool


@dataclass(frozen=True)
class CipherInterface:
    """How a cipher is called. Its symbols are `prefix`_encrypt, `prefix`_round_1_done and so on.

    `algorithm` names a module of `ciphers`. `order` lists a state's bytes, or its bits, as they lie
    in memory. With no `random_function` to call, each function takes a buffer as its last argument.
    With one, a run begins by refreshing the key. `sbox` is a function (output, input), if there is
    one; with `shares_apart` it is the whole layer, in place. Code after a label that starts with a
    key of `parts` belongs to that part of the cost. If it `counts_sharing`, the cost also takes in
    the sharing of the input and the unmasking of the output.
    """

    algorithm: str
    layout: ElementLayout | BitLayout
    order: tuple[int, ...]
    prefix: str = "masked"
    random_function: str | None = "masked_random"
    sbox: str | None = None
    parts: Mapping[str, str] = field(default_factory=dict)
    counts_sharing: bool = False
    helpers: tuple[str, ...] = ()  # Functions and tables that count as the encryption's code.
    shares_apart: bool = False  # The shares of a value never meet in a register.

    @property
    def rounds(self) -> int:
        return CIPHERS[self.algorithm].rounds


@dataclass(frozen=True)
class GeneratedCipher:
    """Source files by name. One run encrypts `blocks` blocks, and reads `random_bytes`.

    `operations` counts one S-box's, as `count_operations` does, where the bounds apply.
    `reduction` says how this version is weaker than its name, or what the name leaves open.
    `flaw` is the warning of a teaching example, which is known to leak, and `caveat` that of a
    scheme whose masks are few.
    """

    files: dict[str, str]
    name: str
    profile: str
    shares: int
    random_bytes: int
    interface: CipherInterface
    blocks: int = 1
    random_bits: int | None = None
    operations: str | None = None
    reduction: str | None = None
    flaw: Notice | None = None
    caveat: Notice | None = None

    @property
    def title(self) -> str:
        return ", ".join(filter(None, (self.name, self.reduction, f"profile {self.profile}")))

    @property
    def notices(self) -> tuple[Notice, ...]:
        return tuple(filter(None, (self.flaw, self.caveat)))

    @property
    def live_shares(self) -> int:
        """The shares of a fresh sharing that are not constant."""
        return self.random_bits or self.shares
