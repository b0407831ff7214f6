"""The one call behind `leakgauge bound`."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeVar

from ...errors import InputError
from ...runtime.settings import Option, Settings, documented
from ..certification.estimates import InformationResult
from ..metrics.models import Templates
from ..metrics.regression import RegressionResult
from ..metrics.snr import SnrResult
from . import conversion
from .estimates import ExactBound, PowerBound
from .fano import DEFAULT_LAYOUT, DEFAULT_SUCCESS, FanoBound, require_attack
from .masking import HALVING, Operations, OrderRule, order_rule
from .result import BoundResult, needs, require_target

# Each method, with how it finds one share's SNR from a measured one.
METHODS = {
    "fano": conversion.of_all_samples,
    "power": conversion.of_whole_variable,
    "exact": conversion.of_one_bit,
}
Bound = TypeVar("Bound", bound=BoundResult)


@dataclass(frozen=True, kw_only=True)
class BoundSettings(Settings):
    shares: Annotated[
        int, Option("The number of shares to bound: up to 1,024, or 256 if exact.", "D", least=1)
    ]
    method: Annotated[
        str,
        Option("fano is the bound. power and exact are estimates that attacks can beat.", "NAME"),
    ] = "fano"
    success: Annotated[
        float | None,
        Option(f"The attack's chance of finding a key bit. Default: {DEFAULT_SUCCESS}.", "P"),
    ] = None
    layout: Annotated[
        str | None,
        Option(
            "parallel, the default and the worse case, lets all shares leak in one sample. "
            "separate is for code that is known to handle one share at a time.",
            "L",
        ),
    ] = None
    security_order: Annotated[
        int | None,
        Option(
            "The highest order at which the shares are taken not to leak. Default: one less than "
            "half their number, or for the exact method one less than their number.",
            "K",
        ),
    ] = None
    order_reduction: Annotated[
        float | None,
        Option("In place of a security order: divide the shares by this. 2 halves the order.", "F"),
    ] = None
    cipher: Annotated[
        str | None,
        Option(
            "Count every operation of this cipher's S-box, aes or fantomas, as Journault and "
            "Standaert list them for their code. Default: the profiled cipher, or else aes.",
            "NAME",
        ),
    ] = None
    operations: Annotated[
        str | None,
        Option(
            "Count every operation of your own S-box. 2:13:1,3:18:5 is 13 linear operations and 1 "
            "product whose operands are handled twice, and 18 and 5 whose are handled three times.",
            "K:L:N,...",
        ),
    ] = None
    target_bits: Annotated[
        float | None,
        Option(
            "Also find the shares, or the noise, that 2 to this power traces take.",
            "B",
            require_target,
        ),
    ] = None
    regression: RegressionResult | None = None
    information: InformationResult | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method not in METHODS:
            raise InputError(f"'{self.method}' is not a method. Write fano, power or exact.")
        if self.method != "fano" and (self.success, self.layout) != (None, None):
            raise InputError(
                f"the {self.method} method is an estimate, with no chance of success and no "
                "layout. Choose the fano method, or leave them out."
            )
        require_attack(
            DEFAULT_SUCCESS if self.success is None else self.success,
            DEFAULT_LAYOUT if self.layout is None else self.layout,
        )
        self.order_rule()
        if self.method == "exact" and self.shares > ExactBound.most_shares:
            raise InputError(
                f"the exact method takes up to {ExactBound.most_shares} shares, not {self.shares}. "
                "Give fewer."
            )
        Operations.parse(self.cipher, self.operations)
        if self.method == "power" and (self.cipher, self.operations) != (None, None):
            raise InputError(
                "the power method counts no operations, of a cipher or your own. Choose the fano "
                "or the exact method, or leave them out."
            )

    def order_rule(self) -> OrderRule:
        factor = 1 if self.method == "exact" else HALVING
        given = self.security_order, self.order_reduction
        return order_rule(self.shares, *given, default_factor=factor)


@documented(BoundSettings)
def bound(snr: float | SnrResult, **keywords: Any) -> BoundResult:
    """Return a lower limit on the traces of any attack on `shares` shares, or a paper's estimate.

    `snr` is **one share's**: a number, which stands for one bit in Gaussian noise, or a result of
    `snr` on unmasked traces. The bound reads those traces again, for all their samples, bits and
    bytes, so it refuses a result that was pickled or whose traces have changed.

    >>> bound(0.1, shares=6).headline()
    'Any attack on 6 shares needs at least 7,300 traces to find a key bit 90% of the time.'
    >>> exact = bound(0.05 / 32, shares=32, method="exact", cipher="aes")
    >>> {name: round(bits, 2) for name, bits in exact.log2_traces.items()}
    {'one_tuple': 182.96, 'all_tuples': 172.8, 'averaging': 97.71}

    The estimates take the SNR at the best sample. For a variable of more than one bit, the exact
    one needs `regression=regress(traces, variable)`, which finds the strongest bit. With the
    `information` of the same variable, a PI above the templates' HI raises an estimate's SNR.
    """
    settings = BoundSettings(**keywords)
    method, order_of, information = settings.method, settings.order_rule(), settings.information
    counts_given = (settings.cipher, settings.operations) != (None, None)
    counts = Operations.parse(settings.cipher, settings.operations)
    if isinstance(snr, SnrResult):
        conversion.require_bytes(snr.variable, snr.width)
        share, plain, templates = METHODS[method](snr, settings.regression), snr.snr, snr.templates
        if not counts_given and method != "power":
            counts = Operations.of_profiled(snr.cipher)
    else:
        share, plain, templates = conversion.given(snr), snr, Templates.of_one_bit(snr)
    # A profile of all samples has already allowed for the noise's shape.
    if information and not share.profile:
        share = conversion.as_perceived(share, templates, information.at_least)

    facts: dict[str, Any] = {
        "snr": share.snr,
        "shares": settings.shares,
        "security_order": order_of(settings.shares),
        "snr_source": share.source,
        "operations": counts,
        "obstacle": share.obstacle,
        "inherited": share.notices,
    }
    if method == "fano":
        # The figure that leads takes in all that was said of the code.
        order_given = (settings.security_order, settings.order_reduction) != (None, None)
        result = FanoBound(
            success=settings.success or DEFAULT_SUCCESS,
            layout=settings.layout or DEFAULT_LAYOUT,
            lead="horizontal" if counts_given else "reduced" if order_given else "ideal",
            profile=share.profile,
            **facts,
        )
    elif method == "exact":
        result = ExactBound(**facts)
    else:
        templates = templates if share.snr == plain else templates.at_snr(share.snr)
        result = PowerBound(templates=templates, **facts)
    return aimed(result, order_of, settings.target_bits)


def aimed(result: Bound, order_of: OrderRule, target_bits: float | None) -> Bound:
    """Add what a target needs, where there is a target and a bound."""
    if target_bits is None or result.obstacle:
        return result
    return replace(result, needs=needs(result, order_of, target_bits))
