"""Correlation analysis as one call: the attack, its experiments, and the check of its key."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np

from ...errors import InputError
from ...errors.wording import counted
from ...runtime.settings import Option
from ...traces import TraceSet
from ...traces.views import Selection
from ..declaration import AnalysisSettings, analysis
from ..results import frozen
from ..runner import run
from ..thresholds import DEFAULT_ALPHA, require_alpha
from ..variables import ModelName, fits_a_pair, key_notices
from .correlation import STEPS, Cpa, SecondOrderCpa
from .experiments import Experiments
from .result import CpaResult
from .targets import Hypothesis, KeyParts, Target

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
class CpaSettings(AnalysisSettings):
    variable: Annotated[
        str | Hypothesis,
        Option(
            "sbox or last-round; some bytes, as sbox:0-3; or another cipher's, as present.sbox.",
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
    experiments: Annotated[
        int | None,
        Option("Also attack N disjoint parts, for the success rate and the guessing entropy.", "N"),
    ] = None
    history: bool = True
    alpha: Annotated[
        float, Option("The chance that noise makes a byte's guess significant.", "P", require_alpha)
    ] = DEFAULT_ALPHA


@analysis(CpaSettings)
def cpa(traces: TraceSet, settings: CpaSettings) -> CpaResult:
    """Guess each key byte by the correlation of its predicted leakage with the traces.

    `variable` may also be a `Hypothesis`. `experiments` need the key. Without `history`, no rank
    is noted before the end, which is quicker. A failed attack proves nothing.

    >>> from leakgauge.ciphers.aes import first_round_sbox
    >>> from leakgauge.traces import open_traces
    >>> rng = np.random.default_rng(1)
    >>> plaintext = rng.integers(0, 256, (500, 16), np.uint8)
    >>> values = first_round_sbox(plaintext, np.arange(16, dtype=np.uint8))
    >>> samples = rng.normal(np.unpackbits(values[..., np.newaxis], axis=2).sum(axis=2))
    >>> cpa(open_traces(samples, columns={"plaintext": plaintext})).key
    '000102030405060708090a0b0c0d0e0f'
    """
    variable, order, experiments = settings.variable, settings.order, settings.experiments
    own = isinstance(variable, Hypothesis)
    target = variable if own else KeyParts.parse(variable, settings.model, traces)
    used = target.usable(traces)
    right = target.right_guesses(used)
    ranges = [] if experiments is None else _ranges(used, experiments, right)
    notices, confirmed, repeated = [], None, None
    if isinstance(target, KeyParts):
        notices = target.input_notices(used) + key_notices(used, target.cipher)
    scores = run(used, [ORDERS[order](target, history=settings.history)])[0]
    if isinstance(target, KeyParts) and (key := target.cipher_key(scores.guesses)) is not None:
        confirmed = fits_a_pair(used, target.cipher, key)
    if ranges and right is not None:
        repeated = _experiments(ranges, target, order, right)
    return CpaResult(scores, target, order, settings.alpha, right, confirmed, repeated, (*notices,))


def _ranges(traces: TraceSet, n_experiments: int, right: np.ndarray | None) -> list[TraceSet]:
    if right is None:
        raise InputError(
            f"experiments rank the right guess, and the key of {traces.name} is not known. "
            "Give it with --key HEX, or as `correct` of a Hypothesis."
        )
    most = len(traces) // STEPS[0]
    if not 2 <= n_experiments <= most:
        fix = f"Give --experiments from 2 to {most:,}" if most > 1 else "Take more traces"
        raise InputError(
            f"the {len(traces):,} traces of {traces.name} cannot make "
            f"{counted(n_experiments, 'experiment')}: it takes two or more, of at least "
            f"{STEPS[0]} traces each. {fix}."
        )
    size = len(traces) // n_experiments
    return [Selection(traces, slice(at * size, (at + 1) * size)) for at in range(n_experiments)]


def _experiments(
    ranges: list[TraceSet], target: Target, order: int, right: np.ndarray
) -> Experiments:
    ranks, counts = [], np.zeros(0, int)
    for traces in ranges:
        scores = run(traces, [ORDERS[order](target, experiment=True)])[0]
        ranks.append(scores.ranks(right))
        counts = scores.counts
    return Experiments(counts, frozen(np.array(ranks)), target.n_guesses)
