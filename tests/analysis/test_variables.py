import json

import numpy as np
import pytest

from leakgauge.analysis import bound, certify, figures, regress, running, snr, ttest
from leakgauge.analysis.certification import information
from leakgauge.analysis.variables import Variable
from leakgauge.ciphers.aes import SBOX
from leakgauge.errors import InputError
from leakgauge.traces import open_traces
from leakgauge.traces.sample_axis import SampleAxis

KEY = np.arange(16, dtype=np.uint8) * 7


def weight(values, bits):
    return np.reshape([(int(each) % (1 << bits)).bit_count() for each in values.flat], values.shape)


def plain_snr(samples, classes):
    means = np.zeros_like(samples, float)
    for value in np.unique(classes):
        means[classes == value] = samples[classes == value].mean(axis=0)
    return means.var(axis=0) / (samples - means).var(axis=0)


def values_of(text, model, **columns):
    traces = open_traces(np.zeros((len(next(iter(columns.values()))), 2)), columns=columns)
    return Variable.parse_run(text, model, traces).values(traces.read().columns)


@pytest.fixture
def masked(rng):
    """Byte B's masked S-box output leaks its weight at sample B."""
    plaintext, masks = rng.integers(0, 256, (2, 3_000, 16), np.uint8)
    shares = SBOX[plaintext ^ KEY] ^ masks
    samples = weight(shares[:, :4], 8) + rng.normal(size=(3_000, 4))
    columns = {"plaintext": plaintext, "masks": masks, "shares": shares}
    return open_traces(samples, columns=columns, key=KEY)


def test_an_xor_gives_what_a_column_of_its_values_gives(masked):
    xor, column = "sbox:2^masks:2", "shares:2"
    assert np.array_equal(snr(masked, xor, "weight").curve, snr(masked, column, "weight").curve)
    assert np.array_equal(regress(masked, xor).curve, regress(masked, column).curve)
    one, other = (certify(masked, each, "bit:0").log_p for each in (xor, column))
    np.testing.assert_array_equal(one, other)
    one, other = (
        ttest(masked, f"{each}/weight=0-3,5-8", tests=["samples"]) for each in (xor, column)
    )
    assert np.array_equal(one.t, other.t)
    assert not snr(masked, "sbox:2", "weight").significant


@pytest.mark.slow
def test_the_bound_from_an_xor_takes_in_its_other_bytes(masked):
    one, other = (
        bound(snr(masked, each, "weight"), shares=4) for each in ("sbox:2^masks:2", "shares:2")
    )
    assert one.profile.variable == "sbox:0-15^masks:0-15"
    assert one.log2_traces == pytest.approx(other.log2_traces)


def test_runs_pair_part_by_part_and_one_part_pairs_with_each(masked, rng):
    found = snr(masked, "sbox:0-3 ^ masks:0-3", "weight").variables
    assert [each.sample for each in found] == [0, 1, 2, 3]
    assert found[1].variable == "the weight of sbox:1^masks:1"
    a, b = rng.integers(0, 256, (2, 20, 4), np.uint8)
    expected = a[:, 1:3] ^ b[:, :1] ^ b[:, 2:]
    assert np.array_equal(values_of("b:0^a:1-2^b:2-3", "value", a=a, b=b), expected)
    assert np.array_equal(values_of("a^b", "value", a=a, b=b), (a ^ b)[:, :1])


def test_a_column_may_have_a_caret_in_its_name(rng):
    p, k, both = rng.integers(0, 256, (3, 20, 4), np.uint8)
    assert np.array_equal(values_of("p^k:3", "value", p=p, k=k, **{"p^k": both}), both[:, 3:])


@pytest.mark.parametrize("text", ["sbox:0-3^masks:0-1", "sbox:0^", "^masks:0", "sbox:0^masks:16"])
def test_an_xor_of_what_does_not_pair_is_refused(masked, text):
    with pytest.raises(InputError):
        snr(masked, text)


