"""The bound from unmasked traces, against the best attack on the leak that was planted."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from leakgauge.analysis import bound, cpa, snr
from leakgauge.analysis.bounds.profile import passes
from leakgauge.analysis.variables import Variable
from leakgauge.ciphers import aes
from leakgauge.errors import InputError
from leakgauge.traces import open_traces

WIDTH = 40
SPREAD = (abs(np.arange(WIDTH) - 19.5) < 15).astype(float)
ONE = np.eye(WIDTH)[20]
CORRELATED = 0.9 ** abs(np.subtract.outer(range(WIDTH), range(WIDTH)))
SWELL = 0.7
CASES = ("spread", "correlated", "unequal", "variance")


def planted(case, count, rng):
    """Return traces, their bytes, and the strongest bit's SNR in the mean and swell of variance."""
    values, noise = rng.integers(0, 256, count, np.uint8), rng.normal(size=(count, WIDTH))
    bits = np.unpackbits(values[:, None], axis=1, bitorder="little")
    if case == "variance":
        return noise * np.sqrt(1 + SWELL * bits[:, :1] * ONE), values, (0, SWELL)
    covariance, steps = np.eye(WIDTH), np.outer(np.eye(8)[0], SPREAD)
    if case == "correlated":
        covariance = CORRELATED
    if case == "unequal":
        steps = np.outer([0.3, 0.5, 0.2, 0.6, 0.4, 1, 0.1, 0.5], SPREAD)
    steps *= np.sqrt(0.1 / max(step @ np.linalg.solve(covariance, step) / 4 for step in steps))
    return bits @ steps + noise @ np.linalg.cholesky(covariance).T, values, (0.1, 0)


def bounded(samples, values, model="bit:0"):
    return bound(snr(open_traces(samples, columns={"v": values}), "v:0", model), shares=1)


def least(result, shares, layout):
    changed = replace(result, shares=shares, security_order=shares - 1, layout=layout)
    return 2 ** changed.log2_traces["ideal"]


def codes(result):
    return [notice.code for notice in result.warnings]


@pytest.mark.parametrize(
    ("case", "count"),
    [
        ("unequal", 20_000),
        ("variance", 20_000),
        *(pytest.param(case, 400_000, marks=pytest.mark.slow) for case in CASES),
    ],
)
def test_no_attack_beats_the_bound_and_with_a_large_profile_the_best_comes_close(
    case, count, rng, best_attack
):
    samples, values, truth = planted(case, count, rng)
    result = bounded(samples, values)
    large = count > 20_000
    for shares in range(1, 9) if large else (1, 2):
        needed = best_attack("parallel", shares, *truth)
        assert least(result, shares, "parallel") <= needed
        assert least(result, shares, "separate") <= best_attack("separate", shares, *truth)
        if case == "variance":
            # One share looks the same if the shares multiply the variance, which tells more.
            needed = best_attack("parallel", shares, *truth, multiplies=True)
            assert least(result, shares, "parallel") <= needed
        if shares == 1 or (large and (case != "variance" or shares == 2)):
            assert needed <= 4 * least(result, shares, "parallel")


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_with_2000_traces_it_holds_in_95_runs_of_100(case, rng, best_attack):
    held = given = 0
    for _ in range(100):
        samples, values, truth = planted(case, 2_000, rng)
        result = bounded(samples, values)
        given += not result.obstacle
        held += bool(result.obstacle) or all(
            least(result, shares, layout) <= best_attack(layout, shares, *truth)
            for shares in range(1, 9)
            for layout in ("parallel", "separate")
        )
    assert held >= 95
    assert given >= 95 or case == "variance"


def test_the_best_sample_alone_would_be_beaten(rng, best_attack):
    samples, values, truth = planted("spread", 20_000, rng)
    measured = snr(open_traces(samples, columns={"v": values}), "v:0", "bit:0")
    assert 2 ** bound(measured.snr, shares=2).log2_lead > 100 * best_attack("parallel", 2, *truth)


