"""Each cipher's simulated leakage gives up its key through the command."""

import numpy as np
import pytest

from leakgauge.analysis import cpa
from leakgauge.ciphers import CIPHERS, aes, ascon, mlkem
from leakgauge.errors import InputError
from leakgauge.traces import open_traces

from .test_mlkem import VECTORS


def weights(values):
    octets = np.ascontiguousarray(values)[..., np.newaxis].view(np.uint8)
    return np.unpackbits(octets, axis=-1).sum(axis=-1)


def leaks(name, steps, columns, key):
    declared = (CIPHERS[name].intermediates[step] for step in steps)
    return np.hstack([weights(each.compute(columns[each.text], key)) for each in declared])


def encryptions(name, steps, rng, n_traces=300):
    cipher = CIPHERS[name]
    key = rng.integers(0, 256, cipher.key_bytes, np.uint8)
    plaintext = rng.integers(0, 256, (n_traces, cipher.block_bytes), np.uint8)
    columns = {"plaintext": plaintext, "ciphertext": cipher.encrypt(plaintext, key)}
    return key, columns, rng.normal(leaks(name, steps, columns, key), 0.7)


@pytest.fixture
def attack(tmp_path, leakgauge):
    def run(samples, columns, *flags):
        np.savez(tmp_path / "set.npz", traces=samples.astype(np.float32), **columns)
        return leakgauge("cpa", "set.npz", "--json", *flags).json

    return run


@pytest.mark.parametrize(
    ("name", "first", "second", "number"),
    [
        ("aes256", "sbox", "sbox@2", 0),
        pytest.param("aes256", "last-round", "flips@13", 14, marks=pytest.mark.slow),
        ("aes192", "inv-sbox", "inv-sbox@2", 12),
    ],
)
def test_two_attacks_give_a_long_aes_key(name, first, second, number, attack, rng):
    key, columns, samples = encryptions(name, [first, second], rng)
    found = attack(samples, columns, "--variable", f"{name}.{first}")
    held = aes.expand_key(key)[number].tobytes().hex()
    part = {"name": f"round-key@{number}", "hex": held, "next": f"{name}.{second}"}
    assert (found["key"], found["key_part"]) == (None, part)
    found = attack(samples, columns, "--variable", part["next"], "--known", held)
    assert (found["key"], found["confirmed"]) == (key.tobytes().hex(), True)


def test_the_keys_length_picks_the_size_of_aes(rng):
    key, columns, samples = encryptions("aes256", ["sbox@14", "sbox-in@14"], rng)
    found = cpa(open_traces(samples, columns=columns, key=key), "sbox-in@14", history=False)
    assert (found.target.cipher, found.ranks) == (CIPHERS["aes256"], [1] * 16)
    assert not found.warnings


@pytest.mark.parametrize(
    ("variable", "known"),
    [
        ("sbox@2", None),
        ("sbox@2", "00" * 15),
        ("sbox@2", "00" * 16),
        ("sbox", "00" * 16),
        ("sbox@5", None),
        ("sbox@15", None),
        ("round-key@0", None),
    ],
)
def test_what_no_correlation_can_guess_is_refused_in_a_short_message(variable, known, rng):
    key, columns, samples = encryptions("aes256", ["sbox"], rng, 20)
    with pytest.raises(InputError) as refusal:
        cpa(open_traces(samples, columns=columns, key=key), variable, known=known)
    assert len(str(refusal.value)) < 400


@pytest.mark.parametrize("step", [pytest.param("sbox", marks=pytest.mark.slow), "last-round"])
def test_a_pair_gives_the_16_bits_of_present_that_no_round_key_holds(step, rng):
    key, columns, samples = encryptions("present", [step], rng, 1000)
    found = cpa(open_traces(samples, columns=columns), f"present.{step}", history=False)
    assert (found.key, found.confirmed) == (key.tobytes().hex(), True)


