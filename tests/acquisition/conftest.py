import itertools
import json
import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from leakgauge.acquisition import CaptureConfig, VirtualBench
from leakgauge.acquisition.capture.campaign import CampaignRun
from leakgauge.acquisition.virtual_bench import Listener
from leakgauge.ciphers import aes

OURS = ("virtual bench", "leakgauge-watch", "leakgauge-store")


@pytest.fixture(autouse=True)
def no_thread_outlives_a_test():
    yield
    assert not [thread for thread in threading.enumerate() if thread.name.startswith(OURS)]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run" / "traces"


@pytest.fixture
def quiet():
    """Make the config of a noise-free, unmasked bench, on which a trace shows its input."""

    def make(**sections):
        config = {
            "campaign": {"traces": 200, "batch": 50, "seed": 5},
            "virtual": {"shares": 1, "noise": 0},
        }
        for name, keys in sections.items():
            config[name] = {**config.get(name, {}), **keys}
        return CaptureConfig(**config)

    return make


@pytest.fixture
def bench(quiet):
    with VirtualBench(quiet()) as running:
        yield running


@pytest.fixture
def listen():
    """Serve connections with a function, and return the address."""
    with ExitStack() as stack:

        def start(serve):
            return f"127.0.0.1:{stack.enter_context(closing(Listener('127.0.0.1', 0, serve))).port}"

        yield start


@pytest.fixture
def load():
    def read(folder):
        parts = []
        for path in sorted(folder.glob("*.h5")):
            with h5py.File(path) as file:
                attributes = dict(file.attrs)
                columns = {name: values[:] for name, values in file["metadata"].items()}
                parts.append({"traces": file["traces"][:], **columns})
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        provenance = json.loads(attributes.pop("provenance"))
        return SimpleNamespace(**arrays, **attributes, provenance=provenance, n_files=len(parts))

    return read


@pytest.fixture
def labels_match():
    """Check that each noise-free, unmasked trace spells the S-box outputs of its own row."""

    def check(stored):
        spelt = np.packbits(stored.traces[:, 40:168] > 0, axis=1, bitorder="little")
        return np.array_equal(spelt, aes.SBOX[stored.plaintext ^ stored.key])

    return check


@pytest.fixture
def fault(monkeypatch):
    """Replace call number `call` of a method by `act(method, self, *arguments)`.

    Calls count from 0 at the end of the trial. With `lasting`, all later ones are replaced too.
    """
    begun, record = [], CampaignRun.record
    monkeypatch.setattr(
        CampaignRun, "record", lambda *words, **keys: (begun.append(1), record(*words, **keys))
    )

    def inject(owner, name, call, act, *, lasting=False):
        original, calls = getattr(owner, name), itertools.count()
        begun.clear()

        def wrapper(self, *arguments):
            if begun and ((number := next(calls)) == call or (lasting and number > call)):
                return act(original, self, *arguments)
            return original(self, *arguments)

        monkeypatch.setattr(owner, name, wrapper)

    return inject


@pytest.fixture
def codes():
    """Name a result's warnings, but for the one that the standard vector always gets."""
    return lambda result: [each.code for each in result.warnings if each.code != "blind_bytes"]
