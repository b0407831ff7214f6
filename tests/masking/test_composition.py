from collections import Counter
from itertools import combinations, product
from operator import add

import numpy as np
import pytest

from leakgauge.masking import UndecidedError, built_in_circuit, parse_circuit, verify_circuit
from leakgauge.masking.circuit import CIRCUITS
from leakgauge.masking.composition import find_flaws, needed_refreshes, with_refreshes

# Three ANDs, none with related operands, that together expose b.
CHAINED = "u = a ^ b; v = b ^ c; p = a & b; q = u & v; y = c & u"


def circuit_of(gates):
    return parse_circuit("test", f"inputs = a b c; outputs = y; {gates}")


@pytest.mark.parametrize(
    ("gates", "wire"),
    [
        ("y = a & a", "a"),
        ("n = ~a; y = a & n", "n"),
        ("u = a ^ b; v = u ^ b; y = v & a", "a"),
        ("u = refresh(a); y = u & u", "u"),
        (CHAINED, "b"),
    ],
)
def test_flawed_circuit_raises_the_alarm_and_one_refresh_mends_it(gates, wire):
    circuit = circuit_of(gates)
    verdict = verify_circuit(circuit)
    assert not verdict.secure
    assert wire in [flaw.wire for flaw in verdict.flaws]
    assert len(verdict.refreshes) == 1
    assert verify_circuit(with_refreshes(circuit, verdict.refreshes)).secure


@pytest.mark.parametrize(
    "gates",
    ["y = a & b", "u = a ^ b; y = a & u", "p = a & b; y = p & a", "u = refresh(a); y = a & u"],
)
def test_sound_circuit_needs_no_refresh(gates):
    verdict = verify_circuit(circuit_of(gates))
    assert (verdict.secure, verdict.refreshes) == (True, [])


@pytest.mark.parametrize("name", CIRCUITS)
def test_aes_sbox_needs_no_refresh(name):
    assert verify_circuit(built_in_circuit(name)).secure


def test_refreshes_keep_the_circuits_function():
    circuit = circuit_of(CHAINED)
    mended = with_refreshes(circuit, [("p", "a"), ("y", "u")])
    inputs = [np.arange(8) >> bit & 1 == 1 for bit in range(3)]
    assert mended.count("refresh") == 2
    assert np.array_equal(mended.evaluate(inputs), circuit.evaluate(inputs))


def ands_of(pairs):
    """Wire s<n> is the sum of the inputs that the bits of n select."""
    sums = "s1 = ~a; s2 = ~b; s4 = ~c; s3 = a ^ b; s5 = a ^ c; s6 = b ^ c; s7 = s3 ^ c; y = ~a"
    return circuit_of(sums + "".join(f"; p{i} = s{x} & s{y}" for i, (x, y) in enumerate(pairs)))


def can_be_exposed(target, pairs, most_shares=8):
    """Try every way to add up each share of `target` from that share of some AND operands.

    One probe reads any one share of an AND's left operand, and any one of its right operand.
    """
    operands = np.ravel(pairs)
    picks = product([0, 1], repeat=len(operands))
    ways = [pick for pick in picks if np.bitwise_xor.reduce(operands * pick) == target]
    reads = {(0,) * len(operands)}
    for shares in range(1, most_shares + 1):
        grown = {tuple(map(add, read, way)) for read in reads for way in ways}
        probes = {read: sum(map(max, read[::2], read[1::2])) for read in grown}
        reads = {read for read in grown if probes[read] < most_shares}
        if any(count < shares for count in probes.values()):
            return True
    return False


def test_random_circuits_are_flawed_exactly_when_some_probes_win(rng):
    verdicts = Counter()
    for _ in range(60):
        pairs = [rng.choice(7, 2, replace=False) + 1 for _ in range(3)]
        exposed = {f"s{target}" for target in range(1, 8) if can_be_exposed(target, pairs)}
        assert {flaw.wire for flaw in find_flaws(ands_of(pairs))} == exposed, pairs
        verdicts[bool(exposed)] += 1
    assert min(verdicts[True], verdicts[False]) >= 10


def test_each_proposed_refresh_is_needed_and_together_they_suffice(rng):
    for _ in range(30):
        circuit = ands_of(rng.integers(1, 8, size=(8, 2)))
        places = needed_refreshes(circuit)
        assert not find_flaws(with_refreshes(circuit, places))
        for fewer in combinations(places, len(places) - 1):
            assert find_flaws(with_refreshes(circuit, fewer))


def test_a_circuit_that_is_too_large_is_undecided():
    with pytest.raises(UndecidedError, match="201 ANDs"):
        verify_circuit(circuit_of("y = a & b" + "".join(f"; p{i} = a & b" for i in range(200))))
