"""The files that the manual's reader is taken to have, by the names that its examples use."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from leakgauge.acquisition import CaptureConfig, capture
from leakgauge.ciphers import CIPHERS
from leakgauge.traces import convert, open_traces

# Each first-round S-box output is 0, which gives the strongest signal.
FIXED = "53711735dbf99fbd4066042ac8ee8ca2"


def captured(name, campaign, virtual, **options):
    config = CaptureConfig(campaign={"traces": 8_000, "seed": 1} | campaign, virtual=virtual)
    capture(config, name, **options)
    return open_traces(name)


def masked(name):
    return captured(name, {"fixed_plaintext": FIXED}, {"shares": 2})


def masks_off(name):
    return captured(name, {}, {"shares": 2}, profiling_traces=8_000)


def jittered(name):
    return captured(name, {"traces": 2_000}, {"shares": 2, "jitter": 12})


def converted(make):
    return lambda name: convert(make(f"source-of-{name}"), name)


def one_group(label):
    def save(name):
        batch = masked(f"source-of-{name}").read()
        np.save(name, batch.samples[batch.columns["group"] == label])

    return save


def warming_up(name):
    """Four files, whose first 12 traces lie far off, and their labels in groups.npy."""
    batch = masked(f"source-of-{name}").read()
    samples = batch.samples.astype(np.int16)
    samples[:12] += 200
    Path(name).mkdir()
    for number, part in enumerate(np.split(samples, 4)):
        np.save(f"{name}/part{number}.npy", part)
    np.save("groups.npy", batch.columns["group"])


def untriggered(name):
    """200 operations in one recording, 1,000 samples or a little more apart, and their labels."""
    rng = np.random.default_rng(1)
    samples, operation = rng.normal(scale=0.3, size=(1, 201_000)), rng.normal(size=700)
    for number in range(200):
        start = 300 + 1_000 * number + (number and rng.integers(50))
        samples[0, start : start + 700] += operation
    np.save(name, samples)
    np.save("labels.npy", rng.integers(0, 2, 200))


def long_key(name):
    """The weights of the S-box outputs of two rounds, under the key of FIPS 197, appendix A.3."""
    rng, cipher = np.random.default_rng(1), CIPHERS["aes256"]
    key = bytes.fromhex("603deb1015ca71be2b73aef0857d77811f352c073b6108d72d9810a30914dff4")
    given = rng.integers(0, 256, (300, 16), np.uint8), np.frombuffer(key, np.uint8)
    values = np.hstack([cipher.intermediates[each].compute(*given) for each in ("sbox", "sbox@2")])
    weights = np.unpackbits(values[..., None], axis=-1).sum(axis=-1)
    np.savez(
        name, traces=rng.normal(weights), plaintext=given[0], ciphertext=cipher.encrypt(*given)
    )


def own_program(name, root):
    source = root / "firmware" / "examples" / "masked_and.c"
    flags = "-target thumb-freestanding-eabi -mcpu=cortex_m4 -O2 -g -nostdlib -Wl,-e,masked_and"
    command = [sys.executable, "-m", "ziglang", "cc", *flags.split(), source, "-o", name]
    subprocess.run(command, check=True)


@pytest.fixture
def give(root):
    makers = {
        "campaign": masked,
        "masks-off": masks_off,
        "profile": lambda name: captured(name, {"record_masks": True}, {"shares": 2}),
        "jittered": jittered,
        "scope-files": warming_up,
        "run.trs": converted(jittered),
        "unmasked.trs": converted(masks_off),
        "aes256.npz": long_key,
        "recording.npy": untriggered,
        "fixed.npy": one_group(0),
        "random.npy": one_group(1),
        "bench.toml": lambda name: shutil.copy(root / "configs" / "demo.toml", name),
        "program.elf": lambda name: own_program(name, root),
    }
    return lambda name: makers[name](name)
