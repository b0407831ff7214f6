import numpy as np
import pytest

from leakgauge.ciphers.aes import SBOX
from leakgauge.masking.circuit import CIRCUITS, built_in_circuit, parse_circuit


@pytest.mark.parametrize("name", CIRCUITS)
def test_sbox_circuit_is_right_on_all_inputs(name):
    circuit = built_in_circuit(name)
    outputs = circuit.evaluate([np.arange(256) >> bit & 1 == 1 for bit in range(8)])
    assert np.array_equal(sum(value.astype(int) << bit for bit, value in enumerate(outputs)), SBOX)
    assert name == f"aes-sbox-{circuit.count('and')}"


@pytest.mark.parametrize("gates", ["y = a ^ t; t = ~a", "y = ~a; y = ~b", "y = a | b"])
def test_malformed_circuit_is_refused(gates):
    with pytest.raises(ValueError, match="broken"):
        parse_circuit("broken", f"inputs = a b; outputs = y; {gates}")
