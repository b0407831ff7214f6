"""Clean data raises no warning."""

import numpy as np
import pytest

from leakgauge.analysis import ttest


def weights(rng, shape):
    return rng.binomial(32, 0.5, shape).astype(np.int16)


def unmasked(rng, shape, groups):
    samples = rng.binomial(8, 0.5, shape).astype(np.int16)
    samples[groups == 0] = np.resize([2, 7, 4, 5], shape[1])
    return samples


def leaking_at(sample, size):
    def make(rng, shape, groups):
        samples = rng.normal(size=shape)
        samples[:, min(sample, shape[1] - 1)] += size * groups
        return samples

    return make


def codes(values):
    return np.rint(values).astype(np.int16)


CLEAN = {
    "gaussian": lambda rng, shape, _: rng.normal(size=shape),
    "large offset": lambda rng, shape, _: codes(rng.normal(20_000, 4, shape)),
    "skewed": lambda rng, shape, _: rng.gamma(4, size=shape),
    "exponential": lambda rng, shape, _: codes(rng.exponential(8, shape) - 0.5),
    "lognormal": lambda rng, shape, _: rng.lognormal(0, 0.5, shape),
    "coarse": lambda rng, shape, _: codes(rng.normal(0, 0.4, shape)),
    "very coarse": lambda rng, shape, _: codes(rng.normal(0, 0.3, shape)),
    "uniform": lambda rng, shape, _: rng.integers(-128, 128, shape, np.int8),
    "bit": lambda rng, shape, _: rng.integers(0, 2, shape, np.int8),
    "noisy bit": lambda rng, shape, _: rng.integers(0, 2, shape) + rng.normal(0, 0.15, shape),
    "noise-free": lambda rng, shape, _: weights(rng, shape),
    "one value held": lambda rng, shape, _: np.tile(weights(rng, (shape[0], 1)), shape[1]),
    "unmasked": unmasked,
    "constant groups": lambda _, shape, groups: np.zeros(shape) + 1 + groups[:, np.newaxis],
    "random walk": lambda rng, shape, _: rng.normal(size=shape).cumsum(axis=1),
    "clock": lambda rng, shape, _: codes(60 * np.sin(range(shape[1])) + rng.normal(0, 3, shape)),
    "padded": lambda rng, shape, _: codes(rng.normal(99, 9, shape)) * (np.arange(shape[1]) < 30),
    "strong leak": leaking_at(7, 30),
    "leak in the first sample": leaking_at(0, 3),
    "leak in the variance": lambda rng, shape, groups: (
        (rng.normal(size=shape).T * (1 + 4 * groups)).T
    ),
}
SHAPES = [(60, 1), (50, 300), (200, 4), (300, 40), (5_000, 1), (1_000, 10), (60, 2_500)]


def alarms(found, rng, kind, shapes):
    sets = ((shape, rng.integers(0, 2, shape[0])) for shape in shapes)
    return [each for shape, g in sets if (each := found(CLEAN[kind](rng, shape, g), g))]


@pytest.mark.parametrize("kind", CLEAN)
def test_clean_traces_raise_nothing(found, rng, kind):
    assert alarms(found, rng, kind, SHAPES) == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", CLEAN)
def test_millions_of_clean_traces_raise_nothing(found, rng, kind):
    assert alarms(found, rng, kind, [(2_000_000, 1), (100_000, 20), (30, 40_000)]) == []


@pytest.mark.parametrize("n_traces", [1, 2, 3, 5])
def test_a_handful_of_traces_raises_nothing(found, rng, n_traces):
    assert found(rng.normal(size=(n_traces, 50)), np.arange(n_traces) % 2) == {}


def test_alternating_groups_sums_and_other_labels_raise_nothing(found, rng):
    samples = rng.integers(-100, 100, (9_000, 40), np.int8)
    assert found(samples, np.arange(9_000) % 2) == {}
    assert found(samples, np.arange(9_000) % 2, sum=10) == {}
    assert found(samples, columns={"group": np.arange(9_000) // 1_000}) == {}


def test_two_sets_need_not_be_interleaved(rng):
    assert ttest(rng.normal(size=(900, 20)), against=rng.normal(size=(1_000, 20))).warnings == ()


def test_values_at_the_ends_of_float64_raise_no_error(found, rng):
    for size in (1e307, 1e-320):
        assert "clipping" not in found(size * rng.normal(size=(300, 40)), np.arange(300) % 2)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("cw_jitter/jittertime.cwp", ["misaligned"]),
        ("cw_tutorial_b5/Tutorial_B5.cwp", []),
        ("npy_burghoorn/traces.npy", []),
        ("ets_dpav2_sub/dpa_v2_sub.ets", []),
        ("ot_kmac_fvsr/ci_opentitan_simple_kmac_data", []),
        ("trs_jlsca/aes128_sb_ciph_0fec9ca47fb2f2fd4df14dcb93aa4967.trs", []),
    ],
)
def test_real_sets_raise_only_their_known_faults(found, shared_data, path, expected):
    assert list(found(shared_data / path)) == expected


@pytest.mark.slow
def test_the_real_masked_set_is_clean_once_it_has_warmed_up(found, shared_data):
    folder = shared_data / "biu_masked_and"
    for samples in (slice(None), slice(100, 600)):
        cut = {"traces": slice(100, None), "samples": samples}
        assert found(folder / "traces", folder / "groups.npy", **cut) == {}


def test_blank_traces_among_the_others_are_no_unfilled_end(found, rng):
    samples = rng.integers(1, 9, (4_000, 20), np.int8)
    samples[1::2] = 0
    assert "blank_traces" not in found(samples)
    samples[3_001:] = 0
    assert "The last 999 traces" in found(samples)["blank_traces"]
