import numpy as np
import pytest

from leakgauge.ciphers import aes, present
from leakgauge.errors import InputError
from leakgauge.masking import decomposition
from leakgauge.masking.decomposition import CPRR_CHAINS, METHODS, SBox, decompose
from leakgauge.masking.fields import Field, missing_refreshes

# S1 of FIPS 46-3, for the inputs 0 to 63.
DES = [int(x, 16) for x in "e04fd7142ef2bd813aa66ccb599503784f1ce882d46921b7f5cb937e3aa0560d"]
# (ISW, CPRR) by input bits, from Tables 8 to 10 of Goudarzi and Rivain.
PAPER = {
    "crv": {4: (2, 0), 5: (4, 0), 6: (5, 0), 7: (7, 0), 8: (10, 0)},
    "crv-cprr": {4: (1, 1), 5: (2, 2), 6: (2, 3), 7: (3, 4), 8: (4, 6)},
    "algebraic": {4: (0, 3), 5: (0, 4), 6: (0, 5), 7: (0, 8), 8: (0, 11)},
}


def gadgets(table, method, **options):
    circuit = decompose(SBox.of(table), method, **options)
    assert circuit.table().tolist() == list(table)
    assert missing_refreshes(circuit) == []
    return circuit.count("multiply"), circuit.count("quadratic")


def within_paper(table, method, **options):
    limits = PAPER[method][len(table).bit_length() - 1]
    return all(np.less_equal(gadgets(table, method, **options), limits))


@pytest.mark.parametrize("method", METHODS)
def test_real_boxes_take_the_papers_gadgets(method):
    assert gadgets(aes.SBOX, method) == PAPER[method][8]
    assert gadgets(present.SBOX, method) == PAPER[method][4]
    assert within_paper(DES, method)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("bits", [4, 5, 6, 7, pytest.param(8, marks=pytest.mark.slow)])
def test_any_table_takes_no_more_than_the_papers_gadgets(method, bits, rng):
    size = 1 << bits
    single_point = [size - 1] + [0] * (size - 1)
    narrow = [rng.integers(0, 1 << width, size) for width in (1, bits - 1, bits)]
    for seed, table in enumerate([rng.permutation(size), single_point, *narrow]):
        assert within_paper(table, method, seed=seed)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("bits", [4, 5, 6])
def test_the_search_never_runs_out_of_draws(method, bits, rng):
    for seed in range(200):
        assert within_paper(rng.integers(0, 1 << bits, 1 << bits), method, seed=seed)


@pytest.mark.parametrize("method", METHODS)
def test_a_table_of_low_degree_takes_few_gadgets(method):
    x = np.arange(32)
    for table in (0 * x, 0 * x + 7, x, x ^ x >> 2 ^ 9):
        assert gadgets(table, method) == (0, 0)
    assert sum(gadgets(Field(5).power_table(3) ^ 1, method)) == 1


def test_narrow_outputs_save_products(rng):
    assert gadgets(rng.integers(0, 4, 128), "crv") == (5, 0)


@pytest.mark.parametrize("method", METHODS)
def test_the_seed_decides_the_circuit(method):
    first, again, other = (decompose(SBox.of(DES), method, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("bits", "classes"),
    [
        (4, {1, 3}),
        (5, {1, 3, 15}),
        (6, {1, 5, 11, 31}),
        (7, {1, 5, 19, 47, 63}),
        (8, {1, 5, 25, 95, 55, 3, 9}),
    ],
)
def test_the_chains_give_the_classes_of_table_8(bits, classes):
    exponents = [1]
    for source, w in CPRR_CHAINS[bits]:
        exponents.append(exponents[source] * (2**w + 1))
    assert {min((e << i) % (2**bits - 1) for i in range(bits)) for e in exponents} == classes


def test_a_wrong_circuit_is_never_returned(monkeypatch):
    monkeypatch.setitem(
        decomposition._SEARCHES, "crv", lambda x, box, random: x.element * x.element
    )
    with pytest.raises(RuntimeError, match="differs from its table"):
        decompose(SBox.of(present.SBOX), "crv")


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (range(8), "has 8 values"),
        (range(512), "has 512 values"),
        (range(1, 17), "maps 15 to 16"),
        (range(-1, 15), "maps 0 to -1"),
        ([0.5] * 16, "Give integers"),
        (np.zeros((4, 16), int), "not a flat list"),
    ],
)
def test_what_is_no_sbox_is_refused_with_the_reason(table, reason):
    with pytest.raises(InputError, match=reason):
        SBox.of(table)
