"""What the gate holds the code to, and what a spec accepts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...emulation.arguments import Argument
from ...emulation.listing import Listing
from ...emulation.lowering.leakage import unequal_of, weighed
from ...errors import Notice, notices
from .culprits import Culprit
from .spec import Allowance
from .together import Probe

# A floor against a careless --count, and no promise: faint flaws need far more.
LEAST_FOR_PAIRS = 3_000


@dataclass(frozen=True)
class Claim:
    """A leak at one of the `orders` fails the gate. The user `asked` for them, or they follow from
    the `shares`: d of them claim order d - 1.
    """

    shares: int
    orders: tuple[int, ...]
    asked: bool

    @staticmethod
    def of(shares: int, asked: tuple[int, ...] | None) -> "Claim":
        # An unmasked secret claims nothing, and must not pass for that.
        return Claim(shares, asked or tuple(range(1, max(2, shares))), bool(asked))

    @property
    def order(self) -> int:
        return self.orders[-1]

    def doubts(self, arguments: Sequence[Argument], count: int) -> Iterator[Notice]:
        """What makes a pass say less than it seems to."""
        secrets = [each for each in arguments if each.role == "secret"]
        most = max(secrets, key=lambda each: each.shares, default=None)
        if most and not self.asked and most.shares > self.shares:
            yield notices.mixed_shares(most.name, most.shares, self.shares, self.order)
        if self.order > 1 and count < LEAST_FOR_PAIRS:
            yield notices.too_few_for_pairs(count, self.order, LEAST_FOR_PAIRS)

    def shortfall(self, covered: int) -> list[Notice]:
        """For shares in separate words, where only `covered` instructions were tested together."""
        if covered >= self.order:
            return []
        return [
            notices.univariate_blind(covered) if self.asked else notices.claim_not_covered(covered)
        ]


class Accepted(NamedTuple):
    """An entry of the allow-list, and the culprits or the caveat that it took off the gate."""

    allowance: Allowance
    culprits: tuple[Culprit, ...] = ()
    notices: tuple[Notice, ...] = ()


class AllowList:
    def __init__(self, entries: Sequence[Allowance], listing: Listing) -> None:
        self.entries, self._listing = entries, listing

    def remainders(self, models: Sequence[str], n_steps: int) -> list[str]:
        """Name the tests of `unequal` without the models that are allowed at some instruction.

        It adds up the bits of several models, so an entry for one would waive the others' too.
        """
        if "unequal" not in models or not any(each.models for each in self.entries):
            return []
        whole, rests = weighed(models), set[tuple[str, ...]]()
        for step in range(n_steps):
            if own := [
                each for each in self.entries if each.covers(self._listing[step], "unequal")
            ]:
                allowed = {model for each in own for model in each.models or ["unequal"]}
                if "unequal" not in allowed:
                    rests.add(tuple(model for model in whole if model not in allowed))
        return [unequal_of(rest) for rest in sorted(rests) if rest]

    def entry_for(self, *probes: Probe) -> Allowance | None:
        """Instructions that leak together are allowed if one of them is."""
        for step, model in probes:
            for each in self.entries:
                if each.covers(self._listing[step], model):
                    return each
        return None
