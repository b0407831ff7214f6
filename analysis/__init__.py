"""Statistics over trace sets, and the bounds that follow from them. See docs/methods.md."""

from .attacks import CpaResult, Hypothesis, cpa
from .detection.contingency.result import Chi2Result
from .detection.contingency.statistic import chi2
from .detection.judging.outcomes import OrderResult
from .detection.judging.planning import Plan, plan
from .detection.pairs.result import BivariateResult
from .detection.pairs.statistic import bivariate
from .detection.result import TTestResult
from .detection.ttest import ttest
from .detection.univariate import TTest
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
