import pickle

import numpy as np
import pytest
from scipy import stats

from leakgauge.analysis import bivariate, regress, snr, ttest
from leakgauge.analysis.detection.groups import open_grouped
from leakgauge.ciphers import aes
from leakgauge.evaluation import load_config
from leakgauge.traces import open_traces, write_store

KEY = np.arange(16, dtype=np.uint8)
HEX = KEY.tobytes().hex()
WEIGHT = np.array([value.bit_count() for value in range(256)])


@pytest.fixture
def capture(rng, tmp_path):
    """Sample 2 leaks bit 0 of sbox:3, and samples 4 and 6 leak two shares of its bit 1."""

    def write(*, fixed=False):
        plaintext = rng.integers(0, 256, (4_000, 16), np.uint8)
        group = rng.integers(0, 2, 4_000, np.uint8)
        if fixed:
            plaintext[group == 0] = 9
        values, mask = aes.SBOX[plaintext ^ KEY], rng.integers(0, 2, 4_000)
        samples = rng.normal(scale=0.5, size=(4_000, 8))
        samples[:, 2] += values[:, 3] & 1
        samples[:, 4] += mask
        samples[:, 6] += mask ^ (values[:, 3] >> 1 & 1)
        columns = {"plaintext": plaintext, "ciphertext": aes.encrypt(plaintext, KEY)}
        with write_store(tmp_path / "set.h5") as append:
            append(np.rint(4 * samples).astype(np.int8), columns | {"group": group, "s": values})
        return open_traces(tmp_path / "set.h5", key=HEX)

    return write


@pytest.mark.parametrize(
    ("groups", "first", "second", "name"),
    [
        ("sbox:3/bit:0", lambda v: v & 1 == 0, None, "bit 0 of sbox:3 is 1"),
        ("s:3/bit:7", lambda v: v < 128, None, "bit 7 of s:3 is 1"),
        ("sbox:3=0x2A", lambda v: v == 42, None, "sbox:3 is not 0x2a"),
        ("sbox:3=42,0xff", lambda v: v == 42, lambda v: v == 255, "sbox:3 is 0xff"),
        ("sbox:3/weight=4", lambda v: WEIGHT[v] == 4, None, "weight of sbox:3 is not 4"),
        (
            "sbox:3/weight=0-3,5-8",
            lambda v: WEIGHT[v] < 4,
            lambda v: WEIGHT[v] > 4,
            "weight of sbox:3 is 5-8",
        ),
    ],
)
def test_labels_follow_the_intermediate_under_any_split(capture, groups, first, second, name):
    traces = capture()
    value = traces.column("s")[:, 3]
    kept = first(value) | second(value) if second else np.ones(len(value), bool)
    grouped = pickle.loads(pickle.dumps(open_grouped(traces, groups)))
    batches = [grouped.read(rows) for rows in (slice(1), slice(1, 7), slice(7, None))]
    assert np.hstack([each.indices for each in batches]).tolist() == np.flatnonzero(kept).tolist()
    labels = np.hstack([each.columns["group"] for each in batches])
    assert labels.tolist() == (~first(value))[kept].tolist()
    assert grouped.group_names[1] == name


def test_each_trace_may_have_its_own_key(rng):
    ciphertext, keys = rng.integers(0, 256, (2, 50, 16), np.uint8)
    traces = open_traces(np.zeros((50, 1)), columns={"ciphertext": ciphertext, "key": keys})
    expected = [
        aes.last_round_flips(*pair)[5] >> 2 & 1 for pair in zip(ciphertext, keys, strict=True)
    ]
    assert open_grouped(traces, "last-round:5/bit:2").column("group").tolist() == expected


def test_one_call_gives_scipys_t(capture):
    traces = capture()
    samples, bit = traces.read().samples.astype(float), traces.column("s")[:, 3] & 1
    expected = stats.ttest_ind(samples[bit == 0], samples[bit == 1], equal_var=False).statistic
    np.testing.assert_allclose(ttest(traces, "sbox:3/bit:0").t[0], expected, atol=1e-4)
    assert bivariate(traces, "sbox:3/bit:1").samples == (4, 6)


@pytest.mark.parametrize(("command", "bit"), [("ttest", 0), ("chi2", 0), ("bivariate", 1)])
def test_each_test_finds_the_bit_that_leaks_and_no_other(
    leakgauge, capture, undrawn, tmp_path, command, bit
):
    capture()
    words = command, "set.h5", "--key", HEX, "--json", "--groups"
    assert leakgauge(*words, "sbox:4/bit:0").json["verdict"] == "not_detected"
    found = leakgauge(*words, f"sbox:3/bit:{bit}", "-o", "out").json
    assert found["verdict"] == "leak"
    assert "specific_groups" in [notice["code"] for notice in found["warnings"]]
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert f"(bit {bit} of sbox:3 is 0)" in page
    assert [words for words in ("(fixed)", "(random)", "fixed input") if words in page] == []