def sealings(rng, n_traces=2000):
    key, nonce = rng.integers(0, 256, 16, np.uint8), rng.integers(0, 256, (n_traces, 16), np.uint8)
    return key, {"nonce": nonce, "tag": ascon.AEAD128.seal(nonce, key)}


def test_ascons_first_round_gives_its_key(attack, rng):
    key, columns = sealings(rng)
    samples = rng.normal(leaks("ascon", ["sbox"], columns, key), 0.7)
    columns["nonce"] = np.array([nonce.tobytes().hex() for nonce in columns["nonce"]])
    found = attack(samples, columns, "--variable", "ascon.sbox")
    assert (found["key"], found["confirmed"], found["tied"]) == (key.tobytes().hex(), True, [])


@pytest.mark.slow
def test_one_bit_of_ascons_sbox_leaves_ties_and_claims_no_key(attack, rng):
    key, columns = sealings(rng, 300)
    bits = CIPHERS["ascon"].intermediates["sbox"].compute(columns["nonce"], key) >> 4
    flags = "--variable", "ascon.sbox", "--model", "bit:4", "--search", "8"
    for kept in (columns, {"nonce": columns["nonce"]}):
        found = attack(rng.normal(bits, 0.1), kept, *flags)
        assert found["tied"] == list(range(64)) and not found["recovered"]


def decryptions(name, rng, n_traces):
    size = CIPHERS[name].column_bytes("ciphertext")
    return {"ciphertext": rng.integers(0, 256, (n_traces, size), np.uint8)}


@pytest.mark.parametrize("step", [pytest.param("product", marks=pytest.mark.slow), "montgomery"])
def test_ml_kems_product_gives_the_secrets_coefficients(step, attack, rng):
    key, columns = VECTORS["mlkem768"][1], decryptions("mlkem768", rng, 400)
    samples = rng.normal(leaks("mlkem768", [step], columns, key)[:, 296:308], 0.7)
    whole = np.pad(key, (0, 2400 - len(key))).tobytes().hex()
    found = attack(samples, columns, "--variable", f"mlkem768.{step}:300-303", "--key", whole)
    assert (found["key_part"]["hex"], found["ranks"]) == (key[450:456].tobytes().hex(), [1] * 4)
    assert not found["warnings"]


def secret_with_zeros(rng):
    """Return a secret vector of ML-KEM-512 that has two zeros among its NTT coefficients."""
    secrets = mlkem.ntt((rng.binomial(6, 0.5, (1000, 512)) - 3) % mlkem.Q)
    return secrets[((secrets == 0).sum(axis=1) == 2).argmax()].astype(np.uint16)


def test_a_zero_that_no_correlation_finds_is_put_back(rng):
    secret = secret_with_zeros(rng)
    guesses = np.where(secret, secret, 1234).astype(np.uint16)
    assert (guesses != secret).any()
    completed = CIPHERS["mlkem512"].intermediates["product"].guess.completions(guesses)
    assert np.array_equal(completed, [mlkem.encode(secret)])


@pytest.mark.slow
def test_all_of_ml_kems_products_give_the_secret_vector(attack, rng):
    key, columns = mlkem.encode(secret_with_zeros(rng)), decryptions("mlkem512", rng, 1500)
    # Each sample sums 16 products, as a wide data path would.
    samples = leaks("mlkem512", ["product"], columns, key).reshape(1500, -1, 16).sum(axis=2)
    found = attack(rng.normal(samples, 0.7), columns, "--variable", "mlkem512.product")
    assert (found["key"], found["confirmed"]) == (key.tobytes().hex(), True)


def test_too_many_coefficients_and_samples_for_memory_are_refused(rng):
    samples = np.broadcast_to(np.zeros(1, np.int8), (8, 1_000_000))
    traces = open_traces(samples, columns=decryptions("mlkem1024", rng, 8))
    with pytest.raises(InputError, match="--samples"):
        cpa(traces, "mlkem1024.product")
