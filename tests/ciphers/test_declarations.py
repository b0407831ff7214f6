"""What holds of every declared cipher. A new one is tested here once it is registered."""

import numpy as np
import pytest

from leakgauge.analysis import cpa, snr
from leakgauge.ciphers import CIPHERS, recorded_cipher
from leakgauge.traces import open_traces

# The commands get those with no round in their name, of each cipher's first size.
FIRST_SIZES = {each.title: key for key, each in reversed(CIPHERS.items())}.values()
INTERMEDIATES = [
    f"{key}.{name}" for key in FIRST_SIZES for name in CIPHERS[key].intermediates if "@" not in name
]


def declared(name):
    cipher, _, own = name.partition(".")
    return CIPHERS[cipher], CIPHERS[cipher].intermediates[own]


GUESSED = [
    pytest.param(name, marks=[pytest.mark.slow] * (guess.n_guesses > 256))
    for name in INTERMEDIATES
    if (guess := declared(name)[1].guess)
]
# Where there are more, the commands get only the first few.
MOST_PARTS = 64


def encryptions(cipher, rng, n_traces):
    """Return a key, and the columns of random encryptions under it."""
    key = rng.integers(0, 256, cipher.key_bytes, np.uint8)
    if cipher.key_test:
        (text,) = {each.text for each in cipher.intermediates.values()}
        return key, {text: rng.integers(0, 256, (n_traces, cipher.column_bytes(text)), np.uint8)}
    plaintext = rng.integers(0, 256, (n_traces, cipher.block_bytes), np.uint8)
    return key, {"plaintext": plaintext, "ciphertext": cipher.encrypt(plaintext, key)}


# ML-KEM's secret vector does not encrypt; test_mlkem.py has its vectors.
@pytest.mark.parametrize("name", [name for name in CIPHERS if not name.startswith("mlkem")])
def test_a_cipher_gives_its_vectors_under_one_key_and_under_a_key_each(name):
    cipher = CIPHERS[name]
    assert cipher.vectors
    for vector in cipher.vectors:
        key, plaintext, ciphertext = (np.array([[*bytes.fromhex(x)]], np.uint8) for x in vector)
        assert (key.size, plaintext.size) == (cipher.key_bytes, cipher.block_bytes)
        assert ciphertext.size == cipher.column_bytes("ciphertext")
        assert np.array_equal(cipher.encrypt(plaintext, key), ciphertext)
        assert np.array_equal(cipher.encrypt(plaintext, key[0]), ciphertext)


@pytest.mark.parametrize("name", CIPHERS)
def test_a_cipher_is_known_by_the_name_that_its_target_gives(name):
    assert recorded_cipher(CIPHERS[name].name) == name


@pytest.mark.parametrize("name", CIPHERS)
def test_each_intermediate_has_its_parts_and_fills_its_width(name, rng):
    key, columns = encryptions(CIPHERS[name], rng, 8)
    for step, intermediate in CIPHERS[name].intermediates.items():
        text, dtype = columns[intermediate.text], np.min_scalar_type(2**intermediate.bits - 1)
        values = intermediate.compute(text, key)
        assert (values.dtype, values.shape) == (dtype, (8, intermediate.parts)), step
        assert int(values.max()).bit_length() == intermediate.bits, step
        both = intermediate.compute(text[:2], np.stack([~key, key]))
        assert np.array_equal(both[1], values[1]) and both.shape == values[:2].shape, step


@pytest.mark.parametrize("name", CIPHERS)
def test_the_right_guesses_predict_each_intermediate_and_lead_to_the_key(name, rng):
    key, columns = encryptions(CIPHERS[name], rng, 3)
    steps = CIPHERS[name].intermediates
    for step, intermediate in steps.items():
        text, guess = columns[intermediate.text], intermediate.guess
        if second := intermediate.second_guess:
            guess = second.given(steps[second.known].compute(text, key)[0])
        if not guess:
            continue
        right = guess.right(key)
        predicted = guess.values(text)[:, np.arange(intermediate.parts), right]
        assert np.array_equal(predicted, intermediate.compute(text, key)), step
        if guess.key:
            keys = guess.key(np.stack([right, right]))
            assert np.array_equal(guess.right(keys), [right, right]), step
            assert guess.n_guesses > 256 or np.array_equal(keys, [key, key]), step
        elif guess.completions:
            assert (guess.completions(right) == key).all(axis=1).sum() == 1, step
        else:
            held, found = guess.key_part(right, range(intermediate.parts))
            assert np.array_equal(found, steps[held].compute(text, key)[0]), step


def leaking(name, rng, n_traces):
    """Return traces whose sample B is part B of the intermediate, with a little noise."""
    cipher, intermediate = declared(name)
    key, columns = encryptions(cipher, rng, n_traces)
    parts = intermediate.parts if intermediate.parts <= MOST_PARTS else 2
    values = intermediate.compute(columns[intermediate.text], key)[:, :parts]
    model = "value" if intermediate.bits <= 8 else "weight"
    values = values if model == "value" else np.vectorize(int.bit_count)(values.astype(object))
    traces = open_traces(rng.normal(values, 0.1), columns=columns, key=key)
    return traces, f"{name}:0-{parts - 1}", model


@pytest.mark.parametrize("name", INTERMEDIATES)
def test_snr_finds_each_part_of_an_intermediate_at_its_sample(name, rng):
    traces, variable, model = leaking(name, rng, 2000)
    found = snr(traces, variable, model)
    assert [each.sample for each in found.variables] == list(range(traces.n_samples))
    # A random key is not an ML-KEM secret.
    assert "mlkem" in name or "key_mismatch" not in [notice.code for notice in found.warnings]


@pytest.mark.parametrize("name", GUESSED)
def test_cpa_gives_the_right_guess_of_each_part_the_highest_score(name, rng):
    traces, variable, model = leaking(name, rng, 500)
    found = cpa(traces, variable, model, history=False)
    right = found.scores[np.arange(traces.n_samples), found.right]
    assert right == pytest.approx(found.scores.max(axis=1))
    assert found.confirmed is not False or max(found.ranks) > 1
    assert right.min() > 0.9 and ("mlkem" in name or not found.warnings)
