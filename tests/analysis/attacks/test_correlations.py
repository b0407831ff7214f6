import pickle

import numpy as np
import pytest

from leakgauge.analysis.attacks.correlation.cpa import cpa
from leakgauge.analysis.attacks.correlation.statistic import Cpa, SecondOrderCpa
from leakgauge.analysis.attacks.targets import Hypothesis, KeyParts
from leakgauge.analysis.results import TraceSummary
from leakgauge.analysis.runner import run, running
from leakgauge.ciphers import aes
from leakgauge.errors import InputError
from leakgauge.traces import open_traces, write_store

GUESSES = np.arange(256, dtype=np.uint8)


def values(variable, byte, columns):
    if variable == "sbox":
        return aes.SBOX[columns["plaintext"][:, byte, None] ^ GUESSES]
    text = columns["ciphertext"]
    return aes.INVERSE_SBOX[text[:, byte, None] ^ GUESSES] ^ text[:, byte * 5 % 16, None]


def corrcoef(predictions, points):
    return np.corrcoef(predictions, points, rowvar=False)[:256, 256:]


def centred_products(samples):
    centred = samples - samples.mean(axis=0)
    i, j = np.triu_indices(samples.shape[1])
    return centred[:, i] * centred[:, j]


@pytest.mark.parametrize("variable", ["sbox", "last-round"])
@pytest.mark.parametrize(
    ("dtype", "offset"), [("f8", 1e9), pytest.param("i2", 30_000, marks=pytest.mark.slow)]
)
def test_correlations_equal_numpys(device, weight, rng, variable, dtype, offset):
    samples, columns = device(300, variable=variable)
    samples = (10 * np.hstack([samples, rng.normal(size=(300, 55))]) + offset).astype(dtype)
    result = cpa(open_traces(samples, columns=columns), variable, history=False)
    for byte in range(16):
        expected = corrcoef(weight(values(variable, byte, columns)), samples - offset)
        np.testing.assert_allclose(result.correlations[byte], expected, atol=2e-7)
        np.testing.assert_allclose(result.scores[byte], abs(expected).max(axis=1), atol=2e-7)


@pytest.mark.parametrize("variable", ["sbox", "last-round"])
@pytest.mark.parametrize(("model", "mask"), [("value", 255), ("bit:3", 8)])
def test_other_models_and_some_bytes_equal_numpys(device, variable, model, mask):
    samples, columns = device(200)
    result = cpa(open_traces(samples, columns=columns), f"{variable}:5-6", model)
    expected = [corrcoef(values(variable, byte, columns) & mask, samples) for byte in (5, 6)]
    np.testing.assert_allclose(result.correlations, expected, atol=2e-7)
    assert (result.key, [row["byte"] for row in result.rows]) == (None, [5, 6])


def test_correlations_equal_scalibs_where_each_input_is_equally_common(rng, key, weight):
    peer = pytest.importorskip("scalib.attacks").Cpa
    # SCALib takes the model's deviation over all 256 inputs, and the samples' over n - 1.
    plaintext = rng.permuted(np.tile(GUESSES[:, None], (8, 16)), axis=0)
    samples = rng.normal(100 * weight(aes.SBOX[plaintext ^ key]), 300).astype(np.int16)
    attack = peer(256, peer.Xor)
    attack.fit_u(samples, plaintext.astype(np.uint16))
    expected = attack.get_correlation(np.tile(1.0 * weight(aes.SBOX)[:, None], (16, 1, 16)))
    result = cpa(open_traces(samples, columns={"plaintext": plaintext}), history=False)
    np.testing.assert_allclose(result.correlations, expected, rtol=1 / len(samples), atol=1e-7)


@pytest.mark.parametrize("variable", ["sbox", "last-round"])
def test_order_2_equals_numpy_on_centred_products(device, weight, variable):
    samples, columns = device(400, variable=variable)
    samples = samples[:, :6] + 1e6
    samples[:20] += 300  # A warm-up puts the pivots far from the means.
    result = cpa(open_traces(samples, columns=columns), f"{variable}:2-3", order=2)
    for at, byte in enumerate((2, 3)):
        expected = corrcoef(weight(values(variable, byte, columns)), centred_products(samples))
        np.testing.assert_allclose(result.correlations[at], expected, atol=1e-5)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("variable", ["sbox:0-1", "last-round:0-1"])
