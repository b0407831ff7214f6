"""The `allow` tables of a spec: the culprits and caveats that do not fail the gate."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from ....emulation.arch.leakage import MODELS, PLAIN, narrowed, unequal_of, weighed
from ....emulation.listing import Listing, ListingEntry
from ....errors import Notice
from ....runtime.sections import Section, config_key
from ..culprits import Culprit
from ..together import InstructionProbe

# The warnings that fail the gate unless a spec allows them.
Caveat = Literal[
    "start_cut", "until_cut", "result_unchecked", "unsteady_result", "partly_read",
    "narrow_random", "random_unchecked", "keeps_state", "rare_path", "branch_on_shares",
    "jump_table",
]  # fmt: skip


class Allowance(Section):
    """Each entry names one of `source`, `function`, `address` and `caveat`. A pair or a triple is
    accepted if one of its instructions is. A branch that ends the test cannot be accepted.
    `verify` accepts only caveats.
    """

    source: str | None = config_key(
        None,
        "Accept the leaks of this source line, written as in the output: `and.c:9`.",
        pattern=r"^.+:\d+$",
    )
    function: str | None = config_key(
        None, "Accept the leaks of all instructions in this function.", min_length=1
    )
    address: int | None = config_key(
        None, "Accept the leaks of the instruction at this address.", ge=0
    )
    caveat: Caveat | None = config_key(None, "Accept the caveat that has this code.")
    models: list[str] = config_key(
        [], 'Accept only what these leakage models show there, such as `["bus"]`.'
    )
    reason: str = Field(description="Why that is acceptable. The output and the report quote it.")

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if [self.source, self.function, self.address, self.caveat].count(None) != 3:
            raise ValueError("name one of `source`, `function`, `address` and `caveat`")
        if not self.reason.strip():
            raise ValueError("`reason` is empty. Say why this is acceptable")
        if self.caveat and self.models:
            raise ValueError("a caveat has no `models`. Leave them out")
        if wrong := [each for each in self.models if each not in MODELS]:
            raise ValueError(f"there is no model '{wrong[0]}'. Choose from {', '.join(MODELS)}")
        return self

    @property
    def name(self) -> str:
        place = self.source or self.function or self.caveat or f"{self.address:#x}"
        return place + f" under {', '.join(self.models)}" * bool(self.models)

    def covers(self, entry: ListingEntry, leakage: str) -> bool:
        """A sum of models shows what its parts do, and so does `unequal`.

        That hides nothing, as the other parts are tested apart; see `AllowList.remainders`.
        """
        ours = self.source, self.function, self.address
        theirs = entry.source, entry.function, entry.address
        if not any(
            own is not None and own == other for own, other in zip(ours, theirs, strict=True)
        ):
            return False
        parts = leakage.split(",")
        if leakage.startswith("unequal"):
            parts = ["unequal", *(narrowed(leakage) or PLAIN)]
        return not self.models or bool({*self.models} & {*parts})


class UsedAllowance(NamedTuple):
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

    def entry_for(self, *probes: InstructionProbe) -> Allowance | None:
        """Instructions that leak together are allowed if one of them is."""
        for step, model in probes:
            for each in self.entries:
                if each.covers(self._listing[step], model):
                    return each
        return None
