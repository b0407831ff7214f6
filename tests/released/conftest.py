import numpy as np
import pytest

from leakgauge.ciphers import aes
from leakgauge.traces import write_store

KEY = np.arange(16, dtype=np.uint8)


def weight(values):
    return np.unpackbits(values[..., None], axis=-1).sum(axis=-1).astype(float)


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """A folder of small stores. NumPy promises that the stream of RandomState never changes."""
    folder, random, n = tmp_path_factory.mktemp("released"), np.random.RandomState(1), 2_000

    def store(name, samples, **columns):
        with write_store(folder / f"{name}.h5") as append:
            append(np.round(8 * samples).astype(np.int8), columns)

    def draw(*shape, below=256):
        return random.randint(0, below, shape, dtype=np.uint8)

    group = draw(n, below=2)
    store("quiet", random.normal(size=(n, 12)), group=group)

    # Two shares of a bit leak together in sample 3, and apart in samples 6 and 9.
    samples, secret, masks = random.normal(0, 0.5, (n, 12)), group & draw(n), draw(2, n, below=2)
    samples[:, 3] += 2.0 * (masks[0] + (masks[0] ^ secret)) - 2
    samples[:, 6] += 2.0 * masks[1]
    samples[:, 9] += 2.0 * (masks[1] ^ secret)
    store("masked", samples, group=group)

    # The first two S-box outputs leak their weights in samples 4 and 7.
    plaintext, key = draw(n, 16), np.tile(KEY, (n, 1))
    plaintext[group == 0] = 0x52 ^ KEY
    for name, texts in (("unmasked", plaintext), ("profile", draw(n, 16))):
        samples = random.normal(size=(n, 12))
        samples[:, [4, 7]] += (weight(aes.first_round_sbox(texts, key)[:, :2]) - 4) / 2
        columns = {"plaintext": texts, "key": key, "ciphertext": aes.encrypt(texts, key)}
        store(name, samples, **columns, **{"group": group} if name == "unmasked" else {})

    pattern = np.convolve(random.normal(0, 1.5, 142), np.ones(3), "valid")
    shifted = np.array([pattern[start : start + 120] for start in draw(200, below=12)])
    store("jittered", shifted + random.normal(0, 0.3, shifted.shape), group=group[:200])
    return folder