@pytest.mark.parametrize("variable", ["sbox", "s"])
def test_a_fixed_group_cannot_pass_its_leaks_to_another_byte(capture, variable):
    traces = capture(fixed=True)
    result = ttest(open_grouped(traces, f"{variable}:4/bit:0"))
    assert (result.verdict, sum(result.n_traces)) == ("not_detected", traces.column("group").sum())
    assert "fixed_group_left_out" in [notice.code for notice in result.warnings]
    assert ttest(traces, traces.column("s")[:, 4] & 1).verdict == "leak"


def test_a_fixed_key_under_one_plaintext_is_left_out_too(rng):
    keys = rng.integers(0, 256, (200, 16), np.uint8)
    keys[::2] = KEY
    traces = open_traces(np.zeros((200, 1)), columns={"plaintext": 0 * keys, "key": keys})
    assert open_grouped(traces, "sbox:0/bit:0").read().indices.tolist() == list(range(1, 200, 2))


@pytest.mark.parametrize(("key", "warned"), [(HEX, False), ("ff" * 16, True)])
def test_a_wrong_key_is_pointed_out(capture, key, warned):
    traces = open_traces(capture(), key=key)
    found = open_grouped(traces, "sbox:3/bit:0"), snr(traces, "sbox:3"), regress(traces, "sbox:3")
    for each in found:
        assert [notice.code for notice in each.warnings].count("key_mismatch") == warned
    assert not traces.warnings


@pytest.mark.slow
def test_the_last_round_of_real_hardware_leaks(leakgauge, shared_data, manifest):
    words = "ttest", shared_data / "ets_dpav2_sub" / "dpa_v2_sub.ets", "--orders", 1, "--json"
    words += "--groups", "last-round:9/weight=0-3,5-8", "--key"
    assert leakgauge(*words, manifest["ets_dpav2_sub"]["aes"]["key"]).json["leak_order"] == 1
    assert leakgauge(*words, HEX).json["leak_order"] is None


def test_a_config_takes_the_same_groups(capture, tmp_path):
    bit = capture().column("s")[:, 3] & 1
    text = f'[input]\ntraces = "set.h5"\nkey = "{HEX}"\ngroups = "sbox:3/bit:0"\n'
    (tmp_path / "a.toml").write_text(text)
    grouped = load_config(tmp_path / "a.toml").input.open("input")
    assert grouped.column("group").tolist() == bit.tolist()


def test_columns_and_auto_keep_their_meaning(rng):
    plaintext = rng.integers(0, 256, (6, 16), np.uint8)
    plaintext[:3] = 0
    columns = {"s:0": [0, 1, 0, 1, 2, 2], "plaintext": plaintext}
    traces = open_traces(np.zeros((6, 1)), columns=columns)
    assert open_grouped(traces, "s:0=2,1").column("group").tolist() == [1, 1, 0, 0]
    grouped = open_grouped(traces, "auto:plaintext")
    assert grouped.column("group").tolist() == [0, 0, 0, 1, 1, 1]
    assert grouped.group_names == ("fixed", "random")


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("sbox:3", "more than two values"),
        ("sbox:3/weight", "more than two values"),
        ("sbox:all/bit:0", "not understood"),
        ("sbox:16/bit:0", "0 to 15"),
        ("sbox:3/bit:8", "has 8 bits"),
        ("sbox:3=256", "0 to 255"),
        ("sbox:3=ff", "0x.."),
        ("sbox:3=", "one group or two"),
        ("sbox:3=1,2,3", "one group or two"),
        ("sbox:3/weight=9", "0 to 8"),
        ("sbox:3/weight=0-4,4-8", "both groups"),
        ("sbox:3=0-255", "in none of the 4,000 traces"),
        ("masks:0/bit:0", "no column 'masks'"),
    ],
)
def test_mistakes_get_one_message(leakgauge, capture, groups, message):
    capture()
    leakgauge("ttest", "set.h5", "--key", HEX, "--groups", groups).refused(message)


def test_a_missing_key_is_asked_for(leakgauge, capture):
    capture()
    leakgauge("ttest", "set.h5", "--groups", "sbox:3/bit:0").refused("--key HEX")
