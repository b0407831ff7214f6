import json

import h5py
import numpy as np
import pytest
from scipy import stats

from leakgauge.analysis.figures import as_png
from leakgauge.analysis.metrics.regression import Regression, regress
from leakgauge.analysis.runner import run
from leakgauge.analysis.variables import Variable
from leakgauge.ciphers import aes
from leakgauge.errors import InputError
from leakgauge.traces import open_traces, write_store


def bits_of(values):
    return (values[:, :, np.newaxis] >> np.arange(8) & 1).reshape(len(values), -1).astype(float)


def least_squares(bits, samples):
    """Return the intercept and the weights, the noise variances, and the design matrix."""
    design = np.column_stack([np.ones(len(bits)), bits])
    weights, *_ = np.linalg.lstsq(design, samples.astype(float), rcond=None)
    noise = ((samples - design @ weights) ** 2).sum(axis=0) / (len(bits) - design.shape[1])
    return weights, noise, design


def planted(rng, n_traces=3_000, n_bytes=2, snr=1.0):
    masks = rng.integers(0, 256, (n_traces, n_bytes), np.uint8)
    weights = rng.uniform(0.5, 1.5, 8 * n_bytes)
    samples = rng.normal(scale=np.sqrt(weights @ weights / 4 / snr), size=(n_traces, 6))
    samples[:, 4] += bits_of(masks) @ weights
    return samples, masks, weights


def with_masks(samples, masks, **options):
    return open_traces(samples, columns={"masks": masks}, **options)


def codes(result):
    return [notice.code for notice in result.warnings]


@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
@pytest.mark.parametrize("warm_up", [0, 12_000])
def test_fit_equals_least_squares_under_an_offset_and_warm_up_outliers(rng, dtype, warm_up):
    samples, masks, _ = planted(rng)
    samples = (20_000 + 2 * samples).astype(dtype)
    samples[:27] += warm_up
    result = regress(with_masks(samples, masks), "masks:0-1")
    weights, noise, design = least_squares(bits_of(masks), samples)
    best = result.sample
    errors = np.sqrt(noise[best] * np.linalg.inv(design.T @ design).diagonal()[1:])
    np.testing.assert_allclose(result.all_coefficients, weights[1:], atol=1e-8)
    np.testing.assert_allclose(result.standard_errors, errors, rtol=1e-9)
    assert result.intercept == pytest.approx(weights[0, best], rel=1e-11)
    assert result.noise_variance == pytest.approx(noise[best], rel=1e-9)


def test_batches_merges_and_windows_give_the_same_fit(rng):
    samples, masks, _ = planted(rng)
    samples[:27] += 500
    traces = with_masks(samples, masks)
    whole, settings = (
        regress(traces, "masks:all"),
        Regression(Variable("masks", 0, "value", 2), 0.1),
    )
    merged = settings.fresh()
    for rows in (slice(3), slice(3, 40), slice(40, None)):
        part = settings.fresh()
        part.add(traces.read(rows))
        merged.merge(part)
    (windowed,) = run(traces, [settings], memory=2_000)
    for other in (merged.conclude(merged.measure(), whole.subject), windowed):
        np.testing.assert_allclose(other.all_coefficients, whole.all_coefficients, atol=1e-10)
        np.testing.assert_allclose(other.curve, whole.curve, atol=1e-12)


def test_word_of_32_shares_gives_its_weights_and_an_snr_of_a_twentieth(rng):
    samples, masks, weights = planted(rng, 100_000, 4, snr=0.05)
    # The last share completes a fixed secret, which no linear fit can see.
    masks[:, 3] ^= (bits_of(masks).sum(axis=1) % 2).astype(np.uint8) << 7
    samples[:, 4] = samples[:, 0] + bits_of(masks) @ weights
    result = regress(with_masks(samples, masks), "masks:0-3")
    assert (result.sample, result.significant, codes(result)) == (4, True, [])
    assert result.snr == pytest.approx(0.05, rel=0.1)
    assert result.bit_snr == pytest.approx(0.05 / 32, rel=0.1)
    assert np.abs((result.coefficients - weights) / result.standard_errors).max() < 4
    assert f"the word an SNR of {result.snr:.3g}" in str(result)
    assert f"one bit's is {result.bit_snr:.3g}" in str(result)


@pytest.mark.parametrize("snr", [0, 0.05])
def test_snr_is_unbiased_on_few_traces(rng, snr):
    estimates = []
    for _ in range(20):
        masks = rng.integers(0, 256, (200, 4), np.uint8)
        signal = np.sqrt(snr / 8) * bits_of(masks).sum(axis=1, keepdims=True)
        samples = signal + rng.normal(size=(200, 500))
        estimates.append(regress(with_masks(samples, masks), "masks:0-3").curve.mean())
    # The plain ratio would be 0.19 too high.
    assert np.mean(estimates) == pytest.approx(snr, abs=0.004)


