from itertools import pairwise

import numpy as np
import pytest

from leakgauge.analysis.health import HealthChecks
from leakgauge.analysis.health.scan import KEY, LEVEL, LINE, SPAN
from leakgauge.analysis.health.survey import HealthSurvey, line_starts
from leakgauge.analysis.results import TraceSummary
from leakgauge.analysis.runner import run
from leakgauge.traces import open_traces


def surveyed(samples):
    survey = HealthSurvey.empty(samples.shape[1], samples.dtype)
    survey.add(samples, np.arange(len(samples)), np.arange(len(samples), dtype=np.uint8) % 2)
    return survey


@pytest.mark.parametrize(
    "dtype",
    [
        *("i1", "i2", "f8", ">i2", "i8"),
        *(pytest.param(each, marks=pytest.mark.slow) for each in ("u1", "u2", "i4", "f4")),
    ],
)
@pytest.mark.parametrize("n_samples", [1, 5, 16, 1_100])
def test_the_scan_equals_plain_numpy_in_any_layout(rng, dtype, n_samples):
    size = (40, n_samples + 3)
    wide = rng.integers(-(2**31), 2**31, size).astype(dtype)
    columns = (line_starts(n_samples)[:, np.newaxis] + np.arange(min(LINE, n_samples))).ravel()
    for samples in (wide[:, 3:], np.asfortranarray(wide[:, 3:]), wide[::-1, 3:]):
        survey, values = surveyed(samples), samples.astype(float)
        np.testing.assert_allclose(survey.records[:, LEVEL], values[:, columns].mean(axis=1))
        np.testing.assert_array_equal(survey.records[:, SPAN], np.ptp(values[:, columns], axis=1))
        heads = [20, values[1::2, 0].sum(), values[1::2, :LINE].mean(axis=1).sum()]
        np.testing.assert_allclose(survey.heads[1], heads)
        np.testing.assert_array_equal(survey.traces, samples)


def test_any_split_and_merge_keeps_the_same_traces_and_warnings(rng):
    samples = rng.integers(-900, 900, (90_000, 20), np.int16)
    samples[[5, 70_000]] += 9_000
    samples[30_000] = samples[29_999]
    traces = open_traces(samples, groups=rng.integers(0, 2, len(samples)))
    checks = HealthChecks()
    checks.check(traces)
    whole, total = checks.fresh(), checks.fresh()
    whole.add(traces.read())
    for first, last in pairwise([0, 1, 1, 700, 30_000, 30_001, 90_000]):
        part, sent = checks.fresh(), checks.fresh()
        part.add(traces.read(slice(first, last)))
        sent.restore(part.state())
        total.merge(sent)
    for name, values in whole.state().items():
        theirs = total.state()[name]
        if name.endswith(("kept", "traces")):
            values, theirs = (each[np.lexsort(each.T)] for each in (values, theirs))
        np.testing.assert_array_equal(theirs, values, name)
    one, other = (each.conclude(each.measure(), TraceSummary.of(traces)) for each in (whole, total))
    assert [notice.code for notice in one.warnings] == ["outliers", "duplicates"]
    assert one == other


@pytest.mark.parametrize("kind", ["noise", "ramp", "constant"])
def test_the_state_stays_small(rng, kind):
    values = {
        "noise": rng.normal(size=400_000),
        "ramp": np.arange(4e5),
        "constant": np.ones(400_000),
    }
    survey = surveyed(values[kind][:, np.newaxis])
    assert len(survey.records) < 25_000
    assert len(survey.traces) == 512
    assert survey.kept[:, KEY].max() > 2 * 390_000


def test_windows_of_samples_are_each_checked(rng):
    samples = rng.normal(size=(500, 90))
    samples[:, 77] = np.minimum(samples[:, 77] + 6, 6.5)
    [result] = run(open_traces(samples), [HealthChecks()], memory=60)
    assert ["at sample 77" in notice.message for notice in result.warnings] == [True]