@pytest.mark.parametrize(
    ("dtype", "low", "high", "bits"),
    [
        ("i1", -128, 127, 8),
        ("u2", 0, 255, 8),
        ("i2", -2, 2, 16),
        (">i2", -32768, 32767, 16),
        ("u2", 0, 65535, 16),
        ("i4", -1664, 1664, 16),
        ("i8", -2, 2, 16),
        ("f4", -32768, 32767, 16),
        ("f8", 0, 3328, 16),
        ("i4", -4190208, 4190208, 32),
        ("f8", 0, 2**32 - 1, 32),
        ("i8", -(2**63), 2**63 - 1, 64),
        ("u8", 0, 2**64 - 1, 64),
    ],
)
def test_numbers_are_read_as_twos_complements(dtype, low, high, bits):
    numbers = np.array([[low, high], [high // 3, low // 3], [1, 0]], object)
    column, patterns = numbers.astype(dtype), numbers % (1 << bits)
    assert values_of("v:all", "value", v=column).tolist() == patterns.tolist()
    assert values_of("v:all", "weight", v=column).tolist() == weight(numbers, bits).tolist()
    assert (
        values_of("v:all", f"bit:{bits - 1}", v=column).tolist() == (patterns >> bits - 1).tolist()
    )
    with pytest.raises(InputError):
        values_of("v:all", f"bit:{bits}", v=column)


@pytest.mark.parametrize("odd", [0.5, np.nan, np.inf, 2.0**60])
def test_a_float_that_is_no_exact_whole_number_is_refused(odd):
    with pytest.raises(InputError, match="trace 1 "):
        values_of("v", "weight", v=np.array([3, odd, 4]))


def test_a_regression_fits_all_sixteen_bits_whatever_the_type(rng):
    words, weights = rng.integers(-(2**15), 2**15, 2_000), np.arange(1, 17)
    samples = (words[:, None] >> np.arange(16) & 1) @ weights + rng.normal(0, 0.1, 2_000)
    for dtype, codes in (("i2", []), ("u2", []), ("i8", ["sign_width"]), ("f8", ["sign_width"])):
        result = regress(samples[:, None], words.astype(dtype))
        np.testing.assert_allclose(result.coefficients, weights, atol=0.03)
        assert [each.code for each in result.warnings] == codes


@pytest.mark.parametrize("dtype", [np.int16, np.float64])
def test_the_values_of_a_wide_variable_are_its_classes(rng, dtype):
    words = rng.integers(-256, 257, (4_000, 2), np.int16) * 5
    samples = (np.c_[words % 7, words[:, 0] * 0] * 9 + rng.normal(0, 9, (4_000, 3))).astype(dtype)
    result = snr(open_traces(samples, columns={"v": words}), "v:all")
    for part, found in enumerate(result.variables):
        np.testing.assert_allclose(found.curve, plain_snr(samples, words[:, part]), rtol=1e-6)
    assert sorted(result.arrays()["values"].astype(np.int16)) == sorted(set(words.flat))


def test_a_few_signed_values_can_be_certified_and_tested(rng):
    secret = rng.integers(-2, 3, 3_000).astype(np.int16)
    samples = (secret + rng.normal(size=3_000) + (secret == -1) * rng.exponential(3, 3_000))[
        :, None
    ]
    traces = open_traces(samples, columns={"s": secret, "byte": secret.astype(np.int8)})
    assert certify(traces, "s").moments[2].label == 0xFFFF
    assert information(traces, "s").pi == pytest.approx(information(traces, "byte").pi, abs=0.02)
    counts = ttest(traces, "s:0=0xfffe-0xffff,2", tests=["samples"]).n_traces
    assert tuple(counts) == ((secret < 0).sum(), (secret == 2).sum())


def test_too_many_values_and_a_bound_of_a_wide_variable_are_refused(rng, leakgauge, tmp_path):
    words = rng.integers(0, 1 << 16, 20_000, np.uint16)
    samples = (weight(words, 16) + rng.normal(size=20_000))[:, None]
    for analysis in (snr, certify, information):
        with pytest.raises(InputError, match="weight"):
            analysis(samples, words)
    measured = snr(samples, words, "weight")
    assert measured.snr == pytest.approx(4, rel=0.05)
    for method in ("fano", "power", "exact"):
        with pytest.raises(InputError, match="16 bits"):
            bound(measured, shares=2, method=method)
    np.savez(tmp_path / "set.npz", traces=samples, v=words)
    leakgauge("bound", "set.npz", "--variable", "v:0", "--model", "bit:0", "--shares", 2).refused(
        "16 bits"
    )


def test_a_variable_is_checked_against_traces_that_it_was_not_read_with():
    small, large = (open_traces(np.eye(2), columns={"v": [1, top]}) for top in (255, 256))
    with pytest.raises(InputError, match="256"):
        Variable.parse_run("v", "weight", small).check(large)
    assert json.dumps(Variable.parse_run("v", "weight", small).settings) == json.dumps(
        {"variable": "v:0", "model": "weight"}
    )


def share(columns):
    values = columns["plaintext"]
    values ^= columns["key"]
    return SBOX[values] ^ columns["masks"]


def test_a_function_of_the_columns_is_a_variable(masked):
    every = snr(masked, share, "weight").variables
    assert [each.sample for each in every[:4]] == [0, 1, 2, 3]
    for analysis in (regress, certify, information):
        model = () if analysis is regress else ("bit:1",)
        one, other = (
            analysis(masked, each, *model).facts() | {"variable": None}
            for each in (lambda columns: share(columns)[:, 2], "shares:2")
        )
        assert one == other


def test_a_derived_column_sees_the_others_and_only_the_rows_that_are_read():
    sizes = []

    def twice(columns):
        sizes.append(len(columns["v"]))
        return 2 * columns["v"] + columns["key"][:, 0]

    columns = {"x": twice, "odd": lambda columns: columns["x"] // 2 % 2, "v": np.arange(1_000)}
    traces = open_traces(np.zeros((1_000, 2)), columns=columns, groups="odd", key="01")
    assert traces.column("x", slice(500, 503)).tolist() == [1001, 1003, 1005]
    assert traces.column("group", slice(500, 503)).tolist() == [0, 1, 0]
    assert max(sizes) <= 8


@pytest.mark.parametrize(
    "function",
    [
        lambda columns: np.arange(100),
        lambda columns: columns["v"] - columns["v"].min(),
        lambda columns: columns["absent"],
        lambda columns: None,
        lambda columns: columns["v"].astype("u1" if columns["v"].max() < 50 else "u2"),
    ],
)
def test_a_function_that_depends_on_its_batch_is_refused(function):
    with pytest.raises(InputError):
        snr(open_traces(np.eye(100), columns={"v": np.arange(100)}), function, "weight")


def test_a_checkpoint_does_not_take_one_function_for_another(masked, tmp_path):
    def measure(last):
        def labels(columns):
            return np.where(columns["row"] == 2_345, last, columns["shares"][:, 0])

        with running(checkpoint=tmp_path / "state.h5"):
            return snr(open_traces(masked, columns={"row": np.arange(3_000)}), labels, "weight")

    assert measure(0).snr == measure(0).snr
    with pytest.raises(InputError, match="other values"):
        measure(1)


def test_each_byte_has_a_lane_in_which_a_peak_of_one_sample_shows(rng):

    curves, places = rng.uniform(0, 0.01, (3, 100_000)), [17, 50_001, 99_999]
    curves[[0, 1], places[:2]] = 0.05, 30
    _, (panel,) = figures.new_plot()
    figures.draw_parts(panel, SampleAxis(0, 100_000), curves, "abc", 0.02)
    coloured = [each.get_segments() for each in panel.collections[1::2]]
    assert list(map(len, coloured)) == [1, 1, 0]
    for lane, ((foot, tip),) in enumerate(coloured[:2]):
        assert abs(tip[0] - places[lane]) < 100
        assert 0.7 < foot[1] - tip[1] < 1
