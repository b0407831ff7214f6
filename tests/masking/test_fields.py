import numpy as np
import pytest

from leakgauge.ciphers import aes, present
from leakgauge.errors import InputError
from leakgauge.masking.fields import (
    Field,
    FieldCircuit,
    algebraic_degree,
    f_after_g,
    field_inputs,
    kim_hong_lim,
    missing_refreshes,
    rivain_prouff,
    with_needed_refreshes,
)

NIBBLES = Field(4)
SQUARE, CUBE = NIBBLES.power_table(2), NIBBLES.power_table(3)


def long_division(a, b, modulus):
    product = 0
    for bit in range(b.bit_length()):
        product ^= (b >> bit & 1) * a << bit
    while product.bit_length() >= modulus.bit_length():
        product ^= modulus << product.bit_length() - modulus.bit_length()
    return product


@pytest.mark.parametrize("bits", range(2, 9))
def test_products_are_remainders_of_polynomials_and_every_element_has_an_inverse(bits):
    field = Field(bits)
    x = field.elements
    expected = [[long_division(a, b, field.modulus) for b in x.tolist()] for a in x.tolist()]
    assert field.multiply(x[:, None], x).tolist() == expected
    assert field.multiply(x, field.power_table(field.size - 2)).tolist() == [0] + [1] * (len(x) - 1)


@pytest.mark.parametrize("bits", [4, 5, 8])
def test_a_power_is_repeated_multiplication_and_its_degree_is_the_exponents_weight(bits):
    field = Field(bits)
    power = np.ones(field.size, int)
    for exponent in range(field.size):
        assert (field.power_table(exponent) == power).all()
        assert algebraic_degree(power) == exponent.bit_count()
        power = field.multiply(power, field.elements)


def test_a_field_that_is_too_wide_is_refused():
    with pytest.raises(InputError, match="no field of 9 bits"):
        Field(9)


@pytest.mark.parametrize(
    ("circuit", "table", "gadgets"),
    [
        (rivain_prouff, aes.SBOX, (1, 3, 0)),
        (kim_hong_lim, aes.SBOX, (4, 1, 1)),
        (f_after_g, present.SBOX, (0, 2, 0)),
    ],
)
def test_a_built_in_circuit_is_its_sbox_in_the_papers_count_of_gadgets(circuit, table, gadgets):
    circuit = circuit()
    assert (circuit.table() == table).all()
    assert tuple(map(circuit.count, ("multiply", "quadratic", "refresh"))) == gadgets
    assert missing_refreshes(circuit) == []


@pytest.mark.parametrize(
    ("method", "table", "cause"),
    [
        ("affine", CUBE, "degree 2"),
        ("quadratic", NIBBLES.power_table(7), "degree 3"),
        ("affine", range(8), "for each of 16"),
        ("affine", range(16, 32), "for each of 16"),
    ],
)
def test_a_table_that_its_step_could_not_mask_is_refused(method, table, cause):
    with pytest.raises(ValueError, match=cause):
        getattr(field_inputs(NIBBLES)[0], method)(table)


@pytest.mark.parametrize(
    ("formula", "needed"),
    [
        (lambda x, _: x * x.affine(SQUARE), 1),
        (lambda x, y: x * y, 1),
        (lambda x, _: x * x.quadratic(CUBE), 0),
        (lambda x, _: x * x.refreshed().affine(SQUARE), 0),
        (lambda x, _: x * (x.refreshed() ^ x), 1),
        (lambda x, _: (cube := x.quadratic(CUBE)) * (x ^ cube.affine(SQUARE)), 1),
        (lambda x, _: (cube := x * x.affine(SQUARE)) * cube.affine(SQUARE) * x, 2),
    ],
)
def test_a_product_of_related_sharings_and_no_other_gets_a_refresh(formula, needed):
    circuit = FieldCircuit.of("test", formula(*field_inputs(NIBBLES, 2)))
    mended = with_needed_refreshes(circuit)
    assert [circuit.steps[at].kind for at in missing_refreshes(circuit)] == ["multiply"] * needed
    assert mended.count("refresh") == circuit.count("refresh") + needed
    assert missing_refreshes(mended) == []
    assert (mended.table() == circuit.table()).all()


def test_a_step_that_no_output_needs_is_dropped():
    [x] = field_inputs(NIBBLES)
    x.quadratic(CUBE)
    circuit = FieldCircuit.of("square", x.affine(SQUARE))
    assert [step.kind for step in circuit.steps] == ["input", "affine"]
    assert (circuit.table() == SQUARE).all()
