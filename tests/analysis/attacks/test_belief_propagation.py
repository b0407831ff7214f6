"""Factor graphs, against brute force, SCALib, the ciphers' references and the gadgets' own."""

import operator
import tracemalloc
from functools import reduce

import numpy as np
import pytest
from scalib import attacks as peer
from scipy.special import logsumexp

from leakgauge import masking
from leakgauge.analysis import FactorGraph, LookupTable
from leakgauge.ciphers import aes
from leakgauge.errors import InputError

WEIGHTS = np.array([value.bit_count() for value in range(256)])
SBOX = LookupTable(aes.SBOX)


def steps(rng, size, n_traces):
    """Each kind of factor, as a function that also runs on plain arrays, modulo `size`."""
    table, pairs = (LookupTable(rng.integers(size, size=[size] * axes)) for axes in (1, 2))
    known = rng.integers(size, size=n_traces if rng.random() < 0.6 else None)
    unary = [
        *(lambda x: table[x], lambda x: pairs[x, known], lambda x: pairs[known, x]),
        *(lambda x: known + x, lambda x: x - known, lambda x: known - x, lambda x: known * x),
        *(lambda x: x + x, lambda x: pairs[table[x], x >> 1]),
        *(lambda x: x << 1, lambda x: x >> 1),
    ]
    binary = [operator.add, operator.sub, lambda x, y: pairs[x, y]]
    if size.bit_count() == 1:
        unary += [lambda x: known ^ x, lambda x: x & known, lambda x: x | known, operator.invert]
        unary += [lambda x: x ^ x, lambda x: x & table[x]]
        binary += [operator.xor, operator.and_, operator.or_]
    return unary, binary


def random_tree(seed):
    """Return a graph, and each variable's values and the likelihood under every assignment."""
    rng = np.random.default_rng(seed)
    size, n_traces, n_keys, n_masks = [
        (4, 2, 2, 2), (5, 2, 1, 2), (2, 3, 2, 3), (8, 1, 1, 3), (16, 2, 1, 1), (6, 1, 2, 2),
    ][seed % 6]  # fmt: skip
    graph = FactorGraph(n_traces)
    free = n_keys + n_masks * n_traces
    grid = iter(np.indices([size] * free).reshape(free, -1))
    keys = [graph.key(size) for _ in range(n_keys)]
    masks = [graph.variable(size) for _ in range(n_masks)]
    values = {key: np.stack([next(grid)] * n_traces, 1) for key in keys}
    values |= {mask: np.stack([next(grid) for _ in range(n_traces)], 1) for mask in masks}

    def apply(step, *operands):
        result = step(*operands)
        values[result] = step(*(values[operand] for operand in operands)) % size
        return result

    def joined(left, right):
        unary, binary = steps(rng, size, n_traces)
        if left.per_trace:  # Known values on two keys would close a loop through the traces.
            left = apply(rng.choice(unary), left)
        return apply(rng.choice(binary), *([left, right][:: rng.choice([1, -1])]))

    key = reduce(joined, keys)
    last = reduce(joined, masks, apply(rng.choice(steps(rng, size, n_traces)[0]), key))
    apply(rng.choice(steps(rng, size, n_traces)[0]), last)

    weights, truth = 1.0, rng.integers(len(values[key]))
    for variable, value in values.items():
        if rng.random() < 0.7:
            evidence = rng.random((n_traces, size)) ** 3
            if seed % 5 < 2:
                evidence *= rng.random(evidence.shape) < 0.6
            evidence[np.arange(n_traces), value[truth]] += 0.01
            graph.observe(variable, evidence * 10.0 ** rng.integers(-200, 200, (n_traces, 1)))
            weights = weights * evidence[np.arange(n_traces), value].prod(axis=1)
    return graph, values, np.broadcast_to(weights, len(values[key]))


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 270), marks=pytest.mark.slow)])
def test_one_sweep_of_a_tree_equals_brute_force_and_rules_out_the_same_values(seeds):
    for seed in seeds:
        graph, values, weights = random_tree(seed)
        beliefs = graph.propagate()
        assert (beliefs.exact, beliefs.converged, beliefs.iterations) == (True, True, 1)
        for variable, value in values.items():
            sums = np.array([np.bincount(each, weights, variable.size) for each in value.T])
            expected = (sums if variable.per_trace else sums[0]) / weights.sum()
            found = beliefs.distribution(variable)
            np.testing.assert_allclose(found, expected, atol=1e-8, err_msg=f"seed {seed}")
            assert np.array_equal(found == 0, expected == 0), seed


