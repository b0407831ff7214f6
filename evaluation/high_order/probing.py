"""Step 1: the firmware's two gadgets in the probing model, as far as that can be decided."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...firmware.m4.cipher import firmware_gadgets
from ...masking import UndecidedError, verify
from ...masking.graph import Gadget
from ...masking.verifier.verdict import Verdict


@dataclass(frozen=True)
class Check:
    """`verdict` is None if the search gave up, and `detail` then says how far it came.

    The design relies on what is `claimed`. The rest shows what it cannot rely on.
    """

    gadget: str
    shares: int
    notion: str
    claimed: bool
    verdict: Verdict | None
    detail: str

    @property
    def secure(self) -> bool | None:
        return None if self.verdict is None else self.verdict.secure

    def to_json(self) -> dict[str, Any]:
        witness = None if self.verdict is None else self.verdict.to_json()["witness"]
        facts = {key: getattr(self, key) for key in ("gadget", "shares", "notion", "claimed")}
        return facts | {"secure": self.secure, "witness": witness, "detail": self.detail}


def check_gadgets(share_counts: Iterable[int]) -> tuple[Check, ...]:
    questions = ("refresh", "sni", True), ("and", "ni", True), ("and", "sni", False)
    return tuple(
        _check(firmware_gadgets(shares)[name], notion, claimed)
        for shares in sorted(set(share_counts))
        for name, notion, claimed in questions
    )


def _check(gadget: Gadget, notion: str, claimed: bool) -> Check:
    try:
        verdict = verify(gadget, notion)
        detail = str(verdict)
    except UndecidedError as error:
        verdict, detail = None, str(error)
    return Check(gadget.name, gadget.shares, notion, claimed, verdict, detail)
