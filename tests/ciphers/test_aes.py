import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from leakgauge.ciphers import aes

FIPS_KEY = "2b7e151628aed2a6abf7158809cf4f3c"
FIPS_INPUT = "3243f6a8885a308d313198a2e0370734"
FIPS_OUTPUT = "3925841d02dc09fbdc118597196a0b32"


def block(digits):
    return np.frombuffer(bytes.fromhex(digits), np.uint8)


def openssl(plaintexts, key):
    encryptor = Cipher(algorithms.AES(key.tobytes()), modes.ECB()).encryptor()
    return np.frombuffer(encryptor.update(plaintexts.tobytes()), np.uint8).reshape(plaintexts.shape)


@pytest.mark.parametrize(
    ("key", "plaintext", "ciphertext"),
    [
        (FIPS_KEY, FIPS_INPUT, FIPS_OUTPUT),
        (
            "000102030405060708090a0b0c0d0e0f",
            "00112233445566778899aabbccddeeff",
            "69c4e0d86a7b0430d8cdb78070b4c55a",
        ),
        (FIPS_KEY, "6bc1bee22e409f96e93d7e117393172a", "3ad77bb40d7a3660a89ecaf32466ef97"),
        ("00" * 16, "f34481ec3cc627bacd5dc3fb08f273e6", "0336763e966d92595a567cc9ce537f5e"),
    ],
    ids=["FIPS 197 B", "FIPS 197 C.1", "SP 800-38A", "AESAVS GFSbox"],
)
def test_published_vectors_are_reproduced(key, plaintext, ciphertext):
    assert aes.encrypt(block(plaintext), block(key)).tobytes().hex() == ciphertext


def test_a_batch_under_one_key_agrees_with_openssl(rng):
    plaintexts, key = rng.integers(0, 256, (2000, 16), np.uint8), block(FIPS_KEY)
    assert np.array_equal(aes.encrypt(plaintexts, key), openssl(plaintexts, key))


def test_a_batch_with_a_key_each_agrees_with_openssl(rng):
    plaintexts, keys = rng.integers(0, 256, (2, 200, 16), np.uint8)
    expected = [openssl(plaintext, key) for plaintext, key in zip(plaintexts, keys, strict=True)]
    assert np.array_equal(aes.encrypt(plaintexts, keys), expected)


def test_first_round_sbox_outputs_are_those_of_fips_197():
    outputs = aes.first_round_sbox(block(FIPS_INPUT), block(FIPS_KEY))
    assert outputs.tobytes().hex() == "d42711aee0bf98f1b8b45de51e415230"


def test_last_round_flips_follow_from_the_states_printed_in_fips_197():
    flips = block("eb40f21e592e38848ba113e71bc342d2") ^ block(FIPS_OUTPUT)
    # Key byte B meets the state byte that ShiftRows has moved to place B.
    origin = [0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11]
    assert np.array_equal(aes.last_round_flips(block(FIPS_OUTPUT), block(FIPS_KEY)), flips[origin])


def test_last_round_flips_agree_with_nine_rounds_run_forwards(rng):
    def times_two(byte):
        return (byte << 1) ^ (0x11B if byte & 0x80 else 0)

    def shifted(state):
        return [state[4 * ((column + row) % 4) + row] for column in range(4) for row in range(4)]

    def mixed(a):
        a = a * 2
        return [times_two(a[r] ^ a[r + 1]) ^ a[r + 1] ^ a[r + 2] ^ a[r + 3] for r in range(4)]

    plaintexts, keys = rng.integers(0, 256, (2, 20, 16), np.uint8)
    ciphertexts, expected = [], []
    for plaintext, key in zip(plaintexts, keys, strict=True):
        state = plaintext ^ key
        for round_key in aes.expand_key(key)[1:10]:
            moved = shifted(aes.SBOX[state].tolist())
            columns = [mixed(moved[start : start + 4]) for start in range(0, 16, 4)]
            state = np.array(columns, np.uint8).ravel() ^ round_key
        ciphertexts.append(openssl(plaintext, key))
        expected.append(shifted(state ^ ciphertexts[-1]))
    assert np.array_equal(aes.last_round_flips(np.array(ciphertexts), keys), expected)