@pytest.mark.parametrize("n_traces", [1, 2])
def test_two_keys_that_meet_in_each_trace_make_a_loop_from_two_traces_on(n_traces):
    graph = FactorGraph(n_traces)
    graph.observe(graph.key(4) ^ np.arange(n_traces) ^ graph.key(4), [1, 2, 3, 4])
    assert graph.propagate().exact == (n_traces == 1)


def test_converged_beliefs_on_a_graph_with_loops_equal_scalib_s():
    # SCALib renews all messages at once, and leakgauge one after another. The two orders have the
    # same fixed points, so both run until nothing changes.
    rng, n_traces = np.random.default_rng(1), 5
    table, text = rng.permutation(16), rng.integers(16, size=n_traces)
    graph = FactorGraph(n_traces)
    k, j, m = graph.key(16), graph.key(16), graph.variable(16)
    x = k ^ text
    y = LookupTable(table)[x]
    z = y ^ m ^ j
    u = z & x
    named = {"k": k, "j": j, "m": m, "x": x, "y": y, "z": z, "u": u, "v": u + m, "w": y - j}
    lines = ["NC 16", "TABLE t", "PUB MULTI p", "VAR SINGLE k", "VAR SINGLE j"]
    lines += [f"VAR MULTI {name}" for name in "mxyzuvw"]
    relations = "x = k ^ p; y = t[x]; z = y ^ m ^ j; u = z & x; v = u + m; w = y - j"
    lines += [f"PROPERTY {relation}" for relation in relations.split("; ")]
    theirs = peer.FactorGraph("\n".join(lines), {"t": table.astype(np.uint32)})
    state = peer.BPState(theirs, n_traces, {"p": text.astype(np.uint32)})
    for name in "mxyzuvw":
        evidence = rng.dirichlet([2] * 16, n_traces)
        graph.observe(named[name], evidence)
        state.set_evidence(name, evidence)
    state.bp_loopy(200, initialize_states=True)
    beliefs, early = graph.propagate(tolerance=1e-11), graph.propagate(iterations=1)
    assert beliefs.converged and not beliefs.exact and not early.converged
    assert abs(early.distribution(k) - state.get_distribution("k")).max() > 1e-4
    for name, variable in named.items():
        expected = state.get_distribution(name)
        np.testing.assert_allclose(beliefs.distribution(variable), expected, atol=1e-9)


def test_100_000_traces_into_one_key_give_the_sum_of_their_logarithms():
    rng, n_traces = np.random.default_rng(2), 100_000
    text, logs = rng.integers(8, size=n_traces), rng.normal(size=(n_traces, 8))
    logs[np.arange(n_traces), text ^ 5] += 1
    graph = FactorGraph(n_traces)
    key = graph.key(8)
    graph.observe(leaking := key ^ text, logs - 2000, log=True)
    beliefs = graph.propagate()
    expected = np.take_along_axis(logs, text[:, None] ^ np.arange(8), 1).sum(axis=0)
    assert np.sort(expected)[-2] < expected[5] - 90_000
    np.testing.assert_allclose(beliefs.log_probabilities([key])[0], expected - logsumexp(expected))
    assert np.array_equal(beliefs.distribution(leaking).argmax(axis=1), text ^ 5)


