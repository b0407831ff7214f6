import math
from functools import reduce

import numpy as np
import pytest

from leakgauge.analysis import cpa, key_rank
from leakgauge.analysis.attacks.ranking.search import likeliest
from leakgauge.ciphers import CIPHERS
from leakgauge.traces import open_traces


@pytest.mark.parametrize("n_keys", [1, 700, 5_000, 1 << 20])
def test_keys_come_once_each_and_nearly_in_order(rng, n_keys):
    scores = rng.normal(size=(4, 16))
    keys = np.concatenate(list(likeliest(scores, n_keys)))
    best = np.sort(reduce(np.add.outer, scores), axis=None)[::-1][:n_keys]
    assert len(np.unique(keys @ 16 ** np.arange(4))) == len(keys) == len(best)
    np.testing.assert_allclose(scores[np.arange(4), keys].sum(axis=1), best, atol=0.01)


def test_ties_and_impossible_guesses_are_listed_too():
    scores = np.array([[0, 0, -np.inf]] * 3)
    keys = np.concatenate(list(likeliest(scores, 100)))
    assert (len(np.unique(keys, axis=0)), keys[:8].max()) == (27, 1)
    assert sum(map(len, likeliest(np.zeros((16, 256)), 3_000))) == 3_000


@pytest.fixture
def nearly(device):
    """Byte 6 does not leak."""
    samples, columns = device(200)
    return np.delete(samples, 6, axis=1), columns


def test_the_search_finds_the_key_at_its_rank_past_a_stale_answer(nearly, key):
    samples, columns = nearly
    columns["ciphertext"][0] ^= 1
    traces = open_traces(samples, columns=columns)
    found = cpa(traces, history=False)
    rank = cpa(open_traces(traces, key=key), history=False).log2_rank
    assert (found.key, found.recovered, found.leakage) == (key.tobytes().hex(), True, "leak")
    assert 0 < rank.low == rank.high == math.log2(found.found_at)
    assert (found.log2_rank, cpa(traces, history=False, search=0).recovered) == (None, False)


def test_a_wrong_given_key_does_not_stop_the_search(nearly, key):
    found = cpa(open_traces(nearly[0], columns=nearly[1], key=bytes(16)), history=False)
    assert (found.key, found.log2_rank.low > 100) == (key.tobytes().hex(), True)


@pytest.mark.parametrize(("n_fitting", "confirmed"), [(1, False), (2, True)])
def test_a_searched_key_must_fit_two_blocks_of_64_bits(rng, n_fitting, confirmed):
    cipher, key = CIPHERS["present"], np.arange(10, dtype=np.uint8)
    plaintext, ciphertext = rng.integers(0, 256, (2, 4, 8), np.uint8)
    ciphertext[-n_fitting:] = cipher.encrypt(plaintext[-n_fitting:], key)
    scores = np.eye(16)[cipher.intermediates["sbox"].guess.right(key)]
    traces = open_traces(plaintext, columns={"plaintext": plaintext, "ciphertext": ciphertext})
    result = key_rank(scores, traces=traces, variable="present.sbox", by_guess=True, search=0)
    assert result.confirmed is confirmed


def test_a_low_rank_without_a_pair_is_a_leak_though_no_byte_is_significant(device, key):
    samples, columns = device(100, noise=3.5)
    traces = open_traces(samples, columns={"plaintext": columns["plaintext"]}, key=key)
    result = cpa(traces, history=False, search=40, alpha=1e-12)
    assert (result.recovered, result.within_search, result.leakage) == (False, True, "leak")
    assert not result.significant.any()


def test_a_known_key_beyond_the_search_is_not_searched_for(device, key):
    samples, columns = device(50, gain=0)
    result = cpa(open_traces(samples, columns=columns, key=key), history=False)
    assert (result.to_json()["keys_tried"], result.leakage) == (1, None)


def test_experiments_give_the_traces_for_90_percent(device, key):
    samples, columns = device(1_500, noise=2)
    found = cpa(open_traces(samples, columns=columns, key=key), experiments=5).experiments
    for count, succeeds in (
        (found.traces_to_rank_1, found.log2_ranks[..., 1] == 0),
        (found.traces_to_search, found.log2_ranks[..., 1] <= 20),
    ):
        at = found.counts.tolist().index(count)
        assert succeeds[:, at:].all() and not succeeds[:, at - 1].all()
    assert found.traces_to_search < found.traces_to_rank_1


@pytest.mark.slow
def test_7000_real_traces_give_their_key_to_a_search(shared_data, manifest):
    batch = open_traces(shared_data / "ets_dpav2_sub" / "dpa_v2_sub.ets").read(slice(7_000))
    columns = {name: batch.columns[name] for name in ("plaintext", "ciphertext")}
    result = cpa(open_traces(batch.samples, columns=columns), "last-round")
    assert (result.key, result.recovered) == (manifest["ets_dpav2_sub"]["aes"]["key"], True)
    assert result.ranks is None and 1 < result.found_at < 1_000


def test_a_leak_of_the_plaintext_does_not_pass_for_that_of_a_key_of_equal_bytes(rng):
    plaintext = rng.integers(0, 256, (2_000, 16), np.uint8)
    samples = rng.normal(np.unpackbits(plaintext[..., np.newaxis], axis=2).sum(axis=2), 0.3)
    traces = open_traces(samples, columns={"plaintext": plaintext})
    favoured = np.argsort(-cpa(traces, history=False).scores.sum(axis=0))[12]
    found = cpa(open_traces(traces, key=bytes([favoured] * 16)), history=False)
    assert found.log2_rank.high < 110
    assert (found.beats_chance, found.leakage) == (False, "inconclusive")


@pytest.mark.parametrize("corrupt", [[15], [7], [0, 1, 2, 3, 15]])
def test_the_search_gets_past_a_corrupt_pair(nearly, key, corrupt):
    samples, columns = nearly
    columns["ciphertext"][corrupt] ^= 1
    found = cpa(open_traces(samples, columns=columns), history=False, search=10)
    assert (found.key, found.found_at > 1) == (key.tobytes().hex(), True)


def test_a_guess_that_the_plaintext_favours_is_no_leak_for_being_in_the_key(rng, key):
    plaintext = rng.integers(0, 256, (3_000, 16), np.uint8)
    samples = rng.normal(np.unpackbits(plaintext[..., np.newaxis], axis=2).sum(axis=2), 0.3)
    traces = open_traces(samples, columns={"plaintext": plaintext})
    blind, key = cpa(traces, history=False), key.copy()
    part = blind.scores.max(axis=1).argsort()[8]
    key[part] = blind.guesses[part]
    found = cpa(open_traces(traces, key=key), history=False)
    assert (found.significant[part], found.ranks[part], found.leakage) == (True, 1, "inconclusive")


def test_a_known_key_just_beyond_the_search_is_told_to_raise_it(nearly, key):
    traces = open_traces(nearly[0], columns=nearly[1], key=key)
    short, long = (cpa(traces, history=False, search=bits) for bits in (0, 10))
    assert ("--search" in str(short), "--search" in str(long)) == (True, False)
