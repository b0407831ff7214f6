import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def shared_data(root):
    folder = root.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real trace files are not part of the project, and ../shared is absent")
    return folder


@pytest.fixture(scope="session")
def manifest(shared_data):
    sets = json.loads((shared_data / "MANIFEST.json").read_text(encoding="utf-8"))["sets"]
    return {entry["name"]: entry for entry in sets}


@pytest.fixture
def rng():
    return np.random.default_rng(20180423)
