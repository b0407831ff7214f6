from collections import Counter

import pytest

from leakgauge.errors import InputError
from leakgauge.masking import (
    Tracer,
    UndecidedError,
    isw_and,
    isw_refresh,
    neon_and,
    neon_refresh,
    parallel_and,
    parallel_refresh,
    parse_gadget,
    probes,
    sum_search,
    verify,
)
from leakgauge.masking.graph import OperationKind


def secure_at(make, notion, share_counts):
    return [shares for shares in share_counts if verify(make(shares), notion).secure]


def gadget_of(statements, headers="#shares 2\n#in a b\n#out c\n#randoms r\n"):
    return parse_gadget("test", headers + statements)[0]


def test_parallel_multiplication_is_always_ni_but_sni_only_up_to_three_shares():
    assert secure_at(parallel_and, "ni", range(2, 9)) == [2, 3, 4, 5, 6, 7, 8]
    assert secure_at(parallel_and, "sni", range(2, 9)) == [2, 3]


@pytest.mark.slow
def test_one_refresh_makes_the_parallel_multiplication_sni():
    assert secure_at(lambda d: parallel_and(d, [1]), "sni", range(2, 9)) == [2, 3, 4, 5, 6, 7, 8]


def test_a_broadcast_random_makes_it_sni_up_to_six_shares():
    assert secure_at(lambda d: parallel_and(d, broadcast=True), "sni", [2, 4, 6, 8]) == [2, 4, 6]


@pytest.mark.parametrize(
    ("x_last", "iterations", "most", "tried"),
    [
        (False, 1, 4, 8),
        (False, 2, 7, 8),
        (False, 3, 8, 8),
        (True, 1, 5, 8),
        pytest.param(True, 2, 9, 9, marks=pytest.mark.slow),
    ],
)
def test_iterated_refresh_is_sni_up_to_a_share_count(x_last, iterations, most, tried):
    def make(shares):
        return parallel_refresh(shares, [1] * iterations, x_last=x_last)

    assert secure_at(make, "sni", range(2, tried + 1)) == list(range(2, most + 1))


@pytest.mark.parametrize("make", [neon_and, neon_refresh, isw_and, isw_refresh])
def test_neon_and_isw_gadgets_are_sni(make):
    assert secure_at(make, "sni", [4, 8]) == [4, 8]


@pytest.mark.parametrize(
    "gadget",
    [parallel_and(4), parallel_refresh(5), parallel_refresh(5, x_last=True)],
    ids=lambda gadget: gadget.name,
)
def test_brute_force_confirms_built_in_verdicts(gadget, checked_verdicts):
    assert checked_verdicts(gadget)[0]


def test_witness_at_six_shares_fails_under_brute_force(brute_force):
    gadget = parallel_refresh(6, x_last=True)
    witness = verify(gadget, "sni").witness
    assert brute_force(gadget).shares_needed(witness.probes)["x"] > witness.allowed


def random_gadget(rng):
    """Sums of shares, products and randoms, masked often enough for every verdict to occur."""
    shares = int(rng.choice([2, 3, 3, 4]))
    tracer = Tracer(shares, packed=False)
    inputs = [tracer.input(name) for name in "ab"[: rng.integers(1, 3 if shares < 4 else 2)]]
    randoms = [tracer.random(f"r{i}") for i in range(rng.integers(1, shares + 3))]
    plain, sums = [word for words in inputs for word in words], []

    def pick(words):
        return words[rng.integers(len(words))]

    for i in range(rng.integers(4)):
        if len(inputs) == 2 and rng.random() < 0.8:
            plain.append(
                tracer.record(OperationKind.AND, f"p{i}", pick(inputs[0]), pick(inputs[1]))
            )
        elif rng.random() < 0.3:
            plain.append(
                tracer.record(
                    pick([OperationKind.AND, OperationKind.XOR]), f"p{i}", pick(plain), pick(plain)
                )
            )

    def output_share():
        total = pick(plain) ^ pick(randoms)
        for _ in range(rng.integers(4)):
            sums.append(total)
            total ^= pick(pick([randoms, randoms, randoms, plain, sums]))
        return total

    names = "cd" if rng.random() < 0.15 else "c"
    return tracer.finish("random", **{n: [output_share() for _ in range(shares)] for n in names})


@pytest.mark.parametrize("count", [250, pytest.param(20_000, marks=pytest.mark.slow)])
def test_small_random_gadgets_get_brute_forces_verdict(count, rng, checked_verdicts):
    verdicts = Counter()
    for _ in range(count):
        gadget = random_gadget(rng)
        order = None if rng.random() < 0.7 else int(rng.integers(1, gadget.shares))
        verdicts[checked_verdicts(gadget, order)] += 1
    print(verdicts)
    assert min(verdicts[True, True], verdicts[True, False], verdicts[False, False]) > count / 10


@pytest.mark.parametrize("limit", ["MAX_TABLE_WORK", "MAX_LISTED_SUMS"])
def test_verdicts_do_not_depend_on_the_size_of_tables(limit, monkeypatch, rng, checked_verdicts):
    monkeypatch.setattr(sum_search, limit, 2)
    for _ in range(50):
        checked_verdicts(random_gadget(rng))


def test_an_input_passed_straight_out_is_ni_but_not_sni(checked_verdicts):
    assert checked_verdicts(gadget_of("c0 = a0; c1 = a1")) == (True, False)


def test_a_search_that_runs_out_of_steps_is_undecided(monkeypatch):
    monkeypatch.setattr(sum_search, "MAX_STEPS", 100_000)
    with pytest.raises(UndecidedError, match="too large"):
        verify(neon_and(8), "sni")


def test_polynomials_that_explode_are_undecided(monkeypatch):
    monkeypatch.setattr(probes, "MAX_TERMS", 20_000)
    product = " * ".join(f"(a{i} + b{i})" for i in range(30))
    outputs = "".join(f"\nc{i} = t" for i in range(30))
    gadget = gadget_of(f"t = {product}{outputs}", "#shares 30\n#in a b\n#out c\n")
    with pytest.raises(UndecidedError, match="too large"):
        verify(gadget, "ni")


def test_a_small_attack_on_a_large_gadget_is_found():
    assert len(verify(parallel_refresh(32), "sni").witness.probes) == 4


@pytest.mark.slow
def test_thirty_two_shares_are_undecided():
    with pytest.raises(UndecidedError, match="too large"):
        verify(parallel_and(32, [1] * 11), "sni")


@pytest.mark.parametrize(
    ("statements", "codes"),
    [
        ("c0 = a0 + r; c1 = a1 + r", []),
        ("c0 = a0 + r; c1 = a1", ["not_a_sharing"]),
        ("c0 = a0 * b0 + r; c1 = a1 * b1 + r", ["not_a_sharing"]),
    ],
)
def test_outputs_that_share_nothing_get_a_warning(statements, codes):
    assert [notice.code for notice in verify(gadget_of(statements), "ni").warnings] == codes


def test_two_randoms_of_one_name_are_not_taken_for_one():
    tracer = Tracer(2, packed=True)
    [x] = tracer.input("x")
    gadget = tracer.finish("twins", y=[x ^ tracer.random("r") ^ tracer.random("r")])
    with pytest.raises(InputError, match="one name"):
        verify(gadget, "ni")


@pytest.mark.parametrize("order", [0, 4])
def test_an_order_that_the_shares_cannot_have_is_refused(order):
    with pytest.raises(InputError, match=f"order {order}"):
        verify(neon_and(4), "ni", order=order)
