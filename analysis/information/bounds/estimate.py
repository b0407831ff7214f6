"""The one call behind `leakgauge bound`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ....errors import InputError
from ...models.templates import Templates
from ...regression.result import RegressionResult
from ..snr_result import SnrResult
from . import conversion
from .exact import ExactBound
from .needs import needs, require_target
from .operations import Operations
from .orders import HALVING, OrderRule, order_rule
from .power import PowerBound
from .result import BoundResult

if TYPE_CHECKING:
    from ...certification import InformationResult


def bound(
    snr: float | SnrResult,
    *,
    shares: int,
    method: str = "power",
    security_order: int | None = None,
    order_reduction: float | None = None,
    cipher: str | None = None,
    operations: str | None = None,
    target_bits: float | None = None,
    regression: RegressionResult | None = None,
    information: "InformationResult | None" = None,
) -> BoundResult:
    """Estimate the measurements that an attack on `shares` shares needs.

    `snr` is **one share's**: a result of `snr` on unmasked traces, or a number, which stands for
    one bit with Gaussian noise. The order is `security_order`, or `shares / order_reduction - 1`.

    The `power` method takes N = 1 / HI ** order (Grégoire et al., "Vectorizing Higher-Order
    Masking", section 4.3), and by default halves the order.

    >>> {name: round(bits, 2) for name, bits in bound(0.004, shares=8).log2_traces.items()}
    {'ideal': 59.08, 'reduced': 25.32, 'horizontal': 22.06}

    The `exact` method integrates the information of the encoding, by default at the full order,
    and adds it up over the S-box of `cipher`, or over `operations` (Journault and Standaert, "Very
    High Order Masking", section 4.3). A result of `snr` for more than one bit needs the
    `regression` on the same variable, which finds the strongest bit.

    >>> exact = bound(0.05 / 32, shares=32, method="exact", cipher="aes")
    >>> {name: round(bits, 2) for name, bits in exact.log2_traces.items()}
    {'one_tuple': 182.96, 'all_tuples': 172.8, 'averaging': 97.71}

    With the `information` of the same variable, a PI above the templates' HI raises the SNR.
    With `target_bits`, the result's `needs` has the shares or the noise for 2 ** `target_bits`.
    """
    order_of, counts = check_settings(
        shares, method, security_order, order_reduction, cipher, operations, target_bits
    )
    convert = conversion.of_whole_variable if method == "power" else conversion.of_one_bit
    share = convert(snr, regression) if isinstance(snr, SnrResult) else conversion.given(snr)
    templates = snr.templates if isinstance(snr, SnrResult) else Templates.of_one_bit(snr)
    if information:
        raised = conversion.as_perceived(share, templates, information.at_least)
        share, templates = raised, templates if raised is share else templates.at_snr(raised.snr)
    common: dict[str, Any] = {
        "snr": share.snr,
        "shares": shares,
        "security_order": order_of(shares),
        "snr_source": share.source,
        "obstacle": share.obstacle,
        "inherited": share.notices,
    }
    if method == "exact":
        result = ExactBound(operations=counts, **common)
    else:
        result = PowerBound(templates=templates, **common)
    return aimed(result, order_of, target_bits)


def aimed(result: BoundResult, order_of: OrderRule, target_bits: float | None) -> BoundResult:
    """Add what a target needs, where there is a target and a bound."""
    if target_bits is None or result.obstacle:
        return result
    return replace(result, needs=needs(result, order_of, target_bits))


def check_settings(
    shares: int,
    method: str,
    security_order: int | None,
    order_reduction: float | None,
    cipher: str | None,
    operations: str | None,
    target_bits: float | None,
) -> tuple[OrderRule, Operations]:
    """Refuse what `bound` would, so that no traces need to be read first."""
    if method not in ("power", "exact"):
        raise InputError(f"'{method}' is not a method. Write power or exact.")
    factor = HALVING if method == "power" else 1
    order_of = order_rule(shares, security_order, order_reduction, default_factor=factor)
    if method == "exact" and shares > ExactBound.most_shares:
        raise InputError(
            f"the exact method takes up to {ExactBound.most_shares} shares, not {shares}. "
            "Give fewer."
        )
    counts = Operations.parse(cipher, operations)
    if method == "power" and (cipher, operations) != (None, None):
        raise InputError(
            "the power method counts no operations, of a cipher or your own. Choose the exact "
            "method, or leave them out."
        )
    if target_bits is not None:
        require_target(target_bits)
    return order_of, counts
