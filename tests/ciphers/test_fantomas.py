import numpy as np
import pytest

from leakgauge.ciphers import CIPHERS, fantomas
from leakgauge.masking import built_in_circuit

ZEROS = np.zeros(16, np.uint8)


@pytest.fixture
def vectors(root):
    lines = (root / "tests" / "ciphers" / "fantomas-vectors.txt").read_text().splitlines()
    content = bytes.fromhex("".join(line for line in lines if not line.startswith("#")))
    return np.frombuffer(content, np.uint8).reshape(5, 3, 16).swapaxes(0, 1)


def test_the_standard_constants_give_the_five_reference_vectors(vectors):
    keys, plaintexts, ciphertexts = vectors
    assert np.array_equal(fantomas.encrypt(plaintexts, keys, fantomas.STANDARD), ciphertexts)
    assert np.array_equal(
        fantomas.encrypt(plaintexts, keys[4], fantomas.STANDARD)[4], ciphertexts[4]
    )


def test_the_starred_constants_fill_every_row_and_stay_as_the_manual_gives_them():
    assert len(np.unique(fantomas.STARRED)) == np.count_nonzero(fantomas.STARRED) == 96
    assert fantomas.encrypt(ZEROS, ZEROS).tobytes().hex() in fantomas.__doc__


def test_the_first_rounds_sboxes_follow_the_published_table_and_the_circuit(rng):
    key = rng.integers(0, 256, 16, np.uint8)
    plaintexts = np.stack([fantomas.plaintext_for(value, key) for value in range(256)])
    outputs = fantomas.first_round_sbox(plaintexts, key)
    assert (outputs == outputs[:, :1]).all()
    assert outputs[:8, 0].tobytes().hex() == "1e755fe199fc892f"
    assert outputs[0x1E, 0] == 0

    bits = built_in_circuit("fantomas-sbox").evaluate([np.arange(256) >> j & 1 for j in range(8)])
    assert np.array_equal(sum((bit & 1) << j for j, bit in enumerate(bits)), outputs[:, 0])


def test_an_sbox_takes_one_column_of_the_state():
    changed = ZEROS.copy()
    changed[2 * 3 + 1] = 1 << 2  # Row 3, column 10.
    before, after = fantomas.first_round_sbox(np.stack([ZEROS, changed]), ZEROS)
    assert list(np.flatnonzero(before != after)) == [10]


def test_the_first_lbox_output_is_one_round_without_its_last_key(vectors):
    keys, plaintexts, _ = vectors
    one_round = fantomas.encrypt(plaintexts, keys, fantomas.STARRED[:1])
    assert np.array_equal(fantomas.first_round_lbox(plaintexts, keys), one_round ^ keys)


def test_the_steps_of_every_round_lie_between_the_states_around_it(vectors):
    keys, plaintexts, _ = vectors
    texts = {"plaintext": plaintexts, "ciphertext": fantomas.encrypt(plaintexts, keys)}
    found = {
        step: each.compute(texts[each.text], keys)
        for step, each in CIPHERS["fantomas"].intermediates.items()
    }
    for number, constant in enumerate(fantomas.STARRED, 1):
        before, after = (
            fantomas.encrypt(plaintexts, keys, fantomas.STARRED[:end])
            for end in (number - 1, number)
        )
        outputs = fantomas.first_round_sbox(before, ZEROS, [constant])
        assert np.array_equal(found[f"sbox@{number}"], outputs)
        assert np.array_equal(fantomas.SBOX[found[f"sbox-in@{number}"]], outputs)
        assert np.array_equal(found[f"lbox@{number}"], after ^ keys)
    flips = fantomas.first_round_sbox(before ^ after, ZEROS, [0])
    assert np.array_equal(fantomas.SBOX[found["last-round"]], flips)
