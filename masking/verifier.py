"""The verdict on a gadget."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from ..errors import InputError, Notice, notices
from ..errors.wording import counted
from .graph import Gadget
from .joint_search import JointSearch
from .probes import OutOfStepsError, UndecidedError, Witness, expand, probes_of
from .sum_search import SumSearch

NOTIONS = {"probing": "probing secure", "ni": "NI", "sni": "SNI", "pini": "PINI"}


@dataclass(frozen=True)
class GadgetVerdict:
    """`overwrites` is how many of them were probed for transitions."""

    gadget: str
    shares: int
    notion: str
    order: int
    witness: Witness | None
    warnings: tuple[Notice, ...]
    glitches: bool = False
    overwrites: int = 0

    @property
    def transitions(self) -> bool:
        return self.overwrites > 0

    @property
    def secure(self) -> bool:
        return self.witness is None

    def __bool__(self) -> bool:
        """So that `assert` on a verdict can fail."""
        return self.secure

    def __str__(self) -> str:
        subject = f"{self.gadget} with {self.shares} shares"
        effects = {"transitions": self.transitions, "glitches": self.glitches}
        under = " and ".join(name for name, is_covered in effects.items() if is_covered)
        claim = f"{NOTIONS[self.notion]} at order {self.order}" + f", under {under}" * bool(under)
        if self.witness:
            return f"{subject} is not {claim}.\n{self.witness}"
        overwrites = f"its {counted(self.overwrites, 'overwrite')}"
        covered = ["values", *["glitches"] * self.glitches, *[overwrites] * self.transitions]
        left_out = " or ".join(name for name, is_covered in effects.items() if not is_covered)
        limits = f"probes on {' and '.join(covered)}, not {left_out or 'coupling'}"
        return f"{subject} is {claim}.\nThat covers {limits}."

    def to_json(self) -> dict[str, Any]:
        keys = "gadget", "shares", "notion", "order", "glitches", "transitions", "secure"
        witness = self.witness and self.witness.to_json()
        return {key: getattr(self, key) for key in keys} | {"witness": witness}


def verify(
    gadget: Gadget,
    notion: str,
    *,
    order: int | None = None,
    glitches: bool = False,
    transitions: bool = False,
) -> GadgetVerdict:
    """Decide whether `gadget` meets `notion` at `order`, by default one less than its shares.

    The notion is "probing", "ni", "sni" or "pini"; see docs/guides/gadgets.md. With `glitches` a
    probe reads back to the registers, and with `transitions` it also reads what was overwritten.
    The verdict is exact, and is true only if it is `secure`. Otherwise its `witness` has the fewest
    `probes` that break the gadget. Raises `UndecidedError` if the method cannot tell.

    NI and SNI are from Barthe et al., "Strong non-interference and type-directed higher-order
    masking", and PINI from Cassiers and Standaert, "Trivially and efficiently composing masked
    gadgets with probe isolating non-interference". Glitches and transitions follow the robust
    probing model of Faust, Grosso, Merino Del Pozo, Paglialonga and Standaert. Where randoms are
    only added, the search goes through sums of probes, as in Bordes and Karpman, "Fast verification
    of masking schemes in characteristic two". Elsewhere it compares joint distributions.

    >>> from leakgauge.masking import hpc2_and, isw_and
    >>> [verify(isw_and(3), notion).secure for notion in ("sni", "pini")]
    [True, False]
    >>> verify(hpc2_and(3), "pini", glitches=True).secure
    True
    """
    order = gadget.shares - 1 if order is None else order
    if notion not in NOTIONS:
        raise InputError(f"The notion {notion!r} is unknown. Give one of {', '.join(NOTIONS)}.")
    if not 1 <= order < gadget.shares:
        raise InputError(
            f"{gadget.name} cannot have order {order} with {gadget.shares} shares. The order must "
            "be at least 1, and less than the number of shares."
        )
    overwrites = len(gadget.overwrites) * transitions
    if transitions and not overwrites:
        raise InputError(
            f"{gadget.name} marks no overwrite, so no transition could be probed. Assign a name "
            "again where a register is reused, or in Python write `new.over(old)`. Or leave out "
            "--transitions."
        )
    witness = _smallest_witness(gadget, notion, order, glitches, transitions)
    facts = gadget.name, gadget.shares, notion, order, witness, _doubts(gadget, notion)
    return GadgetVerdict(*facts, glitches, overwrites)


def _smallest_witness(
    gadget: Gadget, notion: str, order: int, glitches: bool, transitions: bool
) -> Witness | None:
    if notion == "probing":
        # NI implies it, and is far quicker to prove.
        if not _smallest_witness(gadget, "ni", order, glitches, transitions):
            return None
        if gadget.field:
            raise UndecidedError(
                f"{gadget.name} is undecided: it is not NI, and in a field the method has no "
                "other way to prove probing security. It may be secure or not."
            )
    wires, inputs = expand(gadget)
    shares = frozenset(chain(*inputs.values()))
    only_adds_randoms = all(monomial <= shares for wire in wires for monomial in wire.monomials)
    size = 1
    try:
        if notion in ("ni", "sni") and only_adds_randoms and not (glitches or transitions):
            search = SumSearch(wires, inputs, order, strong=notion == "sni")
        else:
            probes = probes_of(gadget, wires, glitches=glitches, transitions=transitions)
            search = JointSearch(gadget, probes, inputs, notion)
        for size in range(1, order + 1):
            if witness := search.attack(size):
                return witness
    except OutOfStepsError as error:
        raise UndecidedError(
            f"{gadget.name} is undecided: it is too large for the limit of {error.args[0]:,} "
            f"search steps, which ruled out attacks with up to {size - 1} probes, not {order}. "
            "Verify it at fewer shares."
        ) from None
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
