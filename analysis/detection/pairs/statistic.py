"""The second-order t-test over all pairs of samples, in one pass."""

import math
from typing import Any, Self

import numpy as np

from ....errors import InputError, notices
from ....traces import Batch, TraceSet
from ....traces.inputs.groups import group_labels
from ...declaration import analysis
from ...products import CrossProducts
from ...results import Subject, frozen, require_signal
from ...statistic import Curves, State, Statistic, nested, part_of, restored, state_of
from ...thresholds import DEFAULT_ALPHA, t_threshold
from ..checked_run import run_threshold_test
from ..columns import Columns
from ..ttest.statistic import TTest
from ..two_groups import ThresholdSettings
from .result import BivariateResult

# Three sums for each group, t, and the temporary arrays of a matrix product.
BYTES_PER_CELL = 8 * (2 * 3 + 3)
# One trace in 1e10 that tells two bits apart takes more than this off their correlation.
COPY_TOLERANCE = 1e-11


@analysis(ThresholdSettings)
def bivariate(traces: TraceSet, settings: ThresholdSettings) -> BivariateResult:
    """Test whether two groups of traces differ in the covariance of any two samples.

    That finds two shares which leak at different times. `groups`, `against` and `exclude` are as
    for `ttest`, and so is the handling of faults. What leaks in one sample alone is for `ttest`,
    and three shares escape both.

    >>> rng = np.random.default_rng(1)
    >>> groups, mask, secret = rng.integers(0, 2, (3, 5_000))
    >>> samples = rng.normal(scale=0.5, size=(5_000, 10))
    >>> samples[:, 3] += mask
    >>> samples[:, 7] += mask ^ (secret * groups)
    >>> result = bivariate(samples, groups)
    >>> result.leak, result.samples, result.t.shape
    (True, (3, 7), (10, 10))
    """
    return run_threshold_test(traces, Bivariate, settings)


class Bivariate(Statistic[BivariateResult]):
    """Welch's t, group 0 minus group 1, on (x_i - mean_i) (x_j - mean_j) for all i < j.

    Each group is centred on its own means, and its moments are over n.
    """

    stored_name = "Bivariate"

    def __init__(self, *, alpha: float = DEFAULT_ALPHA, excluded: tuple[range, ...] = ()) -> None:
        self._alpha, self._excluded = alpha, excluded
        self._groups: list[CrossProducts] = []
        # It knows which samples take two values only, and which leak by themselves.
        self._singles = TTest(max_order=2)

    @property
    def columns(self) -> tuple[str, ...]:
        return ("group",)

    @property
    def bytes_per_sample(self) -> int:
        return self._singles.bytes_per_sample

    def bytes_for_pairs(self, n_samples: int) -> int:
        return BYTES_PER_CELL * n_samples**2

    def check(self, traces: TraceSet) -> None:
        self._singles.check(traces)
        if Columns(traces.axis, asked=self._excluded).kept.sum() < 2:
            raise InputError(
                f"{traces.name} has under two samples to test, so there is no pair. "
                "Widen --samples, lower --sum, or exclude less."
            )

    def fresh(self) -> Self:
        return type(self)(alpha=self._alpha, excluded=self._excluded)

    def add(self, batch: Batch) -> None:
        self._singles.add(batch)
        labels = group_labels(batch.columns["group"])
        for group, products in enumerate(self._groups_for(batch.samples.shape[1])):
            products.add(batch.samples[labels == group])

    def merge(self, other: "Bivariate") -> None:
        """Add all that another, on the same samples, has seen."""
        self._singles.merge(other._singles)
        for group, theirs in enumerate(other._groups):
            self._groups_for(len(theirs.pivots))[group].merge(theirs)

    def _groups_for(self, n_samples: int) -> list[CrossProducts]:
        self._groups = self._groups or [CrossProducts.of_all_pairs(n_samples) for _ in range(2)]
        return self._groups

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    def state(self) -> State:
        state = nested("singles", self._singles.state())
        for group, products in enumerate(self._groups):
            state |= state_of(f"group_{group}", products)
        return state

    def restore(self, state: State) -> None:
        self._singles.restore(part_of("singles", state))
        groups = (restored(CrossProducts, f"group_{group}", state) for group in range(2))
        self._groups = [products for products in groups if products]

    def measure(self) -> Curves:
        singles = self._singles.measure()
        two_valued = self._singles._seen().n_levels() == 2
        t = np.zeros((len(two_valued), len(two_valued)))
        for band in self._groups[0].bands():
            upper = np.triu(_t_of_band(self._groups, band, two_valued), band.start + 1)
            t[band] += upper
            t[:, band] += upper.T
        kept = {name: singles[name] for name in ("varies", "counts")}
        return {"t": t, "alone": np.abs(singles["z"]).max(axis=0), **kept}

    def conclude(self, curves: Curves, subject: Subject) -> BivariateResult:
        columns = Columns(subject.axis, asked=self._excluded)
        kept, subject = columns.kept, subject.warned(columns.warnings)
        require_signal(curves["varies"] & kept, subject)
        curves["t"][~kept] = curves["t"][:, ~kept] = 0
        n0, n1 = curves["counts"][:, 0].tolist()
        t, alone, degrees = frozen(curves["t"]), curves["alone"] * kept, min(n0, n1) - 1
        if alone.max() > t_threshold(self._alpha, 2 * int(kept.sum())):
            place = subject.axis.describe(int(alone.argmax()))
            subject = subject.warned([notices.univariate_leak(place)])
        threshold = t_threshold(self._alpha, math.comb(int(kept.sum()), 2), degrees=degrees)
        return BivariateResult(
            t,
            threshold=threshold,
            alpha=self._alpha,
            subject=subject,
            n_traces=(n0, n1),
            excluded=columns.excluded,
        )


def _t_of_band(groups: list[CrossProducts], band: slice, two_valued: np.ndarray) -> np.ndarray:
    covariances, error = [group.covariances(band) for group in groups], 0.0
    for group, covariance in zip(groups, covariances, strict=True):
        variances, squared = group.variances(), covariance**2
        # A product can be constant, but the means that centre it are still estimates. The floor
        # is their share in the exact variance of a covariance, and far below any noisy pair's.
        floor = (np.outer(variances[band], variances) + squared) / (group.count - 1)
        error += np.maximum(group.mean_squared_products(band) - squared, floor) / group.count
    # No error means a constant sample in each group, and so no covariance in either.
    t = (covariances[0] - covariances[1]) / np.sqrt(np.where(error > 0, error, np.inf))
    if two_valued[band].any():
        # Two copies of one bit are described by its mean alone, as one such sample is.
        copies = _are_copies(groups, covariances, band)
        t[copies & np.outer(two_valued[band], two_valued)] = 0
    return t


def _are_copies(
    groups: list[CrossProducts], covariances: list[np.ndarray], band: slice
) -> np.ndarray:
    """Return where, over both groups together, one sample is a linear function of the other."""
    share = groups[0].count / (groups[0].count + groups[1].count)
    apart = groups[0].mean_differences(groups[1]) * np.sqrt(share * (1 - share))
    variances = share * groups[0].variances() + (1 - share) * groups[1].variances() + apart**2
    pooled = share * covariances[0] + (1 - share) * covariances[1] + np.outer(apart[band], apart)
    return pooled**2 >= (1 - COPY_TOLERANCE) * np.outer(variances[band], variances)
