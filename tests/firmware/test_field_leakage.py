import re

import pytest

from leakgauge.evaluation import emulate
from leakgauge.firmware import registry
from leakgauge.firmware.schemes.arm import field_circuits, polynomial
from leakgauge.masking.fields import Field, FieldCircuit, field_inputs, rivain_prouff

FIRST_ORDER = {"shares": 2, "leakage": "weight", "orders": [1], "fixed": "zeros"}


def first_chain():
    """Rivain and Prouff's own chain, whose first two products each need a refresh."""
    field = Field(8)
    [x] = field_inputs(field)
    x2 = x.affine(field.power_table(2))
    x3 = x * x2
    x12 = x3.affine(field.power_table(4))
    x254 = (x3 * x12).affine(field.power_table(16)) * x12 * x2
    sbox = rivain_prouff().table()
    return FieldCircuit.of("first chain", x254.affine(sbox[field.power_table(254)]))


@pytest.mark.parametrize("count", [4000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_a_missing_refresh_is_found_in_the_product_that_needed_it(count, monkeypatch):
    monkeypatch.setattr(polynomial, "rivain_prouff", first_chain)
    assert (
        emulate("rp-aes", profile="exp-log-v2", count=count, **FIRST_ORDER).verdict
        == "not_detected"
    )

    monkeypatch.setattr(field_circuits, "with_needed_refreshes", lambda circuit: circuit)
    found = emulate("rp-aes", profile="exp-log-v2", count=count, **FIRST_ORDER)
    assert found.leak_order == 1
    assert {culprit.entry.function for culprit in found.culprits} == {"sbox_multiply"}


@pytest.mark.parametrize(
    "name",
    ["fg-present", *(pytest.param(name, marks=pytest.mark.slow) for name in ("rp-aes", "khl-aes"))],
)
def test_cprr_without_the_random_that_refreshes_its_input_is_found(name, tmp_path):
    _, profile, *_ = registry.family_of(name).profiles
    program = registry.program(name, profile, shares=2)
    source = program.project.files["masked_cipher.S"]
    program.project.files["masked_cipher.S"], edits = re.subn(
        r"(?m)^ +ldr +(\w+), \[r12\], #4 +@ s$", r"\g<0>\n    mov \1, #0", source
    )
    assert edits == 1
    elf = program.project.build(tmp_path, "zig")
    found = emulate(name, profile=profile, count=2000, elf=elf, **FIRST_ORDER)
    assert found.leak_order == 1