@pytest.mark.slow
def test_the_truth_lies_between_the_held_out_snr_and_the_limit_under_any_offset(rng):
    samples, values, _ = planted("correlated", 30_000, rng)
    found = bounded(samples, values).profile
    assert 0.085 < found.held_out < found.in_mean and 0.1 < found.in_mean < 0.12
    # A constant sample, and a copy of another, add nothing.
    padded = np.c_[1e-3 * samples + 2e4, np.ones(30_000), 1e-3 * samples[:, 20]]
    assert bounded(padded, values).profile.in_mean == pytest.approx(found.in_mean, rel=1e-3)


def test_the_strongest_byte_counts_and_the_others_are_no_noise(rng):
    values = rng.integers(0, 256, (20_000, 4), np.uint8)
    weights = np.full(32, 0.5)
    weights[8 * 2 + 3] = 1
    leak = np.unpackbits(values, axis=1, bitorder="little") @ weights + rng.normal(size=20_000)
    result = bounded(leak[:, None], values)
    assert result.profile.strongest == "bit 3 of v:2"
    assert 0.25 < result.snr < 0.29


@pytest.mark.slow
def test_a_leak_in_several_windows_adds_up(rng, monkeypatch):
    monkeypatch.setattr(passes, "WINDOW", 12)
    assert 0.1 < bounded(*planted("spread", 30_000, rng)[:2]).snr < 0.12


@pytest.mark.slow
@pytest.mark.parametrize("beside_a_mean", [0, 0.3])
def test_noise_that_swells_in_many_samples_together_is_a_leak(beside_a_mean, rng):
    values = rng.integers(0, 2, 20_000, np.uint8)
    pulse = 0.3 * SPREAD * (1 if not beside_a_mean else (-1) ** np.arange(WIDTH) / 12)
    noise = rng.multivariate_normal(np.zeros(WIDTH), CORRELATED, 20_000)
    samples = noise + values[:, None] * (rng.normal(size=(20_000, 1)) * pulse + beside_a_mean)
    ratio = 1 + pulse @ np.linalg.solve(CORRELATED, pulse)
    truth = np.log((1 + ratio) / (2 * ratio**0.5))  # Twice the Bhattacharyya distance.
    assert truth < bounded(samples, values).profile.in_variance < 1.5 * truth + 0.01


@pytest.mark.parametrize(
    ("noise", "lowest", "highest"),
    [
        (lambda rng, size: rng.normal(size=size), 0.25, 0.29),
        (lambda rng, size: rng.normal(0, np.where(rng.random(size) < 0.01, 100, 1)), 0.25, 0.8),
        (lambda rng, size: rng.normal(size=size) + rng.choice([-3, 3], size), 0.25, 0.4),
        (lambda rng, size: rng.normal(size=size) + rng.normal(0, 2, 30).repeat(1_000), 0.24, 1),
    ],
    ids=["gaussian", "outliers", "two levels", "drift"],
)
def test_only_the_steady_gaussian_part_of_the_noise_is_credited(noise, lowest, highest, rng):
    values = rng.integers(0, 2, 30_000, np.uint8)
    found = bounded((values + noise(rng, 30_000))[:, None], values).profile
    assert lowest < found.in_mean < highest
    assert (found.credited == 1) == (highest < 0.3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "step"),
    [
        ("int8", 1),
        ("int16", 256),
        ("float32", 0.004),
    ],
)
def test_a_converters_steps_are_not_taken_for_a_shape_or_a_leak(dtype, step, rng):
    values = rng.integers(0, 2, 100_000, np.uint8)
    levels = step * np.rint(0.7 * (0.5 * values + rng.normal(size=100_000)))
    found = bounded(levels.astype(dtype)[:, None], values).profile
    assert found.snr == pytest.approx(0.35**2 / 4 / (0.7**2 + 1 / 12), rel=0.12)
    assert (found.credited, found.peak) == (1, 0)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x, rng: x + 3 * np.sin(rng.uniform(0, 7, (len(x), 1)) + 0.3 * np.arange(WIDTH)),
        lambda x, rng: np.rint(20 * x).clip(-128, 45).astype(np.int8),
        pytest.param(lambda x, rng: x.clip(-1.5, 2), marks=pytest.mark.slow),
    ],
    ids=["hum", "clipped codes", "clipped at both ends"],
)
def test_what_an_attacker_cannot_use_costs_no_noise(spoil, rng):
    values = rng.integers(0, 2, 20_000, np.uint8)
    samples = rng.normal(size=(20_000, WIDTH)) + 0.5 * np.outer(values, ONE)
    clean, spoilt = (bounded(each, values).snr for each in (samples, spoil(samples, rng)))
    assert spoilt == pytest.approx(clean, rel=0.07)


