"""Correlation analysis as one call."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated

from ....errors import InputError
from ....runtime.settings import Option
from ....traces import TraceSet
from ...declaration import analysis
from ...variables import ModelName
from ..recovery.procedure import RecoverySettings, recover_key
from ..targets import Hypothesis, KeyParts
from .result import CpaResult
from .statistic import STEPS, Cpa, SecondOrderCpa

ORDERS = {1: Cpa, 2: SecondOrderCpa}


def _require_order(order: int) -> None:
    if order not in ORDERS:
        raise InputError(f"an attack of order {order} is not offered. Give order 1 or 2.")


def _require_target(variable: object) -> None:
    if not isinstance(variable, str | Hypothesis):
        raise InputError(
            "`variable` names what to attack, such as 'sbox'. Give the inputs as a column: "
            "cpa(open_traces(samples, columns={'plaintext': plaintexts}))."
        )


@dataclass(frozen=True)
class CpaSettings(RecoverySettings):
    variable: Annotated[
        str | Hypothesis,
        Option(
            "What to attack: sbox needs plaintexts, and last-round ciphertexts. Write sbox:0-3 "
            "for some bytes, or present.sbox for another cipher.",
            "V",
            _require_target,
            written=str,
        ),
    ] = "sbox"
    model: ModelName = "weight"
    _: KW_ONLY
    order: Annotated[
        int,
        Option("2 attacks the centred products of all pairs of samples.", "1|2", _require_order),
    ] = 1


@analysis(CpaSettings)
def cpa(traces: TraceSet, settings: CpaSettings) -> CpaResult:
    """Guess each key byte by the correlation of its predicted leakage with the traces.

    `variable` may also be a `Hypothesis`. With `history=False`, no rank is noted before the end,
    which is quicker. To rank keys, a guess with correlation r in n traces gets the log-likelihood
    -n/2 log(1 - r^2), as under a linear model with Gaussian noise. A failed attack proves nothing.

    >>> import numpy as np
    >>> from leakgauge.ciphers.aes import first_round_sbox
    >>> from leakgauge.traces import open_traces
    >>> rng = np.random.default_rng(1)
    >>> plaintext = rng.integers(0, 256, (500, 16), np.uint8)
    >>> values = first_round_sbox(plaintext, np.arange(16, dtype=np.uint8))
    >>> samples = rng.normal(np.unpackbits(values[..., np.newaxis], axis=2).sum(axis=2))
    >>> cpa(open_traces(samples, columns={"plaintext": plaintext})).key
    '000102030405060708090a0b0c0d0e0f'
    """
    variable, order = settings.variable, settings.order
    if isinstance(variable, Hypothesis):
        target = variable
    else:
        target = KeyParts.parse(variable, settings.model, traces, known=settings.known)
        if not target.guess.takes_text:
            raise InputError(
                f"{target.variable.name} is the same in all traces under one key, so nothing "
                "correlates with it. Attack it with templates: see `profile` and `attack`."
            )
    statistic, result = partial(ORDERS[order], target), partial(CpaResult, order=order)
    return recover_key(traces, target, settings, statistic, result, least_traces=STEPS[0])
