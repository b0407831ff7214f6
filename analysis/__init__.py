"""Statistics over trace sets, and the bounds that follow from them. See docs/methods.md."""

from .detection.result import OrderResult, TTestResult
from .detection.ttest import TTest, ttest
from .information.bounds import BoundResult, bound
from .information.snr import SnrResult, snr
from .looking.overview import Overview, overview

__all__ = [
    "BoundResult",
    "OrderResult",
    "Overview",
    "SnrResult",
    "TTest",
    "TTestResult",
    "bound",
    "overview",
    "snr",
    "ttest",
]