@pytest.mark.parametrize("join", [operator.xor, operator.add, operator.and_])
def test_one_trace_that_is_sure_and_wrong_does_not_kill_the_right_key(join):
    graph = FactorGraph(40)
    key, mask = graph.key(256), graph.variable(256)
    seen = np.full(40, 77)
    seen[0] = 78
    for variable, value in ((mask, np.full(40, 255)), (join(key, mask), join(seen, 255) % 256)):
        graph.observe(variable, -1e4 * (value[:, None] != np.arange(256)), log=True)
    logs = graph.propagate().log_probabilities(key)
    assert np.isfinite(logs).all()
    assert logs.argmax() == 77


@pytest.mark.parametrize(
    ("size", "join"), [(65_536, operator.xor), (65_536, operator.and_), (3329, operator.sub)]
)
def test_wide_variables_keep_exactly_the_values_that_are_possible(size, join):
    graph = FactorGraph(1)
    left, right, evidence = graph.variable(size), graph.variable(size), np.zeros(size)
    evidence[[3001, size - 2]] = 1, 3
    graph.observe(left, evidence)
    graph.equate(right, 3210)
    result = join(left * 17, right)
    [found] = graph.propagate().distribution(result)
    expected = join(np.array([3001, size - 2]) * 17 % size, 3210) % size
    assert np.count_nonzero(found) == 2
    np.testing.assert_allclose(found[expected], [0.25, 0.75])


@pytest.mark.parametrize("join", [operator.xor, operator.add, operator.and_])
@pytest.mark.parametrize("make", [FactorGraph.key, FactorGraph.variable])
def test_a_contradiction_is_refused(join, make):
    def propagate(result):
        graph = FactorGraph(2)
        left, right = make(graph, 64), graph.variable(64)
        for variable, value in ((left, 7), (right, [3, 5]), (join(left, right), result)):
            graph.equate(variable, value)
        return graph.propagate().distribution(left)

    assert (propagate([join(7, 3), join(7, 5)])[..., 7] == 1).all()
    with pytest.raises(InputError):
        propagate([join(7, 3), 0])


def test_equal_variables_share_their_evidence_and_later_evidence_leaves_beliefs_alone():
    graph = FactorGraph(2)
    key, copy = graph.key(2), graph.variable(2)
    graph.equate(copy, key)
    graph.observe(copy, [1, 2])  # In each of two traces.
    graph.observe(key, [3, 1])  # Once.
    before = graph.propagate()
    graph.observe(key, [[1, 2], [1, 3]])
    graph.observe(copy, [[5, 1], [1, 1]])
    np.testing.assert_allclose(before.distribution(copy), [[3 / 7, 4 / 7]] * 2)
    np.testing.assert_allclose(graph.propagate().distribution(key), [15 / 39, 24 / 39])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda graph, x: FactorGraph(0),
        lambda graph, x: graph.key(65_537),
        lambda graph, x: graph.key(2.0),
        lambda graph, x: x ^ 4,
        lambda graph, x: x ^ -1,
        lambda graph, x: x + 0.5,
        lambda graph, x: x + np.arange(2),
        lambda graph, x: x ^ np.ones((3, 1), int),
        lambda graph, x: x ^ graph.key(8),
        lambda graph, x: x ^ FactorGraph(3).key(4),
        lambda graph, x: graph.key(5) ^ 1,
        lambda graph, x: x * graph.key(4),
        lambda graph, x: np.arange(4)[x],
        lambda graph, x: [0, 1, 2, 3][x],
        lambda graph, x: 1 if x else 0,
        lambda graph, x: LookupTable([0, 1, 2])[x],
        lambda graph, x: LookupTable([0, 1, 2, 4]),
        lambda graph, x: LookupTable(np.eye(4, dtype=int))[x],
        lambda graph, x: LookupTable(np.eye(4, dtype=int))[x, 4],
        lambda graph, x: graph.observe("x", np.ones(4)),
        lambda graph, x: graph.observe(x, np.ones((4, 3))),
        lambda graph, x: graph.observe(x, [1, -1, 1, 1]),
        lambda graph, x: graph.observe(x, [0, 0, 0, 0]),
        lambda graph, x: graph.observe(x, [1, np.nan, 1, 1]),
        lambda graph, x: graph.observe(x, [0, np.inf, 0, 0], log=True),
        lambda graph, x: graph.observe(x, [-np.inf] * 4, log=True),
        lambda graph, x: graph.evaluate({x ^ 1: 0}),
        lambda graph, x: graph.propagate(iterations=0),
        lambda graph, x: graph.propagate(tolerance=np.nan),
        lambda graph, x: graph.propagate().distribution(x ^ 1),
        lambda graph, x: graph.propagate().log_probabilities([x, graph.key(4)]),
        lambda graph, x: graph.gadget(masking.isw_and, a=x, b=x),
        lambda graph, x: graph.gadget(masking.isw_and(3), a=x),
        lambda graph, x: graph.gadget(masking.isw_and(3), a=x, b=[x, x]),
        lambda graph, x: graph.gadget(masking.isw_multiply(3, masking.Field(4)), a=x, b=x),
    ],
)
def test_a_mistake_gets_a_message(mistake):
    graph = FactorGraph(3)
    with pytest.raises(InputError):
        mistake(graph, graph.variable(4))


