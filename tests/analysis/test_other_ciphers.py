"""Analyses of PRESENT, against a model in plain integers that shares no code with the product."""

from dataclasses import replace

import numpy as np
import pytest

from leakgauge.analysis import bound, cpa, regress, snr, ttest
from leakgauge.analysis.bounds.masking import Operations
from leakgauge.analysis.certification import certify
from leakgauge.errors import InputError
from leakgauge.traces import open_traces, write_store

SBOX = [12, 5, 6, 11, 9, 0, 10, 13, 3, 14, 15, 8, 4, 7, 1, 2]
KEY = 0x3A91C47E05D2B86F1C77
N_TRACES = 1_500


def nibbles(word):
    return [word >> 4 * at & 15 for at in range(16)]


def moved(bit):
    return 63 if bit == 63 else 16 * bit % 63


def round_keys(register):
    for counter in range(1, 33):
        yield register >> 16
        register = (register << 61 | register >> 19) % 2**80
        register = (SBOX[register >> 76] << 76 | register % 2**76) ^ counter << 15


KEYS = list(round_keys(KEY))
# What each S-box's input adds to the next state.
SPREAD = [
    [sum((out >> bit & 1) << moved(4 * at + bit) for bit in range(4)) for out in SBOX]
    for at in range(16)
]


def states(plaintext):
    """Return the register after each key addition. The last is the ciphertext."""
    found = [plaintext ^ KEYS[0]]
    for key in KEYS[1:]:
        found.append(sum(SPREAD[at][x] for at, x in enumerate(nibbles(found[-1]))) ^ key)
    return found


@pytest.fixture(scope="module")
def device():
    """Samples 0 to 15 leak the first S-boxes' weights, and 16 to 31 the last round's flips."""
    rng = np.random.default_rng(5)
    plaintext = rng.integers(0, 256, (N_TRACES, 8), np.uint8)
    runs = [states(int.from_bytes(row.tobytes())) for row in plaintext]
    values = [[SBOX[x] for x in nibbles(run[0])] + nibbles(run[-2] ^ run[-1]) for run in runs]
    samples = rng.normal([[value.bit_count() for value in row] for row in values])
    ciphertext = np.array([[*run[-1].to_bytes(8)] for run in runs], np.uint8)
    return samples, {"plaintext": plaintext, "ciphertext": ciphertext}


@pytest.fixture
def taken_of(device):
    def traces(cipher, key=KEY, **more):
        opened = open_traces(device[0], columns=device[1] | more, key=key and key.to_bytes(10))
        opened.origin = replace(opened.origin, provenance={"target": {"cipher": cipher}})
        return opened

    return traces


def test_cpa_finds_presents_first_round_key_without_being_given_it(taken_of):
    found = cpa(taken_of(None, key=None), "present.sbox")
    assert found.guesses.tolist() == nibbles(KEYS[0])
    assert found.significant.all() and found.confirmed and not found.warnings


