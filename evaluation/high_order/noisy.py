"""Step 3: the SNR of a word of 32 known shares, and the bounds that follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from ...acquisition.virtual.firmware import Firmware
from ...analysis import BoundResult, bound
from ...analysis.information.bounds.exact import ExactBound
from ...analysis.information.bounds.fano import FanoBound
from ...analysis.information.bounds.operations import Operations
from ...analysis.information.share.profile import profile_share
from ...analysis.information.variables import Variable
from ...emulation.arguments import Argument
from ...emulation.calls import Replay
from ...emulation.leakage_traces import EmulatedTraces
from ...traces import TraceSet
from ...traces.views import Selection
from .config import HighOrderConfig
from .detection import SHARES

# The 32 shares of the S-box's first input bit, and enough instructions to load and use them.
WORD = "shares:0-3"
WINDOW = slice(0, 64)


@dataclass(frozen=True)
class Case:
    """The exact method's estimate with the operation `counts` of this `code` or of the `paper`."""

    counts: str
    bound: BoundResult

    def to_json(self) -> dict[str, Any]:
        facts = {key: getattr(self.bound, key) for key in ("security_order", "log2_traces")}
        return {"counts": self.counts, **facts}


def known_shares(firmware: Firmware, config: HighOrderConfig) -> TraceSet:
    """Return noisy traces of the S-box's start, with its input's shares as the column `shares`."""
    call = firmware.sbox()
    output, shared = call.arguments
    # Uniform words are uniform sharings of uniform bits, and the evaluator sees them whole.
    words = Argument("shares", "secret", count=shared.size * shared.shares)
    replay = Replay(replace(call, arguments=(output, words)), ("weight",), config.seed)
    name, noise = f"{firmware.name}, one S-box", config.profile_noise
    target = firmware.target.under_emulation(f"{name}, weight leakage, noise {noise:g}", SHARES)
    provenance = {"target": target.to_json(), "masks": "known"}
    traces = EmulatedTraces(
        replay, config.profile_traces, None, noise=noise, name=name, provenance=provenance
    )
    return Selection(traces, samples=WINDOW)


def operation_counts(firmware: Firmware) -> dict[str, Operations]:
    own = Operations.parse(None, firmware.cipher.operations)
    return {
        "code": replace(own, name=f"one S-box of {firmware.cipher.name}"),
        "paper": Operations.parse(firmware.cipher.interface.algorithm, None),
    }


def limit(traces: TraceSet, order: int, counts: Operations) -> FanoBound:
    """Return the bound, from the strongest of all known shares, over all samples."""
    found = profile_share(traces, Variable.parse_run(WORD, "value", traces))
    result = bound(1, shares=SHARES, security_order=order)
    assert isinstance(result, FanoBound)
    measured = {"snr": found.snr, "snr_source": str(found), "profile": found}
    return replace(result, lead="horizontal", operations=counts, **measured)


def bounds(
    bit_snr: float, orders: Iterable[int], counts: dict[str, Operations]
) -> tuple[Case, ...]:
    cases = []
    for order in orders:
        result = bound(bit_snr, shares=SHARES, method="exact", security_order=order)
        assert isinstance(result, ExactBound)
        result = replace(result, snr_source="It is the regression's word SNR, over 32 shares.")
        cases += [Case(name, replace(result, operations=each)) for name, each in counts.items()]
    return tuple(cases)
