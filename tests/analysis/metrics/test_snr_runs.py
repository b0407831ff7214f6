import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
from scalib.metrics import SNR

from leakgauge.analysis import snr
from leakgauge.analysis.accumulators.class_moments import ClassMoments
from leakgauge.analysis.metrics.snr import Snr
from leakgauge.analysis.runner import run
from leakgauge.analysis.variables import Variable
from leakgauge.analysis.variables import columns as variable_columns
from leakgauge.ciphers import aes
from leakgauge.errors import InputError
from leakgauge.traces import batching, open_traces, write_store


def leaky(rng, n_traces=6_000, n_samples=37, dtype="int16"):
    """Byte B leaks at sample 10 B + 3, and byte 2 the most."""
    values = rng.integers(0, 256, (n_traces, 4), np.uint8)
    samples = rng.normal(20_000, 4, (n_traces, n_samples))
    samples[:, 3:34:10] += values * np.array([0.02, 0.03, 0.05, 0])
    return samples.astype(dtype), values


def with_values(samples, values):
    return open_traces(samples, columns={"v": values})


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_integer_sums_are_exact_at_any_width_and_at_the_extreme_codes(rng, dtype):
    limits = np.iinfo(dtype)
    for width in (16, 17, 47, 2_051):
        samples = rng.integers(limits.min, limits.max, (301, width), dtype, endpoint=True)
        samples[:, 1], samples[:, -1] = limits.min, limits.max
        labels = rng.choice(np.array([0, 1, 3], np.uint8), 301, p=[0.9, 0.09, 0.01])
        moments = ClassMoments.empty(4, width, 2)
        moments.pivots[:] = rng.integers(-99, 99, moments.pivots.shape)
        moments.add(samples, labels)
        for label in range(4):
            x = samples[labels == label] - moments.pivots[label]
            assert moments.counts[label] == len(x)
            assert (moments.sums[label] == [x.sum(axis=0), (x * x).sum(axis=0)]).all()


@pytest.mark.slow
def test_integer_sums_are_exact_without_avx2(tmp_path):
    words = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "extreme_codes"]
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.run(words, env=os.environ | settings, check=False).returncode == 0


def test_integer_batches_mix_with_merges_and_with_floats(rng):
    samples, values = leaky(rng)
    samples[:, 0], labels = -7, values[:, 0] % 3
    moments, other = ClassMoments.empty(3, 37, 2), ClassMoments.empty(3, 37, 2)
    other.add(samples[:1_000], labels[:1_000])
    assert other.moments(1)[:, 0].tolist() == [-7, 0]
    other.add(samples[1_000:2_000].astype(np.float32), labels[1_000:2_000])
    moments.add(samples[2_000:3_000], labels[2_000:3_000])
    moments.merge(other)
    moments.add(samples[3_000:], labels[3_000:])
    part = samples[labels == 1]
    np.testing.assert_allclose(moments.moments(1), [part.mean(axis=0), part.var(axis=0)], rtol=1e-6)


@pytest.mark.parametrize("threads", ["1", "3"])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_each_byte_of_a_run_equals_scalib_and_the_best_leads(rng, monkeypatch, dtype, threads):
    monkeypatch.setenv("LEAKGAUGE_THREADS", threads)
    samples, values = leaky(rng)
    peer = SNR(256, use_64bit=True)
    peer.fit_u(samples, values.astype(np.uint16))
    result = snr(with_values(samples.astype(dtype), values), "v:all")
    np.testing.assert_allclose([each.curve for each in result.variables], peer.get_snr(), rtol=1e-5)
    assert [each.significant for each in result.variables] == [True, True, True, False]
    assert (result.variable, result.sample) == ("the value of v:2", 23)
    classes = [samples[values[:, 2] == value, 23] for value in range(256)]
    means, variances = np.array([(each.mean(), each.var()) for each in classes]).T
    alone = snr(with_values(samples.astype(dtype), values), "v:2").templates
    assert alone.variances == pytest.approx(variances, rel=1e-5)
    assert result.templates.variances == pytest.approx(alone.priors @ variances, rel=1e-5)
    assert result.templates.means == pytest.approx(means - means[0], abs=1e-5)


def test_noise_free_and_constant_samples_give_a_run_infinity_and_zero(rng):
    samples, values = leaky(rng)
    samples[:, 0], samples[:, 5] = 77, values[:, 3] // 3
    result = snr(with_values(samples, values), "v:all")
    assert (result.variable, result.sample, result.snr) == ("the value of v:3", 5, np.inf)
    assert [each.curve[0] for each in result.variables] == [0] * 4


