"""The NEON builds, which several files test. Each is generated once."""

from functools import cache
from itertools import product

import pytest

from leakgauge.firmware.schemes.neon_aes import PROFILES, VARIANTS, generate

generated = cache(generate)
# Between them, these have each variant and each profile.
QUICK = {("neon-aes-4", "lean"), ("neon-aes-4x2", "hardened"), ("neon-aes-8", "paper")}
BUILDS = [
    pytest.param(each, marks=() if each in QUICK else pytest.mark.slow)
    for each in product(VARIANTS, PROFILES)
]
