import math

import numpy as np
import pytest
from scipy import stats


def two_pass_t(samples, groups, max_order=4):
    """The plain twin of the kernel: Welch's test by SciPy, then Schneider and Moradi's formulas."""
    parts = [samples[groups == group].astype(np.float64) for group in (0, 1)]
    rows = [stats.ttest_ind(*parts, equal_var=False).statistic]
    centred = [part - part.mean(axis=0) for part in parts]
    for order in range(2, max_order + 1):
        # NumPy's ** takes many times as long as a few products.
        terms = [math.prod([x / (x.std(axis=0) if order > 2 else 1)] * order) for x in centred]
        spread = np.sqrt(sum(term.var(axis=0) / len(term) for term in terms))
        rows.append((terms[0].mean(axis=0) - terms[1].mean(axis=0)) / spread)
    return np.array(rows)


@pytest.fixture
def assert_matches_two_pass():
    def check(t, samples, groups):
        expected = two_pass_t(samples, groups, np.shape(t)[-2])
        assert np.max(np.abs(t - expected) / np.maximum(1, np.abs(expected))) < 1e-4

    return check
