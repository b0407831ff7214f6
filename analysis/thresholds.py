"""What noise alone reaches at the best of many samples (Šidák, 1967)."""

import math
from typing import Annotated

from scipy import special

from ..errors import InputError
from ..runtime.settings import Option

DEFAULT_ALPHA = 1e-5


def require_alpha(alpha: float) -> None:
    if not 1e-100 <= alpha < 1:
        raise InputError(
            f"alpha is {alpha}. It is a chance of a false alarm: give one such as 1e-5."
        )


Alpha = Annotated[
    float, Option("The chance of a false alarm, over all that is tested.", "P", require_alpha)
]


def sidak_level(alpha: float, n_samples: int) -> float:
    """Return the false-alarm rate of one sample that makes `alpha` over `n_samples`."""
    # The plain form, 1 - (1 - alpha) ** (1 / n), cancels for a small alpha.
    return -math.expm1(math.log1p(-alpha) / n_samples)


def t_threshold(alpha: float, n_samples: int, *, degrees: float = math.inf) -> float:
    """Return the two-sided threshold on |t|, from Student's distribution.

    >>> round(t_threshold(1e-5, 25_000), 2), round(t_threshold(1e-5, 25_000, degrees=99), 2)
    (6.25, 6.95)
    """
    tail = sidak_level(alpha, n_samples) / 2
    return -float(special.ndtri(tail) if math.isinf(degrees) else special.stdtrit(degrees, tail))


def false_alarm_rate(threshold: float, n_samples: int, *, degrees: float = math.inf) -> float:
    """Return the chance that noise crosses a fixed threshold at any of so many independent samples.

    >>> round(false_alarm_rate(4.5, 100_000), 2)
    0.49
    """
    tail = special.ndtr(-threshold) if math.isinf(degrees) else special.stdtr(degrees, -threshold)
    return -math.expm1(n_samples * float(special.log1p(-2 * tail)))


def snr_threshold(alpha: float, n_samples: int, *, n_classes: int, n_traces: int) -> float:
    """Return the SNR that Gaussian noise exceeds, at any sample, with probability `alpha`.

    With k classes and n traces, SNR (n - k) / (k - 1) follows the F distribution; which is to say
    that SNR / (1 + SNR) follows a beta distribution, whose tail can be inverted accurately.
    """
    between, within = (n_classes - 1) / 2, (n_traces - n_classes) / 2
    share = float(special.betainccinv(between, within, sidak_level(alpha, n_samples)))
    return share / (1 - share) if share < 1 else math.inf
