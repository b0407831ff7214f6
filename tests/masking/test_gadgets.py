import numpy as np
import pytest

from leakgauge.errors import InputError
from leakgauge.masking.gadgets import GADGETS, neon_and, neon_refresh, parallel_and
from leakgauge.masking.graph import OperationKind


def share_counts(name):
    if name.startswith("neon"):
        return [4, 8]
    if name.startswith(("isw", "dom", "hpc")):  # These treat all pairs of shares alike.
        return [2, 3, 4, 5, 8, 13]
    return range(2, 33, 2 if name == "and-broadcast" else 1)


def terms(gadget):
    sums = [operation for operation in gadget.operations if operation.kind is OperationKind.XOR]
    positions = [sums[0].operands[0], *(operation.operands[1] for operation in sums)]
    return " ".join(gadget.operations[position].name for position in positions)


@pytest.mark.parametrize("name", GADGETS)
def test_gadget_computes_its_function_at_each_share_count(name, rng):
    for shares in share_counts(name):
        gadget = GADGETS[name](shares)
        inputs = rng.integers(1 << 62, size=(len(gadget.inputs), shares, 3))
        randoms = rng.integers(1 << 62, size=(gadget.random_values, 3))
        [output] = gadget.evaluate(*inputs, randoms=randoms)
        expected = np.bitwise_and.reduce(np.bitwise_xor.reduce(inputs, axis=1))
        assert output.shape == (shares, 3)
        assert np.array_equal(np.bitwise_xor.reduce(output), expected), shares


def test_neon_gadgets_add_their_terms_in_the_published_order():
    assert terms(neon_refresh(4)) == "x r r<1>"
    assert terms(neon_refresh(8)) == "x r r<1> r' r'<2>"
    assert terms(neon_and(4)) == "a*b r a*b<1> a<1>*b r<1> a*b<2> s"
    assert terms(neon_and(8)) == (
        "a*b r a*b<1> a<1>*b r<1> a*b<2> a<2>*b r' a*b<3> a<3>*b r'<1> a*b<4> r'' r''<1>"
    )


def test_neon_gadgets_consume_the_published_number_of_random_bytes():
    gadgets = neon_refresh(4), neon_and(4), neon_refresh(8), neon_and(8)
    assert [2 * gadget.random_values for gadget in gadgets] == [8, 10, 32, 48]


def test_broadcast_over_an_odd_number_of_shares_is_refused():
    with pytest.raises(InputError, match="even"):
        parallel_and(5, broadcast=True)
