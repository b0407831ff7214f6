"""Non-interference (NI) and strong non-interference (SNI), as defined by Barthe et al. (2016)."""

from dataclasses import dataclass
from functools import reduce
from operator import xor
from typing import Any

import numpy as np

from ..errors import InputError, Notice, notices
from .graph import Gadget
from .probes import OutOfStepsError, ProbeSearch, UndecidedError, Wire, expand


@dataclass(frozen=True)
class Witness:
    """The sum of `probes` holds no random, and needs more than `allowed` shares of `input`."""

    probes: tuple[Wire, ...]
    input: str
    shares: tuple[str, ...]
    allowed: int

    def __str__(self) -> str:
        width = max(len(probe.name) for probe in self.probes)
        lines = [
            f"  {'output  ' if probe.is_output else 'internal'}  {probe.name:{width}} = "
            + probe.formula
            for probe in self.probes
        ]
        needs = (
            f"The sum of these probes is free of randoms and depends on {len(self.shares)} of the "
            f"shares of {self.input} ({', '.join(self.shares)}); the notion allows {self.allowed}."
        )
        return "\n".join([*lines, needs])

    def to_json(self) -> dict[str, Any]:
        probes = [{"name": p.name, "value": p.formula, "output": p.is_output} for p in self.probes]
        return {**vars(self), "probes": probes, "shares": list(self.shares)}


@dataclass(frozen=True)
class GadgetVerdict:
    gadget: str
    shares: int
    notion: str
    order: int
    witness: Witness | None
    warnings: tuple[Notice, ...]

    @property
    def secure(self) -> bool:
        return self.witness is None

    def __bool__(self) -> bool:
        """So that `assert` on a verdict can fail."""
        return self.secure

    def __str__(self) -> str:
        subject = f"{self.gadget} with {self.shares} shares"
        claim = f"{self.notion.upper()} at order {self.order}"
        if self.witness:
            return f"{subject} is not {claim}.\n{self.witness}"
        return f"{subject} is {claim}.\nThat covers probes on values, not transitions or glitches."

    def to_json(self) -> dict[str, Any]:
        facts = {key: getattr(self, key) for key in ("gadget", "shares", "notion", "order")}
        return {**facts, "secure": self.secure, "witness": self.witness and self.witness.to_json()}


def verify(gadget: Gadget, notion: str, *, order: int | None = None) -> GadgetVerdict:
    """Decide whether `gadget` is "ni" or "sni" at `order`, by default one less than its shares.

    NI: any set of up to `order` probes can be simulated from as many shares of each input as it
    has probes. SNI: from as many as it has probes that are not on outputs. The verdict is exact
    over GF(2) or the gadget's field, and a witness has the fewest probes possible. Raises
    `UndecidedError` for a look-up, a square in a field, a random that enters a product, or a search
    that is too long.

    >>> from leakgauge.masking import parallel_and
    >>> verify(parallel_and(4), "ni").secure, verify(parallel_and(4), "sni").secure
    (True, False)
    """
    order = gadget.shares - 1 if order is None else order
    if notion not in ("ni", "sni"):
        raise InputError(f"The notion {notion!r} is unknown. Give ni or sni.")
    if not 1 <= order < gadget.shares:
        raise InputError(
            f"{gadget.name} cannot have order {order} with {gadget.shares} shares. The order must "
            "be at least 1, and less than the number of shares."
        )
    witness = _smallest_witness(gadget, notion, order)
    return GadgetVerdict(
        gadget.name, gadget.shares, notion, order, witness, _doubts(gadget, notion)
    )


def _smallest_witness(gadget: Gadget, notion: str, order: int) -> Witness | None:
    wires, inputs = expand(gadget)
    search = ProbeSearch(wires, inputs, order, strong=notion == "sni")
    for size in range(1, order + 1):
        try:
            attack = search.attack(size)
        except OutOfStepsError:
            raise UndecidedError(
                f"{gadget.name} is undecided: it is too large for the limit of {search.limit:,} "
                f"search steps, which ruled out attacks with up to {size - 1} probes, not {order}. "
                "Verify it at fewer shares."
            ) from None
        if attack:
            name, probes = attack
            total = reduce(xor, (probe.monomials for probe in probes))
            shares = tuple(share for share in inputs[name] if any(share in m for m in total))
            allowed = sum(notion == "ni" or not probe.is_output for probe in probes)
            return Witness(tuple(sorted(probes, key=wires.index)), name, shares, allowed)
    return None


def _doubts(gadget: Gadget, notion: str) -> tuple[Notice, ...]:
    """What a reader could wrongly take the verdict to include."""
    warnings = [notices.not_a_sharing(gadget.name, name) for name in _outputs_that_vary(gadget)]
    if notion == "sni" and len(gadget.outputs) > 1:
        warnings.append(notices.several_outputs())
    return tuple(warnings)


def _outputs_that_vary(gadget: Gadget) -> list[str]:
    """Run the same 1,024 inputs under two sets of masks."""
    rng, values = np.random.default_rng(0), gadget.field.size if gadget.field else 256
    inputs = rng.integers(values, size=(len(gadget.inputs), gadget.shares, 2, 128))
    sums = np.bitwise_xor.reduce(inputs, axis=1)
    inputs[:, 0, 0] ^= sums[:, 0] ^ sums[:, 1]
    randoms = rng.integers(values, size=(gadget.random_values, 2, 128))
    results = (np.bitwise_xor.reduce(out) for out in gadget.evaluate(*inputs, randoms=randoms))
    return [name for name, (x, y) in zip(gadget.outputs, results, strict=True) if (x != y).any()]
