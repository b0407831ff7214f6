import numpy as np
import pytest

from leakgauge.ciphers.aes import SBOX
from leakgauge.masking.circuit import CIRCUITS, built_in_circuit, linear_circuit, parse_circuit


@pytest.mark.parametrize("name", [name for name in CIRCUITS if name.startswith("aes")])
def test_sbox_circuit_is_right_on_all_inputs(name):
    circuit = built_in_circuit(name)
    outputs = circuit.evaluate([np.arange(256) >> bit & 1 == 1 for bit in range(8)])
    assert np.array_equal(sum(value.astype(int) << bit for bit, value in enumerate(outputs)), SBOX)
    assert name == f"aes-sbox-{circuit.count('and')}"


def test_a_linear_circuit_computes_its_map_with_fewer_xors_than_its_matrix_has_ones(rng):
    columns = [int(column) for column in rng.integers(1, 1 << 20, 20)]
    circuit = linear_circuit("map", columns)
    outputs = circuit.evaluate(list(np.eye(20, dtype=int)))
    assert list(sum(value << bit for bit, value in enumerate(outputs))) == columns
    assert circuit.count("xor") < 0.6 * sum(column.bit_count() for column in columns)


@pytest.mark.parametrize("gates", ["y = a ^ t; t = ~a", "y = ~a; y = ~b", "y = a | b"])
def test_malformed_circuit_is_refused(gates):
    with pytest.raises(ValueError, match="broken"):
        parse_circuit("broken", f"inputs = a b; outputs = y; {gates}")
