"""The one call behind `leakgauge bound`."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from ....errors import InputError
from ...models.templates import Templates
from ...regression.result import RegressionResult
from ..snr_result import SnrResult
from . import conversion
from .exact import ExactBound
from .fano import DEFAULT_LAYOUT, DEFAULT_SUCCESS, FanoBound, require_attack
from .needs import needs, require_target
from .operations import Operations
from .orders import HALVING, OrderRule, order_rule
from .power import PowerBound
from .result import BoundResult

if TYPE_CHECKING:
    from ...certification import InformationResult

METHODS = "fano", "power", "exact"
Bound = TypeVar("Bound", bound=BoundResult)


def bound(
    snr: float | SnrResult,
    *,
    shares: int,
    method: str = "fano",
    success: float | None = None,
    layout: str | None = None,
    security_order: int | None = None,
    order_reduction: float | None = None,
    cipher: str | None = None,
    operations: str | None = None,
    target_bits: float | None = None,
    regression: RegressionResult | None = None,
    information: "InformationResult | None" = None,
) -> BoundResult:
    """Return a lower limit on the traces of any attack on `shares` shares, or a paper's estimate.

    `snr` is **one share's**: a result of `snr` on unmasked traces, or a number, which stands for
    one bit with Gaussian noise. The order is `security_order`, or `shares / order_reduction - 1`.

    The `fano` method is the limit for finding a key bit with a chance of `success`, by default
    0.9. The `layout` is `parallel`, with all shares in one sample, or `separate`. Given a result
    of `snr`, it reads those traces again, for all their samples, bits and bytes.

    >>> bound(0.1, shares=6).headline()
    'Any attack on 6 shares needs at least 7,300 traces to find a key bit 90% of the time.'

    The `power` estimate takes N = 1 / HI ** order (Grégoire et al., "Vectorizing Higher-Order
    Masking", section 4.3). Like `fano`, it halves the order for `reduced` and `horizontal`.

    >>> power = bound(0.004, shares=8, method="power")
    >>> {name: round(bits, 2) for name, bits in power.log2_traces.items()}
    {'ideal': 59.08, 'reduced': 25.32, 'horizontal': 22.06}

    The `exact` estimate integrates the information of the encoding, by default at the full order,
    and adds it up over the S-box of `cipher`, or over `operations` (Journault and Standaert, "Very
    High Order Masking", section 4.3). A result of `snr` for more than one bit needs the
    `regression` on the same variable, which finds the strongest bit.

    >>> exact = bound(0.05 / 32, shares=32, method="exact", cipher="aes")
    >>> {name: round(bits, 2) for name, bits in exact.log2_traces.items()}
    {'one_tuple': 182.96, 'all_tuples': 172.8, 'averaging': 97.71}

    With the `information` of the same variable, a PI above the templates' HI raises an estimate's
    SNR, or one that was given.
    With `target_bits`, the result's `needs` has the shares or the noise for 2 ** `target_bits`.
    """
    order_of, counts = check_settings(
        shares=shares,
        method=method,
        success=success,
        layout=layout,
        security_order=security_order,
        order_reduction=order_reduction,
        cipher=cipher,
        operations=operations,
        target_bits=target_bits,
    )
    if isinstance(snr, SnrResult):
        plain, templates = snr.snr, snr.templates
    else:
        plain, templates = conversion.given(snr).snr, Templates.of_one_bit(snr)

    def share_by(convert: Callable[..., conversion.ShareSnr]) -> conversion.ShareSnr:
        share = convert(snr, regression) if isinstance(snr, SnrResult) else conversion.given(snr)
        # A profile of all samples has already allowed for the noise's shape.
        if not information or share.profile:
            return share
        return conversion.as_perceived(share, templates, information.at_least)

    def facts(share: conversion.ShareSnr) -> dict[str, Any]:
        return {
            "snr": share.snr,
            "shares": shares,
            "security_order": order_of(shares),
            "snr_source": share.source,
            "obstacle": share.obstacle,
            "inherited": share.notices,
        }

    if method == "fano":
        share = share_by(conversion.of_all_samples)
        # The figure that leads takes in all that was said of the code.
        lead = "ideal" if (security_order, order_reduction) == (None, None) else "reduced"
        result = FanoBound(
            success=success or DEFAULT_SUCCESS,
            layout=layout or DEFAULT_LAYOUT,
            lead="horizontal" if cipher or operations else lead,
            operations=counts,
            profile=share.profile,
            **facts(share),
        )
    elif method == "exact":
        result = ExactBound(operations=counts, **facts(share_by(conversion.of_one_bit)))
    else:
        share = share_by(conversion.of_whole_variable)
        templates = templates if share.snr == plain else templates.at_snr(share.snr)
        result = PowerBound(templates=templates, **facts(share))
    return aimed(result, order_of, target_bits)


def aimed(result: Bound, order_of: OrderRule, target_bits: float | None) -> Bound:
    """Add what a target needs, where there is a target and a bound."""
    if target_bits is None or result.obstacle:
        return result
    return replace(result, needs=needs(result, order_of, target_bits))


def check_settings(
    *,
    shares: int,
    method: str,
    success: float | None,
    layout: str | None,
    security_order: int | None,
    order_reduction: float | None,
    cipher: str | None,
    operations: str | None,
    target_bits: float | None,
) -> tuple[OrderRule, Operations]:
    """Refuse what `bound` would, so that no traces need to be read first."""
    if method not in METHODS:
        raise InputError(f"'{method}' is not a method. Write fano, power or exact.")
    if method != "fano" and (success, layout) != (None, None):
        raise InputError(
            f"the {method} method is an estimate, with no chance of success and no layout. Choose "
            "the fano method, or leave them out."
        )
    require_attack(
        DEFAULT_SUCCESS if success is None else success,
        DEFAULT_LAYOUT if layout is None else layout,
    )
    factor = 1 if method == "exact" else HALVING
    order_of = order_rule(shares, security_order, order_reduction, default_factor=factor)
    if method == "exact" and shares > ExactBound.most_shares:
        raise InputError(
            f"the exact method takes up to {ExactBound.most_shares} shares, not {shares}. "
            "Give fewer."
        )
    counts = Operations.parse(cipher, operations)
    if method == "power" and (cipher, operations) != (None, None):
        raise InputError(
            "the power method counts no operations, of a cipher or your own. Choose the fano or "
            "the exact method, or leave them out."
        )
    if target_bits is not None:
        require_target(target_bits)
    return order_of, counts
