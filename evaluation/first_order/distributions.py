"""The exact distribution of each intermediate of a linear layer, for every secret."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ...errors import Notice
from ...errors.wording import plural
from ...firmware.first_order.schemes import caveat, flaw, require_choices
from .column import BYTES, intermediates, mask_draws

BITS = np.unpackbits(BYTES[:, np.newaxis], axis=1, bitorder="little").astype(np.int64)
WEIGHTS = BITS.sum(axis=1)
SUMS = BYTES[:, np.newaxis] ^ BYTES


@dataclass(frozen=True)
class Intermediate:
    """`leak_order` is the lowest moment of its weight that depends on the secret, if any does.

    It is flawed if it has `unmasked_bits`, which no mask changes, or `biased_bits`, whose masks are
    more often 0 or more often 1. The mean of either depends on the secret.
    """

    name: str
    independent: bool
    leak_order: int | None
    unmasked_bits: tuple[int, ...]
    biased_bits: tuple[int, ...]

    @property
    def flawed(self) -> bool:
        return bool(self.unmasked_bits or self.biased_bits)

    def __str__(self) -> str:
        kinds = {"unmasked": self.unmasked_bits, "biased": self.biased_bits}
        parts = [f"{bit_names(bits)} {kind}" for kind, bits in kinds.items() if bits]
        return f"{self.name}: {'; '.join(parts) or 'no flaw'}"


def bit_names(bits: tuple[int, ...]) -> str:
    if len(bits) == 8:
        return "all bits"
    return f"{plural('bit', len(bits))} {', '.join(map(str, bits))}"


@dataclass(frozen=True)
class LayerVerdict:
    """`secure` says that no bit's mean depends on the secret, and `probing_secure` that no
    intermediate's distribution does.
    """

    firmware: str
    profile: str
    intermediates: tuple[Intermediate, ...]

    @property
    def flawed(self) -> tuple[Intermediate, ...]:
        return tuple(each for each in self.intermediates if each.flawed)

    @property
    def secure(self) -> bool:
        return not self.flawed

    def __bool__(self) -> bool:
        """So that `assert` on a verdict can fail."""
        return self.secure

    @property
    def probing_secure(self) -> bool:
        return all(each.independent for each in self.intermediates)

    @property
    def warnings(self) -> tuple[Notice, ...]:
        return tuple(filter(None, (flaw(self.firmware, self.profile), caveat(self.firmware))))

    def __str__(self) -> str:
        subject, total = f"{self.firmware}, profile {self.profile}", len(self.intermediates)
        weak = [e for e in self.intermediates if not e.independent and not e.flawed]
        if self.flawed:
            lines = [f"{subject}, is flawed in {len(self.flawed)} of a column's {total} values:"]
            lines += [f"  {each}" for each in self.flawed]
        elif weak:
            lines = [f"{subject}: in a column's {total} values, no bit's mean shows the secret."]
        else:
            lines = [f"{subject}: each of a column's {total} values is independent of the secret."]
        if weak:
            orders = [each.leak_order for each in weak if each.leak_order]
            lines.append(
                f"It is not probing secure: the distributions of {len(weak)} "
                f"{'more' if self.flawed else 'of them'} depend on the secret"
                + (f", and their weights leak from order {min(orders)}." if orders else ".")
            )
        lines.append(
            "That covers the values of MixColumns, not the rest of the cipher, transitions or "
            "glitches."
        )
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        """Return what `leakgauge verify SCHEME --json` prints."""
        return asdict(self) | {
            "secure": self.secure,
            "probing_secure": self.probing_secure,
            "witness": [each.name for each in self.flawed] or None,
        }


def verify_layer(firmware: str, profile: str = "algorithm-4") -> LayerVerdict:
    """Count each intermediate's values over all masks, for all secrets of a column.

    The layer is linear, so an intermediate is a sum of one term for each secret byte and each
    independent draw. Convolving the terms counts all of up to 2^72 cases exactly.

    >>> print(verify_layer("rsm1-aes", "original").flawed[0])
    a0 + a1: bit 3 unmasked; bits 0, 1, 2, 4, 6, 7 biased
    """
    require_choices(firmware, profile)
    none = np.zeros((4, 256), np.uint8)

    def terms(values: np.ndarray, masks: np.ndarray, s: np.ndarray) -> dict[str, np.ndarray]:
        size = masks.shape[1]
        return dict(intermediates(profile, list(values[:, :size]), list(masks), s[:size]))

    secrets = [terms(np.outer(row, BYTES), none, none[0]) for row in np.eye(4, dtype=np.uint8)]
    draws = [terms(none, masks, none[0]) for masks in mask_draws(firmware, profile)]
    draws.append(terms(none, none, BYTES))
    found = [
        _judged(name, _counts(each[name] for each in secrets), _counts(e[name] for e in draws))
        for name in secrets[0]
    ]
    return LayerVerdict(firmware, profile, tuple(found))


def _counts(terms: Iterable[np.ndarray]) -> np.ndarray:
    """Return how often each byte is the sum of independent terms, up to a common factor."""
    counts = (BYTES == 0).astype(np.int64)
    for term in terms:
        counts = counts[SUMS] @ np.bincount(term, minlength=256)
        counts //= np.gcd.reduce(counts)
    return counts


def _judged(name: str, secret_counts: np.ndarray, mask_counts: np.ndarray) -> Intermediate:
    distributions = mask_counts[SUMS[secret_counts > 0]]

    def varying(functions: np.ndarray) -> Iterator[int]:
        sums = distributions @ functions
        return iter(np.flatnonzero((sums != sums[0]).any(axis=0)).tolist())

    # A weight has nine values, so the moments up to the eighth say all about it.
    order = next(varying(WEIGHTS[:, np.newaxis] ** np.arange(9)), None)
    independent = bool((distributions == distributions[0]).all())
    constant = mask_counts @ BITS % mask_counts.sum() == 0
    unmasked = tuple(bit for bit in varying(BITS) if constant[bit])
    biased = tuple(bit for bit in varying(BITS) if not constant[bit])
    return Intermediate(name, independent, order, unmasked, biased)
