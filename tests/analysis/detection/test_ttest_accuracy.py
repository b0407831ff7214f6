import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scalib.metrics import Ttest

from leakgauge.analysis import TTest, ttest

N, WIDTH = 6_000, 43
TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", ">i2", "g"]


def far_start(rng, groups):
    samples = rng.normal(0, 5, (N, WIDTH))
    samples[:27] += np.linspace(12_000, 100, 27)[:, None]
    return samples.round().astype(np.int16)


def late_jump(rng, groups):
    samples = rng.normal(0, 3, (N, WIDTH))
    samples[N // 2 :] += 9_000
    return samples.astype(np.float32)


def nearly_two_valued(rng, groups):
    spread = np.geomspace(1e-3, 0.6, WIDTH)
    return (rng.integers(0, 2, (N, WIDTH)) + spread * rng.normal(size=(N, WIDTH))).astype("f4")


def one_outlier(rng, groups):
    samples = rng.normal(0, 1, (N, WIDTH)).astype(np.float32)
    samples[N // 3] = 1e7
    return samples


HARD_SETS = {
    "offset 20,000": lambda rng, _: rng.normal(20_000, 4, (N, WIDTH)).round().astype(np.int16),
    "offset in float32": lambda rng, _: rng.normal(20_000, 4, (N, WIDTH)).astype(np.float32),
    "offset 1e9": lambda rng, _: rng.normal(1e9, 1, (N, WIDTH)).round().astype(np.int32),
    "all of int16": lambda rng, _: rng.integers(-32768, 32768, (N, WIDTH), dtype=np.int16),
    "the ends of int16": lambda rng, _: rng.choice([-32768, 5, 32767], (N, WIDTH)).astype("i2"),
    "all of uint16": lambda rng, _: rng.integers(0, 65536, (N, WIDTH), dtype=np.uint16),
    "near 1e-6": lambda rng, _: rng.normal(1e-6, 1e-7, (N, WIDTH)).astype(np.float32),
    "near 1e-20": lambda rng, _: rng.normal(0, 1e-20, (N, WIDTH)).astype(np.float32),
    "near 1e20": lambda rng, _: rng.normal(0, 1e20, (N, WIDTH)).astype(np.float32),
    "groups far apart": lambda rng, groups: (
        rng.normal(0, 3, (N, WIDTH)) + 60_000.0 * groups[:, None] - 30_000
    ).astype(np.int16),
    "coarse steps": lambda rng, _: rng.normal(0.4, 0.6, (N, WIDTH)).round().astype(np.int8),
    "skewed": lambda rng, _: rng.lognormal(0, 1.5, (N, WIDTH)).astype(np.float32),
    "drifting": lambda rng, _: rng.normal(np.arange(N)[:, None], 1, (N, WIDTH)).astype(np.int16),
    "far start": far_start,
    "late jump": late_jump,
    "nearly two-valued": nearly_two_valued,
    "one outlier": one_outlier,
}


@pytest.mark.parametrize(
    "max_order",
    [pytest.param(1, marks=pytest.mark.slow), 4, pytest.param(6, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("name", HARD_SETS)
@pytest.mark.parametrize("batches", [(N, 1_700), pytest.param((27,), marks=pytest.mark.slow)])
def test_hard_sets_match_two_passes(name, max_order, batches, rng, assert_matches_two_pass):
    groups = rng.integers(0, 2, N)
    samples = HARD_SETS[name](rng, groups)
    tests = {batch: TTest(max_order) for batch in batches}
    for batch, test in tests.items():
        for first in range(0, N, batch):
            test.update(samples[first : first + batch], groups[first : first + batch])
    assert_matches_two_pass([test.result().t for test in tests.values()], samples, groups)


@settings(max_examples=15)
@given(
    name=st.sampled_from(sorted(HARD_SETS)),
    cuts=st.lists(st.integers(0, N), max_size=8),
    seed=st.integers(0, 1_000),
)
def test_any_split_and_merge_order_gives_the_same_t(name, cuts, seed, assert_matches_two_pass):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 2, N)
    samples = HARD_SETS[name](rng, groups)
    tests = [TTest(), TTest(), TTest()]
    for rows in np.split(np.arange(N), sorted(cuts)):
        tests[rng.integers(3)].update(samples[rows], groups[rows])
        if rng.random() < 0.3:
            tests[0].merge(tests.pop())
            tests.append(TTest())
    first, *others = (tests[at] for at in rng.permutation(3))
    for other in others:
        first.merge(other)
    assert_matches_two_pass(first.result().t, samples, groups)


@pytest.mark.parametrize("dtype", TYPES)
def test_the_same_values_give_the_same_t_in_every_type(dtype, rng, tested, assert_matches_two_pass):
    samples, groups = rng.binomial(120, 0.4, (2_000, 37)), rng.random(2_000) < 0.5
    assert_matches_two_pass(tested(samples.astype(dtype), groups).t, samples, groups)


@pytest.mark.slow  # They take seconds to compile for each type.
@pytest.mark.parametrize("dtype", TYPES)
def test_the_further_tests_take_every_type(dtype, rng):
    samples, groups = rng.binomial(120, 0.4, (2_000, 37)), rng.random(2_000) < 0.5
    samples[groups, 5] += 3
    found, expected = (ttest(samples.astype(each), groups).evidence[0] for each in (dtype, "f8"))
    assert (found.samples, found.z) == ((5,), pytest.approx(expected.z, rel=1e-4))


def test_batches_of_different_types_add_up(rng, assert_matches_two_pass):
    samples, groups = rng.normal(100, 9, (3_000, 20)), rng.integers(0, 2, 3_000)
    test = TTest()
    for rows, dtype in zip(np.split(np.arange(3_000), 3), ["f8", "i2", "f4"], strict=True):
        samples[rows] = samples[rows].astype(dtype)
        test.update(samples[rows].astype(dtype), groups[rows])
    assert_matches_two_pass(test.result().t, samples, groups)


@pytest.mark.parametrize(
    "threads",
    [pytest.param("1", marks=pytest.mark.slow), pytest.param("2", marks=pytest.mark.slow), "5"],
)
@pytest.mark.parametrize("shape", [(600_000, 1), (70_000, 9), (300, 9_001)])
def test_tall_and_wide_sets_match_on_any_number_of_threads(
    shape, threads, rng, monkeypatch, assert_matches_two_pass
):
    monkeypatch.setenv("LEAKGAUGE_THREADS", threads)
    samples, groups = rng.normal(50, 9, shape).astype(np.int16), rng.integers(0, 2, shape[0])
    test = TTest(3)
    test.update(samples, groups)
    assert_matches_two_pass(test.result().t, samples, groups)


@pytest.mark.parametrize("view", [np.asfortranarray, lambda x: x[:, ::2], lambda x: x[::-1]])
def test_strided_arrays_are_read_right(view, rng, assert_matches_two_pass):
    samples, groups = view(rng.normal(size=(500, 40))), rng.integers(0, 2, 500)
    assert_matches_two_pass(ttest(samples, groups).t, samples, groups)


def test_orders_two_to_six_equal_scalib(rng, tested):
    samples = rng.normal(0, 40, (5_000, 30)).astype(np.int16)
    groups = rng.integers(0, 2, 5_000, dtype=np.uint16)
    peer = Ttest(6)
    peer.fit_u(samples, groups)
    ours = tested(samples, groups, max_order=6).t
    np.testing.assert_allclose(ours[1:], peer.get_ttest()[1:], atol=1e-4)


def test_merging_leaves_the_other_test_usable_and_unchanged(rng):
    samples, groups = rng.normal(size=(400, 3)), np.arange(400) % 2
    one, other = TTest(), TTest()
    other.update(samples, groups)
    before = other.result().t
    one.merge(pickle.loads(pickle.dumps(other)))
    one.merge(other)
    one.update(samples + 1, groups)
    assert one.result().n_traces == (600, 600)
    np.testing.assert_array_equal(other.result().t, before)


@pytest.mark.slow
def test_users_threads_may_run_tests_side_by_side(rng):
    samples, groups = rng.integers(0, 99, (600, 3_000), dtype=np.int16), np.arange(600) % 2
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: ttest(samples, groups).t, range(8)))
    np.testing.assert_array_equal(results, [ttest(samples, groups).t] * 8)


@pytest.mark.parametrize("n_traces", [400_000, pytest.param(10**7, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("dtype", "gain"), [("i1", 1), ("i2", 256), ("f4", 0.0123)])
def test_rounding_errors_do_not_pile_up_on_a_converters_few_values(dtype, gain, n_traces, rng):
    quick, careful = TTest(), TTest()
    for _ in range(n_traces // 200_000):
        codes = rng.standard_normal((200_000, 32), np.float32) * np.geomspace(1, 20, 32) + 0.5
        samples, groups = (codes.round() * gain).astype(dtype), rng.integers(0, 2, 200_000)
        quick.update(samples, groups)
        careful.update(samples.astype(np.float64), groups)
    np.testing.assert_allclose(quick.result().t, careful.result().t, rtol=0, atol=1e-4)