def test_a_graph_takes_no_more_memory_than_it_states_and_a_huge_one_is_refused():
    def build(n_traces):
        graph = FactorGraph(n_traces)
        key, mask = graph.key(256), graph.variable(256)
        for variable in (mask, x := SBOX[key ^ mask], x & key, x + mask):
            graph.observe(variable, np.arange(256))
        return graph

    build(2).propagate(iterations=1)  # The kernels load.
    graph = build(500)
    tracemalloc.start()
    try:
        graph.propagate(iterations=2)
        assert graph.memory / 2 < tracemalloc.get_traced_memory()[1] <= graph.memory
    finally:
        tracemalloc.stop()
    with pytest.raises(InputError):
        build(10**12).propagate()


def observe_weights(graph, variables, values, noise, rng):
    for variable in variables:
        leaked = rng.normal(WEIGHTS[values[variable]], noise)
        logs = -0.5 * ((leaked[:, None] - WEIGHTS[: variable.size]) / noise) ** 2
        graph.observe(variable, logs, log=True)


def aes_round(key, plaintexts):
    """Return the first S-boxes' outputs, the steps after them, and the second S-boxes' outputs."""
    first = [SBOX[k ^ p] for k, p in zip(key, plaintexts.T, strict=True)]
    next_key = [SBOX[key[i]] for i in (13, 14, 15, 12)]
    next_key[0] ^= 1
    for k in key:
        next_key.append(next_key[-4] ^ k)
    later, second = [], []
    for start in range(0, 16, 4):
        column = [first[(start + 5 * row) % 16] for row in range(4)]
        pairs = [column[row] ^ column[(row + 1) % 4] for row in range(4)]
        later += [*pairs, total := pairs[0] ^ pairs[2]]
        for row, pair in enumerate(pairs):
            doubled = (pair << 1) ^ (0x1B * (pair >> 7))
            later += [doubled, part := doubled ^ total, mixed := part ^ column[row]]
            second.append(SBOX[mixed ^ next_key[4 + start + row]])
    return first, later, second


def test_a_traced_aes_round_computes_the_example_of_fips_197():
    secret = bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c")
    plaintext = np.frombuffer(bytes.fromhex("3243f6a8885a308d313198a2e0370734"), np.uint8)
    graph = FactorGraph(1)
    key = [graph.key(256) for _ in range(16)]
    *_, state = aes_round(key, plaintext[None])
    values = graph.evaluate(dict(zip(key, secret, strict=True)))
    assert bytes(values[each][0] for each in state).hex() == "49ded28945db96f17f39871a7702533b"


@pytest.mark.slow
def test_a_whole_aes_round_gives_up_a_key_that_its_first_s_boxes_do_not():
    rng, graph = np.random.default_rng(3), FactorGraph(6)
    secret, plaintexts = rng.integers(256, size=16), rng.integers(256, size=(6, 16), dtype=np.uint8)
    key = [graph.key(256) for _ in range(16)]
    first, later, second = aes_round(key, plaintexts)
    values = graph.evaluate(dict(zip(key, secret, strict=True)))

    def right_bytes():
        return (graph.propagate().log_probabilities(key).argmax(axis=1) == secret).sum()

    observe_weights(graph, first, values, 1.0, rng)
    assert right_bytes() <= 10
    observe_weights(graph, later + second, values, 1.0, rng)
    assert right_bytes() == 16


