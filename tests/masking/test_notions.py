"""PINI, probing security, glitches, transitions, and randoms that enter products."""

from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest

from leakgauge.masking import (
    Field,
    Tracer,
    UndecidedError,
    dom_and,
    hpc1_and,
    hpc2_and,
    isw_and,
    joint_search,
    parallel_and,
    parse_gadget,
    verify,
)
from leakgauge.masking.graph import OperationKind

NOTIONS = "probing", "ni", "sni", "pini"
SLOW = pytest.mark.slow


def fewest_probes(reference, order, glitches, transitions):
    """Try every set of probes on whole truth tables, by each notion's definition."""
    gadget, d = reference.gadget, reference.gadget.shares
    lanes = range(gadget.lanes)

    def seen(position, lane):
        operation = gadget.operations[position]
        if not glitches or not operation.operands or operation.kind is OperationKind.REGISTER:
            return {(position, lane)}
        lane = (lane + operation.amount) % gadget.lanes
        return set().union(*(seen(operand, lane) for operand in operation.operands))

    inner = [seen(*place) for place in product(range(len(gadget.operations)), lanes)]
    if transitions:
        inner += [seen(old, i) | seen(new, i) for old, new in gadget.overwrites for i in lanes]
    outputs = [[seen(*place) for place in product(at, lanes)] for at in gadget.outputs.values()]
    inner = [(None, places) for places in set(map(frozenset, inner))]
    apart = [(i, places) for sharing in outputs for i, places in enumerate(sharing)]
    by_index = [(i, set().union(*shares)) for i, shares in enumerate(zip(*outputs, strict=True))]
    sharings = np.arange(1 << reference.n_shares)
    secrets = np.array(
        [
            sum((value >> d * k & (1 << d) - 1).bit_count() % 2 << k for k in range(2))
            for value in sharings.tolist()
        ]
    )

    def fails(notion, probes):
        places = set().union(*(places for _, places in probes))
        codes = sum(reference.words[p][i].astype(int) << k for k, (p, i) in enumerate(places))
        if notion == "probing":
            pooled = [np.sort(codes[secrets == secret], None) for secret in np.unique(secrets)]
            return (pooled != pooled[0]).any()
        needs = int(reference.dependence(np.sort(codes, axis=1)[None])[0])
        on_outputs = [i for i, _ in probes if i is not None]
        allowed = len(probes) - len(on_outputs) * (notion != "ni")
        if notion == "pini":
            indices = {bit % d for bit in range(reference.n_shares) if needs >> bit & 1}
            return len(indices - set(on_outputs)) > allowed
        return max(reference.per_input(needs).values()) > allowed

    def fewest(notion):
        probes = inner + (by_index if notion == "pini" else apart)
        sets = (each for size in range(order) for each in combinations(probes, size + 1))
        return next((len(each) for each in sets if fails(notion, each)), None)

    return {notion: fewest(notion) for notion in NOTIONS}


def random_gadget(rng):
    """Shares that are masked, multiplied and stored, often enough for every verdict to occur."""
    shares = int(rng.choice([2, 3, 3]))
    tracer = Tracer(shares, packed=rng.random() < 0.2)
    inputs = [tracer.input(name) for name in "ab"[: rng.integers(1, 3)]]
    n_randoms = rng.integers(1, 3 if tracer.lanes > 1 else 5)
    randoms, made = [tracer.random(f"r{i}") for i in range(n_randoms)], []

    def pick(words):
        return words[rng.integers(len(words))]

    def output_share(i):
        word = pick(inputs)[i]
        for _ in range(rng.integers(4)):
            kinds = [randoms] * 4 + [[each[i] for each in inputs], pick(inputs), made or randoms]
            other = pick(pick(kinds)).rotated(int(rng.integers(shares)))
            new = word ^ other if rng.random() < 0.7 else pick([word, ~word]) & other
            new = new.registered() if rng.random() < 0.7 else new
            word = new.over(pick([word, *made[-3:]])) if rng.random() < 0.4 else new
            made.append(word)
        return word

    names = "cd" if rng.random() < 0.15 else "c"
    outputs = {name: [output_share(i) for i in range(len(inputs[0]))] for name in names}
    return tracer.finish("random", **outputs)


