"""Statistics over trace sets, and the bounds that follow from them. See docs/methods.md."""

from .attacks import CpaResult, Hypothesis, cpa
from .detection.contingency.result import Chi2Result
from .detection.contingency.statistic import chi2
from .detection.pairs.result import BivariateResult
from .detection.pairs.statistic import bivariate
from .detection.ttest.call import ttest
from .detection.ttest.planning import Plan, plan
from .detection.ttest.result import TTestResult
from .detection.ttest.statistic import TTest
from .detection.ttest.verdict import OrderResult
from .health import HealthResult, check_health
from .information.bounds import BoundResult, bound
from .information.snr import snr
from .information.snr_result import SnrResult
from .looking.overview import Overview, overview
from .regression.result import RegressionResult
from .regression.statistic import regress
from .runner import running

__all__ = [
    "BivariateResult",
    "BoundResult",
    "Chi2Result",
    "CpaResult",
    "HealthResult",
    "Hypothesis",
    "OrderResult",
    "Overview",
    "Plan",
    "RegressionResult",
    "SnrResult",
    "TTest",
    "TTestResult",
    "bivariate",
    "bound",
    "check_health",
    "chi2",
    "cpa",
    "overview",
    "plan",
    "regress",
    "running",
    "snr",
    "ttest",
]