FIELD = masking.Field(4)


@pytest.mark.parametrize(
    "gadget",
    [
        masking.isw_and(3),
        masking.isw_multiply(3, FIELD),
        masking.cprr(3, FIELD.power_table(3).tolist()),
        masking.neon_and(4),
        masking.parallel_refresh(5, (1, 2)),
    ],
    ids=lambda gadget: gadget.name,
)
def test_a_gadget_s_graph_infers_the_output_shares_that_the_gadget_computes(gadget):
    def names(name):
        return [f"{name}[{i}]" if gadget.lanes > 1 else f"{name}{i}" for i in range(gadget.shares)]

    rng, graph = np.random.default_rng(4), FactorGraph(5)
    named = graph.gadget(gadget, **{name: graph.variable(16) for name in gadget.inputs})
    lanes = [f"[{i}]" for i in range(gadget.lanes)] if gadget.lanes > 1 else [""]
    drawn = {"random": lanes, "broadcast": lanes[:1]}
    free = [
        each.name + lane for each in gadget.operations for lane in drawn.get(each.kind.value, ())
    ]
    randoms = rng.integers(16, size=(len(free), 5))
    inputs = rng.integers(16, size=(len(gadget.inputs), gadget.shares, 5))
    free += [share for name in gadget.inputs for share in names(name)]
    for name, value in zip(free, [*randoms, *inputs.reshape(-1, 5)], strict=True):
        graph.equate(named[name], value)
    beliefs = graph.propagate()
    sharings = [*inputs, *gadget.evaluate(*inputs, randoms=randoms)]
    for name, shares in zip([*gadget.inputs, *gadget.outputs], sharings, strict=True):
        for each, value in zip(
            [*names(name), name], [*shares, np.bitwise_xor.reduce(shares)], strict=True
        ):
            assert np.array_equal(beliefs.distribution(named[each]), np.eye(16)[value]), each


def test_gadgets_chain_by_their_shares_and_a_name_that_is_taken_gets_a_number():
    tracer = masking.Tracer(2, packed=False)
    (x0, x1), r, other = tracer.input("x"), tracer.random("r"), tracer.random("r")
    refresh = tracer.finish("twice", y=[x0 ^ r ^ other, x1 ^ r ^ other])
    graph = FactorGraph(50)
    a, b = graph.variable(256), graph.key(256)
    first = graph.gadget(refresh, x=a)
    second = graph.gadget(masking.isw_and(2), a=[first["y0"], first["y1"]], b=b)
    values = graph.evaluate({b: 0x5A}, seed=0)
    assert not np.array_equal(values[first["r"]], values[first["r#2"]])
    assert second["a1"] is first["y1"]
    assert np.array_equal(values[second["c"]], values[a] & 0x5A)


@pytest.mark.parametrize(
    ("gadget", "size", "noise"),
    [
        pytest.param(masking.isw_multiply(4, FIELD), 16, 0.5, marks=pytest.mark.slow),
        (masking.isw_and(4), 2, 0.5),
    ],
)
def test_a_horizontal_attack_on_isw_learns_more_than_its_input_shares_tell(gadget, size, noise):
    rng, graph = np.random.default_rng(5), FactorGraph(200)
    named = graph.gadget(gadget, a=graph.variable(size), b=graph.variable(size))
    values = graph.evaluate({}, seed=6)

    def gain_over_chance(names):
        observe_weights(graph, [named[name] for name in names], values, noise, rng)
        found = graph.propagate(iterations=10).distribution(named["a"])
        return (found.argmax(axis=1) == values[named["a"]]).mean() - 1 / size

    operations = [operation.name for operation in gadget.operations]
    alone = gain_over_chance(operations[:8])
    together = gain_over_chance(operations[8:])
    assert together > alone + 0.15