def test_spikes_do_not_hide_the_strongest_bit(rng):
    values, samples = rng.integers(0, 4, 20_000, np.uint8), rng.normal(size=(20_000, 8))
    samples[:, 2] += 0.25 * (values & 1)
    samples[:, 6] += (values >> 1) + (rng.random(20_000) < 0.01) * rng.normal(0, 60, 20_000)
    found = bounded(samples, values).profile
    assert (found.strongest, found.snr) == ("bit 1 of v:0", pytest.approx(0.27, abs=0.02))


@pytest.mark.parametrize(
    ("first", "second", "bit"),
    [
        pytest.param(25, 26, 0, marks=pytest.mark.slow),
        pytest.param(103, 104, 0, marks=pytest.mark.slow),
        (3, 141, 5),
    ],
)
def test_a_leak_in_a_covariance_counts_wherever_it_is(first, second, bit, rng):
    values, samples = rng.integers(0, 256, 10_000, np.uint8), rng.normal(size=(10_000, 150))
    samples[:, 20] += 0.3 * (values & 1)
    signs = 2.0 * (values >> bit & 1) - 1
    samples[:, second] = 0.75**0.5 * samples[:, second] + 0.5 * signs * samples[:, first]
    found = bounded(samples, values).profile
    assert 1 < found.in_variance / -np.log(0.75) < 1.2
    assert found.strongest == f"bit {bit} of v:0"


def test_noise_that_windows_share_is_cancelled(rng, monkeypatch):
    monkeypatch.setattr(passes, "WINDOW", 40)
    values, step = rng.integers(0, 2, 20_000, np.uint8), np.repeat([0.2, 0], 40)
    samples = rng.normal(size=(20_000, 80)) + rng.normal(0, 3, (20_000, 1)) + np.outer(values, step)
    assert 1 < bounded(samples, values).profile.in_mean / (80 * 0.1**2 / 4) < 1.2


@pytest.mark.parametrize(
    ("leak", "expected", "warnings"),
    [
        pytest.param(lambda text, sbox: text[:, 0], 0.0625, [], marks=pytest.mark.slow),
        (lambda text, sbox: sbox[:, 3] ^ sbox[:, 9], 0.25, ["leak_not_linear"]),
    ],
    ids=["the public text", "a register that two bytes take in turn"],
)
def test_a_weight_beside_the_sboxs_counts_if_it_is_secret(leak, expected, warnings, rng):
    text, key = rng.integers(0, 256, (16_000, 16), np.uint8), np.arange(16, dtype=np.uint8)
    sbox = aes.first_round_sbox(text, key)
    weights = np.bitwise_count(np.c_[sbox[:, 0], leak(text, sbox)]) * [0.5, 1]
    samples = weights + rng.normal(size=weights.shape)
    traces = open_traces(samples, columns={"plaintext": text}, key=key.tobytes())
    result = bound(snr(traces, "sbox:0", "weight"), shares=1)
    assert (1 < result.snr / expected < 1.35, codes(result)) == (True, warnings)


def test_a_leak_in_the_variance_that_was_not_seen_is_not_amplified(rng):
    result = bounded(*planted("spread", 5_000, rng)[:2])
    assert least(result, 8, "parallel") == pytest.approx(2 ** bound(result.snr, shares=8).log2_lead)


def test_traces_that_changed_or_were_left_behind_are_refused(rng):
    samples, values, _ = planted("spread", 5_000, rng)
    measured = snr(samples, values & 1)
    pickled = pickle.dumps(measured)
    assert len(pickled) < 5_000
    assert bound(pickle.loads(pickled), shares=2, method="power").snr == measured.snr
    samples += rng.normal(size=samples.shape)
    for each, cause in ((measured, "have changed"), (pickle.loads(pickled), "pickled")):
        with pytest.raises(InputError, match=cause):
            bound(each, shares=2)