def test_cpa_finds_presents_last_round_key(taken_of):
    found = cpa(taken_of("present-80"), "last-round")
    guessed = sum((int(found.guesses[bit // 4]) >> bit % 4 & 1) << moved(bit) for bit in range(64))
    assert guessed == KEYS[-1]
    assert found.recovered and found.ranks == [1] * 16


def test_the_correlations_of_nibbles_are_pearsons(device, taken_of):
    samples, columns = device
    inputs = columns["plaintext"][:, 6] >> 4
    predicted = [[SBOX[x ^ guess].bit_count() for x in inputs] for guess in range(16)]
    expected = np.corrcoef(predicted, samples.T)[:16, 16:]
    found = cpa(taken_of("present-80"), "sbox:3").correlations
    assert found == pytest.approx(expected[np.newaxis], abs=1e-6)


def test_two_shares_of_a_nibble_fall_at_order_2(device, rng):
    plaintext = device[1]["plaintext"]
    masks = rng.integers(0, 16, N_TRACES)
    shares = np.c_[masks, masks ^ np.take(SBOX, plaintext[:, 7] & 15 ^ KEYS[0] & 15)]
    samples = rng.normal(np.take([x.bit_count() for x in range(16)], shares), 0.3)
    found = cpa(open_traces(samples, columns={"plaintext": plaintext}), "present.sbox:0", order=2)
    assert found.guesses.tolist() == [KEYS[0] & 15]


@pytest.mark.parametrize(
    ("cipher", "variable"),
    [
        ("present-80", "sbox:3"),
        pytest.param(None, "present.sbox:3", marks=pytest.mark.slow),
        pytest.param("my program", "present.sbox:3", marks=pytest.mark.slow),
    ],
)
def test_each_analysis_takes_the_cipher_from_the_variable_or_else_the_target(
    cipher, variable, taken_of
):
    traces = taken_of(cipher)
    measured = snr(traces, variable)
    assert (measured.variable, measured.sample) == ("the value of present.sbox:3", 3)
    assert measured.snr == pytest.approx(1, abs=0.15) and not measured.warnings
    # An upper limit on one bit's SNR, which is 1/4.
    assert 0.25 < bound(measured, shares=4).snr < 0.5
    fit = regress(traces, variable)
    assert fit.coefficients == pytest.approx([1] * 4, abs=0.2) and not fit.warnings
    assert not certify(open_traces(traces, samples=slice(3, 4)), variable).rejected_moments
    tested = ttest(traces, groups=f"{variable}/weight=0-1,3-4")
    assert tested.leak_order == 1 and tested.orders[0].sample == 3


@pytest.mark.parametrize("method", ["fano", pytest.param("exact", marks=pytest.mark.slow)])
def test_a_bound_counts_the_profiled_ciphers_operations_or_says_whose_stand_in(
    method, device, taken_of
):
    def bounded(recorded, variable, **more):
        traces = taken_of(recorded, v=(device[0][:, 3] > 2).astype(np.uint8))
        measured = snr(traces, variable, "bit:0")
        more |= {"regression": regress(traces, variable)}
        return bound(measured, shares=4, method=method, **more)

    own = bounded("fantomas*", "v:0")
    assert own.operations == Operations.parse("fantomas", None)
    assert own.to_json()["operations"] == own.operations.name
    chosen = bounded(None, "present.sbox:3", cipher="aes")
    borrowed = bounded(None, "present.sbox:3")
    assert borrowed.log2_traces == chosen.log2_traces
    (sentence,) = set(str(borrowed).splitlines()) & set(borrowed.assumptions)
    assert "PRESENT" in sentence and "AES" in sentence and sentence not in str(chosen)


@pytest.mark.parametrize(
    ("cipher", "variable", "model"),
    [
        ("present-128", "sbox:3", "value"),
        (None, "sbox:3", "value"),
        ("present-80", "aes.sbox:3", "value"),
        ("present-80", "sbox:3", "bit:4"),
        ("present-80", "player:8", "value"),
        ("present-80", "presnet.sbox:3", "value"),
    ],
)
def test_a_variable_that_does_not_fit_the_cipher_is_refused(cipher, variable, model, taken_of):
    for analysis in (snr, cpa):
        with pytest.raises(InputError):
            analysis(taken_of(cipher), variable, model)


def test_an_undeclared_cipher_with_the_sizes_of_aes_is_not_taken_for_it(rng):
    columns = {"plaintext": rng.integers(0, 256, (600, 16), np.uint8)}
    traces = open_traces(rng.normal(size=(600, 2)), columns=columns, key=bytes(16))
    traces.origin = replace(traces.origin, provenance={"target": {"cipher": "sm4"}})
    for analysis in (snr, regress, cpa):
        with pytest.raises(InputError, match="sm4"):
            analysis(traces, "sbox:0")


def test_a_wrong_key_is_noticed(taken_of):
    found = snr(taken_of("present-80", key=KEY ^ 1), "sbox:3")
    assert [notice.code for notice in found.warnings] == ["key_mismatch"]


def test_a_column_comes_before_an_intermediate_of_its_name(device, taken_of):
    traces = taken_of("present-80", player=(device[0][:, 20] > 2).astype(np.uint8))
    assert snr(traces, "player:0").sample == 20


@pytest.mark.slow
def test_the_bound_command_profiles_the_cipher_that_the_store_recorded(device, leakgauge):
    with write_store("a.h5", provenance={"target": {"cipher": "present-80"}}) as append:
        append(*device)
    words = "--variable", "sbox:3", "--key", f"{KEY:020x}", "--shares", "4", "--json"
    found = leakgauge("bound", "a.h5", *words).json
    assert 0.25 < found["snr"] < 0.5 and "present.sbox" in found["profile"]["strongest"]