def test_parts_of_a_run_merge(rng):
    traces, merged = with_values(*leaky(rng)), Snr(Variable("v", 1, "weight", 3), 1e-5)
    for rows in (slice(100), slice(100, None)):
        part = merged.fresh()
        part.add(traces.read(rows))
        merged.merge(part)
    expected = [each.curve for each in snr(traces, "v:1-3", "weight").variables]
    np.testing.assert_allclose(merged.measure()["snr"], expected, rtol=1e-6)


def test_the_threshold_counts_every_byte_and_sample(rng):
    samples, values = leaky(rng)
    together = snr(with_values(samples, values), "v:1-2")
    alone = snr(with_values(np.hstack([samples, samples]), values), "v:2")
    assert (together.threshold, together.snr) == pytest.approx((alone.threshold, alone.snr))


@pytest.mark.parametrize("joined", [False, True])
def test_windows_and_joined_batches_change_nothing(rng, monkeypatch, joined):
    traces, settings = with_values(*leaky(rng)), Snr(Variable("v", 0, "weight", 4), 1e-5)
    (whole,) = run(traces, [settings])
    monkeypatch.setattr(batching, "MOST_ROWS", 37)
    traces.only_fetches = not joined
    (pieces,) = run(traces, [settings], memory=36_000)
    for one, other in zip(whole.variables, pieces.variables, strict=True):
        np.testing.assert_allclose(one.curve, other.curve, rtol=1e-6)
        assert (one.hi, one.counts.sum()) == pytest.approx((other.hi, 6_000), rel=1e-5)


def test_a_real_leak_leads_a_higher_snr_that_is_noise_and_a_constant_byte_is_named(rng):
    samples, values = leaky(rng, 1_000)
    values[:, 0], values[:, 1] = 5, values[:, 1] & 1
    samples[:, :34] = rng.normal(0, 4, (1_000, 34)) + 3 * values[:, 1:2]
    result = snr(with_values(samples, values), "v:all")
    assert result.variable == "the value of v:1"
    assert result.snr < result.variables[-1].snr
    assert result.warnings[0].code == "bytes_left_out"
    assert "v:0" in result.warnings[0].message


@pytest.mark.parametrize("gain", [1e160, 1e-170])
def test_samples_beyond_the_range_of_their_squares_are_refused(rng, gain):
    samples, values = leaky(rng, dtype="float64")
    with pytest.raises(InputError, match="too large or too small"):
        snr(with_values(gain * samples, values), "v:0")


def test_a_column_is_read_once_to_check_it(rng, monkeypatch):
    reads, pieces = [], variable_columns.column_pieces
    monkeypatch.setattr(
        variable_columns, "column_pieces", lambda *of: reads.append(of) or pieces(*of)
    )
    samples, values = leaky(rng)
    snr(with_values(samples, values.astype(np.int64)), "v:0")
    assert len(reads) == 1


def test_command_lists_all_sbox_bytes_and_keeps_its_keys_for_the_best(
    rng, leakgauge, tmp_path, undrawn
):
    plaintext = rng.integers(0, 256, (3_000, 16), np.uint8)
    weights = np.unpackbits(aes.SBOX[plaintext][..., np.newaxis], axis=2).sum(axis=2)
    samples = (
        weights * np.where(np.arange(16) == 9, 6, 3) + rng.normal(0, 5, weights.shape)
    ).round()
    with write_store(tmp_path / "set.h5") as append:
        append(samples.astype(np.int8), {"plaintext": plaintext})
    words = "snr", "set.h5", "--key", "00" * 16, "--model", "weight", "--variable"
    data = leakgauge(*words, "sbox:all", "-o", "out", "--json").json
    single = leakgauge(*words, "sbox:9", "--json").json
    assert [each["sample"] for each in data["variables"]] == list(range(16))
    assert [data["snr"], data["sample"]] == pytest.approx([single["snr"], 9])
    assert data["hi"] == pytest.approx(single["hi"], rel=0.02)
    with h5py.File(tmp_path / "out" / "snr.h5") as file:
        assert (file["all_snr"][9] == file["snr"][:]).all()
        assert file.attrs["variables"][9] == data["variable"]
    assert "the weight of sbox:15: " in leakgauge(*words, "sbox:14-15").out
    leakgauge(*words, "sbox:9-16").refused("sbox:A-B")