def test_a_smaller_profile_gives_a_lower_bound_and_says_so(rng):
    samples, values, _ = planted("spread", 40_000, rng)
    samples[:, 0] += 3 * (values & 1) * 0.5
    results = [
        replace(bounded(samples[:count], values[:count]), shares=8, layout="separate")
        for count in (90, 500, 40_000)
    ]
    assert 0 == results[0].log2_lead <= results[1].log2_lead < results[2].log2_lead
    assert ["profile_too_small" in codes(each) for each in results] == [True, True, False]


def test_noise_alone_gives_no_bound_and_no_noise_gives_one_trace(rng):
    values = rng.integers(0, 256, 3_000, np.uint8)
    nothing = bounded(rng.normal(size=(3_000, WIDTH)), values)
    assert (nothing.log2_traces, codes(nothing)) == (None, ["snr_not_significant"])
    clean = bounded(np.c_[values & 1, values >> 7], values)
    assert (clean.to_json()["traces"], clean.to_json()["snr"]) == (1, 1e308)
    assert "No noise is credited, since no steady, Gaussian noise" in str(clean)
    assert clean.plot().axes[0].get_xlim() == pytest.approx((1e-4, 10))


@pytest.mark.parametrize("joined", [0, 0.6])
def test_a_leak_that_joins_the_bits_of_any_byte_counts(joined, rng):
    values = rng.integers(0, 256, (30_000, 2), np.uint8)
    leaks = 0.2 * (values[:, 0] & 1), joined * ((values[:, 1] >> 1 ^ values[:, 1] >> 2) & 1)
    result = bounded(np.transpose(leaks) + rng.normal(size=(30_000, 2)), values)
    assert 1 < result.snr / ((0.2**2 + joined**2) / 4) < 1.5
    assert codes(result) == ["leak_not_linear"] * bool(joined)


@pytest.mark.slow
def test_the_command_bounds_a_leak_that_no_single_mean_shows(leakgauge, rng):
    samples, values, _ = planted("variance", 20_000, rng)
    np.save("t.npy", samples)
    np.save("v.npy", values)
    words = "bound t.npy --column v=v.npy --variable v:0 --shares 1 --json"
    result = leakgauge(*words.split()).json
    assert (result["profile"]["strongest"], result["warnings"]) == ("bit 0 of v:0", [])
    assert 10 < result["traces"] < 25


@pytest.mark.slow
def test_a_checkpoint_of_an_estimate_has_the_bounds_first_passes(leakgauge, rng):
    """The power method makes the passes that version 0.1.0 made by default, in that order."""
    samples, values, _ = planted("unequal", 5_000, rng)
    np.save("t.npy", samples + 2 * (values[:, None] & 1) * ONE)
    np.save("v.npy", values)
    words = "bound t.npy --column v=v.npy --variable v:0 --model bit:0 --shares 2 --json"
    assert leakgauge(*words.split(), "--method", "power", "--checkpoint", "pass.h5").status == 0
    for _ in range(2):
        resumed = leakgauge(*words.split(), "--checkpoint", "pass.h5")
        assert "holds 5,000 of the 5,000" in resumed.err
        assert resumed.json["traces"] == pytest.approx(leakgauge(*words.split()).json["traces"])


def test_a_column_that_is_not_all_bytes_is_profiled_at_the_named_one(rng):
    traces = open_traces(np.zeros((50, 1)), columns={"v": np.c_[np.arange(50), np.full(50, 999)]})
    assert Variable.parse("v:0", "bit:0").with_neighbours(traces).label == "v:0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file", "variable"),
    [
        ("cw_tutorial_b5", "Tutorial_B5.cwp", "sbox"),
        ("npy_burghoorn", "", "sbox"),
        ("ets_dpav2_sub", "dpa_v2_sub.ets", "last-round"),
    ],
)
def test_on_real_traces_cpa_needs_more_than_the_bound(name, file, variable, shared_data, manifest):
    traces = open_traces(shared_data / name / file, key=manifest[name]["aes"]["key"])
    result = bound(snr(traces, f"{variable}:8", "weight"), shares=1)
    # With as many traces as the bound, and never under the few that it takes, most bytes are wrong.
    count = max(5, int(2**result.log2_lead))
    few = open_traces(traces, traces=slice(count))
    assert sum(rank == 1 for rank in cpa(few, variable, history=False).ranks) < 8
