import re
from itertools import product

import pytest

from leakgauge.emulation.arch.effects import ADDRESS_BUS, CORE_BUSES, MEMORY_BUS, Effects
from leakgauge.emulation.arch.leakage import MODELS, LeakageTerm
from leakgauge.evaluation.emulation.causes import where_of
from leakgauge.evaluation.emulation.sentences import CURES

AND_WITH_OWN_ROTATION = """#include <stdint.h>
static inline uint32_t pinned(uint32_t x) { __asm__ volatile("" : "+r"(x)); return x; }
void f(uint32_t c[2], const uint32_t a[2], uint32_t r, uint32_t refresh) {
    uint32_t b0 = pinned((a[0] << 7 | a[0] >> 25) ^ REFRESH);
    uint32_t b1 = pinned((a[1] << 7 | a[1] >> 25) ^ REFRESH);
    c[0] = (a[0] & b0) ^ r;
    c[1] = (a[1] & b1) ^ pinned((a[1] & b0) ^ pinned((a[0] & b1) ^ r));
}
"""
SPEC = """sources = ["f.c"]
function = "f"
argument = [
    { role = "output", shares = 2 },
    { role = "secret", shares = 2 },
    { role = "random", by_value = true },
    { role = "random", by_value = true },
]
"""


@pytest.mark.parametrize(
    ("refresh", "status", "lines"), [("refresh", 0, set()), ("0", 1, {"f.c:7"})]
)
def test_the_manuals_gate_finds_a_missing_refresh(
    root, tmp_path, leakgauge, refresh, status, lines
):
    page = (root / "docs" / "tutorials" / "gate.md").read_text(encoding="utf-8")
    [recipe] = re.findall(r"`(--leakage \S+)`", page)
    (tmp_path / "f.c").write_text(AND_WITH_OWN_ROTATION.replace("REFRESH", refresh))
    (tmp_path / "f.toml").write_text(SPEC)
    flags = f"{recipe} --fixed zeros --count 30000 --fail-on-leak --json"
    done = leakgauge("emulate", "f.toml", *flags.split())
    assert (done.status, {each["source"] for each in done.json["lines"]}) == (status, lines)


def test_each_kind_of_leak_has_a_cure():
    value, slots = Effects(None).zero, (None, 5, CORE_BUSES, MEMORY_BUS, ADDRESS_BUS)
    terms = product(MODELS, [value], (None, value), slots)
    assert {where_of(LeakageTerm(*each)) for each in terms} == CURES.keys()