def test_constant_samples_and_inputs_correlate_with_nothing(device, order, variable):
    samples, columns = device(100)
    samples[:, 0] = 0.1
    for text in columns.values():
        text[:, [1, 5]] = 7
    traces = open_traces(samples[:, :3], columns=columns, key=bytes(16))
    result = cpa(traces, variable, order=order)
    assert not result.correlations[0, :, : 1 if order == 1 else 3].any()
    assert result.correlations[0].any()
    assert (result.correlations[1].any(), result.ranks[1]) == (False, 129)


def test_the_history_holds_the_ranks_of_the_first_traces(device, key, weight):
    samples, columns = device(120, noise=3)
    result = cpa(open_traces(samples, columns=columns, key=key.tobytes()), "sbox:4")
    assert result.counts.tolist() == [10, 15, 20, 30, 50, 70, 100, 120]
    predictions = weight(values("sbox", 4, columns))
    for count, (rank,) in zip(result.counts[1:], result.rank_history[1:], strict=True):
        scores = abs(corrcoef(predictions[:count], samples[:count])).max(axis=1)
        assert rank == 1 + (scores > scores[key[4]]).sum()
    assert len(set(result.rank_history[:, 0])) > 3


def test_windows_of_samples_give_the_same_result(device):
    samples, columns = device(60)
    traces = open_traces(samples, columns=columns)
    attack = Cpa(KeyParts.parse("sbox:0-3", "weight", traces))
    (whole,), (windows,) = run(traces, [attack]), run(traces, [attack], memory=100_000)
    assert 16 * attack.bytes_per_sample > 100_000
    np.testing.assert_allclose(windows.correlations, whole.correlations, atol=1e-6)
    np.testing.assert_allclose(windows.history, whole.history, atol=1e-9)


@pytest.mark.parametrize("kind", [Cpa, SecondOrderCpa])
@pytest.mark.parametrize("variable", ["sbox:0-1", "last-round:0-1"])
def test_parts_that_travel_as_state_merge_to_the_whole(device, kind, variable):
    samples, columns = device(90)
    traces = open_traces(samples[:, :5] + np.arange(90)[:, None] / 20, columns=columns)
    attack = kind(KeyParts.parse(variable, "weight", traces))
    (whole,) = run(traces, [attack])
    total = attack.fresh()
    for rows in (slice(1), slice(1, 40), slice(40, 90)):
        worker, arrived = pickle.loads(pickle.dumps(attack.fresh())), attack.fresh()
        worker.add(traces.read(rows))
        arrived.restore(worker.state())
        total.merge(arrived)
    merged = total.conclude(total.measure(), TraceSummary.of(traces))
    np.testing.assert_allclose(merged.correlations, whole.correlations, atol=1e-5)


@pytest.mark.parametrize("order", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_a_grown_campaign_goes_on_from_its_checkpoint(device, key, tmp_path, order):
    (tmp_path / "campaign").mkdir()

    def attack():
        traces = open_traces(tmp_path / "campaign", key=key.tobytes())
        return cpa(traces, "sbox:0-1", order=order, experiments=2)

    for number in range(2):
        samples, columns = device(64, noise=3)
        with write_store(tmp_path / "campaign" / f"{number}.h5") as append:
            append(samples[:, :4], columns)
        with running(checkpoint=tmp_path / "pass.checkpoint"):
            resumed = attack()
    whole = attack()
    np.testing.assert_allclose(resumed.correlations, whole.correlations, atol=1e-5)
    assert resumed.rank_history.tolist() == whole.rank_history.tolist()
    assert resumed.experiments.ranks.tolist() == whole.experiments.ranks.tolist()


def test_a_hypothesis_of_ones_own_equals_numpy(device, key, weight):
    def predict(columns):
        return weight(values("sbox", 0, columns) ^ values("sbox", 5, columns)[:, key[5], None])

    samples, columns = device(300, gain=0)
    samples[:, 9] += predict(columns)[:, key[0]]
    traces = open_traces(samples, columns=columns)
    result = cpa(traces, Hypothesis("a pair", predict, correct=int(key[0])))
    expected = corrcoef(predict(columns), samples)
    np.testing.assert_allclose(result.correlations[0], expected, atol=2e-7)
    assert (result.ranks, result.rows[0]["samples"], result.recovered) == ([1], [9], True)
    assert not cpa(traces, history=False, search=0).significant.any()


@pytest.mark.parametrize(
    ("predict", "words"),
    [
        (lambda columns: columns["plaintext"], "one for each trace and each guess"),
        (lambda columns: np.full((len(columns["plaintext"]), 256), np.nan), "not finite"),
    ],
)
def test_an_unfit_prediction_is_refused(device, predict, words):
    samples, columns = device(20)
    with pytest.raises(InputError, match=words):
        cpa(open_traces(samples, columns=columns), Hypothesis("mine", predict))