@pytest.mark.parametrize(
    ("count", "glitches", "transitions"),
    [
        (100, True, True),
        *(pytest.param(3_000, *each, marks=SLOW) for each in product([False, True], repeat=2)),
    ],
)
def test_small_random_gadgets_get_brute_forces_verdict_under_each_notion(
    count, glitches, transitions, rng, brute_force
):
    sizes = Counter()
    for _ in range(count):
        gadget = random_gadget(rng)
        expected = fewest_probes(brute_force(gadget), gadget.shares - 1, glitches, transitions)
        marked = transitions and bool(gadget.overwrites)
        for notion, fewest in expected.items():
            witness = verify(gadget, notion, glitches=glitches, transitions=marked).witness
            assert (witness and len(witness.probes)) == fewest, (notion, gadget)
            sizes[notion, fewest] += 1
    assert all(sizes[notion, None] and sizes[notion, 1] and sizes[notion, 2] for notion in NOTIONS)


def met(gadget, **effects):
    return [notion for notion in NOTIONS if verify(gadget, notion, **effects)]


@pytest.mark.parametrize("shares", [2, 3, pytest.param(4, marks=SLOW)])
def test_the_published_verdicts(shares):
    assert met(isw_and(shares)) == ["probing", "ni", "sni"]
    assert met(isw_and(shares), glitches=True) == []
    assert met(dom_and(shares), glitches=True) == ["probing", "ni"]
    assert met(hpc1_and(shares), glitches=True) == ["probing", "ni", "pini"]
    assert met(hpc2_and(shares), glitches=True) == ["probing", "ni", "pini"]


def gadget_of(statements, randoms="r"):
    return parse_gadget("test", f"#shares 2\n#in a b\n#out c\n#randoms {randoms}\n{statements}")[0]


DOM = "c0 = a0 * b0 + ![a0 * b1 + r]; c1 = a1 * b1 + ![a1 * b0 + r]"
HPC2 = """c0 = ![a0 * b0] + ![~a0 * r] + ![a0 * ![b1 + r]]
          c1 = ![a1 * b1] + ![~a1 * r] + ![a1 * ![b0 + r]]"""


def test_dom_is_not_probing_secure_under_glitches_without_its_registers():
    bare = gadget_of(DOM.replace("![", "(").replace("]", ")"))
    assert verify(gadget_of(DOM), "probing", glitches=True) and verify(bare, "probing")
    witness = verify(bare, "probing", glitches=True).witness
    assert (len(witness.probes), witness.shares) == (1, ("b0", "b1"))


def test_hpc2_needs_its_inner_register():
    assert verify(gadget_of(HPC2), "pini", glitches=True)
    assert not verify(gadget_of(HPC2.replace("![b1 + r]", "(b1 + r)")), "pini", glitches=True)


def test_registers_on_its_outputs_make_dom_sni_under_glitches():
    stored = "c0 = ![a0 * b0 + ![a0 * b1 + r]]; c1 = ![a1 * b1 + ![a1 * b0 + r]]"
    assert verify(gadget_of(stored), "sni", glitches=True)


def test_a_name_that_takes_both_shares_in_turn_leaks_by_its_transition():
    gadget = gadget_of("t = a0; c0 = t + r; t = a1; c1 = t + r")
    assert met(gadget) == list(NOTIONS) and met(gadget, transitions=True) == []
    apart = gadget_of("t = a0; c0 = t + r; t = b0; t = a1; c1 = t + r")
    assert met(apart, transitions=True) == ["probing", "ni", "sni"]
    assert verify(apart, "ni", transitions=True).overwrites == 2


def test_a_product_of_an_input_with_itself_needs_the_refresh():
    product = "c0 = a0 * u + (a0 * v + r); c1 = a1 * v + (a1 * u + r)"
    assert verify(gadget_of(f"u = a0 + s; v = a1 + s; {product}", "r s"), "sni")
    assert not verify(gadget_of(f"u = a0; v = a1; {product}", "r s"), "probing")


def test_a_gadget_can_be_probing_secure_and_not_ni():
    assert met(gadget_of("c0 = a0 * b0 + a1 + b1 + r; c1 = r")) == []
    assert met(gadget_of("c0 = a0 + b0 + a1; c1 = b1")) == ["probing"]


@pytest.mark.parametrize("notion", ["sni", "probing"])
def test_what_holds_for_bits_alone_is_undecided_in_a_field(notion):
    tracer = Tracer(2, packed=False, field=Field(4))
    a, b, r = tracer.input("a"), tracer.input("b"), tracer.random("r")
    gadget = tracer.finish("field", c=[(a[0] ^ r ^ a[1]) * b[0], b[1]])
    with pytest.raises(UndecidedError, match="field"):
        verify(gadget, notion)


def test_a_search_that_is_too_long_is_undecided(monkeypatch):
    monkeypatch.setattr(joint_search, "MAX_STEPS", 2_000)
    with pytest.raises(UndecidedError, match="too large"):
        verify(hpc2_and(4), "pini", glitches=True)


def test_a_small_attack_on_a_large_gadget_is_found():
    assert len(verify(parallel_and(8), "pini").witness.probes) == 1