def test_threshold_is_that_of_the_f_distribution_and_noise_stays_under_it(rng):
    masks = rng.integers(0, 256, (500, 1), np.uint8)
    result = regress(with_masks(rng.normal(size=(500, 1_000)), masks), "masks:0", alpha=0.01)
    f = stats.f.isf(1 - 0.99 ** (1 / 1_000), 8, 491)
    assert result.threshold == pytest.approx(8 * (f * 489 / 491 - 1) / 500)
    assert (result.significant, codes(result)) == (False, ["regression_not_significant"])
    assert "noise alone could give" in str(result)


def test_constant_and_collinear_bits_are_left_out_and_named(rng, undrawn):
    samples, masks, _ = planted(rng)
    masks[:, 1] = ~masks[:, 0] & 0x03 | masks[:, 1] & 0x0C | 0x80
    samples[:, 4] = samples[:, 0] + 3 * bits_of(masks)[:, 8]
    result = regress(with_masks(samples, masks), "masks:0-1")
    assert (result.collinear_bits, result.constant_bits) == ((8, 9), (12, 13, 14, 15))
    assert codes(result) == ["constant_bits", "collinear_bits"]
    kept = [*range(8), 10, 11]
    weights, noise, _ = least_squares(bits_of(masks)[:, kept], samples)
    np.testing.assert_allclose(result.coefficients[kept], weights[1:, 4], atol=1e-10)
    assert result.noise_variance == pytest.approx(noise[4])
    assert (result.n_bits, result.coefficients[8], result.standard_errors[8]) == (10, 0, np.inf)
    assert "10 bits" in str(result)
    assert as_png(result.plot())


def test_noise_free_and_constant_samples_give_no_nan(rng):
    masks = rng.integers(0, 256, (400, 1), np.uint8)
    samples = np.column_stack([np.full(400, 0.1), bits_of(masks).sum(axis=1) / 3])
    result = regress(with_masks(samples, masks), "masks")
    assert (result.snr, result.sample, result.noise_variance) == (np.inf, 1, 0)
    np.testing.assert_allclose(result.coefficients, 1 / 3)
    assert json.loads(json.dumps(result.to_json(), allow_nan=False))["snr"] == 1e308
    assert as_png(result.plot())


@pytest.mark.parametrize(
    ("variable", "n_traces", "words"),
    [
        ("masks:1-0", 100, "A <= B <= 2"),
        ("masks:0-3", 100, "A <= B <= 2"),
        ("sbox:0-16", 100, "A <= B <= 15"),
        ("shares:all", 100, "no column 'shares'"),
        ("masks:0-1", 31, "too few"),
        ("masks:2", 100, "one value"),
        ("masks:0-1", 200, "trace 150 .* has 2.5"),
    ],
)
def test_unfit_variables_are_refused(rng, variable, n_traces, words):
    masks = rng.integers(0, 256, (200, 3)) * [1.0, 1, 0]
    masks[150, 1] = 2.5
    with pytest.raises(InputError, match=words):
        regress(with_masks(rng.normal(size=(n_traces, 3)), masks[:n_traces]), variable)


def test_command_reports_the_sbox_fit_in_the_numbering_of_the_input(
    rng, leakgauge, tmp_path, undrawn
):
    plaintext, key = rng.integers(0, 256, (2_000, 16), np.uint8), np.arange(16, dtype=np.uint8)
    samples = rng.normal(size=(2_000, 30))
    samples[:, 21] += bits_of(aes.SBOX[plaintext[:, 5:6] ^ 5]) @ np.arange(8)
    with write_store(tmp_path / "set.h5") as append:
        append(samples, {"plaintext": plaintext})
    flags = "--variable", "sbox:5", "--key", key.tobytes().hex(), "--samples", "10:"
    data = leakgauge("regress", "set.h5", *flags, "-o", "out", "--json").json
    assert data["sample"] == 21
    assert data["snr"] == pytest.approx(35, rel=0.1)
    assert data["coefficients"] == pytest.approx(range(8), abs=0.2)
    with h5py.File(tmp_path / "out" / "regression.h5") as file:
        assert file["coefficients"][:, 11].tolist() == data["coefficients"]
    assert "8 bits of sbox:5" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_real_dpa_contest_traces_fit_as_least_squares_does(leakgauge, shared_data):
    path = shared_data / "ets_dpav2_sub" / "dpa_v2_sub.ets"
    batch = open_traces(path).read()
    text, key = (batch.columns[name].astype(np.uint8) for name in ("ciphertext", "key"))
    weights, noise, _ = least_squares(
        bits_of(aes.last_round_flips(text, key)[:, 8:9]), batch.samples
    )
    data = leakgauge("regress", path, "--variable", "last-round:8", "--json").json
    assert data["significant"]
    assert data["sample"] == (batch.samples.var(axis=0) / noise).argmax()
    assert data["coefficients"] == pytest.approx(weights[1:, data["sample"]], abs=1e-7)
